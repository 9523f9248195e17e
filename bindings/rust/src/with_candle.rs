//! candle's tensors as sources, destinations and results. They are read and written where they lie, with their own
//! strides. Those on CUDA need the feature `candle-cuda`.
//!
//! ```
//! use candle_core::{Device, Tensor};
//! use dlferry::candle::{self, Borrowed};
//! use dlferry::{Context, DType, Options};
//!
//! let weights = Tensor::new(&[[1_f32, 2., 3.], [4., 5., 6.]], &Device::Cpu)?.t()?;
//! let on_gpu = dlferry::copy_to(&Borrowed::new(&weights)?, &Context::open("cuda")?, &Options::new())?;
//! let back = candle::copy_to(&on_gpu, &Device::Cpu, &Options::new().dtype(DType::U8))?;
//! assert_eq!(back.to_vec2::<u8>()?, [[1, 4], [2, 5], [3, 6]]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use crate::error::invalid;
use crate::{AnyBits, DType, Element, Error, ErrorKind, Options, Result, View, ViewMut};
#[cfg(feature = "candle-cuda")]
use candle_core::cuda::{CudaStorage, CudaStorageSlice};
use candle_core::{CpuStorage, Device, InplaceOp1, Layout, Storage, StorageRef, Tensor};
use std::cell::RefCell;

// SAFETY: it is one byte, with any bits.
unsafe impl Element for float8::F8E4M3 {
    const DTYPE: DType = DType { code: 10, bits: 8, lanes: 1 };
}
// SAFETY: as above.
unsafe impl AnyBits for float8::F8E4M3 {}

/// Calls `$apply` with the names of the types that candle computes with, and their Rust types.
macro_rules! with_types {
    ($apply:ident $(, $argument:tt)*) => {
        $apply!($($argument,)* [U8 u8, U32 u32, I16 i16, I32 i32, I64 i64, BF16 half::bf16, F16 half::f16, F32 f32,
                                F64 f64, F8E4M3 float8::F8E4M3])
    };
}

/// Lays candle's `$layout` over `$data`, which is a reference to a `$storage`, as a `$view`.
macro_rules! view_of {
    ($view:ident, $storage:ident, $data:expr, $layout:expr, [$($name:ident $type:ty),*]) => {{
        let strides: Vec<isize> = $layout.stride().iter().map(|&stride| stride as isize).collect();
        match $data {
            $($storage::$name(data) => $view::strided(data, $layout.start_offset(), $layout.dims(), &strides),)*
            _ => Err(unsupported("candle keeps this tensor's type only as raw bytes; give those to View::from_bytes")),
        }
    }};
}

macro_rules! candle_type_of {
    ($dtype:expr, [$($name:ident $type:ty),*]) => {
        match $dtype {
            $(<$type as Element>::DTYPE => Ok(candle_core::DType::$name),)*
            other => Err(unsupported(&format!("candle has no type {other}; choose one with Options::dtype"))),
        }
    };
}

fn unsupported(message: &str) -> Error {
    Error::new(ErrorKind::Unsupported, message.into())
}

fn unreachable_device() -> Error {
    unsupported("a candle tensor must be on the CPU, or on CUDA with dlferry's feature candle-cuda")
}

/// A candle tensor that is borrowed for reading: a reference to it is a source for any transfer.
///
/// Any tensor that shares the storage could write to it, so this holds candle's lock. Drop it before such a write.
#[derive(Debug)]
pub struct Borrowed<'a> {
    storage: StorageRef<'a>,
    layout: &'a Layout,
}

impl<'a> Borrowed<'a> {
    /// Borrows the tensor, without a copy.
    pub fn new(tensor: &'a Tensor) -> Result<Self> {
        let (storage, layout) = tensor.storage_and_layout();
        let borrowed = Self { storage, layout };
        borrowed.view()?;
        Ok(borrowed)
    }

    fn view(&self) -> Result<View<'_>> {
        match &*self.storage {
            Storage::Cpu(storage) => with_types!(view_of, View, CpuStorage, storage, (self.layout)),
            #[cfg(feature = "candle-cuda")]
            Storage::Cuda(CudaStorage { slice, .. }) => {
                with_types!(view_of, View, CudaStorageSlice, slice, (self.layout))
            }
            _ => Err(unreachable_device()),
        }
    }
}

impl<'a> From<&'a Borrowed<'_>> for View<'a> {
    fn from(borrowed: &'a Borrowed<'_>) -> Self {
        borrowed.view().expect("Borrowed::new has made the same view")
    }
}

/// As [`copy`](crate::copy), into a candle tensor. As with candle's own `slice_set`, every tensor that shares the
/// storage sees the change, and no gradient follows it.
pub fn copy<'a>(dst: &Tensor, src: impl Into<View<'a>>, options: &Options<'_>) -> Result<()> {
    let src = src.into();
    let storage = View::from(&Borrowed::new(dst)?).as_raw().dl_tensor.data;
    let read = || [&src].into_iter().chain(options.inputs());
    // candle would wait for ever for the lock that the source holds.
    if read().any(|view| view.count() == 0) {
        // An empty view does not say whose storage it borrows.
        let is_empty_too = dst.elem_count() == 0 && src.count() == 0;
        return if is_empty_too { Ok(()) } else { Err(invalid!("the source or a factor is empty, but dst is not")) };
    }
    if read().any(|view| view.as_raw().dl_tensor.data == storage) {
        return Err(invalid!("the source or a factor borrows the destination's storage; use candle::copy_to instead"));
    }
    let write = Write { src, options, outcome: RefCell::new(Ok(())) };
    dst.inplace_op1(&write).map_err(|error| invalid!("candle cannot write to the destination: {error}"))?;
    write.outcome.into_inner()
}

/// As [`copy_to`](crate::copy_to), into a new candle tensor. candle takes no memory from others, so it allocates the
/// result, and the transfer writes straight into that.
pub fn copy_to<'a>(src: impl Into<View<'a>>, device: &Device, options: &Options<'_>) -> Result<Tensor> {
    let src = src.into();
    let wanted = options.dtype.unwrap_or(src.dtype());
    let dtype = with_types!(candle_type_of, wanted)?;
    if options.dtype.is_none() && dtype.is_int() && (options.scale.is_some() || options.bias.is_some()) {
        return Err(invalid!(
            "scaling {} would lose the fractions; name the result's type with Options::dtype",
            src.dtype()
        ));
    }
    let mut shape = src.shape().to_vec();
    if let Some(axes) = &options.axes {
        let extents = axes.iter().map(|&axis| shape.get(axis as usize).copied());
        shape = extents
            .collect::<Option<_>>()
            .ok_or_else(|| invalid!("the axes {axes:?} are no permutation of those of {:?}", *src))?;
    }
    if let lanes @ 2.. = src.dtype().lanes {
        shape.push(lanes.into());
    }
    // candle ends the process if the host has no room, as for a source that is broadcast to an absurd size.
    let bytes = shape.iter().fold(dtype.size_in_bytes(), |bytes, &extent| bytes.saturating_mul(extent));
    let no_room = |why: String| Error::new(ErrorKind::OutOfMemory, format!("no room for {dtype:?} {shape:?}: {why}"));
    Vec::<u8>::new()
        .try_reserve_exact(if device.is_cpu() || bytes > isize::MAX as usize { bytes } else { 0 })
        .map_err(|error| no_room(error.to_string()))?;
    // SAFETY: the tensor is given out only once the copy has written all of it.
    let result =
        unsafe { Tensor::empty(shape.as_slice(), dtype, device) }.map_err(|error| no_room(error.to_string()))?;
    copy(&result, src, options)?;
    Ok(result)
}

/// A transfer as one of candle's in-place operations, since only those are lent its storage for writing.
struct Write<'a> {
    src: View<'a>,
    options: &'a Options<'a>,
    /// Kept apart from candle's own errors, so that the caller gets its kind and code.
    outcome: RefCell<Result<()>>,
}

impl Write<'_> {
    fn run(&self, dst: Result<ViewMut<'_>>) -> candle_core::Result<()> {
        *self.outcome.borrow_mut() = dst.and_then(|dst| crate::copy(dst, &self.src, self.options));
        Ok(())
    }
}

impl InplaceOp1 for Write<'_> {
    fn name(&self) -> &'static str {
        "dlferry::candle::copy"
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, layout: &Layout) -> candle_core::Result<()> {
        self.run(with_types!(view_of, ViewMut, CpuStorage, storage, layout))
    }

    #[cfg(feature = "candle-cuda")]
    fn cuda_fwd(&self, storage: &mut CudaStorage, layout: &Layout) -> candle_core::Result<()> {
        let slice = &mut storage.slice;
        self.run(with_types!(view_of, ViewMut, CudaStorageSlice, slice, layout))
    }
}
