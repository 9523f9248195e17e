use crate::error::invalid;
use crate::{DeviceType, Result, sys};
use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr;

/// A borrowed stream, which orders a transfer: see [`Options::stream`](crate::Options::stream).
#[derive(Clone, Copy, Debug)]
pub struct Stream<'a> {
    handle: *mut c_void,
    pub(crate) origin: Origin<'a>,
}

/// The library cannot tell one driver's handle from another's, so safe code must not hand it the wrong kind.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Origin<'a> {
    /// It suits every device, or the caller has promised that it suits this one.
    Trusted(PhantomData<&'a ()>),
    /// One that the library made. Safe code cannot make it capture, as it could the per-thread stream.
    Cuda,
    /// A plugin context's own stream is its default one, so null names it without naming a driver.
    PluginDefault,
    #[cfg(feature = "cudarc")]
    Cudarc(&'a cudarc::driver::CudaStream),
}

// SAFETY: a driver's streams may be used from any thread.
unsafe impl Send for Stream<'_> {}
// SAFETY: as above.
unsafe impl Sync for Stream<'_> {}

impl<'a> Stream<'a> {
    /// Each device's default stream. In CUDA it is the legacy one of each tensor's context.
    pub const DEFAULT: Self = Self::new(ptr::null_mut(), Origin::Trusted(PhantomData));
    /// The tensors are ready: wait for no stream.
    pub const NONE: Self = Self::new(sys::DLF_STREAM_NONE, Origin::Trusted(PhantomData));

    pub(crate) const fn new(handle: *mut c_void, origin: Origin<'a>) -> Self {
        Self { handle, origin }
    }

    /// Borrows a `CUstream`, or a stream of a plugin's driver.
    ///
    /// # Safety
    /// The stream lives for `'a`, and orders only tensors of its own driver. While it is capturing, it is used only
    /// in [`scope_unchecked`](crate::scope_unchecked).
    pub const unsafe fn from_raw(handle: *mut c_void) -> Self {
        Self::new(handle, Origin::Trusted(PhantomData))
    }

    /// The driver's handle, for the caller's own work.
    pub const fn as_raw(self) -> *mut c_void {
        self.handle
    }

    /// What the library is given.
    pub(crate) fn argument(self) -> *mut c_void {
        if matches!(self.origin, Origin::PluginDefault) { ptr::null_mut() } else { self.handle }
    }

    pub(crate) fn is_cuda(self) -> bool {
        !matches!(self.origin, Origin::Trusted(_) | Origin::PluginDefault)
    }

    /// A stream goes to the driver of the side that it orders, or to the other's if that side is host memory.
    pub(crate) fn check_suits(self, ordered: DeviceType, other: DeviceType) -> Result<()> {
        match [ordered, other].into_iter().find(|side| !side.is_built_in()) {
            Some(side) if self.is_cuda() && ordered != DeviceType::CUDA => {
                Err(invalid!("a CUDA stream cannot order a tensor on {side}; use that device's own stream"))
            }
            _ => Ok(()),
        }
    }
}
