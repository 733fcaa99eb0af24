//! A packed format as data: which layouts its codes and scales have. Kernels need no more.
//!
//! A panel is a run of spans. Each has a header, with the span's scales, and then its weights.

use crate::element::Dtype;
use crate::isa::MAX_NARROW_REACH;
use crate::layout::{
    CODE_RUN, Codes, MIN_SUB_BLOCK, SUPER_BLOCK, ScaleLayout, Scales, SmallScales, SubScales,
};
use crate::line::SPAN;

#[derive(Clone, Copy, Debug)]
pub enum Encoding {
    Dense(Dtype),
    Coded(Coding),
}

/// Weights that are `scale · code + bias`, or without biases `scale · (code − zero)`.
#[derive(Clone, Copy, Debug)]
pub struct Coding {
    pub codes: Codes,
    /// `Int8` multiplies by `code − zero`. With float biases, `zero` is the middle code.
    pub zero: u8,
    pub scaling: Scaling,
    /// In `Int8`, how many consecutive activations are quantized with one step.
    pub block: usize,
    /// Whether the dot product over one scale's codes could overflow a 16-bit accumulator.
    pub has_long_blocks: bool,
    /// Activations within ± this code cannot overflow a 16-bit accumulator in the shortest
    /// sub-block. It is 127 but for codes that reach far from their zero.
    pub safe_x: u8,
}

#[derive(Clone, Copy, Debug)]
pub enum Scaling {
    /// One scale for the matrix, kept beside its panels. A row of `x` then has one step too.
    Matrix,
    /// Floats, which tiles read where they lie.
    Floats(ScaleLayout),
    Small(SmallScales),
}

impl Scaling {
    /// As tiles read the scales.
    #[inline(always)]
    pub const fn layout(self) -> ScaleLayout {
        match self {
            Self::Matrix => Scales::NONE.layout,
            Self::Floats(layout) => layout,
            Self::Small(small) => small.decoded(),
        }
    }
}

impl Coding {
    /// `block` becomes the run of k that shares a scale, up to `max_block`. With sub-scales it is a
    /// super-block.
    pub const fn new(codes: Codes, zero: u8, scaling: Scaling, max_block: usize) -> Self {
        assert!(!codes.is_wide() || zero == 128);
        assert!(matches!(codes, Codes::Bits(_)) || !scaling.layout().biased);
        let group = scaling.layout().group;
        let summed = if group < max_block { group } else { max_block };
        let has_long_blocks = !codes.is_wide() && summed * codes.reach(zero) > MAX_NARROW_REACH;
        let mut coding = Self { codes, zero, scaling, block: summed, has_long_blocks, safe_x: 127 };
        if let Scaling::Small(SmallScales::Multiples(_)) = scaling {
            coding.block = SUPER_BLOCK;
            let reach = MIN_SUB_BLOCK * codes.reach(zero);
            if has_long_blocks && reach > MAX_NARROW_REACH {
                coding.safe_x = (2 * i16::MAX as usize / reach) as u8;
            }
        } else {
            assert!(!has_long_blocks || matches!(codes, Codes::Bits(5 | 6)));
        }
        coding
    }

    #[inline(always)]
    pub const fn sub_scales(&self) -> Option<SubScales> {
        match self.scaling {
            Scaling::Small(SmallScales::Multiples(scales)) => Some(scales),
            _ => None,
        }
    }

    /// The same weights, with each code and each small scale in a byte.
    pub const fn in_bytes(self) -> Self {
        let scaling = match self.scaling {
            Scaling::Small(small) => Scaling::Small(small.in_bytes()),
            other => other,
        };
        Self { codes: self.codes.in_bytes(), scaling, ..self }
    }
}

impl Encoding {
    #[inline(always)]
    pub fn small_scales(&self) -> Option<SmallScales> {
        match *self {
            Self::Coded(Coding { scaling: Scaling::Small(small), .. }) => Some(small),
            _ => None,
        }
    }

    /// `k` with its padding.
    #[inline]
    pub fn depth(&self, k: usize) -> usize {
        k.next_multiple_of(match self {
            Self::Dense(dtype) => 4 / dtype.bytes(),
            Self::Coded(_) => CODE_RUN,
        })
    }

    /// The lines of a span's header, and then of its weights, if it has `depth` values of k.
    #[inline(always)]
    pub fn span_lines(&self, depth: usize) -> (usize, usize) {
        match self {
            Self::Dense(dtype) => (0, depth * dtype.bytes() / 4),
            Self::Coded(Coding { codes, scaling, .. }) => {
                let header = match scaling {
                    Scaling::Matrix => 0,
                    Scaling::Floats(layout) => layout.lines(depth),
                    Scaling::Small(small) => small.lines(depth).0 + small.lines(depth).1,
                };
                (header, codes.lines(depth))
            }
        }
    }

    /// The lines of a panel of `depth` values of k.
    #[inline]
    pub fn lines(&self, depth: usize) -> usize {
        let of_span = |depth: usize| self.span_lines(depth).0 + self.span_lines(depth).1;
        depth / SPAN * of_span(SPAN) + of_span(depth % SPAN)
    }
}
