use crate::error::{call, loaded};
use crate::{ErrorKind, Result, Stream, sys};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fmt, thread};

/// One of the library's events.
#[derive(Debug)]
pub(crate) struct Fence {
    pub(crate) raw: *mut sys::dlf_event,
    pub(crate) on_plugin: bool,
}

// SAFETY: any function of the library may be called from any thread.
unsafe impl Send for Fence {}
// SAFETY: as above.
unsafe impl Sync for Fence {}

impl Fence {
    /// Whether it finished in time. An error means that the work has stopped.
    fn wait(&self, timeout_ns: i64) -> Result<bool> {
        let mut finished = 0;
        // SAFETY: the event is alive.
        unsafe { call!(dlf_event_wait(self.raw, timeout_ns, &mut finished))? };
        Ok(finished != 0)
    }

    fn order(&self, stream: Stream<'_>) -> Result<()> {
        // A plugin cannot make another driver's stream wait, so the caller does.
        if self.on_plugin && stream.is_cuda() {
            return self.wait(-1).map(drop);
        }
        // SAFETY: the event is alive, and the stream is its driver's.
        unsafe { call!(dlf_event_order(self.raw, stream.argument())) }
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        // SAFETY: the event is ours.
        unsafe { (loaded().dlf_event_release)(self.raw) }
    }
}

/// A timeout as the library takes it. None, or one of centuries, is for ever.
pub(crate) fn nanoseconds(timeout: Option<Duration>) -> i64 {
    timeout.and_then(|timeout| timeout.as_nanos().try_into().ok()).unwrap_or(-1)
}

/// Gives the first failure, but only once none of the work is running.
pub(crate) fn wait_for_all(fences: &[Arc<Fence>]) -> Result<()> {
    let mut outcome = Ok(());
    for fence in fences {
        outcome = outcome.and(fence.wait(-1).map(drop));
    }
    outcome
}

/// Transfers that may still be running, and the `T` that they use until they have finished.
///
/// Dropping an event that holds something waits, and forgetting one leaks what it holds. Dropping a scope's plain
/// `Event` does not wait, since the scope does.
///
/// # Panics
/// Dropping an event from [`start`](crate::start) panics if that would hide a failure which no wait has returned. A
/// lost device is exempt, since every later call on it fails too.
pub struct Event<T = ()> {
    fences: Vec<Arc<Fence>>,
    /// A box, kept raw because the transfers may still hold borrows of it.
    held: NonNull<T>,
    waits_on_drop: bool,
    /// A wait has returned its failure, or a scope will.
    reported: AtomicBool,
}

// SAFETY: it owns a `T`.
unsafe impl<T: Send> Send for Event<T> {}
// SAFETY: a shared event does not reach its `T`.
unsafe impl<T> Sync for Event<T> {}

impl Event {
    pub(crate) fn of_scope(fence: Arc<Fence>) -> Self {
        Self { fences: vec![fence], held: NonNull::dangling(), waits_on_drop: false, reported: true.into() }
    }
}

impl<T> Event<T> {
    pub(crate) fn holding(value: T) -> Self {
        let held = NonNull::from(Box::leak(Box::new(value)));
        Self { fences: Vec::new(), held, waits_on_drop: true, reported: false.into() }
    }

    pub(crate) fn held(&self) -> NonNull<T> {
        self.held
    }

    pub(crate) fn after(mut self, fences: Vec<Arc<Fence>>) -> Self {
        self.fences = fences;
        self
    }

    pub(crate) fn reported_by_scope(mut self, reported: bool) -> Self {
        self.reported = reported.into();
        self
    }

    fn report<R>(&self, outcome: Result<R>) -> Result<R> {
        outcome.inspect_err(|_| self.reported.store(true, Ordering::Relaxed))
    }

    /// Waits until the transfers have finished. After an error they have stopped, and every later wait repeats it.
    pub fn wait(&self) -> Result<()> {
        self.report(wait_for_all(&self.fences))
    }

    /// Whether the transfers finished within `timeout`. Zero polls.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<bool> {
        let began = Instant::now();
        let mut outcome = Ok(true);
        for fence in &self.fences {
            match fence.wait(nanoseconds(Some(timeout.saturating_sub(began.elapsed())))) {
                Ok(false) => return Ok(false),
                finished => outcome = outcome.and(finished),
            }
        }
        self.report(outcome)
    }

    /// Makes later work on `stream` wait for the transfers.
    pub fn order<'a>(&self, stream: impl Into<Stream<'a>>) -> Result<()> {
        let stream = stream.into();
        self.fences.iter().try_for_each(|fence| fence.order(stream))
    }

    /// Waits, and gives back what the transfers used. After an error it is dropped.
    pub fn finish(self) -> Result<T> {
        self.wait()?;
        let mut finished = ManuallyDrop::new(self);
        finished.fences = Vec::new();
        // SAFETY: no transfer uses the box any more, and `drop` will not run.
        Ok(*unsafe { Box::from_raw(finished.held.as_ptr()) })
    }
}

impl<T> Drop for Event<T> {
    fn drop(&mut self) {
        if self.waits_on_drop {
            // A failure, too, means that the work has stopped.
            let outcome = wait_for_all(&self.fences);
            // SAFETY: no transfer uses the box any more.
            drop(unsafe { Box::from_raw(self.held.as_ptr()) });
            if let Err(error) = outcome
                && error.kind() != ErrorKind::DeviceLost
                && !*self.reported.get_mut()
                && !thread::panicking()
            {
                panic!("an event was dropped without a wait, and its transfer had failed: {error}");
            }
        }
    }
}

impl<T> fmt::Debug for Event<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").field("transfers", &self.fences.len()).finish_non_exhaustive()
    }
}
