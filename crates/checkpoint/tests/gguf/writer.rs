//! GGUF files, spelled out byte by byte.

/// A value's type id and bytes.
pub type Typed = (u32, Vec<u8>);

pub fn count(value: u32) -> Typed {
    (4, value.to_le_bytes().into())
}

pub fn text(text: impl AsRef<[u8]>) -> Typed {
    let text = text.as_ref();
    (8, [&(text.len() as u64).to_le_bytes(), text].concat())
}

pub fn array(kind: u32, items: &[Typed]) -> Typed {
    let head = [&kind.to_le_bytes()[..], &(items.len() as u64).to_le_bytes()].concat();
    (9, head.into_iter().chain(items.iter().flat_map(|item| item.1.clone())).collect())
}

#[derive(Clone, Default)]
pub struct Gguf {
    keys: Vec<(String, Typed)>,
    tensors: Vec<(String, u32, Vec<u64>, Vec<u8>)>,
}

impl Gguf {
    pub fn key(mut self, key: &str, value: Typed) -> Self {
        self.keys.push((key.into(), value));
        self
    }

    /// `sizes` are in the file's order, fastest first.
    pub fn tensor(mut self, name: &str, type_id: u32, sizes: &[u64], bytes: &[u8]) -> Self {
        self.tensors.push((name.into(), type_id, sizes.into(), bytes.into()));
        self
    }

    /// In f32, with the elements 1, 2, 3 and so on.
    pub fn counting(self, name: &str, sizes: &[u64]) -> Self {
        let values = (1..=sizes.iter().product()).flat_map(|at: u64| (at as f32).to_le_bytes());
        self.tensor(name, 0, sizes, &Vec::from_iter(values))
    }

    pub fn bytes(&self) -> Vec<u8> {
        let stated = self.keys.iter().find(|key| key.0 == "general.alignment");
        let alignment = stated.map_or(32, |(_, value)| usize::from(value.1[0]).max(1));
        let (mut file, mut data) = (b"GGUF\x03\0\0\0".to_vec(), Vec::new());
        file.extend(
            [self.tensors.len(), self.keys.len()].map(|len| (len as u64).to_le_bytes()).concat(),
        );
        for (key, (kind, value)) in &self.keys {
            file.extend([&text(key).1[..], &kind.to_le_bytes(), value].concat());
        }
        for (name, type_id, sizes, bytes) in &self.tensors {
            data.resize(data.len().next_multiple_of(alignment), 0);
            file.extend(text(name).1);
            file.extend((sizes.len() as u32).to_le_bytes());
            file.extend(sizes.iter().flat_map(|size| size.to_le_bytes()));
            file.extend([&type_id.to_le_bytes()[..], &(data.len() as u64).to_le_bytes()].concat());
            data.extend(bytes);
        }
        if !self.tensors.is_empty() {
            file.resize(file.len().next_multiple_of(alignment), 0);
        }
        [file, data].concat()
    }
}
