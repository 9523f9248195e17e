//! The layouts of views. Each change here reaches only elements that the layout reached before.

use crate::error::invalid;
use crate::{DType, Layout, Result};
use std::ops::{Bound, RangeBounds};

impl Layout {
    pub(crate) fn extent(&self, axis: usize) -> Result<usize> {
        self.shape().get(axis).copied().ok_or_else(|| match self.ndim() {
            0 => invalid!("a tensor with no axes has no slices"),
            _ => invalid!("{self:?} has no axis {axis}"),
        })
    }

    fn axes(&self) -> (Vec<usize>, Vec<isize>) {
        (self.shape().to_vec(), self.strides().to_vec())
    }

    pub(crate) fn take_range(&mut self, axis: usize, range: impl RangeBounds<usize>, step: isize) -> Result<()> {
        let extent = self.extent(axis)?;
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => extent,
        };
        if start > end || end > extent {
            return Err(invalid!("the range {start}..{end} is not within axis {axis} of {self:?}"));
        }
        if step == 0 {
            return Err(invalid!("a slice's step cannot be 0"));
        }
        let (mut shape, mut strides) = self.axes();
        shape[axis] = (end - start).div_ceil(step.unsigned_abs());
        if !shape.contains(&0) {
            let first = if step > 0 { start } else { end - 1 };
            self.skip(first as i128 * strides[axis] as i128)?;
        }
        if shape[axis] > 1 {
            strides[axis] = strides[axis].wrapping_mul(step);
        }
        self.set_axes(&shape, Some(&strides));
        Ok(())
    }

    pub(crate) fn take_index(&mut self, axis: usize, index: usize) -> Result<()> {
        self.take_range(axis, index..=index, 1)?;
        let (mut shape, mut strides) = self.axes();
        shape.remove(axis);
        strides.remove(axis);
        self.set_axes(&shape, Some(&strides));
        Ok(())
    }

    pub(crate) fn permute(&mut self, axes: &[usize]) -> Result<()> {
        if axes.len() != self.ndim() || !(0..axes.len()).all(|axis| axes.contains(&axis)) {
            return Err(invalid!("the axes {axes:?} must name each axis of {self:?} once"));
        }
        let (shape, strides): (Vec<_>, Vec<_>) =
            axes.iter().map(|&axis| (self.shape()[axis], self.strides()[axis])).unzip();
        self.set_axes(&shape, Some(&strides));
        Ok(())
    }

    /// Cuts each new axis, from the last on, from a run of old ones whose elements are evenly spaced.
    pub(crate) fn regroup(&mut self, shape: &[usize]) -> Result<()> {
        if self.is_dense() {
            return self.reshape(None, shape);
        }
        let count = shape.iter().fold(1_usize, |count, &extent| count.saturating_mul(extent));
        if count != self.count() || count > isize::MAX as usize {
            return Err(invalid!("the shape {shape:?} does not fit the elements of {self:?}"));
        }
        let (mut strides, mut old) = (vec![0; shape.len()], self.ndim());
        // The elements that are left in the run, and their spacing.
        let (mut run, mut stride) = (1, 1_isize);
        for (axis, &extent) in shape.iter().enumerate().rev() {
            while run % extent != 0 {
                old -= 1;
                if run == 1 {
                    stride = self.strides()[old];
                } else if self.shape()[old] > 1 && Some(self.strides()[old]) != stride.checked_mul(run as isize) {
                    return Err(invalid!("{self:?} cannot have the shape {shape:?}; copy it first"));
                }
                run *= self.shape()[old];
            }
            strides[axis] = stride;
            (run, stride) = (run / extent, stride.wrapping_mul(extent as isize));
        }
        self.set_axes(shape, Some(&strides));
        Ok(())
    }

    pub(crate) fn retype(&mut self, dtype: DType) -> Result<()> {
        let (from, to) = (self.element_bits(), i128::from(dtype.bits) * i128::from(dtype.lanes));
        if from != to {
            let (shape, strides) = self.axes_with_elements_of(to).ok_or_else(|| {
                let rule = "the last axis must be dense, and it and the other strides must span whole elements";
                invalid!("{self:?} cannot be viewed as {dtype}; {rule}")
            })?;
            self.set_axes(&shape, Some(&strides));
        }
        self.set_dtype(dtype);
        Ok(())
    }

    /// The shape and strides that cover the same bits with elements of another size.
    fn axes_with_elements_of(&self, bits: i128) -> Option<(Vec<usize>, Vec<isize>)> {
        let rescaled = |elements: i128| {
            let span = elements * self.element_bits();
            (span.checked_rem(bits)? == 0).then(|| span / bits)
        };
        let (mut shape, mut strides) = self.axes();
        let last = self.ndim().checked_sub(1).filter(|&last| shape[last] <= 1 || strides[last] == 1)?;
        for axis in (0..last).filter(|&axis| shape[axis] > 1) {
            strides[axis] = rescaled(strides[axis] as i128)?.try_into().ok()?;
        }
        (shape[last], strides[last]) = (rescaled(shape[last] as i128)?.try_into().ok()?, 1);
        Some((shape, strides))
    }

    /// Whether no two elements share a byte. It may refuse strides that interleave without colliding.
    pub(crate) fn has_separate_bytes(&self) -> bool {
        let axes = self.shape().iter().zip(self.strides()).filter(|&(&extent, _)| extent > 1);
        let mut axes: Vec<_> = axes.map(|(&extent, &stride)| (stride.unsigned_abs(), extent)).collect();
        axes.sort_unstable();
        // Each axis must step over all that the finer ones reach.
        let reach = axes.into_iter().try_fold(0_usize, |reach, (stride, extent)| {
            (stride > reach).then(|| reach.saturating_add(stride.saturating_mul(extent - 1)))
        });
        self.count() == 0 || reach.is_some() && self.element_bits() % 8 == 0
    }
}
