package dlferry

import (
	"runtime"
	"strings"
	"sync"
	"unsafe"
)

// A call turns Go values into C arguments, and keeps them pinned and in use until it ends. Its first failure sticks, so
// that arguments can be converted in place and the error taken from do.
type call struct {
	err     error
	pinner  runtime.Pinner
	memory  []*resource // tensors, which asynchronous work goes on using
	handles []*resource // the rest, which the library needs only until it returns

	kind         callKind
	keepsHandles bool     // its asynchronous work needs them too
	used         []region // where there may be writes to wait for, in a blocking call or a plan
	written      []region // by asynchronous work or a plan

	// Every pin takes a lock, so structs and shapes are written here instead. The library is handed this memory as an
	// argument, which needs no pin.
	scratch   [128]uint64
	spare     []uint64
	arguments [8]uintptr
}

type callKind int

const (
	blocking callKind = iota
	asynchronous
	preparing
)

var calls = sync.Pool{New: func() any { return new(call) }}

func begin() *call {
	c := calls.Get().(*call)
	c.spare = c.scratch[:]
	return c
}

func (c *call) end() {
	c.pinner.Unpin()
	c.err, c.spare, c.memory, c.handles = nil, nil, releaseAll(c.memory), releaseAll(c.handles)
	c.kind, c.keepsHandles, c.used, c.written = blocking, false, nil, nil
	calls.Put(c)
}

func releaseAll(resources []*resource) []*resource {
	for _, r := range resources {
		r.release()
	}
	clear(resources)
	return resources[:0]
}

func (c *call) fail(code Code, format string, arguments ...any) {
	if c.err == nil {
		c.err = failure(code, format, arguments...)
	}
}

// do calls a function that returns a dlf_error, unless something has failed already.
func (c *call) do(f *function, arguments ...uintptr) error {
	if c.err == nil {
		c.err = f.library.open()
	}
	if c.err == nil {
		// SyscallN moves its slice to the heap, where this one already is.
		c.err = takeError(f.invoke(c.arguments[:copy(c.arguments[:], arguments)]...))
	}
	return c.err
}

// pin gives the address of Go memory, which stays valid until the call ends.
func pin[T any](c *call, pointer *T) uintptr {
	c.pinner.Pin(pointer)
	return uintptr(unsafe.Pointer(pointer))
}

func pinSlice[T any](c *call, values []T) uintptr {
	if len(values) == 0 {
		return 0
	}
	return pin(c, &values[0])
}

// reserve gives room for values that hold no Go pointer, and its address. It is not zeroed.
func reserve[T any](c *call, count int) ([]T, uintptr) {
	if count == 0 {
		return nil, 0
	}
	words := (count*int(sizeOf[T]()) + 7) / 8
	if words > len(c.spare) {
		c.spare = make([]uint64, max(words, 8*len(c.scratch)))
		pinSlice(c, c.spare)
	}
	first := unsafe.Pointer(&c.spare[0])
	c.spare = c.spare[words:]
	return unsafe.Slice((*T)(first), count), uintptr(first)
}

// store gives the address of a copy, which stays valid until the call ends.
func store[T any](c *call, values ...T) uintptr {
	room, address := reserve[T](c, len(values))
	copy(room, values)
	return address
}

func (c *call) text(name, value string) uintptr {
	if strings.Contains(value, "\x00") {
		c.fail(ErrInvalidArgument, "%s holds a NUL byte", name)
	}
	return pinSlice(c, append([]byte(value), 0))
}

// narrow refuses a number that C would see as another.
func narrow[T int32 | uint32 | uint64](c *call, name string, value int) T {
	if int(T(value)) != value || (T(value) < 0) != (value < 0) {
		c.fail(ErrInvalidArgument, "%s is %d, which is out of range", name, value)
	}
	return T(value)
}

// use gives the library's object behind an owner, and keeps it from being freed until the call ends.
func use[T any, Owner interface {
	*T
	owner
}](c *call, name string, o Owner) uintptr {
	if o == nil {
		c.fail(ErrInvalidArgument, "%s is nil", name)
		return 0
	}
	r := o.owned()
	if !r.acquire() {
		c.fail(ErrClosed, "%s is closed", name)
		return 0
	}
	runtime.KeepAlive(o) // or the collector could have closed it first
	c.handles = append(c.handles, r)
	return r.native
}

// tensor gives a dlf_tensor, and keeps its memory until the call ends.
func (c *call) tensor(name string, t *Tensor) uintptr {
	if t == nil {
		c.fail(ErrInvalidArgument, "%s is nil", name)
		return 0
	}
	if !t.resource.acquire() {
		c.fail(ErrClosed, "%s is closed", name)
		return 0
	}
	runtime.KeepAlive(t) // or the collector could have closed it first
	c.memory = append(c.memory, t.resource)
	if t.slice != nil {
		c.pinner.Pin(t.slice)
	}
	if c.kind == preparing || c.kind == blocking && t.memory().writes.Load() != nil {
		c.used = append(c.used, t.region())
	}
	if t.original != 0 {
		return t.original
	}
	described := c.describe(t.data, t.device, &t.layout)
	if whole := t.resource.native; whole != 0 { // these tell the library whose memory a view is
		view, owner := at[dlfTensor](described), at[dlfTensor](whole)
		view.managerCtx, view.deleter = owner.managerCtx, owner.deleter
	}
	return described
}

// destination is tensor for one that the call writes.
func (c *call) destination(name string, t *Tensor) uintptr {
	native := c.tensor(name, t)
	if c.kind != blocking && c.err == nil {
		c.written = append(c.written, t.region())
	}
	return native
}

// describe gives a dlf_tensor that has no deleter.
func (c *call) describe(data uintptr, device Device, layout *Layout) uintptr {
	return store(c, dlfTensor{
		version: [2]uint32{dlpackMajor, dlpackMinor},
		flags:   layout.flags(),
		dlTensor: dlTensor{
			data: data, device: device, ndim: narrow[int32](c, "the number of axes", len(layout.Shape)),
			dtype: layout.DType, shape: store(c, layout.Shape...), strides: store(c, layout.Strides...),
			byteOffset: layout.ByteOffset,
		},
	})
}

func (c *call) optionalTensor(name string, t *Tensor) uintptr {
	if t == nil {
		return 0
	}
	return c.tensor(name, t)
}
