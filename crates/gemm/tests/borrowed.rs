//! Weights that are multiplied where they lie, or packed into the caller's memory, give the bits of
//! weights that are packed.

mod common;

use common::{Float, Layer, bits, crowded, fit, methods, packers, path, uniform};
use fastrand::Rng;
use spinpark_gemm::half::bf16;
use spinpark_gemm::{
    Affine, BlockType, Blocks, Dense, Dtype, Error, Format, Gemm, Memory, Packer, Precision,
    Weights, with_dtype,
};
use spinpark_pool::{Executor, Serial};

fn product(
    executor: &dyn Executor,
    weights: &Weights<impl Memory>,
    (x, m): (&[f32], usize),
    precision: Precision,
) -> Vec<u32> {
    let ids = Vec::from_iter((0..2 * m).map(|index| (index * index % weights.experts()) as u32));
    let uses = weights.experts().min(2);
    let (gemm, mut y) =
        (Gemm::new(x, m, weights).precision(precision), vec![f32::NAN; m * uses * weights.n()]);
    if uses > 1 { gemm.gather(&ids, uses) } else { gemm }.run(executor, &mut y).unwrap();
    bits(&y)
}

/// The layer's rows after `offset` bytes, with `gap` bytes of ones after all but the last.
fn spread(layer: &Layer, bytes: &[u8], offset: usize, gap: usize) -> Vec<u8> {
    let rows = Vec::from_iter(bytes.chunks(bytes.len() / (layer.experts * layer.n)));
    [vec![0; offset], rows.join(&vec![0xff; gap][..])].concat()
}

#[test]
fn any_shape_stride_and_alignment_gives_the_packed_bits() {
    let (mut rng, pool, packers) = (Rng::with_seed(1), crowded(3), packers());
    for (format, precision) in methods() {
        for round in 0..12 {
            let m = [1, 2, 4, 5, 13, 50][round % 6];
            let (experts, n) =
                ([1, 1, 3][rng.usize(..3)], [rng.usize(1..70), 16 * rng.usize(1..7)][round % 2]);
            let k = fit(format, [rng.usize(1..1200), 16 * rng.usize(1..80)][round / 6]);
            let layer = Layer::random(&mut rng, format, experts, n, k);
            let Some(bytes) = layer.bytes() else { continue };
            let (offset, gap) = (rng.usize(..8), [0, rng.usize(..40)][rng.usize(..2)]);
            let bytes =
                spread(&layer, &bytes, offset, gap * format.dtype().map_or(1, Dtype::bytes));
            let (source, x) = (layer.source(&bytes[offset..], gap), uniform(&mut rng, m * k));
            let expected = product(&Serial, &layer.pack(&Packer::new()), (&x, m), precision);
            for packer in &packers {
                let case = format!(
                    "{format:?} {precision:?} {experts} of {m}x{n}x{k} on {}",
                    path(packer)
                );
                assert!(
                    product(&pool, &packer.borrow(source).unwrap(), (&x, m), precision) == expected,
                    "{case}"
                );
                let packed = packer.pack(&Serial, source).unwrap();
                assert!(
                    product(&Serial, &packed, (&x, m), precision) == expected,
                    "{case}, packed"
                );
            }
        }
    }
}

/// Few outputs share their k among the threads, and many rows take k in stretches.
#[test]
fn deep_products_give_the_packed_bits() {
    let (mut rng, pool) = (Rng::with_seed(2), crowded(2));
    let q4_k = Format::Blocks(BlockType::Q4_K);
    for (format, precision) in
        [(Format::F16, Precision::F32), (q4_k, Precision::F32), (q4_k, Precision::Int8)]
    {
        for (m, n, k) in [(1, 16, 16_384), (4, 19, 20_480), (70, 33, 4096)] {
            let (layer, x) = (Layer::random(&mut rng, format, 1, n, k), uniform(&mut rng, m * k));
            let bytes = layer.bytes().unwrap();
            let borrowed = Weights::borrow(layer.source(&bytes, 0)).unwrap();
            let expected = product(&Serial, &layer.pack(&Packer::new()), (&x, m), precision);
            assert!(
                product(&pool, &borrowed, (&x, m), precision) == expected,
                "{format:?} {m}x{n}x{k}"
            );
        }
    }
}

#[test]
fn transposed_floats_can_be_borrowed() {
    let mut rng = Rng::with_seed(3);
    for (dtype, m) in Dtype::ALL.into_iter().flat_map(|dtype| [(dtype, 1), (dtype, 30)]) {
        let (experts, n, k, stride) = (2, 37, 531, 40);
        with_dtype!(T = dtype => {
            let (floats, x) = (T::all(&uniform(&mut rng, experts * k * stride)), uniform(&mut rng, m * k));
            let source = Dense::new(&floats, n, k).transposed().stride(stride).experts(experts);
            assert_eq!(
                product(&Serial, &Weights::borrow(source).unwrap(), (&x, m), Precision::F32),
                product(&Serial, &Weights::pack(&Serial, source).unwrap(), (&x, m), Precision::F32),
            );
        });
    }
}

/// The bf16 dot product would flush these products to zero.
#[test]
fn one_tiny_borrowed_weight_is_not_flushed() {
    let (m, n, k) = (64, 20, 6);
    let mut floats = vec![bf16::ZERO; n * k];
    floats[n * k - 1] = bf16::from_f32(2f32.powi(-120));
    for packer in packers() {
        let weights = packer.borrow(Dense::new(&floats, n, k)).unwrap();
        let y = product(&Serial, &weights, (&vec![1.0 / 1024.0; m * k], m), Precision::Bf16);
        assert_eq!(f32::from_bits(y[m * n - 1]), f32::MIN_POSITIVE / 16.0, "{}", path(&packer));
    }
}

#[test]
fn borrowed_rows_read_back() {
    let mut rng = Rng::with_seed(4);
    for format in common::formats() {
        let layer = Layer::random(&mut rng, format, 2, 17, fit(format, 700));
        let Some(bytes) = layer.bytes() else { continue };
        let (weights, mut row) =
            (Weights::borrow(layer.source(&bytes, 0)).unwrap(), vec![0.0; layer.k]);
        for index in [0, 16, 33] {
            weights.read_row(index, &mut row).unwrap();
            assert!((0..layer.k).all(|k| row[k] == layer.weight(index, k)), "{format:?}");
        }
        assert_eq!(weights.packed_bytes(), 0);
    }
}

#[test]
fn the_callers_memory_may_have_any_alignment_and_contents() {
    let (mut rng, packer) = (Rng::with_seed(5), Packer::new());
    for (format, precision) in methods() {
        let (m, k) = (3, fit(format, 555));
        let (layer, x) = (Layer::random(&mut rng, format, 2, 21, k), uniform(&mut rng, m * k));
        let expected = product(&Serial, &layer.pack(&packer), (&x, m), precision);
        layer.with_source(|source| {
            let (size, offset) = (packer.packed_bytes(source).unwrap(), rng.usize(..64));
            let mut memory = vec![0xff; offset + size];
            let error = packer.pack_into(&Serial, source, &mut memory[offset + 1..]).unwrap_err();
            assert!(
                matches!(error, Error::Length { name: "memory", expected, .. } if expected == size)
            );
            assert!(memory.iter().all(|&byte| byte == 0xff));
            let weights = packer.pack_into(&Serial, source, &mut memory[offset..]).unwrap();
            assert!(product(&Serial, &weights, (&x, m), precision) == expected, "{format:?}");
        });
    }
}

#[test]
fn packed_rows_can_be_taken_as_another_stack() {
    let (mut rng, k) = (Rng::with_seed(7), 64);
    let (floats, x) = (uniform(&mut rng, 96 * k), uniform(&mut rng, k));
    let all = Weights::pack(&Serial, Dense::new(&floats, 48, k).experts(2)).unwrap();
    let part = Weights::borrow(Dense::new(&floats[16 * k..80 * k], 32, k).experts(2)).unwrap();
    assert_eq!(
        product(&Serial, &all.rows(16, 32, 2).unwrap(), (&x, 1), Precision::F32),
        product(&Serial, &part, (&x, 1), Precision::F32),
    );
    assert!(
        all.rows(8, 16, 1).is_err() && all.rows(48, 32, 2).is_err() && part.rows(0, 16, 1).is_err()
    );
}

#[test]
fn the_size_needs_no_data() {
    let (bytes, q4_k) = (vec![0; 64 * 4 * 144], BlockType::Q4_K);
    let packed =
        Weights::pack(&Serial, Blocks::new(q4_k, &bytes, 64, 1024)).unwrap().packed_bytes();
    assert_eq!(Packer::new().packed_bytes(Blocks::new(q4_k, &[], 64, 1024)), Ok(packed + 64));
}

#[test]
fn what_cannot_be_borrowed_is_refused() {
    let message = |error: Error| error.to_string();
    let affine = Weights::borrow(Affine::codes(&[1], &[1.0], &[0.0], 1, 1));
    assert!(message(affine.unwrap_err()).contains("dense weights or ggml's blocks"));
    let short = Weights::borrow(Blocks::new(BlockType::Q8_0, &[0; 67], 2, 32).stride(34));
    assert!(matches!(short, Err(Error::Length { name: "blocks", expected: 68, .. })));
    let odd = Weights::borrow(Dense::from_bytes(Dtype::F16, &[0; 5], 1, 2).stride(2));
    assert!(message(odd.unwrap_err()).contains("a multiple of 2"));
}

/// Reading one byte too many would end the process.
#[cfg(target_os = "linux")]
#[test]
fn nothing_is_read_beyond_either_end_of_a_mapping() {
    const GUARD: usize = 1 << 16;
    const ROOM: usize = 4 * GUARD;
    // SAFETY: the mapping is new and never freed, and only its readable middle becomes a slice.
    let room = unsafe {
        let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let start =
            libc::mmap(std::ptr::null_mut(), ROOM + 2 * GUARD, libc::PROT_NONE, kind, -1, 0)
                .byte_add(GUARD);
        assert_eq!(libc::mprotect(start, ROOM, libc::PROT_READ | libc::PROT_WRITE), 0);
        std::slice::from_raw_parts_mut(start.cast::<u8>(), ROOM)
    };
    let mut rng = Rng::with_seed(6);
    for (format, precision) in methods() {
        for (m, n, k) in [(1, 16, 16), (1, 32, 530), (9, 16, 33), (2, 17, 512)] {
            let (layer, x) = (
                Layer::random(&mut rng, format, 1, n, fit(format, k)),
                uniform(&mut rng, m * fit(format, k)),
            );
            let Some(bytes) = layer.bytes() else { continue };
            let expected = product(&Serial, &layer.pack(&Packer::new()), (&x, m), precision);
            for (packer, start) in
                packers().iter().flat_map(|packer| [(packer, 0), (packer, ROOM - bytes.len())])
            {
                let place = &mut room[start..][..bytes.len()];
                place.copy_from_slice(&bytes);
                let weights = packer.borrow(layer.source(place, 0)).unwrap();
                assert!(product(&Serial, &weights, (&x, m), precision) == expected, "{format:?}");
            }
        }
    }
}
