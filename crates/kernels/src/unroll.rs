//! Steering the compiler: loops that it must unroll, closures that it must inline, and numbers that
//! it must not reason about.

/// Repeats `$body` for each `$index` below `$most`, which is 2, 3, 4 or 8. With `below`, it stops
/// at that constant. The compiler gives up on unrolling large bodies, and then keeps their arrays
/// of registers in memory. A debug build gets a plain loop, which compiles in a fraction of the
/// time. With `on S:`, so does an instruction set that [gains nothing](crate::isa::Simd::UNROLLS).
#[macro_export]
macro_rules! unroll {
    (on $simd:ty: $index:ident in $most:tt => $body:block) => {
        if <$simd>::UNROLLS {
            unroll!($index in $most => $body)
        } else {
            for $index in 0..$crate::unroll::opaque($most) $body
        }
    };
    ($index:ident in $most:tt $(below $count:expr)? => $body:block) => {{
        #[cfg(debug_assertions)]
        for $index in 0usize..unroll!(@first $($count,)? $most) $body
        #[cfg(not(debug_assertions))]
        unroll!(@list $most $index, unroll!(@first $($count,)? $most), $body);
    }};
    (@first $count:expr $(, $most:expr)?) => { $count };
    (@list 2 $($rest:tt)*) => { unroll!(@each [0 1] $($rest)*) };
    (@list 3 $($rest:tt)*) => { unroll!(@each [0 1 2] $($rest)*) };
    (@list 4 $($rest:tt)*) => { unroll!(@each [0 1 2 3] $($rest)*) };
    (@list 8 $($rest:tt)*) => { unroll!(@each [0 1 2 3 4 5 6 7] $($rest)*) };
    (@each [$($value:literal)*] $index:ident, $count:expr, $body:block) => {{
        const { assert!($count <= [$($value),*].len()) };
        $(if const { $value < $count } {
            let $index: usize = $value;
            $body
        })*
    }};
}
pub use unroll;

/// `for $index in 0..$count`, for a constant that is at least 1. Tiles have thousands of these
/// loops, and compiling a `Range` iterator for each would take much of the build's time.
#[macro_export]
macro_rules! each {
    ($index:ident in $count:ident => $body:block) => {{
        #[allow(unused_mut)]
        let mut $index = 0;
        if const { $count == 1 } $body else {
            while $index < $count {
                $body
                $index += 1;
            }
        }
    }};
}
pub use each;

/// A closure argument with `#[inline(always)]`, which rustfmt would give lines of its own.
#[macro_export]
macro_rules! always_inline {
    ($closure:expr) => {
        #[inline(always)]
        $closure
    };
}
pub use always_inline;

/// Evaluates `$body` through [`Simd::reuse`](crate::isa::Simd::reuse).
#[macro_export]
macro_rules! reused {
    ($token:expr => $body:expr) => {
        $token.reuse(
            #[inline(always)]
            move || $body,
        )
    };
}
pub use reused;

/// Lets a closure that is bound to a name have `#[inline(always)]`, which only an argument can.
#[inline(always)]
pub fn inlined<F>(closure: F) -> F {
    closure
}

/// Returns `bits`, but hides the value from the optimiser. Otherwise it precomputes every prefetch
/// offset of an unrolled loop and spills most of them, and unrolls loops that it knows to be short.
#[inline(always)]
pub fn opaque(#[allow(unused_mut)] mut bits: usize) -> usize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: the assembly is a comment.
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) bits, options(pure, nomem, nostack, preserves_flags));
    }
    bits
}
