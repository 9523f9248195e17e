//! Video frames and block compression.

use crate::cuda::Format;
use crate::error::call;
use crate::transfer::Done;
use crate::{Event, Options, Result, Scope, View, ViewMut};
use std::ptr;

/// Converts the Y, U and V planes of a frame by [`Options::color`].
///
/// The planes are `u8` or `u16`: Y is `[height, width]`, and U and V have that size, or half or a quarter of it along
/// either axis, rounded up. RGB is `[height, width, 3 or 4]` and runs from 0 to 255. Axes, scale and bias apply as in a
/// copy from such a tensor. All four may have one more axis in front, for a batch of frames.
pub fn yuv_to_rgb<'a>(
    dst: impl Into<ViewMut<'a>>,
    planes: [impl Into<View<'a>>; 3],
    options: &Options<'_>,
) -> Result<()> {
    // SAFETY: without an event, it has finished on return.
    unsafe { queue_yuv_to_rgb(&dst.into(), &planes.map(Into::into), options, ptr::null_mut()) }
}

/// The reverse of [`yuv_to_rgb`]. [`ViewMut::unstack`] separates planes that are interleaved.
pub fn rgb_to_yuv<'a>(
    planes: [impl Into<ViewMut<'a>>; 3],
    src: impl Into<View<'a>>,
    options: &Options<'_>,
) -> Result<()> {
    // SAFETY: as in `yuv_to_rgb`.
    unsafe { queue_rgb_to_yuv(&planes.map(Into::into), &src.into(), options, ptr::null_mut()) }
}

/// Encodes texels in one of the formats BC1 to BC7, which needs no GPU. Texels are `[height, width, channels]`, and
/// `blocks` is `u8` `[height / 4, width / 4, 8 or 16]`, rounded up. Both may have one more axis in front.
pub fn compress<'a>(
    blocks: impl Into<ViewMut<'a>>,
    texels: impl Into<View<'a>>,
    format: &Format,
    options: &Options<'_>,
) -> Result<()> {
    // SAFETY: as in `yuv_to_rgb`.
    unsafe { queue_compress(&blocks.into(), &texels.into(), format, options, ptr::null_mut()) }
}

/// The reverse of [`compress`].
pub fn decompress<'a>(
    texels: impl Into<ViewMut<'a>>,
    blocks: impl Into<View<'a>>,
    format: &Format,
    options: &Options<'_>,
) -> Result<()> {
    // SAFETY: as in `yuv_to_rgb`.
    unsafe { queue_decompress(&texels.into(), &blocks.into(), format, options, ptr::null_mut()) }
}

impl<'a> Scope<'a> {
    /// Starts a [`yuv_to_rgb`].
    pub fn yuv_to_rgb(
        &self,
        dst: impl Into<ViewMut<'a>>,
        planes: [impl Into<View<'a>>; 3],
        options: &Options<'a>,
    ) -> Result<Event> {
        let (dst, planes) = (dst.into(), planes.map(Into::into));
        // SAFETY: every borrow is for 'a, which outlasts the wait.
        let queue = |done| unsafe { queue_yuv_to_rgb(&dst, &planes, options, done) };
        Ok(Event::of_scope(self.track([dst.device()], options, queue)?.1))
    }

    /// Starts an [`rgb_to_yuv`].
    pub fn rgb_to_yuv(
        &self,
        planes: [impl Into<ViewMut<'a>>; 3],
        src: impl Into<View<'a>>,
        options: &Options<'a>,
    ) -> Result<Event> {
        let (planes, src) = (planes.map(Into::into), src.into());
        // SAFETY: as in `yuv_to_rgb`.
        let queue = |done| unsafe { queue_rgb_to_yuv(&planes, &src, options, done) };
        Ok(Event::of_scope(self.track(planes.iter().map(|plane| plane.device()), options, queue)?.1))
    }

    /// Starts a [`compress`].
    pub fn compress(
        &self,
        blocks: impl Into<ViewMut<'a>>,
        texels: impl Into<View<'a>>,
        format: &Format,
        options: &Options<'a>,
    ) -> Result<Event> {
        let (blocks, texels) = (blocks.into(), texels.into());
        // SAFETY: as in `yuv_to_rgb`.
        let queue = |done| unsafe { queue_compress(&blocks, &texels, format, options, done) };
        Ok(Event::of_scope(self.track([blocks.device()], options, queue)?.1))
    }

    /// Starts a [`decompress`].
    pub fn decompress(
        &self,
        texels: impl Into<ViewMut<'a>>,
        blocks: impl Into<View<'a>>,
        format: &Format,
        options: &Options<'a>,
    ) -> Result<Event> {
        let (texels, blocks) = (texels.into(), blocks.into());
        // SAFETY: as in `yuv_to_rgb`.
        let queue = |done| unsafe { queue_decompress(&texels, &blocks, format, options, done) };
        Ok(Event::of_scope(self.track([texels.device()], options, queue)?.1))
    }
}

unsafe fn queue_yuv_to_rgb(dst: &ViewMut<'_>, planes: &[View<'_>; 3], options: &Options<'_>, done: Done) -> Result<()> {
    for plane in planes {
        options.admit(dst.device(), plane.device(), [&dst.0, plane])?;
    }
    let (options, [y, u, v]) = (options.to_raw()?, planes);
    // SAFETY: see `Done`.
    unsafe { call!(dlf_yuv_to_rgb(dst.as_raw(), y.as_raw(), u.as_raw(), v.as_raw(), &*options, done)) }
}

unsafe fn queue_rgb_to_yuv(planes: &[ViewMut<'_>; 3], src: &View<'_>, options: &Options<'_>, done: Done) -> Result<()> {
    for plane in planes {
        options.admit(plane.device(), src.device(), [&plane.0, src])?;
    }
    let (options, [y, u, v]) = (options.to_raw()?, planes);
    // SAFETY: see `Done`.
    unsafe { call!(dlf_rgb_to_yuv(y.as_raw(), u.as_raw(), v.as_raw(), src.as_raw(), &*options, done)) }
}

unsafe fn queue_compress(
    blocks: &ViewMut<'_>,
    texels: &View<'_>,
    format: &Format,
    options: &Options<'_>,
    done: Done,
) -> Result<()> {
    let options = options.for_call(blocks.device(), texels.device(), [&blocks.0, texels])?;
    // SAFETY: see `Done`.
    unsafe { call!(dlf_compress(blocks.as_raw(), texels.as_raw(), format.number, &*options, done)) }
}

unsafe fn queue_decompress(
    texels: &ViewMut<'_>,
    blocks: &View<'_>,
    format: &Format,
    options: &Options<'_>,
    done: Done,
) -> Result<()> {
    let options = options.for_call(texels.device(), blocks.device(), [&texels.0, blocks])?;
    // SAFETY: see `Done`.
    unsafe { call!(dlf_decompress(texels.as_raw(), blocks.as_raw(), format.number, &*options, done)) }
}
