//! `config.json`, parsed once.

use serde_json::Value;

use crate::json;

/// Where models of several parts keep the language model's settings.
const TEXT_SECTIONS: [&str; 5] =
    ["/text_config", "/thinker_config/text_config", "/llm_config", "/language_config", "/decoder"];

/// The default has no settings.
#[derive(Default)]
pub(crate) struct Config {
    pub(crate) text: Option<String>,
    root: Value,
}

impl Config {
    pub(crate) fn parse(text: String) -> Result<Self, String> {
        match json::parse(&text)? {
            root @ Value::Object(_) => Ok(Self { text: Some(text), root }),
            _ => Err("it is no JSON object".into()),
        }
    }

    /// A setting of the whole model: at the top, or else in the language model's section.
    pub(crate) fn get(&self, key: &str) -> &Value {
        first([&self.root, self.text_section()], key)
    }

    /// A setting of the language model: in its section, or else at the top.
    pub(crate) fn of_text(&self, key: &str) -> &Value {
        first([self.text_section(), &self.root], key)
    }

    /// What transformers loads in place of its default files.
    pub(crate) fn weights_file(&self) -> Option<&Value> {
        self.root.get("transformers_weights").filter(|name| !name.is_null())
    }

    /// The `model_type`s that may describe `layer`, innermost first, without any `_text`.
    pub(crate) fn families(&self, layer: &str) -> Vec<String> {
        // A pair of models keeps each one's layers and settings under `encoder` or `decoder`.
        let own = layer.split_once('.').and_then(|(part, _)| self.root.get(part));
        [own.unwrap_or(self.text_section()), &self.root]
            .into_iter()
            .filter_map(|section| lowercase(&section["model_type"]))
            .map(|family| family.trim_end_matches("_text").into())
            .collect()
    }

    fn text_section(&self) -> &Value {
        let mut sections = TEXT_SECTIONS.into_iter().filter_map(|path| self.root.pointer(path));
        sections.find(|section| section.is_object()).unwrap_or(&Value::Null)
    }
}

fn first<'a>([preferred, other]: [&'a Value; 2], key: &str) -> &'a Value {
    if preferred[key].is_null() { &other[key] } else { &preferred[key] }
}

pub(crate) fn lowercase(value: &Value) -> Option<String> {
    value.as_str().map(str::to_lowercase)
}

/// A positive whole number.
pub(crate) fn count(value: &Value) -> Option<usize> {
    value.as_u64().filter(|&count| count > 0)?.try_into().ok()
}
