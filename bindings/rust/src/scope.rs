//! A destructor may never run, so no borrow depends on one: a scope waits before it returns, and an event that can
//! leave owns all that its transfers use.

use crate::cuda::Array;
use crate::event::{Fence, wait_for_all};
use crate::output::Output;
use crate::transfer::{
    Done, queue_copy, queue_copy_batch, queue_copy_indexed, queue_copy_to, repeated, viewed, with_themselves,
};
use crate::{Context, Device, Element, Event, Options, Plan, Result, Tensor, View, ViewMut};
use std::marker::PhantomData;
use std::sync::{Arc, Mutex, PoisonError};
use std::{mem, ptr};

/// Starts transfers that may return before they have run, on memory that is borrowed for `'a`.
///
/// One among a GPU's memory and pinned memory is only queued. Any other has finished on return, unless it runs in
/// the [background](Options::background).
#[derive(Debug)]
pub struct Scope<'a> {
    fences: Mutex<Vec<Arc<Fence>>>,
    pub(crate) waits: bool,
    /// Invariant, so that `'a` cannot shrink to a borrow that ends inside the scope.
    borrows: PhantomData<fn(&'a ()) -> &'a ()>,
}

/// Runs `body`, then waits for every transfer that it started, even if it fails, panics or forgets an event.
///
/// A source therefore cannot be reused too early:
///
/// ```compile_fail,E0506
/// # use dlferry::Options;
/// let (mut dst, mut src) = ([0_u8; 4], [1_u8; 4]);
/// dlferry::scope(|scope| {
///     std::mem::forget(scope.copy(&mut dst, &src, &Options::new())?);
///     src[0] = 2;
///     Ok(())
/// });
/// ```
pub fn scope<'a, R>(body: impl FnOnce(&Scope<'a>) -> Result<R>) -> Result<R> {
    let mut scope = Scope::new(true);
    let result = body(&scope)?;
    wait_for_all(&scope.take_fences())?;
    Ok(result)
}

/// Runs `body`, which starts transfers on what `state` owns, and returns without waiting for them.
/// [`Event::finish`] gives the state back. If `body` fails or panics, the state is dropped once they have finished.
///
/// They can borrow nothing else that could end:
///
/// ```compile_fail,E0597
/// # use dlferry::Options;
/// let src = [1_u8; 4];
/// let borrowed = &src;
/// dlferry::start([0_u8; 4], |scope, dst| scope.copy(dst, borrowed, &Options::new()).map(drop));
/// ```
///
/// Only the state comes back, so `body` cannot return a result that would be lost:
///
/// ```compile_fail,E0308
/// # use dlferry::{Context, Options};
/// # let cpu = Context::open("cpu").unwrap();
/// dlferry::start([1_u8; 4], |scope, src| scope.copy_to(&*src, &cpu, &Options::new()));
/// ```
pub fn start<T: 'static>(state: T, body: impl for<'a> FnOnce(&Scope<'a>, &'a mut T) -> Result<()>) -> Result<Event<T>> {
    let event = Event::holding(state);
    // Declared second, so that on a failure it waits before the state is dropped.
    let mut scope = Scope::new(true);
    // SAFETY: the event neither touches nor frees the state until the fences have finished.
    body(&scope, unsafe { event.held().as_mut() })?;
    Ok(event.after(scope.take_fences()))
}

/// As [`scope`], but waits for nothing. It is for capturing a CUDA graph, and for memory whose lifetime a stream
/// orders. The event of a captured transfer may only be dropped.
///
/// # Safety
/// What a transfer borrows stays valid, and is used only as that borrow would allow, until the transfer and every
/// replay of it have finished. Later work on the transfer's stream is exempt, unless it is in the background.
pub unsafe fn scope_unchecked<'a, R>(body: impl FnOnce(&Scope<'a>) -> Result<R>) -> Result<R> {
    body(&Scope::new(false))
}

impl<'a> Scope<'a> {
    /// Starts a [`copy`](crate::copy).
    pub fn copy(&self, dst: impl Into<ViewMut<'a>>, src: impl Into<View<'a>>, options: &Options<'a>) -> Result<Event> {
        let (dst, src) = (dst.into(), src.into());
        // SAFETY: every borrow is for 'a, which outlasts the wait.
        let ((), fence) =
            self.track([dst.device()], options, |done| unsafe { queue_copy(&dst, &src, options, done) })?;
        Ok(Event::of_scope(fence))
    }

    /// Starts a [`fill`](crate::fill).
    pub fn fill<T: Element>(&self, dst: impl Into<ViewMut<'a>>, value: &'a T, options: &Options<'a>) -> Result<Event> {
        let dst = dst.into();
        let src = repeated(value, &dst, options)?;
        self.copy(dst, src, options)
    }

    /// Allocates, which may wait, and starts a [`copy_to`](crate::copy_to).
    pub fn copy_to(&self, src: impl Into<View<'a>>, context: &Context, options: &Options<'a>) -> Result<Event<Tensor>> {
        let src = src.into();
        // SAFETY: as in `copy`, and the event holds the new tensor.
        let queue = |done| unsafe { queue_copy_to(&src, context, options, done) };
        let (tensor, fence) = self.track([context.device()], options, queue)?;
        Ok(Event::holding(tensor).after(vec![fence]).reported_by_scope(self.waits))
    }

    /// Starts a [`copy_batch`](crate::copy_batch).
    pub fn copy_batch(
        &self,
        pairs: impl IntoIterator<Item = (impl Into<ViewMut<'a>>, impl Into<View<'a>>)>,
        options: &Options<'a>,
    ) -> Result<Event> {
        let pairs = viewed(pairs);
        // SAFETY: as in `copy`.
        let queue = |done| unsafe { queue_copy_batch(&pairs, options, done) };
        let ((), fence) = self.track(pairs.iter().map(|(dst, _)| dst.device()), options, queue)?;
        Ok(Event::of_scope(fence))
    }

    /// Starts a [`copy_within`](crate::copy_within).
    pub fn copy_within(
        &self,
        pools: impl IntoIterator<Item = impl Into<ViewMut<'a>>>,
        options: &Options<'a>,
    ) -> Result<Event> {
        self.copy_batch(with_themselves(pools), options)
    }

    /// Starts a [`copy_indexed`](crate::copy_indexed).
    pub fn copy_indexed(
        &self,
        dst: impl Into<ViewMut<'a>>,
        dst_index: Option<View<'a>>,
        src: impl Into<View<'a>>,
        src_index: Option<View<'a>>,
        options: &Options<'a>,
    ) -> Result<Event> {
        let (dst, src) = (dst.into(), src.into());
        // SAFETY: as in `copy`.
        let queue = |done| unsafe { queue_copy_indexed(&dst, &dst_index, &src, &src_index, options, done) };
        let ((), fence) = self.track([dst.device()], options, queue)?;
        Ok(Event::of_scope(fence))
    }

    /// Starts a [`Plan::run`].
    pub fn run(
        &self,
        plan: &Plan,
        written: impl IntoIterator<Item = impl Into<ViewMut<'a>>>,
        read: impl IntoIterator<Item = impl Into<View<'a>>>,
        options: &Options<'a>,
    ) -> Result<Event> {
        // SAFETY: as in `copy`.
        let queue = |done| unsafe { plan.queue(written, read, options, done) };
        let ((), fence) = self.track(plan.devices.iter().map(|&(dst, _)| dst), options, queue)?;
        Ok(Event::of_scope(fence))
    }

    /// Starts an [`Array::write`].
    pub fn write_array(
        &self,
        dst: &'a mut Array<'_>,
        origin: [u64; 3],
        src: impl Into<View<'a>>,
        options: &Options<'a>,
    ) -> Result<Event> {
        let src = src.into();
        // SAFETY: as in `copy`.
        let ((), fence) = self.track([], options, |done| unsafe { dst.queue_write(origin, &src, options, done) })?;
        Ok(Event::of_scope(fence))
    }

    /// Starts an [`Array::read`].
    pub fn read_array(
        &self,
        src: &'a Array<'_>,
        origin: [u64; 3],
        dst: impl Into<ViewMut<'a>>,
        options: &Options<'a>,
    ) -> Result<Event> {
        let dst = dst.into();
        // SAFETY: as in `copy`.
        let queue = |done| unsafe { src.queue_read(origin, &dst, options, done) };
        let ((), fence) = self.track([dst.device()], options, queue)?;
        Ok(Event::of_scope(fence))
    }

    fn new(waits: bool) -> Self {
        Self { fences: Mutex::default(), waits, borrows: PhantomData }
    }

    pub(crate) fn track<R>(
        &self,
        destinations: impl IntoIterator<Item = Device>,
        options: &Options<'_>,
        queue: impl FnOnce(Done) -> Result<R>,
    ) -> Result<(R, Arc<Fence>)> {
        if self.waits {
            options.refuse_capture()?;
        }
        let outputs = || options.with_pairs().flat_map(Options::outputs);
        outputs().for_each(Output::spend);
        let mut written = destinations.into_iter().chain(outputs().map(|output| output.view.device()));
        let on_plugin = written.any(|device| !device.device_type.is_built_in());
        let mut raw = ptr::null_mut();
        let result = queue(&mut raw)?;
        let fence = Arc::new(Fence { raw, on_plugin });
        if self.waits {
            self.fences.lock().unwrap_or_else(PoisonError::into_inner).push(Arc::clone(&fence));
        }
        Ok((result, fence))
    }

    fn take_fences(&mut self) -> Vec<Arc<Fence>> {
        mem::take(self.fences.get_mut().unwrap_or_else(PoisonError::into_inner))
    }
}

/// The caller only ever borrows a scope, so this does run.
impl Drop for Scope<'_> {
    fn drop(&mut self) {
        // There are fences here only after a failure or a panic, which is the one to report.
        let _ = wait_for_all(&self.take_fences());
    }
}
