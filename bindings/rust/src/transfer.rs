//! The transfers that have finished on return, and the calls that they share with [`Scope`](crate::Scope).

use crate::error::{call, from_c};
use crate::raw_options::optional;
use crate::{Context, Element, Layout, Options, Result, Tensor, View, ViewMut, sys};
use std::ptr::{self, from_ref};

/// Copies `src` into `dst`, converting its type. The shapes must be equal once [`Options::axes`] is applied, and
/// strides are free. Only the destination's own elements change.
pub fn copy<'a>(dst: impl Into<ViewMut<'a>>, src: impl Into<View<'a>>, options: &Options<'_>) -> Result<()> {
    // SAFETY: without an event, it has finished on return.
    unsafe { queue_copy(&dst.into(), &src.into(), options, ptr::null_mut()) }
}

/// Copies one number to every element of `dst`, or of the slices that [`Options::dst_index`] names.
pub fn fill<'a, T: Element>(dst: impl Into<ViewMut<'a>>, value: T, options: &Options<'_>) -> Result<()> {
    let dst = dst.into();
    let src = repeated(&value, &dst, options)?;
    copy(dst, src, options)
}

/// Copies `src` into a new dense row-major tensor in `context`.
pub fn copy_to<'a>(src: impl Into<View<'a>>, context: &Context, options: &Options<'_>) -> Result<Tensor> {
    // SAFETY: as in `copy`.
    unsafe { queue_copy_to(&src.into(), context, options, ptr::null_mut()) }
}

/// Copies each `(dst, src)` pair in one call. All are checked before any is written.
pub fn copy_batch<'a>(
    pairs: impl IntoIterator<Item = (impl Into<ViewMut<'a>>, impl Into<View<'a>>)>,
    options: &Options<'_>,
) -> Result<()> {
    // SAFETY: as in `copy`.
    unsafe { queue_copy_batch(&viewed(pairs), options, ptr::null_mut()) }
}

/// `dst[dst_index[i]] = src[src_index[i]]`, along [`Options::axis`]. An index is `i32` or `i64` with one axis, and
/// `None` is 0, 1, 2, ... An entry out of range is an error. Where the index is not labelled `cpu`, the other pairs
/// have been copied by then, and -1 is padding, which skips its pair.
pub fn copy_indexed<'a>(
    dst: impl Into<ViewMut<'a>>,
    dst_index: Option<View<'_>>,
    src: impl Into<View<'a>>,
    src_index: Option<View<'_>>,
    options: &Options<'_>,
) -> Result<()> {
    // SAFETY: as in `copy`.
    unsafe { queue_copy_indexed(&dst.into(), &dst_index, &src.into(), &src_index, options, ptr::null_mut()) }
}

/// Moves slices within each of `pools`, by [`Options::dst_index`] and [`Options::src_index`], as if every source had
/// been read first. It is [`copy_batch`] with each pool on both sides, which borrows alone would not allow.
pub fn copy_within<'a>(pools: impl IntoIterator<Item = impl Into<ViewMut<'a>>>, options: &Options<'_>) -> Result<()> {
    copy_batch(with_themselves(pools), options)
}

/// Describes the route that [`copy`] would take. It is for a person: the wording may change.
pub fn explain<'a>(dst: impl Into<View<'a>>, src: impl Into<View<'a>>, options: &Options<'_>) -> Result<String> {
    let (dst, src, mut text) = (dst.into(), src.into(), [0; 4096]);
    options.check_streams(dst.device(), src.device())?;
    options.check_axes(src.shape().is_empty())?;
    let options = options.to_raw()?;
    // SAFETY: no element is touched. The library stops at the capacity, and ends the text.
    unsafe {
        call!(dlf_explain(dst.as_raw(), src.as_raw(), &*options, text.as_mut_ptr(), text.len()))?;
        Ok(from_c(text.as_ptr()).unwrap_or_default())
    }
}

/// A source for `dst` whose every element is `value`.
pub(crate) fn repeated<'a, T: Element>(value: &'a T, dst: &Layout, options: &Options<'_>) -> Result<View<'a>> {
    let mut shape = dst.shape().to_vec();
    let axis = if options.axis < 0 { options.axis + shape.len() as i32 } else { options.axis };
    // The copy refuses an axis that is not there.
    if let (Some(index), Some(extent)) = (&options.dst_index, shape.get_mut(axis as usize)) {
        *extent = index.count();
    }
    if let lanes @ 2.. = dst.dtype().lanes {
        shape.push(lanes.into());
    }
    View::strided(std::slice::from_ref(value), 0, &shape, &vec![0; shape.len()])
}

pub(crate) fn viewed<'a>(
    pairs: impl IntoIterator<Item = (impl Into<ViewMut<'a>>, impl Into<View<'a>>)>,
) -> Vec<(ViewMut<'a>, View<'a>)> {
    pairs.into_iter().map(|(dst, src)| (dst.into(), src.into())).collect()
}

/// Each pair shares one borrow, so it may go only to the library, which allows a source to overlap its destination.
pub(crate) fn with_themselves<'a>(
    pools: impl IntoIterator<Item = impl Into<ViewMut<'a>>>,
) -> impl Iterator<Item = (ViewMut<'a>, View<'a>)> {
    pools.into_iter().map(|pool| {
        let pool = pool.into();
        let source = pool.0.clone();
        (pool, source)
    })
}

/// The destinations and the sources, as the library takes them.
pub(crate) fn pointers(
    pairs: &[(ViewMut<'_>, View<'_>)],
) -> (Vec<*const sys::dlf_tensor>, Vec<*const sys::dlf_tensor>) {
    pairs.iter().map(|(dst, src)| (from_ref(dst.as_raw()), from_ref(src.as_raw()))).unzip()
}

/// Null, or where the library puts the transfer's event. Whoever asks for an event must keep every borrow that the
/// call was given, and must not touch a new tensor, until that event has finished.
pub(crate) type Done = *mut *mut sys::dlf_event;

pub(crate) unsafe fn queue_copy(dst: &ViewMut<'_>, src: &View<'_>, options: &Options<'_>, done: Done) -> Result<()> {
    let options = options.for_call(dst.device(), src.device(), [&dst.0, src])?;
    // SAFETY: see `Done`.
    unsafe { call!(dlf_copy(dst.as_raw(), src.as_raw(), &*options, done)) }
}

pub(crate) unsafe fn queue_copy_to(src: &View<'_>, to: &Context, options: &Options<'_>, done: Done) -> Result<Tensor> {
    let (options, mut result) = (options.for_call(to.device(), src.device(), [src])?, ptr::null_mut());
    // SAFETY: see `Done`. The result is ours.
    unsafe {
        call!(dlf_clone(&mut result, src.as_raw(), to.as_raw(), &*options, done))?;
        Ok(Tensor::made(result))
    }
}

pub(crate) unsafe fn queue_copy_batch(
    pairs: &[(ViewMut<'_>, View<'_>)],
    options: &Options<'_>,
    done: Done,
) -> Result<()> {
    for (dst, src) in pairs {
        options.admit(dst.device(), src.device(), [&dst.0, src])?;
    }
    let options = options.for_batch(pairs.iter().map(|(_, src)| src))?;
    let (dst, src) = pointers(pairs);
    // SAFETY: see `Done`. Each destination is borrowed by nothing else, so it overlaps no other pair.
    unsafe { call!(dlf_copy_batch(pairs.len(), dst.as_ptr(), src.as_ptr(), &*options, done)) }
}

pub(crate) unsafe fn queue_copy_indexed(
    dst: &ViewMut<'_>,
    dst_index: &Option<View<'_>>,
    src: &View<'_>,
    src_index: &Option<View<'_>>,
    options: &Options<'_>,
    done: Done,
) -> Result<()> {
    let views = [&dst.0, src].into_iter().chain(dst_index).chain(src_index);
    let options = options.for_call(dst.device(), src.device(), views)?;
    let (dst_index, src_index) = (optional(dst_index), optional(src_index));
    // SAFETY: see `Done`. The destination is borrowed by nothing else, so it does not overlap the source.
    unsafe { call!(dlf_copy_indexed(dst.as_raw(), dst_index, src.as_raw(), src_index, &*options, done)) }
}
