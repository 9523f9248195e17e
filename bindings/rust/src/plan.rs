use crate::error::{call, from_c, loaded};
use crate::footprint::{Footprint, check_lent, footprints};
use crate::raw_options::{RawOptions, optional};
use crate::transfer::{Done, pointers, viewed, with_themselves};
use crate::{Device, Layout, Options, Result, View, ViewMut, sys};
use std::{fmt, ptr};

/// A transfer that has been checked and planned, and can be run any number of times, on any stream and from any thread.
///
/// A plan borrows nothing, so between runs its memory is the caller's to read and change. Each run borrows it again,
/// and is refused unless it is lent the memory that the plan was made of. A whole tensor or slice will do for all the
/// parts of it.
///
/// ```
/// # use dlferry::{Options, Plan};
/// let (mut dst, mut src) = ([0_f32; 4], [1_u8, 2]);
/// let plan = Plan::copy_batch(dst.chunks_mut(2).zip([&src, &src]), &Options::new())?;
/// src[0] = 7;
/// plan.run([&mut dst], [&src], &Options::new())?;
/// assert_eq!(dst, [7., 2., 7., 2.]);
/// # Ok::<(), dlferry::Error>(())
/// ```
///
/// A run's options may set only streams and [`Options::background`], and the plan's may set only the others.
pub struct Plan {
    raw: *mut sys::dlf_plan,
    written: Vec<Footprint<Layout>>,
    read: Vec<Footprint<Layout>>,
    /// Each destination's and source's, without repeats.
    pub(crate) devices: Vec<(Device, Device)>,
}

// SAFETY: a plan may be run from any thread, and from several at once.
unsafe impl Send for Plan {}
// SAFETY: as above.
unsafe impl Sync for Plan {}

impl Plan {
    /// Prepares a [`copy`](crate::copy).
    pub fn copy<'a>(dst: impl Into<ViewMut<'a>>, src: impl Into<View<'a>>, options: &Options<'_>) -> Result<Self> {
        let pair = [(dst.into(), src.into())];
        let [(dst, src)] = &pair;
        // SAFETY: preparing touches no element.
        Self::new(&pair, [], options, options.to_raw()?, |options, plan| unsafe {
            call!(dlf_plan_copy(dst.as_raw(), src.as_raw(), options, plan))
        })
    }

    /// Prepares a [`copy_batch`](crate::copy_batch).
    pub fn copy_batch<'a>(
        pairs: impl IntoIterator<Item = (impl Into<ViewMut<'a>>, impl Into<View<'a>>)>,
        options: &Options<'_>,
    ) -> Result<Self> {
        let pairs = viewed(pairs);
        let (dst, src) = pointers(&pairs);
        // SAFETY: as in `copy`.
        Self::new(&pairs, [], options, options.for_batch(pairs.iter().map(|(_, src)| src))?, |options, plan| unsafe {
            call!(dlf_plan_copy_batch(pairs.len(), dst.as_ptr(), src.as_ptr(), options, plan))
        })
    }

    /// Prepares a [`copy_within`](crate::copy_within).
    pub fn copy_within<'a>(
        pools: impl IntoIterator<Item = impl Into<ViewMut<'a>>>,
        options: &Options<'_>,
    ) -> Result<Self> {
        Self::copy_batch(with_themselves(pools), options)
    }

    /// Prepares a [`copy_indexed`](crate::copy_indexed).
    pub fn copy_indexed<'a>(
        dst: impl Into<ViewMut<'a>>,
        dst_index: Option<View<'a>>,
        src: impl Into<View<'a>>,
        src_index: Option<View<'a>>,
        options: &Options<'_>,
    ) -> Result<Self> {
        let pair = [(dst.into(), src.into())];
        let ([(dst, src)], to, from) = (&pair, optional(&dst_index), optional(&src_index));
        // SAFETY: as in `copy`.
        Self::new(&pair, dst_index.iter().chain(&src_index), options, options.to_raw()?, |options, plan| unsafe {
            call!(dlf_plan_copy_indexed(dst.as_raw(), to, src.as_raw(), from, options, plan))
        })
    }

    /// Runs the transfer, and has finished on return. `written` lends the destinations and the scales that are derived.
    /// `read` lends the sources, indexes and factors, which are read afresh, unless they are parts of `written`.
    pub fn run<'a>(
        &self,
        written: impl IntoIterator<Item = impl Into<ViewMut<'a>>>,
        read: impl IntoIterator<Item = impl Into<View<'a>>>,
        options: &Options<'_>,
    ) -> Result<()> {
        // SAFETY: without an event, it has finished on return.
        unsafe { self.queue(written, read, options, ptr::null_mut()) }
    }

    /// Describes the plan. It is for a person: the wording may change.
    pub fn explain(&self) -> Result<String> {
        let mut text = [0; 4096];
        // SAFETY: the plan is alive. The library stops at the capacity, and ends the text.
        unsafe {
            call!(dlf_plan_explain(self.raw, text.as_mut_ptr(), text.len()))?;
            Ok(from_c(text.as_ptr()).unwrap_or_default())
        }
    }

    fn new<'v>(
        pairs: &'v [(ViewMut<'v>, View<'v>)],
        indexes: impl IntoIterator<Item = &'v View<'v>>,
        options: &'v Options<'v>,
        converted: RawOptions<'_>,
        prepare: impl FnOnce(&sys::dlf_options, &mut *mut sys::dlf_plan) -> Result<()>,
    ) -> Result<Self> {
        let mut devices = Vec::new();
        for (dst, src) in pairs {
            options.check_axes(src.shape().is_empty())?;
            if !devices.contains(&(dst.device(), src.device())) {
                devices.push((dst.device(), src.device()));
            }
        }
        let mut raw = ptr::null_mut();
        prepare(&converted, &mut raw)?;
        let read =
            pairs.iter().map(|(_, src)| src).chain(indexes).chain(options.with_pairs().flat_map(Options::inputs));
        let outputs = options.with_pairs().flat_map(Options::outputs).map(|output| output.view.duplicate());
        let written = footprints(pairs.iter().map(|(dst, _)| dst.duplicate()).chain(outputs));
        Ok(Self { raw, written, read: footprints(read.map(|view| view.duplicate())), devices })
    }

    pub(crate) unsafe fn queue<'a>(
        &self,
        written: impl IntoIterator<Item = impl Into<ViewMut<'a>>>,
        read: impl IntoIterator<Item = impl Into<View<'a>>>,
        options: &Options<'_>,
        done: Done,
    ) -> Result<()> {
        let mut lent: Vec<View<'a>> = written.into_iter().map(|view| view.into().0).collect();
        check_lent(&self.written, &footprints(lent.iter().map(|view| &**view)), "writes")?;
        lent.extend(read.into_iter().map(Into::into));
        check_lent(&self.read, &footprints(lent.iter().map(|view| &**view)), "reads")?;

        options.check_axes(false)?;
        self.devices.iter().try_for_each(|&(dst, src)| options.check_streams(dst, src))?;
        lent.iter().try_for_each(|view| options.follow(view.producer))?;
        let options = options.to_raw()?;
        // SAFETY: see `Done`. All that the plan writes is borrowed by nothing else, and all that it reads is borrowed.
        unsafe { call!(dlf_plan_run(self.raw, &*options, done)) }
    }
}

impl Drop for Plan {
    fn drop(&mut self) {
        // SAFETY: the plan is ours, and runs that are under way go on without it.
        unsafe { (loaded().dlf_plan_release)(self.raw) }
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan").field("destinations", &self.written.len()).finish_non_exhaustive()
    }
}
