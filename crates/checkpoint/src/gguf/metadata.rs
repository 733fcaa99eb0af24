//! Typed values by key. They stay as the file has them, so they take no more memory than there.

use std::collections::BTreeMap;
use std::ops::Range;
use std::{fmt, io};

use bytemuck::pod_read_unaligned as read;

use super::cursor::Cursor;

const STRING: u32 = 8;
const ARRAY: u32 = 9;

/// The bytes of each type of value, by id. A string has at least those of its length.
const SIZES: [u64; 13] = [1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8];

/// A value in a GGUF file, as [`Checkpoint::metadata`](crate::Checkpoint::metadata) gives it.
///
/// ```no_run
/// let checkpoint = spinpark_checkpoint::Checkpoint::open("model.gguf")?;
/// let blocks: Option<usize> = checkpoint.metadata("llama.block_count").and_then(|v| v.as_integer());
/// let tokens = checkpoint.metadata("tokenizer.ggml.tokens").and_then(|v| v.as_array());
/// let tokens: Option<Vec<&str>> = tokens.and_then(|all| all.map(|v| v.as_str()).collect());
/// # Ok::<(), spinpark_checkpoint::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// Of any width and sign.
    Integer(i128),
    /// An f32, widened exactly, or an f64.
    Float(f64),
    /// True or false.
    Bool(bool),
    /// UTF-8, though some vocabularies have tokens that are not.
    String(&'a [u8]),
    /// Values of one type, which may be arrays.
    Array(Array<'a>),
}

impl<'a> Value<'a> {
    /// `None` unless it is an integer that fits `T`.
    pub fn as_integer<T: TryFrom<i128>>(&self) -> Option<T> {
        if let Self::Integer(integer) = *self { integer.try_into().ok() } else { None }
    }

    /// `None` unless it is a float.
    pub fn as_f64(&self) -> Option<f64> {
        if let Self::Float(float) = *self { Some(float) } else { None }
    }

    /// `None` unless it is a bool.
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(flag) = *self { Some(flag) } else { None }
    }

    /// `None` unless it is a string in UTF-8.
    pub fn as_str(&self) -> Option<&'a str> {
        if let Self::String(bytes) = *self { str::from_utf8(bytes).ok() } else { None }
    }

    /// `None` unless it is an array.
    pub fn as_array(&self) -> Option<Array<'a>> {
        if let Self::Array(array) = self { Some(array.clone()) } else { None }
    }

    /// Takes it from the start of `bytes`, which have passed [`skip`]. Of an array it takes only
    /// the head, and leaves the elements.
    fn decode(kind: u32, bytes: &mut &'a [u8]) -> Self {
        if kind == ARRAY {
            let (kind, len) = array_head(bytes);
            return Self::Array(Array { kind, len, bytes });
        }
        let mut take = |len: u64| bytes.split_off(..len as usize).expect("it was checked");
        let head = take(SIZES[kind as usize]);
        match kind {
            0 => Self::Integer(read::<u8>(head).into()),
            1 => Self::Integer(read::<i8>(head).into()),
            2 => Self::Integer(read::<u16>(head).into()),
            3 => Self::Integer(read::<i16>(head).into()),
            4 => Self::Integer(read::<u32>(head).into()),
            5 => Self::Integer(read::<i32>(head).into()),
            6 => Self::Float(read::<f32>(head).into()),
            7 => Self::Bool(head != [0]),
            STRING => Self::String(take(read(head))),
            10 => Self::Integer(read::<u64>(head).into()),
            11 => Self::Integer(read::<i64>(head).into()),
            _ => Self::Float(read(head)),
        }
    }
}

/// An iterator over the elements of a [`Value::Array`].
#[derive(Clone, PartialEq)]
pub struct Array<'a> {
    kind: u32,
    len: usize,
    bytes: &'a [u8],
}

impl<'a> Array<'a> {
    /// What follows its last element. It walks nested arrays as [`skip`] does.
    fn bytes_after(&self) -> &'a [u8] {
        let (Self { mut kind, mut len, mut bytes }, mut arrays) = (self.clone(), 0);
        loop {
            match kind {
                ARRAY => arrays += len,
                _ => (0..len).for_each(|_| _ = Value::decode(kind, &mut bytes)),
            }
            if arrays == 0 {
                return bytes;
            }
            arrays -= 1;
            (kind, len) = array_head(&mut bytes);
        }
    }
}

/// Takes the elements' type and number from the start of `bytes`.
fn array_head(bytes: &mut &[u8]) -> (u32, usize) {
    let head = bytes.split_off(..SIZES[ARRAY as usize] as usize).expect("it was checked");
    (read(&head[..4]), read::<u64>(&head[4..]) as usize)
}

impl<'a> Iterator for Array<'a> {
    type Item = Value<'a>;

    fn next(&mut self) -> Option<Value<'a>> {
        self.len = self.len.checked_sub(1)?;
        let mut value = Value::decode(self.kind, &mut self.bytes);
        if let Value::Array(inner) = &mut value {
            self.bytes = inner.bytes_after();
            inner.bytes = &inner.bytes[..inner.bytes.len() - self.bytes.len()];
        }
        Some(value)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len, Some(self.len))
    }
}

impl ExactSizeIterator for Array<'_> {}

impl fmt::Debug for Array<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{} elements]", self.len)
    }
}

/// Each key's type of value, and its place in the header.
pub(super) type Index = BTreeMap<String, (u32, Range<usize>)>;

pub(crate) struct Metadata {
    pub(super) index: Index,
    pub(super) header: Vec<u8>,
}

impl Metadata {
    pub(crate) fn get(&self, key: &str) -> Option<Value<'_>> {
        let (kind, place) = self.index.get(key)?;
        Some(Value::decode(*kind, &mut &self.header[place.clone()]))
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.index.keys().map(String::as_str)
    }

    /// A setting of the container itself.
    pub(super) fn count(&self, key: &str) -> Result<Option<u32>, String> {
        let count = |value: Value<'_>| value.as_integer().ok_or(format!("its {key} is no count"));
        self.get(key).map(count).transpose()
    }
}

/// Passes over `keys` entries, and checks them.
pub(super) fn read_index(cursor: &mut Cursor<'_>, keys: u64) -> io::Result<Index> {
    let mut index = Index::new();
    for _ in 0..keys {
        let (key, kind) = (cursor.name()?, cursor.u32()?);
        let fault = |cause: &dyn fmt::Display| io::Error::other(format!("key {key:?}: {cause}"));
        if index.contains_key(&key) {
            return Err(fault(&"it is repeated"));
        }
        let start = cursor.position();
        skip(cursor, kind).map_err(|cause| fault(&cause))?;
        index.insert(key, (kind, start..cursor.position()));
    }
    Ok(index)
}

/// Nested arrays lie depth first, so a count of those still to come takes the place of recursion.
fn skip(cursor: &mut Cursor<'_>, kind: u32) -> io::Result<()> {
    if kind != ARRAY {
        return skip_elements(cursor, kind, 1);
    }
    let mut arrays = 1u64;
    while arrays > 0 {
        arrays -= 1;
        match (cursor.u32()?, cursor.u64()?) {
            (ARRAY, count) => arrays = arrays.saturating_add(count),
            (kind, count) => skip_elements(cursor, kind, count)?,
        }
    }
    Ok(())
}

fn skip_elements(cursor: &mut Cursor<'_>, kind: u32, count: u64) -> io::Result<()> {
    let Some(&size) = SIZES.get(kind as usize) else {
        return Err(io::Error::other(format!("its type is {kind}, expected 0 to 12")));
    };
    let least = count.saturating_mul(size);
    if kind != STRING {
        return cursor.take(least).map(drop);
    }
    cursor.expect_room(least)?;
    (0..count).try_for_each(|_| cursor.u64().and_then(|len| cursor.take(len).map(drop)))
}
