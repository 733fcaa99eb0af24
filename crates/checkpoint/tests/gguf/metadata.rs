//! Typed values, and what they say of the model.

use spinpark_checkpoint::Value;

use crate::Folder;
use crate::writer::{Gguf, array, count, text};

#[test]
fn every_type_is_read_alone_and_in_an_array() {
    let ones = |kind, len| (kind, vec![0xFF; len]);
    for (stored, expected) in [
        (ones(0, 1), Value::Integer(255)),
        (ones(1, 1), Value::Integer(-1)),
        (ones(2, 2), Value::Integer(65_535)),
        (ones(3, 2), Value::Integer(-1)),
        (ones(4, 4), Value::Integer(u32::MAX.into())),
        (ones(5, 4), Value::Integer(-1)),
        ((6, 0.1f32.to_le_bytes().into()), Value::Float(0.1f32.into())),
        ((7, vec![1]), Value::Bool(true)),
        (text("é"), Value::String("é".as_bytes())),
        (text(b"\xFF"), Value::String(b"\xFF")),
        (text(""), Value::String(b"")),
        (ones(10, 8), Value::Integer(u64::MAX.into())),
        (ones(11, 8), Value::Integer(-1)),
        ((12, 0.1f64.to_le_bytes().into()), Value::Float(0.1)),
    ] {
        let file = Gguf::default()
            .key("two", array(stored.0, &[stored.clone(), stored.clone()]))
            .key("none", array(stored.0, &[]))
            .key("one", stored);
        let folder = Folder::new();
        let checkpoint = folder.model(&file);
        let elements = |key| Vec::from_iter(checkpoint.metadata(key).unwrap().as_array().unwrap());
        assert_eq!(Vec::from_iter(checkpoint.metadata_keys()), ["none", "one", "two"]);
        assert_eq!(elements("two"), [expected.clone(), expected.clone()]);
        assert_eq!((elements("none"), checkpoint.metadata("one")), (vec![], Some(expected)));
        assert_eq!(checkpoint.metadata("three"), None);
    }
}

#[test]
fn a_vocabulary_longer_than_one_read_comes_whole() {
    let tokens = Vec::from_iter((0..60_000).map(|token| token.to_string()));
    let file = Gguf::default().key("tokens", array(8, &Vec::from_iter(tokens.iter().map(text))));
    let folder = Folder::new();
    let checkpoint = folder.model(&file);
    let read = checkpoint.metadata("tokens").unwrap().as_array().unwrap();
    assert_eq!(Vec::from_iter(read.map(|token| token.as_str().unwrap())), tokens);
}

#[test]
fn the_architecture_comes_from_the_familys_keys() {
    let base = Gguf::default()
        .key("general.architecture", text("moe"))
        .key("moe.block_count", count(5))
        .counting("token_embd.weight", &[2, 2]);
    let with = |key: &str, value| {
        Folder::new().model(&base.clone().key(&format!("moe.{key}"), value)).architecture()
    };
    let drafting = with("nextn_predict_layers", count(1));
    assert_eq!((drafting.blocks, drafting.generates), (Some(4), Some(true)));
    assert_eq!(with("attention.causal", (7, vec![0])).generates, Some(false));
    assert_eq!(with("pooling_type", count(3)).generates, Some(false));
    for (used, expected) in [
        (count(4), Some(4)),
        (count(0), None),
        (array(4, &[0, 4, 4].map(count)), Some(4)),
        (array(4, &[2, 4].map(count)), None),
    ] {
        assert_eq!(with("expert_used_count", used).experts_per_token, expected);
    }
}

#[test]
fn arrays_nest_to_any_depth() {
    fn show(value: Value<'_>) -> String {
        match value {
            Value::Array(array) => format!("[{}]", Vec::from_iter(array.map(show)).join(" ")),
            Value::Integer(integer) => integer.to_string(),
            other => other.as_str().unwrap().into(),
        }
    }
    let numbers = array(4, &[1, 2].map(count));
    let inner = array(9, &[array(8, &["a", "bc"].map(text)), array(9, &[]), numbers.clone()]);
    let one_array = array(9, &[(9, vec![])]).1;
    let file = Gguf::default()
        .key("mixed", array(9, &[inner, array(4, &[]), numbers.clone()]))
        .key("deep", (9, [one_array.repeat(100_000), numbers.1].concat()))
        .counting("a.weight", &[2, 2]);
    let folder = Folder::new();
    let checkpoint = folder.model(&file);
    assert_eq!(show(checkpoint.metadata("mixed").unwrap()), "[[[a bc] [] [1 2]] [] [1 2]]");
    assert_eq!(checkpoint.metadata("deep").unwrap().as_array().unwrap().count(), 1);
    assert_eq!(checkpoint.layer("a").unwrap().n, 2);
}
