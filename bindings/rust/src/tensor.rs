use crate::error::{call, invalid};
use crate::{AnyBits, Context, DType, Device, DeviceType, Element, Error, ErrorKind, Layout, Options, Result};
use crate::{Stream, View, ViewMut, sys};
use std::ffi::c_void;
use std::ops::Deref;
use std::{fmt, mem, ptr, slice};

/// A DLPack tensor that owns its memory, on any device.
pub struct Tensor {
    owner: Owner,
    layout: Layout,
}

/// Runs a tensor's deleter when it is dropped.
struct Owner(*mut sys::dlf_tensor);

// SAFETY: the library's deleter may run on any thread, and `from_raw` asks the same of other producers.
unsafe impl Send for Owner {}
// SAFETY: a shared tensor is only read.
unsafe impl Sync for Owner {}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: the tensor is ours, and DLPack keeps `deleter` in its place in every version.
        unsafe {
            if let Some(deleter) = (*self.0).deleter {
                deleter(self.0);
            }
        }
    }
}

impl Tensor {
    /// Allocates a dense row-major tensor whose bits are all zero.
    pub fn zeros(context: &Context, dtype: DType, shape: &[usize]) -> Result<Self> {
        let mut zero = vec![0_u8; (usize::from(dtype.bits) * usize::from(dtype.lanes)).div_ceil(8)];
        let everywhere = Layout::new(zero.as_mut_ptr().cast(), Device::CPU, dtype, shape, Some(&vec![0; shape.len()]));
        // SAFETY: every index leads to `zero`, which outlives the copy.
        crate::copy_to(unsafe { View::over(everywhere) }, context, &Options::new())
    }

    /// Allocates a dense row-major tensor, and saves the pass that [`Tensor::zeros`] makes.
    ///
    /// # Safety
    /// No element is read before it is written, and no slice is taken before all are. If the caller has dropped
    /// device memory with work still queued on it, the first write follows the legacy default stream.
    pub unsafe fn uninit(context: &Context, dtype: DType, shape: &[usize]) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::uninit_on(Stream::DEFAULT, context, dtype, shape) }
    }

    /// # Safety
    /// As for [`Tensor::uninit`], but the first write follows `stream`.
    pub(crate) unsafe fn uninit_on(
        stream: Stream<'_>,
        context: &Context,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Self> {
        let (ndim, mut raw) = (shape.len().try_into().unwrap_or(i32::MAX), ptr::null_mut());
        let (extents, stream) = (shape.as_ptr().cast(), stream.argument());
        // SAFETY: the shape has at least `ndim` extents of 64 bits, and the result is ours.
        unsafe {
            call!(dlf_tensor_alloc_on_stream(context.as_raw(), &dtype.into(), ndim, extents, stream, &mut raw))?;
            Ok(Self::made(raw))
        }
    }

    /// Takes over a vector, without a copy, and gives it a row-major shape with as many elements.
    pub fn from_vec<T: Element>(mut values: Vec<T>, shape: &[usize]) -> Result<Self> {
        let mut layout = Layout::new(values.as_mut_ptr().cast(), Device::CPU, T::DTYPE, &[values.len()], None);
        layout.reshape(None, shape)?;
        // SAFETY: moving a vector leaves its elements in place, and dropping it reads none.
        unsafe { Self::wrap(&layout, values) }
    }

    /// # Safety
    /// `layout` describes memory that is `owner`'s alone, stays in place when that moves, and may be given any bits.
    pub(crate) unsafe fn wrap<O: Send + 'static>(layout: &Layout, owner: O) -> Result<Self> {
        unsafe extern "C" fn release<O>(owner: *mut c_void) {
            // SAFETY: this is the box below, and is called once.
            drop(unsafe { Box::from_raw(owner.cast::<O>()) });
        }
        // Nothing may return early once the box is raw.
        sys::library()?;
        let (owner, mut raw) = (Box::into_raw(Box::new(owner)).cast(), ptr::null_mut());
        // SAFETY: the library calls `release` with the tensor's deleter, and never if it fails.
        unsafe {
            call!(dlf_tensor_wrap(&layout.as_raw().dl_tensor, 0, Some(release::<O>), owner, &mut raw))
                .inspect_err(|_| release::<O>(owner))?;
            Ok(Self::made(raw))
        }
    }

    /// Takes over any producer's `DLManagedTensorVersioned`. If it is refused, its deleter has run.
    ///
    /// # Safety
    /// The tensor is the caller's to give, and its deleter may run on any thread. Its memory is initialised and idle.
    /// Nothing else writes it, nor, unless it is read-only, reads it or relies on its bits.
    pub unsafe fn from_raw(raw: *mut sys::dlf_tensor) -> Result<Self> {
        if raw.is_null() {
            return Err(invalid!("the tensor is null"));
        }
        let owner = Owner(raw);
        // SAFETY: every version starts with its number, and the rest is read only if that is ours.
        unsafe {
            let sys::DLPackVersion { major, minor } = (*raw).version;
            if major != sys::DLPACK_MAJOR_VERSION {
                let message = format!("the tensor is of DLPack {major}.{minor}; ask its producer for version 1.x");
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            Ok(Self { layout: Layout::of_foreign(*raw)?.numbered(), owner })
        }
    }

    /// As [`Tensor::from_raw`], for the struct from before DLPack 1.0.
    ///
    /// # Safety
    /// As for [`Tensor::from_raw`]. Such a tensor is never read-only.
    pub unsafe fn from_legacy(legacy: *mut sys::DLManagedTensor) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: the library takes the tensor on success only.
        unsafe {
            let mut convert = || call!(dlf_tensor_from_legacy(legacy, &mut raw));
            convert().inspect_err(|_| {
                if let Some(deleter) = legacy.as_ref().and_then(|legacy| legacy.deleter) {
                    deleter(legacy);
                }
            })?;
            Ok(Self::made(raw))
        }
    }

    /// Gives the tensor to a consumer, which runs its deleter, and may do so while its own streams still use it.
    #[must_use = "the tensor leaks unless its deleter is run"]
    pub fn into_raw(self) -> *mut sys::dlf_tensor {
        // This fails only where the context is lost, and then no stream runs.
        let _ = self.record_any_stream();
        mem::ManuallyDrop::new(self.owner).0
    }

    /// As [`Tensor::into_raw`], for the struct from before DLPack 1.0. It has no flags, so a read-only or padded
    /// tensor is refused, and dropped.
    pub fn into_legacy(self) -> Result<*mut sys::DLManagedTensor> {
        self.record_any_stream()?;
        let mut legacy = ptr::null_mut();
        // SAFETY: the library takes the tensor on success only.
        unsafe { call!(dlf_tensor_to_legacy(self.owner.0, &mut legacy))? };
        mem::forget(self.owner);
        Ok(legacy)
    }

    /// # Safety
    /// The library has made or accepted `raw`, which is the caller's to give.
    pub(crate) unsafe fn made(raw: *mut sys::dlf_tensor) -> Self {
        // SAFETY: the caller's promise.
        Self { owner: Owner(raw), layout: unsafe { Layout::of(*raw) }.numbered() }
    }

    /// Replaces the tensor with a dense row-major one in `context`, copying only if it must. On failure it is
    /// unchanged.
    pub fn move_to(&mut self, context: &Context, options: &Options<'_>) -> Result<()> {
        let options = options.for_call(context.device(), self.device(), [&self.view()])?;
        // SAFETY: the tensor is ours, and the library leaves a valid one in its place either way.
        unsafe {
            call!(dlf_move(&mut self.owner.0, context.as_raw(), &*options))?;
            self.layout = Layout::of(*self.owner.0).numbered();
        }
        Ok(())
    }

    /// Allows the tensor to be dropped while the caller's own work on it is still queued on `stream`.
    ///
    /// # Safety
    /// `stream` outlives the tensor.
    pub unsafe fn record_stream(&self, stream: Stream<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(dlf_tensor_record_stream(self.owner.0, stream.argument())) }
    }

    /// As [`Tensor::record_stream`], for every stream of its GPU. An occasional drop then waits for that GPU.
    pub fn record_any_stream(&self) -> Result<()> {
        // SAFETY: the tensor is alive.
        unsafe { call!(dlf_tensor_record_stream(self.owner.0, sys::DLF_STREAM_ANY)) }
    }

    /// Borrows the tensor for reading.
    pub fn view(&self) -> View<'_> {
        // SAFETY: the view borrows the owner.
        unsafe { View::over(self.layout.duplicate()) }
    }

    /// Borrows the tensor for writing. A transfer refuses it if the tensor is read-only.
    pub fn view_mut(&mut self) -> ViewMut<'_> {
        ViewMut(self.view())
    }

    /// As [`View::to_vec`].
    pub fn to_vec<T: AnyBits>(&self) -> Result<Vec<T>> {
        self.view().to_vec()
    }

    /// The elements of a dense tensor of `T` in host, pinned or managed memory.
    pub fn as_slice<T: AnyBits>(&self) -> Result<&[T]> {
        // SAFETY: they are checked, and the slice borrows the owner.
        Ok(unsafe { slice::from_raw_parts(self.elements()?, self.count()) })
    }

    /// As [`Tensor::as_slice`], unless the tensor is read-only.
    pub fn as_mut_slice<T: AnyBits>(&mut self) -> Result<&mut [T]> {
        if self.is_read_only() {
            return Err(invalid!("the tensor is read-only; copy it to get one that can be written"));
        }
        // SAFETY: they are checked, and the slice alone borrows the owner.
        Ok(unsafe { slice::from_raw_parts_mut(self.elements()?, self.count()) })
    }

    fn elements<T: AnyBits>(&self) -> Result<*mut T> {
        let sys::DLTensor { data, byte_offset, .. } = self.as_raw().dl_tensor;
        let first = data.wrapping_byte_add(byte_offset as usize).cast::<T>();
        let on_host =
            matches!(self.device().device_type, DeviceType::CPU | DeviceType::CUDA_HOST | DeviceType::CUDA_MANAGED);
        match self.count() {
            _ if !on_host || !self.is_dense() || self.dtype() != T::DTYPE => {
                Err(invalid!("a slice needs dense {} on the host, but this is {:?}; use to_vec", T::DTYPE, self.layout))
            }
            0 => Ok(ptr::dangling_mut()),
            _ if !first.is_aligned() => Err(invalid!("{first:p} is not aligned for {}; use to_vec", T::DTYPE)),
            _ => Ok(first),
        }
    }
}

impl Deref for Tensor {
    type Target = Layout;

    fn deref(&self) -> &Layout {
        &self.layout
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({:?})", self.layout)
    }
}

impl<'a> From<&'a Tensor> for View<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        tensor.view()
    }
}

impl<'a> From<&'a mut Tensor> for ViewMut<'a> {
    fn from(tensor: &'a mut Tensor) -> Self {
        tensor.view_mut()
    }
}
