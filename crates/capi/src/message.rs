//! Each thread's last error message.
//!
//! It is a plain array, so it needs neither the heap nor a destructor: it works when memory has
//! run out, and while the thread is ending.

use std::cell::RefCell;
use std::ffi::c_char;
use std::fmt::{self, Display, Write};

/// Several times the longest message, with its NUL. Only a quoted value or a panic can be cut.
const CAPACITY: usize = 512;

struct Message {
    bytes: [u8; CAPACITY],
    len: usize,
}

thread_local! {
    static LAST: RefCell<Message> = const { RefCell::new(Message::EMPTY) };
}

impl Message {
    const EMPTY: Self = Self { bytes: [0; CAPACITY], len: 0 };
}

impl Write for Message {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fits = text.floor_char_boundary(CAPACITY - 1 - self.len);
        self.bytes[self.len..][..fits].copy_from_slice(&text.as_bytes()[..fits]);
        self.len += fits;
        if fits == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}

pub(crate) fn record(text: &dyn Display) {
    let mut message = Message::EMPTY;
    let _cut_short = write!(message, "{text}");
    LAST.set(message);
}

/// Why this thread's last failed call failed. Never null; valid until its next failure.
#[unsafe(no_mangle)]
pub extern "C" fn spinpark_last_error() -> *const c_char {
    LAST.with_borrow(|message| message.bytes.as_ptr().cast())
}

#[cfg(test)]
pub(crate) fn last() -> String {
    // SAFETY: the message ends with a NUL, and is copied before the next failure.
    unsafe { std::ffi::CStr::from_ptr(spinpark_last_error()) }.to_str().unwrap().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_is_cut_between_characters() {
        record(&"é".repeat(CAPACITY));
        assert_eq!(last(), "é".repeat(CAPACITY / 2 - 1));
        record(&"short");
        assert_eq!(last(), "short");
    }
}
