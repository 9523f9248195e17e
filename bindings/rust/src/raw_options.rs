//! Checks [`Options`] against a call, and turns them into the C struct.

use crate::error::invalid;
use crate::output::{Claim, Output};
use crate::{Context, Device, Options, Result, Stream, View, sys};
use std::ops::Deref;
use std::ptr;

/// A `dlf_options`, which points into its [`Options`]. It holds the claims on what they write, so keep it until the
/// call returns.
#[derive(Debug)]
pub(crate) struct RawOptions<'o> {
    fields: sys::dlf_options,
    _claims: Vec<Claim<'o>>,
    /// What `fields.pairs` leads to.
    pairs: (Vec<*const sys::dlf_options>, Vec<RawOptions<'o>>),
}

impl Deref for RawOptions<'_> {
    type Target = sys::dlf_options;

    fn deref(&self) -> &sys::dlf_options {
        &self.fields
    }
}

impl<'a> Options<'a> {
    /// These options, then those of each pair.
    pub(crate) fn with_pairs(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.pairs.iter().flatten())
    }

    /// The tensors that a transfer reads, but for its pairs' own.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = &View<'a>> {
        [&self.scale, &self.bias, &self.tensor_scale, &self.dst_index, &self.src_index].into_iter().flatten()
    }

    /// The tensors that a transfer writes, but for its pairs' own.
    pub(crate) fn outputs(&self) -> impl Iterator<Item = &Output<'a>> {
        self.scale_out.as_deref().into_iter().chain(self.tensor_scale_out.as_deref())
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

    /// C cannot tell an empty list from none, so the library would not see that it is too short.
    pub(crate) fn check_axes(&self, scalar: bool) -> Result<()> {
        if !scalar && self.axes.as_ref().is_some_and(Vec::is_empty) {
            return Err(invalid!("axes is empty, which suits only a scalar; name every axis, or leave the option out"));
        }
        if !scalar && self.block.as_ref().is_some_and(Vec::is_empty) {
            return Err(invalid!("block is empty, which suits only a scalar; give each axis an extent"));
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

    /// The C struct for a call that is no batch. Its pair must also be admitted.
    pub(crate) fn to_raw(&self) -> Result<RawOptions<'_>> {
        self.to_raw_within(self)
    }

    /// The C struct for a batch, which has one of `views` for each pair. Every pair must also be admitted.
    pub(crate) fn for_batch<'v>(&self, views: impl ExactSizeIterator<Item = &'v View<'v>>) -> Result<RawOptions<'_>> {
        let mut raw = self.convert(self)?;
        let Some(pairs) = &self.pairs else { return Ok(raw) };
        if pairs.len() != views.len() {
            return Err(invalid!(
                "Options::pairs has {} entries, but the batch has {} pairs",
                pairs.len(),
                views.len()
            ));
        }
        for (own, view) in pairs.iter().zip(views) {
            own.check_axes(view.shape().is_empty())?;
            raw.pairs.1.push(own.to_raw_within(self)?);
        }
        raw.pairs.0 = raw.pairs.1.iter().map(|own| &raw const own.fields).collect();
        raw.fields.pairs = raw.pairs.0.as_ptr();
        Ok(raw)
    }

    fn to_raw_within(&self, call: &Options<'_>) -> Result<RawOptions<'_>> {
        if self.pairs.is_some() {
            return Err(invalid!("Options::pairs is only for the options of a whole batch"));
        }
        self.convert(call)
    }

    /// Converts all but the pairs. `call` has the streams that order the transfer.
    fn convert(&self, call: &Options<'_>) -> Result<RawOptions<'_>> {
        self.inputs().try_for_each(|view| call.follow(view.producer))?;
        self.outputs().try_for_each(|output| call.follow(output.view.producer))?;
        let written =
            |output: Option<&Output<'_>>| output.map_or(ptr::null(), |output| ptr::from_ref(output.view.as_raw()));
        let block = self.block.as_deref().unwrap_or_default();
        let flag = |set: bool, flag: u32| if set { flag } else { 0 };
        let axes = self.axes.as_deref().unwrap_or_default();
        let fields = sys::dlf_options {
            flags: flag(self.saturate, sys::DLF_SATURATE)
                | flag(self.round, sys::DLF_ROUND)
                | flag(self.scale_up, sys::DLF_SCALE_UP)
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
            dst_index: optional(&self.dst_index),
            src_index: optional(&self.src_index),
            axis: self.axis,
            block_count: block.len().try_into().unwrap_or(i32::MAX),
            block: if block.is_empty() { ptr::null() } else { block.as_ptr() },
            scale_out: written(self.scale_out.as_deref()),
            tensor_scale: optional(&self.tensor_scale),
            tensor_scale_out: written(self.tensor_scale_out.as_deref()),
            color: self.color.as_ref().map_or(ptr::null(), ptr::from_ref),
            ..Default::default()
        };
        let mut claims = Vec::new();
        for output in self.outputs() {
            claims.push(output.claim()?);
        }
        Ok(RawOptions { fields, _claims: claims, pairs: Default::default() })
    }

    /// The C struct for a call with one pair.
    pub(crate) fn for_call<'v>(
        &self,
        dst: Device,
        src: Device,
        views: impl IntoIterator<Item = &'v View<'v>>,
    ) -> Result<RawOptions<'_>> {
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
