//! The f32 libraries.

use std::ffi::c_int;
use std::sync::Mutex;

use anyhow::Result;
use faer::{Accum, MatMut, MatRef, Par};
use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, PackedBMatrix};
use rten_tensor::NdTensorView;
use spinpark_bench::{Matrix, Problem};

use super::onnx;
use super::peer::{Packed, floats, transpose};
use crate::Options;
use crate::call::{Call, Writes};
use crate::native::Native;
use crate::onnx::Onnx;

/// faer and OpenBLAS cannot pack ahead, so they get the weights in both orders.
pub fn peers(options: &Options, matrix: &Matrix) -> Result<Vec<(&'static str, Box<dyn Packed>)>> {
    let (Matrix { n, k, .. }, threads) = (*matrix, options.threads);
    let rows = floats(matrix);
    let columns = transpose(&rows, n, k);
    let rten = GemmExecutor::new();
    let rten_packed = rten.prepack_b(NdTensorView::from_data([k, n], &columns[..]));
    let unpacked = |data: &[f32], is_k_by_n| Unpacked { data: data.to_vec(), is_k_by_n };
    Ok(vec![
        (
            "kime",
            Box::new(Kime(kime_cpu::pool::Pool::new(threads), kime_cpu::gemm::pack(&rows, n, k))),
        ),
        ("rten", Box::new(Rten(rten, rten_packed))),
        ("faer [n, k]", Box::new(Faer(unpacked(&rows, false), threads))),
        ("faer [k, n]", Box::new(Faer(unpacked(&columns, true), threads))),
        ("OpenBLAS [n, k]", Box::new(OpenBlas::new(options, unpacked(&rows, false))?)),
        ("OpenBLAS [k, n]", Box::new(OpenBlas::new(options, unpacked(&columns, true))?)),
        ("ONNX Runtime", Box::new(Onnx::new(options, &onnx::mat_mul(&rows, n, k))?)),
    ])
}

fn writes<'a>(problem: &Problem, run: impl FnMut(&mut [f32]) + 'a) -> Result<Box<dyn Call + 'a>> {
    Ok(Box::new(Writes { y: vec![0.0; problem.m * problem.matrix.n], run }))
}

struct Unpacked {
    data: Vec<f32>,
    is_k_by_n: bool,
}

struct Kime(kime_cpu::pool::Pool, Vec<f32>);

impl Packed for Kime {
    fn product<'a>(&'a self, problem: &Problem, x: &[f32]) -> Result<Box<dyn Call + 'a>> {
        let (Self(pool, w), m, Matrix { n, k, .. }, x) =
            (self, problem.m, problem.matrix, x.to_vec());
        let buffer = |_| Mutex::new(vec![0.0; kime_cpu::gemm::scratch_len(k, n)]);
        let scratch: Vec<_> = (0..pool.threads()).map(buffer).collect();
        writes(problem, move |y| {
            let gemm = kime_cpu::gemm::Gemm {
                x: &x,
                m,
                k,
                w,
                n,
                b: None,
                ep: kime_tensor::Epilogue::None,
            };
            gemm.run(y, pool.threads(), |tasks, task| {
                pool.run(tasks, &|index, worker| {
                    task(index, &mut scratch[worker].lock().expect("no task panics"))
                });
            });
        })
    }
}

struct Rten(GemmExecutor<f32, f32, f32>, PackedBMatrix<f32>);

impl Packed for Rten {
    fn product<'a>(&'a self, problem: &Problem, x: &[f32]) -> Result<Box<dyn Call + 'a>> {
        let (shape, x) = ([problem.m, problem.matrix.k], x.to_vec());
        writes(problem, move |y| {
            let x = GemmInputA::Unpacked(NdTensorView::from_data(shape, &x[..]));
            self.0
                .gemm(y, x, GemmInputB::Packed(&self.1), Default::default())
                .expect("shapes agree");
        })
    }
}

struct Faer(Unpacked, usize);

impl Packed for Faer {
    fn product<'a>(&'a self, problem: &Problem, x: &[f32]) -> Result<Box<dyn Call + 'a>> {
        let (m, Matrix { n, k, .. }, x) = (problem.m, problem.matrix, x.to_vec());
        let w = match self.0.is_k_by_n {
            true => MatRef::from_row_major_slice(&self.0.data, k, n),
            false => MatRef::from_column_major_slice(&self.0.data, k, n),
        };
        writes(problem, move |y| {
            let (x, y) =
                (MatRef::from_row_major_slice(&x, m, k), MatMut::from_row_major_slice_mut(y, m, n));
            faer::linalg::matmul::matmul(y, Accum::Replace, x, w, 1.0, Par::rayon(self.1));
        })
    }
}

#[rustfmt::skip]
type Sgemm = unsafe extern "C" fn(
    c_int, c_int, c_int, c_int, c_int, c_int, f32, *const f32, c_int, *const f32, c_int, f32, *mut f32, c_int,
);

struct OpenBlas(Unpacked, Sgemm);

impl OpenBlas {
    fn new(options: &Options, weights: Unpacked) -> Result<Self> {
        let library = Native::open(&options.native, "libopenblas.so")?;
        // SAFETY: CBLAS's signatures.
        unsafe {
            library.function::<extern "C" fn(c_int)>("scipy_openblas_set_num_threads")?(
                options.threads as c_int,
            );
            Ok(Self(weights, library.function("scipy_cblas_sgemm")?))
        }
    }
}

impl Packed for OpenBlas {
    fn product<'a>(&'a self, problem: &Problem, x: &[f32]) -> Result<Box<dyn Call + 'a>> {
        const ROW_MAJOR: c_int = 101;
        const PLAIN: c_int = 111;
        const TRANSPOSED: c_int = 112;
        let (Self(w, sgemm), x) = (self, x.to_vec());
        let [m, n, k] = [problem.m, problem.matrix.n, problem.matrix.k].map(|size| size as c_int);
        let (order, stride) = if w.is_k_by_n { (PLAIN, n) } else { (TRANSPOSED, k) };
        // SAFETY: the three arrays have the problem's shapes.
        writes(problem, move |y| unsafe {
            sgemm(
                ROW_MAJOR,
                PLAIN,
                order,
                m,
                n,
                k,
                1.0,
                x.as_ptr(),
                k,
                w.data.as_ptr(),
                stride,
                0.0,
                y.as_mut_ptr(),
                n,
            );
        })
    }
}
