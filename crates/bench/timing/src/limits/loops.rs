//! The loops that find the limits, each on the widest vectors that the CPU has.

use std::hint::black_box;

const STEPS: usize = 20_000;

#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Line(pub(super) [u64; 8]);

/// Calls `body` with the bytes in a vector register, compiled for those vectors.
#[inline(always)]
fn widest<R>(body: impl FnOnce(usize) -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f")]
        fn avx512<R>(body: impl FnOnce(usize) -> R) -> R {
            body(64)
        }
        #[target_feature(enable = "avx2,fma")]
        fn avx2<R>(body: impl FnOnce(usize) -> R) -> R {
            body(32)
        }
        if is_x86_feature_detected!("avx512f") {
            // SAFETY: just detected.
            return unsafe { avx512(body) };
        } else if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            // SAFETY: just detected.
            return unsafe { avx2(body) };
        }
    }
    body(16)
}

pub(super) fn read<const STREAMS: usize>(streams: [&[Line]; STREAMS]) {
    widest(
        #[inline(always)]
        |_| {
            let len = streams[0].len();
            let (streams, mut sums) = (streams.map(|stream| &stream[..len]), [0; 8]);
            for line in 0..len {
                for stream in streams {
                    sums.iter_mut().zip(stream[line].0).for_each(|(sum, word)| *sum ^= word);
                }
                black_box(());
            }
            black_box(sums);
        },
    );
}

/// Returns the number of operations that it did.
pub(super) fn multiply_floats() -> usize {
    /// `LANES` is twelve registers' worth or more: enough chains to hide the latency.
    #[inline(always)]
    fn chains<const LANES: usize>() -> usize {
        let (factor, mut sums) = (black_box(0.5f32), black_box([1.0f32; LANES]));
        for _ in 0..STEPS {
            for sum in &mut sums {
                *sum = factor.mul_add(*sum, factor);
            }
        }
        black_box(sums);
        2 * STEPS * LANES
    }
    widest(
        #[inline(always)]
        |bytes| match bytes {
            64 => chains::<192>(),
            32 => chains::<96>(),
            _ => chains::<64>(),
        },
    )
}

/// Returns the number of operations that it did. It is assembly because a compiler would take
/// the constant products out of the loop.
#[cfg(target_arch = "x86_64")]
pub(super) fn multiply_bytes() -> usize {
    macro_rules! twelve_sums {
        ($products:literal, $($step:literal),+) => {{
            // SAFETY: the features were detected, and the loop changes only declared registers.
            unsafe {
                std::arch::asm!(
                    "2:", ".irp i,0,1,2,3,4,5,6,7,8,9,10,11", $($step,)+ ".endr",
                    "dec rcx", "jnz 2b", "vzeroupper",
                    inout("rcx") STEPS => _, clobber_abi("sysv64"), options(nomem, nostack),
                );
            }
            2 * STEPS * 12 * $products
        }};
    }
    if is_x86_feature_detected!("avx512vnni") {
        twelve_sums!(64, r"vpdpbusd zmm\i, zmm14, zmm15")
    } else if is_x86_feature_detected!("avx512bw") {
        twelve_sums!(64, "vpmaddubsw zmm12, zmm14, zmm15", r"vpaddw zmm\i, zmm\i, zmm12")
    } else if is_x86_feature_detected!("avx2") {
        twelve_sums!(32, "vpmaddubsw ymm12, ymm14, ymm15", r"vpaddw ymm\i, ymm\i, ymm12")
    } else {
        multiply_floats()
    }
}

#[cfg(target_arch = "aarch64")]
pub(super) fn multiply_bytes() -> usize {
    macro_rules! twelve_sums {
        ($products:literal, $($step:literal),+) => {{
            // SAFETY: the features were detected, and the loop changes only declared registers.
            unsafe {
                std::arch::asm!(
                    "2:", ".irp i,16,17,18,19,20,21,22,23,24,25,26,27", $($step,)+ ".endr",
                    "subs x0, x0, 1", "b.ne 2b",
                    inout("x0") STEPS => _, clobber_abi("C"), options(nomem, nostack),
                );
            }
            2 * STEPS * 12 * $products
        }};
    }
    if std::arch::is_aarch64_feature_detected!("dotprod") {
        twelve_sums!(16, ".arch_extension dotprod", r"sdot v\i\().4s, v0.16b, v1.16b")
    } else {
        twelve_sums!(8, r"smlal v\i\().8h, v0.8b, v1.8b")
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub(super) use multiply_floats as multiply_bytes;
