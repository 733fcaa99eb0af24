//! Every weight format, at the shapes of `rows_bench` and `bitlinear_bench`.

use std::ffi::CStr;

use anyhow::Result;
use spinpark_bench::{Dtype, Format, Matrix};
use spinpark_gemm::Precision;
use spinpark_pool::Pool;

use super::arena::Arena;
use super::cortex::Cortex;
use super::layer::Layer;
use super::peer::{Packed, Peer, floats};
use super::routing::{Routing, of_64, of_128};
use super::{ggml, onnx};
use crate::Options;
use crate::onnx::Onnx;

fn layers() -> [Layer; 19] {
    use Precision::{Bf16, F32, Int8};
    let square = |format| Matrix::new(format, 4096, 4096);
    let affine = |bits, group| Format::Affine { bits, group };
    let wide = Matrix::new(affine(4, 64), 12_288, 4096);
    let ternary = Matrix::new(Format::Ternary, 8192, 8192);
    let moe128 = Matrix::new(affine(4, 64), 768, 2048).experts(128);
    let moe64 = Matrix::new(Format::Bf16, 512, 1024).experts(64);
    let head = Matrix::new(Format::Bf16, 151_936, 1024);
    let cases = [
        ("4-bit Int8", "4096×4096", square(affine(4, 64)), Int8, Routing::None),
        ("4-bit Int8", "12288×4096", wide, Int8, Routing::None),
        ("4-bit Int8", "moe128-768×2048", moe128, Int8, Routing::TopK(of_128)),
        ("4-bit Int8", "sorted-moe128-768×2048", moe128, Int8, Routing::Sorted(of_128)),
        ("4-bit group 32 Int8", "4096×4096", square(affine(4, 32)), Int8, Routing::None),
        ("ternary Int8", "8192×8192", ternary, Int8, Routing::None),
        ("8-bit Int8", "4096×4096", square(affine(8, 64)), Int8, Routing::None),
        ("8-bit group 32 Int8", "4096×4096", square(affine(8, 32)), Int8, Routing::None),
        ("half", "f16-4096×4096", square(Format::F16), F32, Routing::None),
        ("half", "bf16-4096×4096", square(Format::Bf16), F32, Routing::None),
        ("half", "bf16-head-151936×1024", head, F32, Routing::None),
        ("half", "bf16-moe64-512×1024", moe64, F32, Routing::Sorted(of_64)),
        ("Precision::Bf16", "4096×4096", square(Format::Bf16), Bf16, Routing::None),
        ("Precision::Bf16", "head-151936×1024", head, Bf16, Routing::None),
        ("Precision::Bf16", "moe64-512×1024", moe64, Bf16, Routing::Sorted(of_64)),
        ("f32", "4096×4096", square(Format::F32), F32, Routing::None),
        ("4-bit F32", "4096×4096", square(affine(4, 64)), F32, Routing::None),
        ("4-bit F32", "12288×4096", wide, F32, Routing::None),
        ("ternary F32", "8192×8192", ternary, F32, Routing::None),
    ];
    cases.map(|(class, shape, matrix, precision, routing)| {
        // As in the examples.
        let dtype = match matrix.format {
            Format::F32 | Format::Ternary => Dtype::F32,
            Format::F16 => Dtype::F16,
            _ => Dtype::Bf16,
        };
        Layer { class, shape, matrix, precision, dtype, routing }
    })
}

fn peers(layer: &Layer, options: &Options, copies: usize) -> Result<Vec<Peer>> {
    let (matrix, rows) = (&layer.matrix, floats(&layer.matrix));
    let int8 = layer.precision == Precision::Int8;
    let ggml_types: &[&CStr] = match matrix.format {
        Format::F32 => &[c"f32"],
        Format::F16 => &[c"f16"],
        Format::Bf16 => &[c"bf16"],
        // ggml always rounds the activations of quantized weights.
        _ if !int8 => &[],
        Format::Affine { bits: 4, .. } => &[c"q4_0", c"q4_K"],
        Format::Affine { .. } => &[c"q8_0"],
        _ => &[c"tq2_0"],
    };
    let mut peers = Vec::new();
    for name in ggml_types {
        peers.extend(ggml::peers(options, name, matrix, &rows, copies)?);
    }
    let mut add = |name: &str, pack: &dyn Fn() -> Result<Box<dyn Packed>>| -> Result<()> {
        peers.push((name.into(), (0..copies).map(|_| pack()).collect::<Result<_>>()?));
        Ok(())
    };
    match matrix.format {
        // ONNX Runtime has no gathered product.
        _ if matrix.experts > 1 => {}
        Format::Ternary if !int8 => {
            add("cortex_rust", &|| Ok(Box::new(Cortex::new(matrix, &rows)?)))?
        }
        Format::Ternary | Format::Affine { .. } => {
            let model = onnx::mat_mul_n_bits(matrix, &rows, if int8 { 4 } else { 1 });
            add("ORT", &|| Ok(Box::new(Onnx::new(options, &model)?)))?;
            if matrix.format == Format::Ternary {
                let config = [("mlas.use_lut_gemm", "1")];
                add("ORT LUT", &|| Ok(Box::new(Onnx::with_config(options, &model, &config)?)))?;
            }
        }
        // Its CPU back end multiplies half-precision weights by widening them at load time.
        _ => {
            let model = onnx::mat_mul(&rows, matrix.n, matrix.k);
            add("ORT f32", &|| Ok(Box::new(Onnx::new(options, &model)?)))?;
        }
    }
    Ok(peers)
}

pub fn compare_formats(options: &Options, pool: &Pool) -> Result<()> {
    let mut arena = Arena::open(options, pool);
    for layer in layers() {
        arena.compare(&layer, |copies| peers(&layer, options, copies))?;
    }
    arena.summarise();
    Ok(())
}
