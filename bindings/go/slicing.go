package dlferry

import "slices"

// rearranged gives the view whose layout change has made from the tensor's own, with its offset counted from zero.
func (t *Tensor) rearranged(change func(*Layout) error) (*Tensor, error) {
	if t == nil {
		return nil, failure(ErrInvalidArgument, "the tensor is nil")
	}
	layout := t.Layout()
	layout.ByteOffset = 0
	if err := change(&layout); err != nil {
		return nil, err
	}
	return t.View(layout)
}

// Slice makes a view of every step'th element from start up to stop along one axis. A negative step takes the same
// range from its end, and a negative axis counts from the last.
func (t *Tensor) Slice(axis, start, stop, step int) (*Tensor, error) {
	return t.rearranged(func(l *Layout) error {
		axis, err := l.axis(axis)
		if err != nil {
			return err
		}
		return l.slice(axis, start, stop, step)
	})
}

// Select makes a view of one index of an axis, which the view lacks.
func (t *Tensor) Select(axis, index int) (*Tensor, error) {
	return t.rearranged(func(l *Layout) error {
		axis, err := l.axis(axis)
		if err != nil {
			return err
		}
		err = l.slice(axis, index, index+1, 1)
		l.Shape, l.Strides = slices.Delete(l.Shape, axis, axis+1), slices.Delete(l.Strides, axis, axis+1)
		return err
	})
}

// Transpose makes a view whose axis i is axis axes[i] of t. Without axes it reverses them.
func (t *Tensor) Transpose(axes ...int) (*Tensor, error) {
	return t.rearranged(func(l *Layout) error {
		if len(axes) == 0 {
			slices.Reverse(l.Shape)
			slices.Reverse(l.Strides)
			return nil
		}
		taken := make([]bool, len(l.Shape))
		for i, axis := range axes {
			from, err := t.layout.axis(axis)
			if err != nil || len(axes) != len(taken) || taken[from] {
				return failure(ErrInvalidArgument, "the axes %v must name each axis of the shape %v once", axes, t.layout.Shape)
			}
			l.Shape[i], l.Strides[i], taken[from] = t.layout.Shape[from], t.layout.Strides[from], true
		}
		return nil
	})
}

// Reshape makes a view of the same elements in row-major order, if the strides allow it. One extent may be -1, for all
// that is left.
func (t *Tensor) Reshape(shape ...int) (*Tensor, error) {
	return t.rearranged(func(l *Layout) error {
		count, filled := elementCount(l.Shape), slices.Clone(shape)
		if open := slices.Index(shape, -1); open >= 0 {
			if known := elementCount(slices.Concat(shape[:open], shape[open+1:])); known > 0 {
				filled[open] = count / known
			}
		}
		if elementCount(filled) != count {
			return failure(ErrInvalidArgument, "the shape %v does not fit the tensor's %d elements", shape, count)
		}
		return l.reshape(filled)
	})
}

// Reinterpret makes a view of the same bits as another type. One of another size changes the last axis, which must then
// be dense.
func (t *Tensor) Reinterpret(dtype DType) (*Tensor, error) {
	return t.rearranged(func(l *Layout) error {
		from, last := l.elementBits(), len(l.Shape)-1
		l.DType, l.Padded = dtype, false
		to := l.elementBits()
		if to == 0 {
			return failure(ErrInvalidArgument, "%v is no type", dtype)
		}
		if from == to {
			return nil
		}
		fits := last >= 0 && (l.Shape[last] <= 1 || l.Strides[last] == 1) && l.Shape[last]*from%to == 0
		for axis := range last {
			fits = fits && (l.Shape[axis] <= 1 || l.Strides[axis]*from%to == 0)
			l.Strides[axis] = l.Strides[axis] * from / to
		}
		if !fits {
			return failure(ErrInvalidArgument, "the tensor (%v, strides %v) cannot be viewed as %v; the last axis must be "+
				"dense, and it and the other strides must span whole elements", t, t.layout.Strides, dtype)
		}
		l.Shape[last], l.Strides[last] = l.Shape[last]*from/to, 1
		return nil
	})
}

func (l *Layout) axis(axis int) (int, error) {
	if n := len(l.Shape); axis >= -n && axis < n {
		return (axis + n) % n, nil
	}
	return 0, failure(ErrInvalidArgument, "the shape %v has no axis %d", l.Shape, axis)
}

func (l *Layout) slice(axis, start, stop, step int) error {
	if step == 0 {
		return failure(ErrInvalidArgument, "a slice's step cannot be 0")
	}
	if start < 0 || stop < start || stop > l.Shape[axis] {
		return failure(ErrInvalidArgument, "the range from %d to %d is not within axis %d of the shape %v", start, stop, axis,
			l.Shape)
	}
	first, steps := start, (stop-start-1)/step
	if step < 0 {
		first, steps = stop-1, -steps
	}
	if l.Shape[axis] = steps + 1; start == stop {
		l.Shape[axis] = 0
	}
	if slices.Contains(l.Shape, 0) {
		return nil
	}
	bits := first * l.Strides[axis] * l.elementBits()
	if bits%8 != 0 {
		return failure(ErrInvalidArgument, "the view of packed %v would start inside a byte", l.DType)
	}
	if l.ByteOffset += bits / 8; steps > 0 {
		l.Strides[axis] *= step
	}
	return nil
}

// reshape cuts each new axis, from the last on, from a run of old ones whose elements are evenly spaced. The shape has
// as many elements as the layout.
func (l *Layout) reshape(shape []int) error {
	if slices.Contains(shape, 0) {
		l.Shape, l.Strides = shape, nil
		return nil
	}
	strides, old := make([]int, len(shape)), len(l.Shape)
	run, stride := 1, 1 // the elements that are left in the run, and their spacing
	for axis, extent := range slices.Backward(shape) {
		for run%extent != 0 {
			if old--; run == 1 {
				stride = l.Strides[old]
			} else if l.Shape[old] > 1 && l.Strides[old] != run*stride {
				return failure(ErrInvalidArgument,
					"the strides %v of the shape %v cannot give the shape %v; clone the tensor first", l.Strides, l.Shape, shape)
			}
			run *= l.Shape[old]
		}
		strides[axis], stride, run = stride, stride*extent, run/extent
	}
	l.Shape, l.Strides = shape, strides
	return nil
}
