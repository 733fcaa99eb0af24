//! What one of our ggml buffers holds.
//!
//! A tensor is packed by its first product, as only then are its use and the thread count known.
//! Its original bytes stay readable, because ggml copies a weight out for any op that we refuse.
//! Those in a mapped file cost no memory. The rest are freed on packing, unless a graph has shown
//! another use for them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use spinpark_gemm::Weights;
use spinpark_pool::Executor;

use crate::Result;
use crate::pages::Pages;
use crate::tensor::Tensor;
use crate::threads::Batched;

/// Each thread packs about 0.5 MB in this many tasks, which is all of a file that it keeps resident.
const TASKS_BETWEEN_EVICTIONS: usize = 8;

const FREED: &str = "a weight is needed unpacked after its packing; load the model with mmap";

/// `struct spinpark_place`: where a tensor, or a view of one, lies in a store.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Place {
    /// The address of the whole tensor, which serves as its name.
    pub(crate) address: usize,
    pub(crate) whole_bytes: usize,
    pub(crate) offset: usize,
    /// Whether it belongs to a model, whose weights are written only once.
    pub(crate) constant: bool,
}

#[derive(Default)]
pub(crate) struct Store(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    tensors: HashMap<usize, Stored>,
    /// The value of bytes that were never written.
    background: u8,
}

struct Stored {
    original: Option<Pages>,
    has_other_uses: bool,
    /// One for each view that has been multiplied.
    packings: Vec<(View, Arc<Weights>)>,
}

#[derive(PartialEq)]
struct View {
    offset: usize,
    shape: [usize; 4],
}

impl Stored {
    fn packing(&self, tensor: &Tensor) -> Option<Arc<Weights>> {
        let view = View::of(tensor);
        self.packings.iter().find(|(packed, _)| *packed == view).map(|(_, weights)| weights.clone())
    }
}

impl View {
    fn of(tensor: &Tensor) -> Self {
        Self { offset: tensor.place.offset, shape: tensor.shape }
    }
}

impl Contents {
    fn at(&mut self, place: Place) -> Result<&mut Stored> {
        if !self.tensors.contains_key(&place.address) {
            let mut pages = Pages::zeroed(place.whole_bytes)?;
            if self.background != 0 {
                pages.bytes_mut()?.fill(self.background);
            }
            let stored = Stored { original: Some(pages), has_other_uses: false, packings: vec![] };
            self.tensors.insert(place.address, stored);
        }
        Ok(self.tensors.get_mut(&place.address).expect("it was just inserted"))
    }
}

impl Store {
    fn lock(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn write(&self, place: Place, bytes: &[u8]) -> Result<()> {
        let mut contents = self.lock();
        let stored = contents.at(place)?;
        stored.packings.clear();
        if bytes.len() == place.whole_bytes {
            if place.constant
                && let Some(pages) = Pages::of_file(bytes)
            {
                stored.original = Some(pages);
                return Ok(());
            }
            stored.original = Some(Pages::zeroed(bytes.len())?);
        }
        let original = stored.original.as_mut().ok_or(FREED)?.bytes_mut()?;
        original[place.offset..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    pub(crate) fn read(&self, place: Place, bytes: &mut [u8]) -> Result<()> {
        let mut contents = self.lock();
        let original = contents.at(place)?.original.as_ref().ok_or(FREED)?;
        bytes.copy_from_slice(&original.bytes()[place.offset..][..bytes.len()]);
        Ok(())
    }

    pub(crate) fn clear(&self, background: u8) {
        *self.lock() = Contents { tensors: HashMap::new(), background };
    }

    pub(crate) fn keep_original(&self, place: Place) {
        if let Some(stored) = self.lock().tensors.get_mut(&place.address) {
            stored.has_other_uses = true;
        }
    }

    /// What an earlier product made of this tensor.
    pub(crate) fn packing(&self, tensor: &Tensor) -> Option<Arc<Weights>> {
        self.lock().tensors.get(&tensor.place.address)?.packing(tensor)
    }

    pub(crate) fn packed(&self, tensor: &Tensor, executor: &dyn Executor) -> Result<Arc<Weights>> {
        let (place, mut contents) = (tensor.place, self.lock());
        let stored = contents.at(place)?;
        if let Some(weights) = stored.packing(tensor) {
            return Ok(weights);
        }

        let original = stored.original.as_ref().ok_or(FREED)?;
        let tasks = TASKS_BETWEEN_EVICTIONS * executor.threads();
        let evicting = Batched { executor, tasks, after: || original.evict() };
        let source = tensor.source(&original.bytes()[place.offset..], tensor.shape[1])?;
        let weights = Arc::new(Weights::pack(&evicting, source)?);
        original.evict();
        if place.constant && !original.in_file() && !stored.has_other_uses {
            stored.original = None;
        }
        stored.packings.push((View::of(tensor), weights.clone()));
        Ok(weights)
    }
}
