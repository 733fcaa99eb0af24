//! JSON as Python writes it: with `Infinity`, `NaN` and integers of any size.

use jiter::{Jiter, Peek};
use serde_json::{Map, Value};

/// It bounds the recursion.
const MAX_DEPTH: usize = 100;

type Failure = Box<dyn std::error::Error>;

/// As in Python, the last of two equal keys counts.
pub(crate) fn parse(text: &str) -> Result<Value, String> {
    let mut tokens = Jiter::new(text.as_bytes()).with_allow_inf_nan();
    let mut whole = || {
        let start = tokens.peek()?;
        let value = value(&mut tokens, start, 0)?;
        tokens.finish()?;
        Ok(value)
    };
    whole().map_err(|cause: Failure| match cause.downcast_ref::<jiter::JiterError>() {
        Some(error) => error.description(&tokens),
        None => cause.to_string(),
    })
}

fn value(tokens: &mut Jiter<'_>, start: Peek, depth: usize) -> Result<Value, Failure> {
    if depth > MAX_DEPTH {
        return Err(format!("it is nested over the limit of {MAX_DEPTH} levels").into());
    }
    Ok(match start {
        Peek::Null => tokens.known_null()?.into(),
        Peek::True | Peek::False => tokens.known_bool(start)?.into(),
        Peek::String => tokens.known_str()?.into(),
        Peek::Array => {
            let (mut items, mut next) = (Vec::new(), tokens.known_array()?);
            while let Some(start) = next {
                items.push(value(tokens, start, depth + 1)?);
                next = tokens.array_step()?;
            }
            items.into()
        }
        Peek::Object => {
            let (mut entries, mut next) = (Map::new(), tokens.known_object()?.map(String::from));
            while let Some(key) = next {
                let start = tokens.peek()?;
                entries.insert(key, value(tokens, start, depth + 1)?);
                next = tokens.next_key()?.map(String::from);
            }
            entries.into()
        }
        _ => number(tokens.known_float(start)?),
    })
}

/// One that `Value` cannot hold becomes text, so that it is no valid setting, nor a missing one.
fn number(number: f64) -> Value {
    match number as i64 {
        whole if whole as f64 == number => whole.into(),
        _ if number.is_finite() => number.into(),
        _ => number.to_string().into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_text_is_read_as_serde_json_reads_it() {
        const TEXT: &[u8] =
            br#"{"a": [1, -25, true, null, {"b": "c\n\u00e9"}], "a": {}, "d": [[], "e"]}"#;
        let (mut rng, mut accepted) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let mut text = TEXT.to_vec();
            for _ in 0..rng.usize(..3) {
                text[rng.usize(..TEXT.len())] = *rng.choice(b"{}[],:\"\\ 7x").unwrap();
            }
            let text = str::from_utf8(&text).unwrap();
            assert_eq!(parse(text).ok(), serde_json::from_str(text).ok(), "{text}");
            accepted += usize::from(parse(text).is_ok());
        }
        assert!((5000..15_000).contains(&accepted));
    }
}
