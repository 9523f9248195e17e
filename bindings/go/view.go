package dlferry

import (
	"bytes"
	"math/bits"
	"slices"
	"unsafe"
)

// FromSlice makes a dense row-major tensor of the slice's own memory, which the shape must fill. Without a shape it has
// one axis; an empty shape that is not nil, such as a scalar's, gives none. It owns nothing, so it need not be closed.
func FromSlice[T Element](values []T, shape ...int) (*Tensor, error) {
	if shape == nil {
		shape = []int{len(values)}
	}
	if elementCount(shape) != len(values) {
		return nil, failure(ErrInvalidArgument, "the shape %v does not fit a slice of length %d", slices.Clone(shape),
			len(values))
	}
	return sliceTensor(values, shape), nil
}

func sliceTensor[T Element](values []T, shape []int) *Tensor {
	both := new(struct { // in one allocation
		tensor   Tensor
		resource resource
	})
	t := &both.tensor
	t.resource, t.slice = &both.resource, unsafe.Pointer(unsafe.SliceData(values))
	return t.place(uintptr(t.slice), Device{Type: CPU}, Layout{DType: DTypeOf[T](), Shape: shape})
}

// elementCount is negative if an extent is, or if the count overflows.
func elementCount(shape []int) int {
	if slices.ContainsFunc(shape, func(extent int) bool { return extent < 0 }) {
		return -1
	}
	if slices.Contains(shape, 0) {
		return 0
	}
	count := 1
	for _, extent := range shape {
		high, low := bits.Mul64(uint64(count), uint64(extent))
		if count = int(low); high != 0 || count < 0 {
			return -1
		}
	}
	return count
}

// valueShape has the lanes as one more axis.
func (l Layout) valueShape() []int {
	if lanes := l.DType.Lanes(); lanes > 1 {
		return append(slices.Clone(l.Shape), lanes)
	}
	return l.Shape
}

// ToSlice copies a tensor from any device into a new slice, in row-major order, converting it to T.
func ToSlice[T Element](src *Tensor) ([]T, error) {
	shape := src.orZero().layout.valueShape()
	values := make([]T, elementCount(shape))
	if err := Copy(sliceTensor(values, shape), src, nil); err != nil {
		return nil, err
	}
	return values, nil
}

// Access lends f the memory of a dense row-major tensor of T that the CPU can reach, such as a pinned one. The slice is
// valid until f returns. It first waits for the transfers that write t. A read-only tensor lends a copy, and it is an
// error if f changes that.
func Access[T Element](t *Tensor, f func([]T)) error {
	c := begin()
	defer c.end()
	if c.tensor("the tensor", t); c.err != nil {
		return c.err
	}
	layout, first := t.layout, t.data+uintptr(t.layout.ByteOffset)
	if elementCount(layout.Shape) == 0 {
		first = 0 // an empty tensor's data may be anything
	}
	reachable := slices.Contains([]DeviceType{CPU, CUDAHost, CUDAManaged}, t.Device().Type)
	if !reachable || layout.DType != DTypeOf[T]() || !layout.dense() || first%unsafe.Alignof(*new(T)) != 0 {
		return failure(ErrInvalidArgument, "the tensor (%v, strides %v) is not dense, aligned %v in host memory; use ToSlice",
			t, layout.Strides, DTypeOf[T]())
	}
	if err := c.waitForWrites(); err != nil {
		return err
	}
	values := unsafe.Slice(at[T](first), elementCount(layout.Shape))
	if !layout.ReadOnly {
		f(values)
		return nil
	}
	lent := slices.Clone(values)
	if f(lent); !bytes.Equal(bytesOf(lent), bytesOf(values)) {
		return failure(ErrInvalidArgument, "the tensor (%v) is read-only, so what f wrote is discarded; write to a clone", t)
	}
	return nil
}

func bytesOf[T Element](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(sizeOf[T]()))
}

func (l Layout) dense() bool {
	for i, stride := len(l.Shape)-1, 1; i >= 0; i-- {
		if l.Shape[i] > 1 && l.Strides[i] != stride {
			return elementCount(l.Shape) == 0
		}
		stride *= l.Shape[i]
	}
	return true
}

// View makes a tensor of the same memory, such as a part, a transpose or another type. It must lie within t's bytes, and
// its offset counts from t's first element. A zero DType keeps t's type. The view stays valid if t is closed.
func (t *Tensor) View(layout Layout) (*Tensor, error) {
	c := begin()
	defer c.end()
	if c.tensor("the tensor", t); c.err != nil {
		return nil, c.err
	}
	whole, offset := t.layout, layout.ByteOffset
	if layout.DType == 0 {
		layout.DType, layout.Padded = whole.DType, layout.Padded || whole.Padded
	}
	layout.ReadOnly = layout.ReadOnly || whole.ReadOnly
	data := t.data
	// DLPack has no negative offset. Only an address, never a handle, can have elements before it.
	if layout.ByteOffset += whole.ByteOffset; layout.ByteOffset < 0 {
		data, layout.ByteOffset = data+uintptr(layout.ByteOffset), 0
	}
	view := c.checkedTensor(data, t.Device(), layout)
	if c.err != nil {
		return nil, c.err
	}
	start, end := view.layout.span()
	if lowest, highest := whole.span(); start != end && (offset < lowest-start || offset > highest-end) {
		return nil, failure(ErrInvalidArgument, "the view takes bytes %d to %d, but the tensor has %d to %d",
			offset+start, offset+end, lowest, highest)
	}
	return t.share(view), nil
}

// elementBits is the distance from one element to the next.
func (l Layout) elementBits() int {
	if l.Padded {
		return max(l.DType.Bits(), 8) * l.DType.Lanes()
	}
	return l.DType.Bits() * l.DType.Lanes()
}

// span gives the bytes that the elements take, counted from the first. The library's limits keep it from overflowing.
func (l Layout) span() (start, end int) {
	if elementCount(l.Shape) == 0 {
		return 0, 0
	}
	size := l.elementBits()
	for i, extent := range l.Shape {
		reach := (extent - 1) * l.Strides[i] * size
		start, end = start+min(reach, 0), end+max(reach, 0)
	}
	return start >> 3, (end + size + 7) >> 3
}
