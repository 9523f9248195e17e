use crate::output::Output;
use crate::{Color, Context, DType, Stream, View, ViewMut, sys};
use std::sync::Arc;

/// How a transfer converts, permutes and is ordered. [`Options::new`] changes nothing.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options<'a> {
    pub(crate) dtype: Option<DType>,
    pub(crate) axes: Option<Vec<i32>>,
    pub(crate) saturate: bool,
    pub(crate) round: bool,
    pub(crate) background: bool,
    pub(crate) scale: Option<View<'a>>,
    pub(crate) bias: Option<View<'a>>,
    pub(crate) run_on: Option<&'a Context>,
    pub(crate) stream: Option<Stream<'a>>,
    pub(crate) source_stream: Option<Stream<'a>>,
    pub(crate) dst_index: Option<View<'a>>,
    pub(crate) src_index: Option<View<'a>>,
    pub(crate) axis: i32,
    pub(crate) block: Option<Vec<i64>>,
    pub(crate) scale_out: Option<Arc<Output<'a>>>,
    pub(crate) scale_up: bool,
    pub(crate) tensor_scale: Option<View<'a>>,
    pub(crate) tensor_scale_out: Option<Arc<Output<'a>>>,
    pub(crate) pairs: Option<Vec<Options<'a>>>,
    pub(crate) color: Option<sys::dlf_color>,
}

impl<'a> Options<'a> {
    /// In [`Options::block`], the whole of an axis.
    pub const WHOLE_AXIS: usize = usize::MAX;

    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The type of a new tensor, which is otherwise the source's. Integers that are scaled need one. A copy takes its
    /// destination's.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// Axis `i` of the result is axis `axes[i]` of the source, as in `numpy.transpose`.
    pub fn axes(self, axes: &[usize]) -> Self {
        Self { axes: Some(axes.iter().map(|&axis| axis.try_into().unwrap_or(i32::MAX)).collect()), ..self }
    }

    /// Overflow gives the largest finite value, and integers clamp.
    pub fn saturate(self, saturate: bool) -> Self {
        Self { saturate, ..self }
    }

    /// Floats become integers by rounding to nearest even, not by truncating.
    pub fn round(self, round: bool) -> Self {
        Self { round, ..self }
    }

    /// The result is `source * scale + bias`, with one rounding. Both have any real type, and are on the host or on
    /// the GPU that runs the transfer. Without [`Options::block`], they broadcast against the result by NumPy's rule.
    pub fn scale(self, scale: impl Into<View<'a>>) -> Self {
        Self { scale: Some(scale.into()), ..self }
    }

    /// See [`Options::scale`].
    pub fn bias(self, bias: impl Into<View<'a>>) -> Self {
        Self { bias: Some(bias.into()), ..self }
    }

    /// Makes a copy, or every pair of a batch, an indexed one: see [`copy_indexed`](crate::copy_indexed).
    pub fn dst_index(self, index: impl Into<View<'a>>) -> Self {
        Self { dst_index: Some(index.into()), ..self }
    }

    /// See [`Options::dst_index`].
    pub fn src_index(self, index: impl Into<View<'a>>) -> Self {
        Self { src_index: Some(index.into()), ..self }
    }

    /// The axis that indexes pick along, which is otherwise the first. A negative one counts from the last.
    pub fn axis(self, axis: i32) -> Self {
        Self { axis, ..self }
    }

    /// Divides the quantised tensor into blocks, with an extent for each axis, or [`Options::WHOLE_AXIS`]. With
    /// [`Options::scale_out`] that tensor is the destination. Otherwise it is the source, and [`Options::scale`] and
    /// [`Options::bias`] have one element for each block.
    pub fn block(self, block: &[usize]) -> Self {
        let extent =
            |&extent: &usize| if extent == Self::WHOLE_AXIS { -1 } else { extent.try_into().unwrap_or(i64::MAX) };
        Self { block: Some(block.iter().map(extent).collect()), ..self }
    }

    /// Quantises: each block's scale is derived from its largest magnitude and written here, and the values are divided
    /// by it. The options and their clones then serve one transfer at a time, and none after one in a
    /// [`Scope`](crate::Scope). The scales cannot be read while that may be running:
    ///
    /// ```compile_fail,E0502
    /// # use dlferry::Options;
    /// let (mut values, mut scales) = ([0_i8; 2], vec![0_f32]);
    /// dlferry::scope(|scope| {
    ///     scope.copy(&mut values, &[1_f32, 2.], &Options::new().block(&[2]).scale_out(&mut scales))?;
    ///     Ok(scales[0])
    /// });
    /// ```
    pub fn scale_out(self, scales: impl Into<ViewMut<'a>>) -> Self {
        Self { scale_out: Some(Output::new("scale_out", scales.into())), ..self }
    }

    /// [`Options::scale_out`] is rounded up, so that no value saturates.
    pub fn scale_up(self, scale_up: bool) -> Self {
        Self { scale_up, ..self }
    }

    /// A second level, as NVFP4 has: one element, by which every block's scale is multiplied.
    pub fn tensor_scale(self, scale: impl Into<View<'a>>) -> Self {
        Self { tensor_scale: Some(scale.into()), ..self }
    }

    /// Derives [`Options::tensor_scale`] from the whole source, and writes it to one `f32`. It is borrowed as
    /// [`Options::scale_out`] is.
    pub fn tensor_scale_out(self, scale: impl Into<ViewMut<'a>>) -> Self {
        Self { tensor_scale_out: Some(Output::new("tensor_scale_out", scale.into())), ..self }
    }

    /// Options for each pair of a batch, where what they set replaces the batch's. They may set `axes`, `axis`,
    /// `block`, the five tensors of factors, `scale_up`, `saturate` and `round`.
    pub fn pairs(self, pairs: impl IntoIterator<Item = Self>) -> Self {
        Self { pairs: Some(pairs.into_iter().collect()), ..self }
    }

    /// For video frames, and for whole video arrays.
    pub fn color(self, color: impl Into<Color>) -> Self {
        Self { color: Some(color.into().into()), ..self }
    }

    /// The context, such as a partition, that runs the kernels.
    pub fn run_on(self, context: &'a Context) -> Self {
        Self { run_on: Some(context), ..self }
    }

    /// The transfer starts after the work that is queued here, and later work here sees it finished. The stream
    /// belongs to the destination's device, or to the source's if the destination is host memory.
    pub fn stream(self, stream: impl Into<Stream<'a>>) -> Self {
        Self { stream: Some(stream.into()), ..self }
    }

    /// Orders the source in the same way, where another stream produces it.
    pub fn source_stream(self, stream: impl Into<Stream<'a>>) -> Self {
        Self { source_stream: Some(stream.into()), ..self }
    }

    /// In a [`Scope`](crate::Scope), any transfer returns at once, such as one to pageable memory. Nothing follows it,
    /// not even later work on its own stream, until its event is waited for or ordered.
    pub fn background(self, background: bool) -> Self {
        Self { background, ..self }
    }
}
