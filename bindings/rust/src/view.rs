use crate::error::invalid;
use crate::layout::managed;
use crate::{AnyBits, DType, Device, Element, Error, ErrorKind, Layout, Options, Result, Stream, sys};
use std::fmt;
use std::ops::{Deref, RangeBounds};

/// A tensor that is borrowed for reading. Every source is `impl Into<View>`: a reference to a slice, array, `Vec`,
/// [`Tensor`](crate::Tensor) or view will do.
pub struct View<'a> {
    layout: Layout,
    /// Where the memory's owner may still have work queued on it.
    pub(crate) producer: Stream<'a>,
}

/// A tensor that is borrowed for writing. Every destination is `impl Into<ViewMut>`: a mutable reference to a slice,
/// array, `Vec`, [`Tensor`](crate::Tensor) or `ViewMut` will do.
// It must not dereference to its `View`, whose clone would share the memory for all of 'a.
pub struct ViewMut<'a>(pub(crate) View<'a>);

impl<'a> View<'a> {
    /// Gives dense data a row-major shape with as many elements.
    pub fn new(data: impl Into<Self>, shape: &[usize]) -> Result<Self> {
        data.into().narrow(|data| data.reshape(None, shape))
    }

    /// Takes any part of dense data. Index zero is at element `offset`, and strides count elements.
    pub fn strided(data: impl Into<Self>, offset: usize, shape: &[usize], strides: &[isize]) -> Result<Self> {
        data.into().narrow(|data| data.overlay(offset, shape, Some(strides)))
    }

    /// Reads the bytes of dense data as `dtype`, such as one that Rust lacks. Types below a byte are packed.
    pub fn from_bytes(data: impl Into<Self>, dtype: DType, shape: &[usize]) -> Result<Self> {
        data.into().narrow(|data| data.reshape(Some(dtype), shape))
    }

    /// Borrows memory on any device. `flags` are DLPack's.
    ///
    /// # Safety
    /// `tensor` is a true description. Its memory stays valid for `'a`, and is written only by earlier work on the
    /// streams that order its transfers.
    pub unsafe fn from_raw(tensor: &sys::DLTensor, flags: u64) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Ok(Self::over(Layout::of_foreign(managed(*tensor, flags))?)) }
    }

    /// Takes a range of the first axis.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.slice_axis(0, range, 1)
    }

    /// Takes every `step`th element of a range of any axis. A negative step takes the same range from its end.
    pub fn slice_axis(&self, axis: usize, range: impl RangeBounds<usize>, step: isize) -> Result<Self> {
        self.clone().narrow(|layout| layout.take_range(axis, range, step))
    }

    /// Takes one index of an axis, which the result lacks.
    pub fn select(&self, axis: usize, index: usize) -> Result<Self> {
        self.clone().narrow(|layout| layout.take_index(axis, index))
    }

    /// Gives the same elements, in row-major order, another shape, if the strides allow it.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        self.clone().narrow(|layout| layout.regroup(shape))
    }

    /// Axis `i` of the result is axis `axes[i]` of this view.
    pub fn transpose(&self, axes: &[usize]) -> Result<Self> {
        self.clone().narrow(|layout| layout.permute(axes))
    }

    /// Reads the same bits as another type. One of another size changes the last axis, which must then be dense.
    pub fn reinterpret(&self, dtype: DType) -> Result<Self> {
        self.clone().narrow(|layout| layout.retype(dtype))
    }

    /// Copies the elements to the host in row-major order, converted to `T`. Lanes come last.
    pub fn to_vec<T: AnyBits>(&self) -> Result<Vec<T>> {
        let mut shape = self.shape().to_vec();
        let mut count = self.count();
        if let (lanes @ 2.., 1) = (self.dtype().lanes, T::DTYPE.lanes) {
            shape.push(lanes.into());
            count = count.saturating_mul(lanes.into());
        }
        let mut values = Vec::<T>::new();
        if values.try_reserve_exact(count).is_err() {
            return Err(Error::new(ErrorKind::OutOfMemory, format!("no room for {:?} as {}", self.layout, T::DTYPE)));
        }
        let room = Layout::new(values.as_mut_ptr().cast(), Device::CPU, T::DTYPE, &shape, None);
        // SAFETY: the room is this function's alone, and a copy that succeeds has written all of it.
        unsafe {
            crate::copy(ViewMut(View::over(room)), self, &Options::new())?;
            values.set_len(count);
        }
        Ok(values)
    }

    /// # Safety
    /// The memory is idle, and is borrowed for `'a`.
    pub(crate) unsafe fn over(layout: Layout) -> Self {
        Self { layout, producer: Stream::NONE }
    }

    /// A change that fails may leave a layout that reaches outside its memory, so the view goes with it.
    fn narrow(mut self, change: impl FnOnce(&mut Layout) -> Result<()>) -> Result<Self> {
        change(&mut self.layout)?;
        Ok(self)
    }
}

impl<'a> ViewMut<'a> {
    /// As [`View::new`].
    pub fn new(data: impl Into<Self>, shape: &[usize]) -> Result<Self> {
        View::new(data.into().0, shape).map(Self)
    }

    /// As [`View::strided`]. A transfer refuses strides that make elements collide.
    pub fn strided(data: impl Into<Self>, offset: usize, shape: &[usize], strides: &[isize]) -> Result<Self> {
        View::strided(data.into().0, offset, shape, strides).map(Self)
    }

    /// As [`View::from_bytes`].
    pub fn from_bytes(data: impl Into<Self>, dtype: DType, shape: &[usize]) -> Result<Self> {
        View::from_bytes(data.into().0, dtype, shape).map(Self)
    }

    /// As [`View::from_raw`].
    ///
    /// # Safety
    /// `tensor` is a true description. Its memory stays valid for `'a`, may be given any bits, and is used only by
    /// work on the streams that order its transfers.
    pub unsafe fn from_raw(tensor: &sys::DLTensor, flags: u64) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { View::from_raw(tensor, flags).map(Self) }
    }

    /// As [`View::slice`].
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.0.slice(range).map(Self)
    }

    /// As [`View::slice_axis`].
    pub fn slice_axis(self, axis: usize, range: impl RangeBounds<usize>, step: isize) -> Result<Self> {
        self.0.slice_axis(axis, range, step).map(Self)
    }

    /// As [`View::select`].
    pub fn select(self, axis: usize, index: usize) -> Result<Self> {
        self.0.select(axis, index).map(Self)
    }

    /// As [`View::reshape`].
    pub fn reshape(self, shape: &[usize]) -> Result<Self> {
        self.0.reshape(shape).map(Self)
    }

    /// As [`View::transpose`].
    pub fn transpose(self, axes: &[usize]) -> Result<Self> {
        self.0.transpose(axes).map(Self)
    }

    /// As [`View::reinterpret`].
    pub fn reinterpret(self, dtype: DType) -> Result<Self> {
        self.0.reinterpret(dtype).map(Self)
    }

    /// Gives each index of an axis of `N` a view of its own, such as the interleaved U and V planes of NV12.
    pub fn unstack<const N: usize>(self, axis: usize) -> Result<[Self; N]> {
        if self.extent(axis)? != N {
            return Err(invalid!("axis {axis} of {:?} does not have {N} elements", *self));
        }
        if !self.has_separate_bytes() {
            return Err(invalid!(
                "elements of {:?} may share a byte, so it cannot be divided among destinations",
                *self
            ));
        }
        let parts = (0..N).map(|index| self.0.select(axis, index).map(Self)).collect::<Result<Vec<_>>>()?;
        Ok(parts.try_into().expect("there is one part for each index"))
    }

    /// Cuts a dense view in two before `index` of its first axis, such as for two destinations of a batch.
    pub fn split_at(self, index: usize) -> Result<(Self, Self)> {
        self.room()?;
        // The second starts on a byte, so the two share none.
        Ok((Self(self.0.slice(..index)?), Self(self.0.slice(index..)?)))
    }
}

impl Clone for View<'_> {
    fn clone(&self) -> Self {
        Self { layout: self.layout.duplicate(), producer: self.producer }
    }
}

impl Deref for View<'_> {
    type Target = Layout;

    fn deref(&self) -> &Layout {
        &self.layout
    }
}

impl Deref for ViewMut<'_> {
    type Target = Layout;

    fn deref(&self) -> &Layout {
        &self.0.layout
    }
}

impl fmt::Debug for View<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "View({:?})", self.layout)
    }
}

impl fmt::Debug for ViewMut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ViewMut({:?})", self.0.layout)
    }
}

impl<'a> From<&View<'a>> for View<'a> {
    fn from(view: &View<'a>) -> Self {
        view.clone()
    }
}

impl<'a> From<&'a ViewMut<'_>> for View<'a> {
    fn from(view: &'a ViewMut<'_>) -> Self {
        view.0.clone()
    }
}

impl<'a> From<&'a mut ViewMut<'_>> for ViewMut<'a> {
    fn from(view: &'a mut ViewMut<'_>) -> Self {
        Self(view.0.clone())
    }
}

impl<'a, T: Element> From<&'a [T]> for View<'a> {
    fn from(values: &'a [T]) -> Self {
        let data = values.as_ptr().cast_mut().cast();
        // SAFETY: the slice is borrowed for 'a.
        unsafe { Self::over(Layout::new(data, Device::CPU, T::DTYPE, &[values.len()], None)) }
    }
}

impl<'a, T: AnyBits> From<&'a mut [T]> for ViewMut<'a> {
    fn from(values: &'a mut [T]) -> Self {
        let shape = [values.len()];
        // SAFETY: the slice is borrowed for 'a, and by nothing else.
        Self(unsafe { View::over(Layout::new(values.as_mut_ptr().cast(), Device::CPU, T::DTYPE, &shape, None)) })
    }
}

impl<'a, T: Element, const N: usize> From<&'a [T; N]> for View<'a> {
    fn from(values: &'a [T; N]) -> Self {
        values.as_slice().into()
    }
}

impl<'a, T: AnyBits, const N: usize> From<&'a mut [T; N]> for ViewMut<'a> {
    fn from(values: &'a mut [T; N]) -> Self {
        values.as_mut_slice().into()
    }
}

impl<'a, T: Element> From<&'a Vec<T>> for View<'a> {
    fn from(values: &'a Vec<T>) -> Self {
        values.as_slice().into()
    }
}

impl<'a, T: AnyBits> From<&'a mut Vec<T>> for ViewMut<'a> {
    fn from(values: &'a mut Vec<T>) -> Self {
        values.as_mut_slice().into()
    }
}
