use crate::error::invalid;
use crate::{Context, DType, Options, Result, Stream, Tensor, View};

/// Allocates values and scales in `context`, and copies `src` there with [`Options::block`]. It has finished on return.
/// The way back is a copy with the same block, and with the scales as [`Options::scale`].
///
/// ```
/// # use dlferry::{Context, DType, Options};
/// let (cpu, options) = (Context::open("cpu")?, Options::new().block(&[2]));
/// let (values, scales) = dlferry::quantize(&[127_f32, -3., 254., 8.], &cpu, DType::I8, DType::F32, &options)?;
/// assert_eq!(values.as_slice::<i8>()?, [127, -3, 127, 4]);
/// assert_eq!(scales.as_slice::<f32>()?, [1., 2.]);
/// # Ok::<(), dlferry::Error>(())
/// ```
pub fn quantize<'a>(
    src: impl Into<View<'a>>,
    context: &Context,
    dtype: DType,
    scale_dtype: DType,
    options: &Options<'_>,
) -> Result<(Tensor, Tensor)> {
    if options.scale_out.is_some() || options.dst_index.is_some() || options.src_index.is_some() {
        return Err(invalid!("quantize fills new tensors, so it takes no Options::scale_out and no index; use copy"));
    }
    let src = src.into();
    options.check_streams(context.device(), src.device())?;
    let (value_shape, scale_shape) = shapes(&src, dtype, options);
    let stream = options.stream.unwrap_or(Stream::DEFAULT);
    // SAFETY: the copy follows that stream and writes every element, and if it fails, both are dropped unread.
    let (mut values, mut scales) = unsafe {
        (
            Tensor::uninit_on(stream, context, dtype, &value_shape)?,
            Tensor::uninit_on(stream, context, scale_dtype, &scale_shape)?,
        )
    };
    crate::copy(&mut values, src, &options.clone().scale_out(&mut scales))?;
    Ok((values, scales))
}

/// Of the values and the scales. Axes and blocks that do not fit still give some shapes, and the copy refuses them.
fn shapes(src: &View<'_>, dtype: DType, options: &Options<'_>) -> (Vec<usize>, Vec<usize>) {
    let mut values = src.shape().to_vec();
    for (extent, &axis) in values.iter_mut().zip(options.axes.iter().flatten()) {
        *extent = *src.shape().get(axis as usize).unwrap_or(extent);
    }
    if let Some(last) = values.last_mut() {
        *last = last.saturating_mul(src.dtype().lanes.into());
    }
    let mut scales = vec![1; values.len()];
    for ((count, extent), &block) in scales.iter_mut().zip(&values).zip(options.block.iter().flatten()) {
        if block > 0 {
            *count = extent.div_ceil(block as usize);
        }
    }
    if let Some(last) = values.last_mut() {
        *last /= usize::from(dtype.lanes.max(1));
    }
    (values, scales)
}
