//! One type for the weights of any format.

use super::{Affine, Blocks, Dense, Pack, SourceRows, Ternary};

/// Anything that can be packed. [`Dense`], [`Affine`], [`Ternary`] and [`Blocks`] convert into it.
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

macro_rules! sources {
    ($($name:ident),*) => {
        #[derive(Clone, Copy, Debug)]
        enum Any<'a> {
            $($name($name<'a>),)*
        }

        $(impl<'a> From<$name<'a>> for Source<'a> {
            fn from(source: $name<'a>) -> Self {
                Self(Any::$name(source))
            }
        })*

        impl Source<'_> {
            pub(crate) fn packer(&self) -> &dyn Pack {
                match &self.0 {
                    $(Any::$name(source) => source,)*
                }
            }
        }
    };
}

sources!(Dense, Affine, Ternary, Blocks);

impl<'a> Source<'a> {
    /// For a source that has been checked, if a product can read it where it lies.
    pub(crate) fn rows(&self) -> Option<SourceRows<'a>> {
        match &self.0 {
            Any::Dense(dense) => Some(dense.rows()),
            Any::Blocks(blocks) => Some(blocks.rows()),
            Any::Affine(_) | Any::Ternary(_) => None,
        }
    }
}
