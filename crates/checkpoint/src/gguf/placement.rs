//! Where each tensor's bytes lie. The offsets tell that even of a tensor whose size we do not know.

use std::collections::HashMap;
use std::sync::Arc;

use super::types;
use crate::Error;
use crate::storage::{DataFile, ElementType, Entry, Store};

/// A tensor as the header lists it.
pub(super) struct Listed {
    pub(super) name: String,
    /// Outermost first, which is the reverse of the file's order.
    pub(super) shape: Vec<usize>,
    pub(super) type_id: u32,
    /// From the start of the data.
    pub(super) offset: u64,
}

/// The part of a file that follows its header.
pub(super) struct Data {
    pub(super) file: Arc<DataFile>,
    pub(super) start: u64,
    pub(super) alignment: u64,
}

impl Data {
    fn len(&self) -> u64 {
        self.file.len().saturating_sub(self.start)
    }

    /// Adds the tensors to `store`. One that does not suit its room gets a fault.
    pub(super) fn place(&self, mut listed: Vec<Listed>, store: &mut Store) -> Result<(), Error> {
        listed.sort_by_key(|tensor| tensor.offset);
        let foreign = self.foreign_types(&listed);
        let (mut listed, mut expected) = (listed.into_iter().peekable(), 0);
        while let Some(Listed { name, shape, type_id, offset }) = listed.next() {
            let refusal = |cause| Error::in_tensor(self.file.path(), &name, cause);
            // As in ggml. A gap suggests another alignment, and so another start of the data.
            if offset != expected {
                return Err(refusal(format!("its offset is {offset}, expected {expected}")));
            }
            let dtype = types::element_type(type_id);
            let next = listed.peek().map(|next| next.offset);
            let room = next.unwrap_or(self.len()).saturating_sub(offset);
            let is_float = matches!(dtype, ElementType::Float(_));
            // A float's size is beyond doubt, so what follows it is a gap.
            let suits = |len| next.is_none() || self.fills(len, room) || is_float && len < room;
            let (byte_len, fault) = match (foreign.get(&type_id), types::byte_len(type_id, &shape))
            {
                (Some(cause), _) => (room, Some(cause.clone())),
                (_, Err(cause)) => (room, Some(cause)),
                (_, Ok(None)) => (room, None),
                (_, Ok(Some(len))) if suits(len) => (len, None),
                (_, Ok(Some(len))) => (
                    room,
                    Some(format!("it has {room} bytes, expected {len} for {dtype} of {shape:?}")),
                ),
            };
            let end = offset.saturating_add(byte_len);
            if end > self.len() {
                let missing = end - self.len();
                return Err(refusal(format!("the file is truncated, by {missing} bytes or more")));
            }
            expected = end.next_multiple_of(self.alignment);
            let (file, offset) = (Arc::clone(&self.file), self.start + offset);
            let byte_len = byte_len as usize;
            store.insert(name, Entry { dtype, shape, file, offset, byte_len, fault });
        }
        Ok(())
    }

    fn fills(&self, len: u64, room: u64) -> bool {
        len.checked_next_multiple_of(self.alignment) == Some(room)
    }

    /// The ids that mean another type to this file's writer, each with what shows it. No tensor of
    /// such a type can be read, although padding may let a small one suit its room.
    fn foreign_types(&self, listed: &[Listed]) -> HashMap<u32, String> {
        let mut foreign = HashMap::new();
        for (index, Listed { name, shape, type_id: id, offset }) in listed.iter().enumerate() {
            let Ok(Some(len)) = types::byte_len(*id, shape) else { continue };
            let next = listed.get(index + 1).map(|next| next.offset);
            let room = next.unwrap_or(self.len()).saturating_sub(*offset);
            let or_else = match next {
                _ if !types::may_mean_another(*id) => continue,
                Some(_) if !self.fills(len, room) => "",
                // If earlier tensors of the type suit their room, the file is just truncated.
                None if len > room && listed[..index].iter().all(|other| other.type_id != *id) => {
                    ", or that tensor is cut short"
                }
                _ => continue,
            };
            foreign.entry(*id).or_insert_with(|| {
                let dtype = types::element_type(*id);
                format!(
                    "{name:?} has {room} bytes, expected {len} for {dtype}: \
                     the file's writer means another type by id {id}{or_else}"
                )
            });
        }
        foreign
    }
}
