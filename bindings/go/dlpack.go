package dlferry

import (
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/ebitengine/purego"
)

var (
	dlfTensorWrap       = core.declare("dlf_tensor_wrap")
	dlfTensorFromLegacy = core.declare("dlf_tensor_from_legacy")
	dlfTensorToLegacy   = core.declare("dlf_tensor_to_legacy")
)

// wrap makes a dlf_tensor of the same memory as another, which the library checks.
func (c *call) wrap(tensor uintptr, flags uint64, release, user uintptr) (wrapped uintptr) {
	c.do(dlfTensorWrap, tensor+unsafe.Offsetof(dlfTensor{}.dlTensor), uintptr(flags), release, user, pin(c, &wrapped))
	return wrapped
}

func (c *call) check(tensor uintptr, flags uint64) error {
	if wrapped := c.wrap(tensor, flags, 0, 0); c.err == nil {
		dlfTensorRelease.invoke(wrapped)
	}
	return c.err
}

// checkedTensor gives one that has no resource yet, or nil.
func (c *call) checkedTensor(data uintptr, device Device, layout Layout) *Tensor {
	if layout.Strides != nil && len(layout.Strides) != len(layout.Shape) {
		c.fail(ErrInvalidArgument, "the strides %v do not match the shape %v", layout.Strides, layout.Shape)
	}
	if c.check(c.describe(data, device, &layout), layout.flags()) != nil {
		return nil
	}
	return new(Tensor).place(data, device, layout)
}

// Wrap makes a tensor of memory that is not Go's, such as a CUdeviceptr; the caller vouches for its size. release, if
// not nil, runs once the tensor is closed and no longer in use, on any goroutine, and never if Wrap fails.
func Wrap(data uintptr, device Device, layout Layout, release func()) (*Tensor, error) {
	c := begin()
	defer c.end()
	t := c.checkedTensor(data, device, layout)
	if c.err != nil {
		return nil, c.err
	}
	t.resource = own(t, 0, release)
	return t, nil
}

// Import takes ownership of any producer's DLManagedTensorVersioned, unless it fails.
func Import(managed unsafe.Pointer) (*Tensor, error) {
	tensor := (*dlfTensor)(managed)
	if tensor == nil {
		return nil, failure(ErrInvalidArgument, "the tensor is nil")
	}
	if major := tensor.version[0]; major != dlpackMajor {
		return nil, failure(ErrUnsupported, "the tensor is of DLPack %d, but only %d can be read", major, dlpackMajor)
	}
	c := begin()
	defer c.end()
	if err := c.check(uintptr(managed), tensor.flags); err != nil {
		return nil, err
	}
	return ownTensor(uintptr(managed)), nil
}

// ImportLegacy is [Import] for a DLManagedTensor.
func ImportLegacy(managed unsafe.Pointer) (*Tensor, error) {
	c := begin()
	defer c.end()
	var native uintptr
	if err := c.do(dlfTensorFromLegacy, uintptr(managed), pin(c, &native)); err != nil {
		return nil, err
	}
	return ownTensor(native), nil
}

var (
	// Each exported tensor is a call that ends when its deleter runs.
	exports    sync.Map
	lastExport atomic.Uintptr
	// There is one callback for all, because purego has 2,000 and never frees one.
	exportDeleter = sync.OnceValue(func() uintptr { return purego.NewCallback(endExport) })
)

func endExport(key uintptr) {
	c, _ := exports.LoadAndDelete(key)
	c.(*call).end()
}

// Export returns a DLManagedTensorVersioned of the same memory, which lives until its consumer calls the deleter,
// whether or not t is closed. A slice's memory stays pinned for as long. It first waits for the transfers that write t.
func (t *Tensor) Export() (unsafe.Pointer, error) {
	c, key := begin(), lastExport.Add(1)
	exports.Store(key, c)
	described := c.tensor("the tensor", t)
	if c.waitForWrites() == nil {
		c.err = t.RecordStream(AnyStream) // DLPack gives a consumer no way to name the streams that still use it
	}
	native := c.wrap(described, t.orZero().layout.flags(), exportDeleter(), key)
	if err := c.err; err != nil {
		endExport(key)
		return nil, err
	}
	return unsafe.Pointer(at[dlfTensor](native)), nil
}

// ExportLegacy is [Tensor.Export] for a DLManagedTensor, which cannot hold a read-only or padded tensor.
func (t *Tensor) ExportLegacy() (unsafe.Pointer, error) {
	versioned, err := t.Export()
	if err != nil {
		return nil, err
	}
	c := begin()
	defer c.end()
	var legacy unsafe.Pointer
	if err := c.do(dlfTensorToLegacy, uintptr(versioned), pin(c, &legacy)); err != nil {
		dlfTensorRelease.invoke(uintptr(versioned))
		return nil, err
	}
	return legacy, nil
}
