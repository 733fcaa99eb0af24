//! `GET_ROWS` on a stored matrix.
//!
//! Where the output matrix is the embedding, rows come from its packing. Reading them from the file
//! would make it resident a second time, as the system maps up to 2 MiB around each row touched.

use spinpark_gemm::{Dtype, Weights};
use spinpark_pool::Executor;

use super::Node;
use crate::Result;
use crate::pages::Pages;
use crate::store::{Place, Store};
use crate::tensor::Tensor;

pub(super) fn is_supported(node: &Node) -> bool {
    let [table, ids, ..] = &node.inputs;
    table.is_packable()
        && table.shape[2..] == [1, 1]
        && ids.store.is_none()
        && node.result.dtype() == Some(Dtype::F32)
        && node.result.contiguous
}

pub(super) fn compute(node: &mut Node, executor: &dyn Executor) -> Result<()> {
    let [table, ids, ..] = &node.inputs;
    let store = table.store.ok_or("a table that is not in our buffer")?;
    if let Some(id) = ids.ids().find(|&id| id as usize >= table.shape[1]) {
        return Err(format!("row {} of a table of {} rows", id as i32, table.shape[1]).into());
    }
    let rows = node.result.floats_mut().chunks_exact_mut(table.shape[0]);
    if let Some(packed) = store.packing(table) {
        for (id, row) in ids.ids().zip(rows) {
            packed.read_row(id as usize, row)?;
        }
    } else {
        let packed = pack_rows(store, table, ids, executor)?;
        for (index, row) in rows.enumerate() {
            packed.read_row(index, row)?;
        }
    }
    Ok(())
}

/// Packs only the rows that are wanted, as a table that is never multiplied can stay in its file.
fn pack_rows(
    store: &Store,
    table: &Tensor,
    ids: &Tensor,
    executor: &dyn Executor,
) -> Result<Weights> {
    let (count, row_bytes) = (ids.shape[0], table.row_bytes());
    let mut rows = Pages::zeroed(count * row_bytes)?;
    for (id, row) in ids.ids().zip(rows.bytes_mut()?.chunks_exact_mut(row_bytes)) {
        let offset = table.place.offset + id as usize * row_bytes;
        store.read(Place { offset, ..table.place }, row)?;
    }
    Ok(Weights::pack(executor, table.source(rows.bytes(), count)?)?)
}
