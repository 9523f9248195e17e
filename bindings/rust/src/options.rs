use crate::error::invalid;
use crate::{Context, DType, Device, Result, Stream, View, sys};
use std::ptr;

/// How a transfer converts, permutes and is ordered. [`Options::new`] changes nothing.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options<'a> {
    pub(crate) dtype: Option<DType>,
    pub(crate) axes: Option<Vec<i32>>,
    saturate: bool,
    round: bool,
    background: bool,
    pub(crate) scale: Option<View<'a>>,
    pub(crate) bias: Option<View<'a>>,
    run_on: Option<&'a Context>,
    pub(crate) stream: Option<Stream<'a>>,
    pub(crate) source_stream: Option<Stream<'a>>,
}

impl<'a> Options<'a> {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The type of a new tensor, which is otherwise the source's. Integers that are scaled need one. A copy takes its destination's.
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

    /// The result is `source * scale + bias`, with one rounding. Both are `f32`, on the host or on the GPU that runs
    /// the transfer, and broadcast against the result by NumPy's rule.
    pub fn scale(self, scale: impl Into<View<'a>>) -> Self {
        Self { scale: Some(scale.into()), ..self }
    }

    /// See [`Options::scale`].
    pub fn bias(self, bias: impl Into<View<'a>>) -> Self {
        Self { bias: Some(bias.into()), ..self }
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

    pub(crate) fn factors(&self) -> impl Iterator<Item = &View<'a>> {
        self.scale.iter().chain(&self.bias)
    }

    /// Checks the options against one pair, and sees that the transfer follows the work of `views`' owners.
    pub(crate) fn admit<'v>(
        &self,
        dst: Device,
        src: Device,
        views: impl IntoIterator<Item = &'v View<'v>>,
    ) -> Result<()> {
        self.check_streams(dst, src)?;
        let mut scalar = false;
        for view in views {
            scalar |= view.shape().is_empty();
            self.follow(view.producer)?;
        }
        self.check_axes(scalar)
    }

    /// C cannot tell an empty list of axes from none, so the library would not see that it is too short.
    pub(crate) fn check_axes(&self, scalar: bool) -> Result<()> {
        if !scalar && self.axes.as_ref().is_some_and(Vec::is_empty) {
            return Err(invalid!("axes is empty, which suits only a scalar; name every axis, or leave the option out"));
        }
        Ok(())
    }

    pub(crate) fn check_streams(&self, dst: Device, src: Device) -> Result<()> {
        if let Some(stream) = self.stream {
            stream.check_suits(dst.device_type, src.device_type)?;
        }
        if let Some(stream) = self.source_stream {
            stream.check_suits(src.device_type, dst.device_type)?;
        }
        Ok(())
    }

    /// The C struct, which points into `self`. Every pair must also be admitted.
    pub(crate) fn to_raw(&self) -> Result<sys::dlf_options> {
        self.factors().try_for_each(|factor| self.follow(factor.producer))?;
        let flag = |set: bool, flag: u32| if set { flag } else { 0 };
        let axes = self.axes.as_deref().unwrap_or_default();
        Ok(sys::dlf_options {
            flags: flag(self.saturate, sys::DLF_SATURATE)
                | flag(self.round, sys::DLF_ROUND)
                | flag(self.background, sys::DLF_BACKGROUND)
                | flag(self.source_stream.is_some(), sys::DLF_SOURCE_STREAM),
            dtype: self.dtype.map(Into::into).unwrap_or_default(),
            axis_count: axes.len().try_into().unwrap_or(i32::MAX),
            axes: if axes.is_empty() { ptr::null() } else { axes.as_ptr() },
            run_on: self.run_on.map_or(ptr::null_mut(), Context::as_raw),
            stream: self.stream.map_or(ptr::null_mut(), Stream::argument),
            source_stream: self.source_stream.map_or(ptr::null_mut(), Stream::argument),
            scale: optional(&self.scale),
            bias: optional(&self.bias),
            ..Default::default()
        })
    }

    /// The C struct for a call with one pair.
    pub(crate) fn for_call<'v>(
        &self,
        dst: Device,
        src: Device,
        views: impl IntoIterator<Item = &'v View<'v>>,
    ) -> Result<sys::dlf_options> {
        self.admit(dst, src, views)?;
        self.to_raw()
    }

    /// Only cudarc lends memory that may have work queued on it.
    #[cfg(not(feature = "cudarc"))]
    pub(crate) fn follow(&self, _producer: Stream<'_>) -> Result<()> {
        Ok(())
    }

    /// Only cudarc lets safe code start a capture.
    #[cfg(not(feature = "cudarc"))]
    pub(crate) fn refuse_capture(&self) -> Result<()> {
        Ok(())
    }
}

pub(crate) fn optional(view: &Option<View<'_>>) -> *const sys::dlf_tensor {
    view.as_ref().map_or(ptr::null(), |view| view.as_raw())
}
