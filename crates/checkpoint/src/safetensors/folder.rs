//! Which of a folder's files make up the model.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

use super::shards::Shards;
use crate::Error;

/// The default names of transformers and mlx-lm.
const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

/// Those of diffusers, which tries the index first.
const DIFFUSERS: [&str; 2] =
    ["diffusion_pytorch_model.safetensors.index.json", "diffusion_pytorch_model.safetensors"];

/// The file that was asked for by name, or the shards of such an index.
pub(super) fn named(folder: &Path, file: &Path) -> Result<Shards, Error> {
    if is_index(file) {
        let index = Shards::from_index(folder, file)?;
        return index.ok_or_else(|| Error::in_file(file, "it is missing or empty"))?.complete(file);
    }
    // An index only tells what other shards hold, so it need not be sound.
    let index = indexes(folder).find(|index| index.files.contains(file));
    Ok(Shards { files: [file.into()].into(), homes: index.map(|it| it.homes).unwrap_or_default() })
}

/// Converters often leave the original model's index behind. So transformers prefers
/// `model.safetensors` to it, and mlx-lm takes `model*.safetensors`.
pub(super) fn by_default(folder: &Path) -> Result<Shards, Error> {
    let (single, index_path) = (folder.join(SINGLE), folder.join(INDEX));
    let index = Shards::from_index(folder, &index_path);
    if single.exists() {
        let extended = index.ok().flatten().filter(|index| index.files.contains(&single));
        let extended = extended.and_then(|index| index.complete(&index_path).ok());
        return extended.map_or_else(|| named(folder, &single), Ok);
    }
    if let Some(index) = index? {
        let is_stale = !index.files.iter().any(|file| file.exists());
        let found = if is_stale { from_names(folder, "model")? } else { None };
        return found.map_or_else(|| index.complete(&index_path), Ok);
    }
    let present = DIFFUSERS.iter().map(|name| folder.join(name)).filter(|file| file.exists());
    if let Some(shards) = present.map(|file| named(folder, &file)).reduce(Result::or) {
        return shards;
    }
    let cause = "it holds no .safetensors file (open a GGUF file by its own name)";
    from_names(folder, "")?.ok_or_else(|| Error::in_file(folder, cause))
}

/// The folder's `<prefix>*.safetensors`, if it has any, but for variants of others among them.
fn from_names(folder: &Path, prefix: &str) -> Result<Option<Shards>, Error> {
    let numbering = Regex::new(r"-\d+-of-(\d+)").expect("it is a regular expression");
    // A set is one file, or the shards whose names differ only in their numbers.
    let mut sets = BTreeMap::<String, Vec<_>>::new();
    for file in list(folder).map_err(|cause| Error::in_file(folder, cause))? {
        let name = lowercase_name(&file);
        let Some(stem) = name.strip_suffix(".safetensors") else { continue };
        if stem.starts_with(prefix) {
            let total = numbering.captures(stem).and_then(|found| found[1].parse::<usize>().ok());
            sets.entry(numbering.replace(stem, "").into()).or_default().push((file, total));
        }
    }
    // As `x.fp16` is of `x`. A number there is a part's or a version's.
    let is_variant = |set: &str| {
        let (default, variant) = set.rsplit_once('.').unwrap_or_default();
        variant.starts_with(char::is_alphabetic) && sets.contains_key(default)
    };
    let (mut files, mut present) = (BTreeSet::new(), BTreeMap::<usize, usize>::new());
    for (file, total) in sets.iter().filter(|(set, _)| !is_variant(set)).flat_map(|set| set.1) {
        files.insert(file.clone());
        if let Some(total) = total {
            *present.entry(*total).or_default() += 1;
        }
    }
    if let Some((total, count)) = present.iter().find(|(total, count)| count < total) {
        let cause = format!("only {count} of the {total} shards are there");
        return Err(Error::in_file(folder, cause));
    }
    let index = indexes(folder).find(|index| index.files == files);
    let homes = index.map(|index| index.homes).unwrap_or_default();
    Ok((!files.is_empty()).then_some(Shards { files, homes }))
}

/// The folder's sound indexes, under any name.
fn indexes(folder: &Path) -> impl Iterator<Item = Shards> {
    let files = list(folder).unwrap_or_default().into_iter().filter(|file| is_index(file));
    files.filter_map(|index| Shards::from_index(folder, &index).ok()?)
}

/// A variant's is `x.safetensors.index.fp16.json`, or formerly `x.safetensors.fp16.index.json`.
fn is_index(file: &Path) -> bool {
    let name = lowercase_name(file);
    name.ends_with(".json") && name.contains(".safetensors.") && name.contains(".index.")
}

/// The files that are not hidden, in order of name. An empty path is the working directory.
fn list(folder: &Path) -> io::Result<BTreeSet<PathBuf>> {
    let entries = Path::new(".").join(folder).read_dir()?;
    let files = entries.map(|entry| Ok(folder.join(entry?.file_name())));
    let mut files = files.collect::<io::Result<BTreeSet<_>>>()?;
    files.retain(|file| !lowercase_name(file).starts_with('.'));
    Ok(files)
}

fn lowercase_name(file: &Path) -> String {
    file.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}
