use crate::error::{call, invalid, loaded};
use crate::{DType, Device, Result, sys};
use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, ptr, slice};

const READ_ONLY: u64 = sys::DLPACK_FLAG_BITMASK_READ_ONLY;
const PADDED: u64 = sys::DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED;

/// Where a tensor's elements are. [`Tensor`](crate::Tensor), [`View`](crate::View) and [`ViewMut`](crate::ViewMut)
/// all dereference to it.
pub struct Layout {
    /// It keeps its tensor's `manager_ctx` and `deleter`, by which the library knows memory of its own, and so which
    /// context a plugin's handle belongs to. It is only ever lent, so that deleter never runs.
    raw: sys::dlf_tensor,
    /// The shape, then the strides. `raw` points here.
    axes: Vec<i64>,
    /// Tells a [`Tensor`](crate::Tensor) from a later one at the same address. It is 0 for other memory.
    pub(crate) serial: u64,
}

// SAFETY: it is a description, through which safe code reaches no element.
unsafe impl Send for Layout {}
// SAFETY: as above.
unsafe impl Sync for Layout {}

impl Layout {
    /// The extent of each axis. Lanes are not among them.
    pub fn shape(&self) -> &[usize] {
        // SAFETY: the two types have one size and alignment.
        unsafe { slice::from_raw_parts(self.axes.as_ptr().cast(), self.ndim()) }
    }

    /// The step along each axis, in elements.
    pub fn strides(&self) -> &[isize] {
        // SAFETY: as in `shape`.
        unsafe { slice::from_raw_parts(self.axes[self.ndim()..].as_ptr().cast(), self.ndim()) }
    }

    /// The number of axes.
    pub fn ndim(&self) -> usize {
        self.axes.len() / 2
    }

    /// The size of the elements alone, without any gaps between them.
    pub fn nbytes(&self) -> usize {
        ((self.count() as i128 * self.element_bits() + 7) / 8).try_into().unwrap_or(usize::MAX)
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.raw.dl_tensor.dtype.into()
    }

    /// Where the memory is.
    pub fn device(&self) -> Device {
        self.raw.dl_tensor.device.into()
    }

    /// Whether the elements follow one another in row-major order.
    pub fn is_dense(&self) -> bool {
        let mut dense = 1;
        let mut axes = self.shape().iter().zip(self.strides()).rev();
        self.shape().contains(&0)
            || axes.all(|(&extent, &stride)| {
                let fits = extent == 1 || stride == dense;
                dense = dense.saturating_mul(extent as isize);
                fits
            })
    }

    /// The DLPack struct, for the caller's own kernels and for calls through [`sys`]. It is only lent: never run its
    /// deleter.
    pub fn as_raw(&self) -> &sys::dlf_tensor {
        &self.raw
    }

    /// Takes all but the axes from `raw`. Without `strides` it is dense.
    fn with_axes(raw: sys::dlf_tensor, shape: &[usize], strides: Option<&[isize]>) -> Self {
        // Room for four axes, so that giving a slice its shape does not allocate again.
        let mut layout = Self { raw, axes: Vec::with_capacity(2 * shape.len().max(4)), serial: 0 };
        layout.set_axes(shape, strides);
        layout
    }

    pub(crate) fn set_axes(&mut self, shape: &[usize], strides: Option<&[isize]>) {
        let (Self { raw, axes, .. }, ndim) = (self, shape.len());
        axes.clear();
        axes.extend(shape.iter().map(|&extent| extent as i64));
        if let Some(strides) = strides {
            axes.extend(strides[..ndim].iter().map(|&stride| stride as i64));
        } else {
            axes.resize(2 * ndim, 1);
            for axis in (1..ndim).rev() {
                axes[ndim + axis - 1] = axes[ndim + axis].saturating_mul(axes[axis].max(1));
            }
        }
        raw.dl_tensor.ndim = ndim.try_into().unwrap_or(i32::MAX);
        raw.dl_tensor.shape = axes.as_mut_ptr();
        raw.dl_tensor.strides = raw.dl_tensor.shape.wrapping_add(ndim);
    }

    pub(crate) fn new(
        data: *mut c_void,
        device: Device,
        dtype: DType,
        shape: &[usize],
        strides: Option<&[isize]>,
    ) -> Self {
        let dl_tensor = sys::DLTensor { data, device: device.into(), dtype: dtype.into(), ..Default::default() };
        Self::with_axes(managed(dl_tensor, 0), shape, strides)
    }

    /// # Safety
    /// The library has made or accepted `raw`.
    pub(crate) unsafe fn of(raw: sys::dlf_tensor) -> Self {
        let sys::DLTensor { ndim, shape, strides, .. } = raw.dl_tensor;
        if ndim == 0 {
            return Self::with_axes(raw, &[], None);
        }
        // SAFETY: each array that is there has `ndim` entries.
        unsafe {
            let strides = (!strides.is_null()).then(|| slice::from_raw_parts(strides.cast(), ndim as usize));
            Self::with_axes(raw, slice::from_raw_parts(shape.cast(), ndim as usize), strides)
        }
    }

    /// Has the library check another producer's tensor.
    ///
    /// # Safety
    /// The shape and the strides are each null, or have `ndim` entries.
    pub(crate) unsafe fn of_foreign(raw: sys::dlf_tensor) -> Result<Self> {
        let mut checked = ptr::null_mut();
        // SAFETY: the wrapper owns nothing, and touches no element.
        unsafe {
            call!(dlf_tensor_wrap(&raw.dl_tensor, raw.flags, None, ptr::null_mut(), &mut checked))?;
            (loaded().dlf_tensor_release)(checked);
            Ok(Self::of(raw))
        }
    }

    /// Not `Clone`, since a layout alone must not outlive its memory's owner.
    pub(crate) fn duplicate(&self) -> Self {
        Self { serial: self.serial, ..Self::with_axes(self.raw, self.shape(), Some(self.strides())) }
    }

    pub(crate) fn numbered(self) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self { serial: NEXT.fetch_add(1, Ordering::Relaxed), ..self }
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.raw.flags & READ_ONLY != 0
    }

    /// The number of elements, or the largest `usize` if they are more.
    pub(crate) fn count(&self) -> usize {
        self.shape().iter().fold(1, |count, &extent| count.saturating_mul(extent))
    }

    /// The bits from one element to the next.
    pub(crate) fn element_bits(&self) -> i128 {
        let DType { bits, lanes, .. } = self.dtype();
        i128::from(if self.raw.flags & PADDED != 0 { bits.max(8) } else { bits }) * i128::from(lanes)
    }

    /// The lowest and highest element, counted from the first, or `None` if there are none.
    pub(crate) fn reach(&self) -> Option<(i128, i128)> {
        let axes = self.shape().iter().zip(self.strides());
        let steps = axes.map(|(&extent, &stride)| (extent as i128 - 1) * stride as i128);
        let add =
            |(low, high): (i128, i128), step: i128| (low.saturating_add(step.min(0)), high.saturating_add(step.max(0)));
        (!self.shape().contains(&0)).then(|| steps.fold((0, 0), add))
    }

    /// The bits of dense memory, which other axes can be laid over.
    pub(crate) fn room(&self) -> Result<i128> {
        if !self.is_dense() {
            return Err(invalid!("data must be dense and row-major to take other axes, but is {self:?}"));
        }
        Ok(self.count() as i128 * self.element_bits())
    }

    /// Gives dense memory another shape, and perhaps another type. The result covers all of it, but for the spare bits
    /// of a last byte.
    pub(crate) fn reshape(&mut self, dtype: Option<DType>, shape: &[usize]) -> Result<()> {
        let (room, count, old_dtype) = (self.room()?, self.count(), self.dtype());
        if let Some(dtype) = dtype {
            self.set_dtype(dtype);
        }
        self.set_axes(shape, None);
        match room - self.count() as i128 * self.element_bits() {
            0 => Ok(()),
            1..8 if dtype.is_some() => Ok(()),
            ..0 => Err(invalid!("{self:?} does not fit in its data, which is {count} of {old_dtype}")),
            _ => Err(invalid!("{self:?} does not cover all of its data, which is {count} of {old_dtype}")),
        }
    }

    /// Takes any part of dense memory.
    pub(crate) fn overlay(&mut self, offset: usize, shape: &[usize], strides: Option<&[isize]>) -> Result<()> {
        self.room()?;
        if let Some(strides) = strides.filter(|strides| strides.len() != shape.len()) {
            return Err(invalid!("the shape {shape:?} and the strides {strides:?} differ in length"));
        }
        let (count, offset) = (self.count() as i128, offset as i128);
        self.set_axes(shape, strides);
        let Some((low, high)) = self.reach() else { return Ok(()) };
        if low < -offset || high >= count - offset {
            return Err(invalid!("{self:?}, from element {offset}, does not fit in its data, which has {count}"));
        }
        self.skip(offset)
    }

    /// Moves the first element by that many.
    pub(crate) fn skip(&mut self, elements: i128) -> Result<()> {
        let bits = elements * self.element_bits();
        if bits % 8 != 0 {
            return Err(invalid!("element {elements} of {} lies inside a byte, where no view can start", self.dtype()));
        }
        // `data` may be a plugin's handle. Only an address can have elements before it, so only then is it changed.
        let tensor = &mut self.raw.dl_tensor;
        let offset = i128::from(tensor.byte_offset) + bits / 8;
        tensor.data = tensor.data.wrapping_byte_offset(offset.min(0) as isize);
        tensor.byte_offset = offset.max(0) as u64;
        Ok(())
    }

    /// Changes only the type, to one that is not padded.
    pub(crate) fn set_dtype(&mut self, dtype: DType) {
        self.raw.dl_tensor.dtype = dtype.into();
        self.raw.flags &= !PADDED;
    }
}

/// A tensor that owns nothing.
pub(crate) fn managed(dl_tensor: sys::DLTensor, flags: u64) -> sys::dlf_tensor {
    let version = sys::DLPackVersion { major: sys::DLPACK_MAJOR_VERSION, minor: 0 };
    sys::dlf_tensor { version, flags, dl_tensor, ..Default::default() }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.dtype(), self.shape())?;
        if !self.is_dense() {
            write!(f, " with strides {:?}", self.strides())?;
        }
        write!(f, " on {}", self.device())
    }
}
