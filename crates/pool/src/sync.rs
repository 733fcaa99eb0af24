//! The primitives under the protocol. `--cfg loom` swaps them for loom's, so that the code that
//! ships is the code that is model-checked.

#[cfg(not(loom))]
pub(crate) use native::*;

#[cfg(loom)]
pub(crate) use model::*;

#[cfg(not(loom))]
mod native {
    pub(crate) use std::hint::spin_loop;
    pub(crate) use std::sync::{Condvar, Mutex, atomic};
    pub(crate) use std::thread;

    /// `std`'s cell behind loom's interface, which marks where each access begins and ends.
    pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

    impl<T> UnsafeCell<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(value.into())
        }

        pub(crate) fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
            read(self.0.get())
        }

        pub(crate) fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
            write(self.0.get())
        }
    }
}

#[cfg(loom)]
mod model {
    pub(crate) use loom::cell::UnsafeCell;
    pub(crate) use loom::hint::spin_loop;
    pub(crate) use loom::sync::{Condvar, Mutex, atomic};

    /// Loom's own `unpark` also releases a thread that is blocked on something else, which would
    /// hide a lost wake-up. This parker blocks until it is given its token.
    pub(crate) mod thread {
        use loom::sync::{Condvar, Mutex};
        pub(crate) use loom::thread::{Builder, JoinHandle, yield_now};
        use std::sync::Arc;

        #[derive(Clone, Default)]
        pub(crate) struct Thread(Arc<(Mutex<bool>, Condvar)>);

        loom::thread_local!(static CURRENT: Thread = Thread::default());

        impl Thread {
            pub(crate) fn unpark(&self) {
                let (token, given) = &*self.0;
                *token.lock().unwrap() = true;
                given.notify_one();
            }
        }

        pub(crate) fn current() -> Thread {
            CURRENT.with(Thread::clone)
        }

        pub(crate) fn park() {
            let thread = current();
            let (token, given) = &*thread.0;
            let mut token = token.lock().unwrap();
            while !std::mem::take(&mut *token) {
                token = given.wait(token).unwrap();
            }
        }
    }
}
