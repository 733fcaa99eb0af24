//! The layouts that weights arrive in, and turning each into panels.

mod affine;
mod bits;
mod dense;
mod ternary;

use std::ops::Range;

use spinpark_pool::Executor;

pub use affine::Affine;
pub(crate) use affine::Scheme;
pub use dense::Dense;
pub use ternary::Ternary;

use crate::element::{Floats, typed};
use crate::format::Layout;
use crate::lines::Line;
use crate::shape::Shape;
use crate::{Error, Weights};

/// Anything that can be packed. [`Dense`], [`Affine`] and [`Ternary`] convert into it.
///
/// ```
/// use spinpark_gemm::{Dense, Source, Ternary, Weights};
///
/// let floats = [1.0, -1.0, 0.0, 1.0];
/// let sources: [Source; 2] = [Dense::new(&floats, 2, 2).into(), Ternary::from_floats(&floats, 2, 2).into()];
/// for source in sources {
///     assert_eq!(Weights::pack(&spinpark_pool::Serial, source)?.n(), 2);
/// }
/// # Ok::<(), spinpark_gemm::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Source<'a>(Any<'a>);

#[derive(Clone, Copy, Debug)]
enum Any<'a> {
    Dense(Dense<'a>),
    Affine(Affine<'a>),
    Ternary(Ternary<'a>),
}

macro_rules! sources {
    ($($name:ident),*) => {
        $(impl<'a> From<$name<'a>> for Source<'a> {
            fn from(source: $name<'a>) -> Self {
                Self(Any::$name(source))
            }
        })*

        impl Source<'_> {
            pub(crate) fn pack_into(
                self,
                executor: &dyn Executor,
                weights: &mut Weights,
            ) -> Result<(), Error> {
                match self.0 {
                    $(Any::$name(source) => weights.fill(executor, &source),)*
                }
            }
        }
    };
}

sources!(Dense, Affine, Ternary);

/// One panel to be filled.
pub(crate) struct Panel<'a> {
    pub(crate) expert: usize,
    /// Its outputs: 16, or fewer at the edge.
    pub(crate) columns: Range<usize>,
    /// The expert's entry from [`Pack::push_scales`].
    pub(crate) scale: f32,
    /// Zeroed.
    pub(crate) lines: &'a mut [Line],
}

pub(crate) trait Pack: Sync {
    /// Finds every fault, so that nothing can fail once packing has begun.
    fn check(&self) -> Result<(Shape, Layout), Error>;

    /// Appends each expert's scale, if the format has one.
    fn push_scales(&self, _scales: &mut Vec<f32>) {}

    fn pack(&self, panel: Panel<'_>);
}

/// An infinite scale would make NaNs of the padding, and is a sign of a damaged file anyway.
pub(crate) fn check_finite(name: &str, values: Floats<'_>) -> Result<(), Error> {
    let any_bad = typed!(Floats(values) = values => values.iter().fold(false, |bad, value| bad | !value.is_finite()));
    match any_bad.then(|| (0..values.len()).find(|&at| !values.get(at).is_finite())).flatten() {
        Some(at) => Err(Error::invalid(format!("{name}[{at}]"), values.get(at), "a finite number")),
        None => Ok(()),
    }
}
