package dlferry

import (
	"cmp"
	"fmt"
	"slices"
	"unsafe"
)

// A Tensor is memory on any device, with a type, a shape and strides, which never change.
type Tensor struct {
	handle
	data   uintptr
	device Device
	layout Layout         // with its strides filled in
	inline [8]int         // spares a shape and strides of four axes their allocation
	slice  unsafe.Pointer // Go memory that holds the elements, or nil
	keeper *resource      // for a view, what owns its memory: never another view, so that they form no chain
	// The library knows its own tensors by their dlf_tensor, so it is shown that and not a description. Zero for a view.
	original uintptr
}

// A Layout says how a tensor's elements lie in memory.
type Layout struct {
	DType      DType
	Shape      []int
	Strides    []int // in elements, of any sign; nil is dense and row-major
	ByteOffset int   // of the first element
	ReadOnly   bool
	Padded     bool // each element of a type below a byte has a byte of its own
}

var (
	dlfTensorAllocOnStream = core.declare("dlf_tensor_alloc_on_stream")
	dlfTensorRecordStream  = core.declare("dlf_tensor_record_stream")
	dlfTensorRelease       = core.declare("dlf_tensor_release")
)

func (l *Layout) flags() (flags uint64) {
	if l.ReadOnly {
		flags |= dlpackReadOnly
	}
	if l.Padded {
		flags |= dlpackPadded
	}
	return flags
}

// place copies the layout, whose strides are nil or as many as its axes.
func (t *Tensor) place(data uintptr, device Device, layout Layout) *Tensor {
	n := len(layout.Shape)
	numbers := slices.Grow(t.inline[:0], 2*n)[:2*n]
	shape, strides := numbers[:n:n], numbers[n:]
	copy(shape, layout.Shape)
	for i, stride := n-1, 1; i >= 0; i-- {
		strides[i] = stride
		stride *= max(shape[i], 1)
	}
	copy(strides, layout.Strides)
	t.data, t.device = data, device
	t.layout = Layout{layout.DType, shape, strides, layout.ByteOffset, layout.ReadOnly, layout.Padded}
	return t
}

// ownTensor takes a dlf_tensor that the library made or has checked.
func ownTensor(native uintptr) *Tensor {
	flags, view := at[dlfTensor](native).flags, at[dlfTensor](native).dlTensor
	layout := Layout{
		DType: view.dtype, Shape: unsafe.Slice(at[int](view.shape), view.ndim), ByteOffset: view.byteOffset,
		ReadOnly: flags&dlpackReadOnly != 0, Padded: flags&dlpackPadded != 0,
	}
	if view.strides != 0 {
		layout.Strides = unsafe.Slice(at[int](view.strides), view.ndim)
	}
	t := new(Tensor).place(view.data, view.device, layout)
	start, end := t.layout.span()
	tensorMemory.add(end - start)
	t.original, t.resource = native, own(t, native, func() {
		dlfTensorRelease.invoke(native)
		tensorMemory.add(start - end)
	})
	return t
}

// memory is the resource that owns the memory of t and of its views.
func (t *Tensor) memory() *resource { return cmp.Or(t.keeper, t.resource) }

// share makes view, which has its place in t's memory, keep that memory. The caller must be using t.
func (t *Tensor) share(view *Tensor) *Tensor {
	keeper := t.memory()
	var free func()
	if keeper.free != nil {
		keeper.retain()
		free = keeper.release
	}
	view.slice, view.keeper, view.resource = t.slice, keeper, own(view, keeper.native, free)
	return view
}

// Alloc makes a dense row-major tensor with undefined contents.
func (x *Context) Alloc(dtype DType, shape ...int) (*Tensor, error) {
	return x.allocOn(0, dtype, shape)
}

// allocOn is Alloc for memory that is first used on stream.
func (x *Context) allocOn(stream Stream, dtype DType, shape []int) (*Tensor, error) {
	c := begin()
	defer c.end()
	var native uintptr
	err := c.do(dlfTensorAllocOnStream, use(c, "the context", x), pin(c, &dtype),
		uintptr(narrow[int32](c, "the number of axes", len(shape))), pinSlice(c, shape),
		uintptr(c.stream("Stream", stream)), pin(c, &native))
	if err != nil {
		return nil, err
	}
	return ownTensor(native), nil
}

// orZero reads a nil Tensor as one of no type on no device.
func (t *Tensor) orZero() *Tensor {
	if t == nil {
		return new(Tensor)
	}
	return t
}

// Layout returns the tensor's own, with its strides filled in and its offset counted from [Tensor.Data].
func (t *Tensor) Layout() Layout {
	layout := t.orZero().layout
	layout.Shape, layout.Strides = slices.Clone(layout.Shape), slices.Clone(layout.Strides)
	return layout
}

// Shape returns the length of each axis.
func (t *Tensor) Shape() []int { return slices.Clone(t.orZero().layout.Shape) }

// NDim returns the number of axes.
func (t *Tensor) NDim() int { return len(t.orZero().layout.Shape) }

// Strides returns the step along each axis, in elements.
func (t *Tensor) Strides() []int { return slices.Clone(t.orZero().layout.Strides) }

// NBytes returns the size of the elements alone, without any gaps between them.
func (t *Tensor) NBytes() int {
	layout := t.orZero().layout
	return (elementCount(layout.Shape)*layout.elementBits() + 7) / 8
}

// DType returns the type of the elements.
func (t *Tensor) DType() DType { return t.orZero().layout.DType }

// Device returns the label of the tensor's memory.
func (t *Tensor) Device() Device { return t.orZero().device }

// Data returns the memory's address, or a handle such as a cl_mem. It is valid until the tensor is closed or dropped.
func (t *Tensor) Data() (uintptr, error) {
	c := begin()
	defer c.end()
	if c.tensor("the tensor", t); c.err != nil {
		return 0, c.err
	}
	return t.data, nil
}

func (t *Tensor) String() string {
	if t == nil {
		return "<nil>"
	}
	return fmt.Sprintf("%v %v on %v", t.layout.DType, t.layout.Shape, t.device)
}

// RecordStream lets device memory that dlferry allocated be freed while the caller's own work on it is still queued on
// stream, which must outlive the tensor unless it is from [Context.NewStream], or is [AnyStream]. It does nothing for
// other tensors.
func (t *Tensor) RecordStream(stream Stream) error {
	c := begin()
	defer c.end()
	if c.tensor("the tensor", t); c.err != nil || t.resource.native == 0 {
		return c.err
	}
	if c.stream("the stream", stream); stream.isOwn() {
		stream = AnyStream // since it may be closed first
	}
	return c.do(dlfTensorRecordStream, t.resource.native, uintptr(stream))
}

// Close frees the tensor's memory, once no view, call or transfer uses it.
func (t *Tensor) Close() error { return closeOwner(t) }
