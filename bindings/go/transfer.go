package dlferry

import "unsafe"

var (
	dlfCopy        = core.declare("dlf_copy")
	dlfCopyBatch   = core.declare("dlf_copy_batch")
	dlfCopyIndexed = core.declare("dlf_copy_indexed")
	dlfClone       = core.declare("dlf_clone")
	dlfMove        = core.declare("dlf_move")
	dlfExplain     = core.declare("dlf_explain")
)

// Copy copies src into dst, converting its type, and has finished on return. The shapes must be equal once the axes are
// applied; strides are free. If the two overlap, the result is as if the source had been read first.
func Copy(dst, src *Tensor, options *Options) error {
	c := begin()
	defer c.end()
	return c.copy(dlfCopy, dst, src, options, 0)
}

// CopyAsync only queues a [Copy] among one GPU's memory and pinned memory. Any other has finished on return, unless
// it runs in the Background.
func CopyAsync(dst, src *Tensor, options *Options) (*Event, error) {
	return start(func(c *call, done uintptr) error { return c.copy(dlfCopy, dst, src, options, done) })
}

// Fill copies one number to every element of dst, or of the slices that the options' DstIndex names.
func Fill[T Element](dst *Tensor, value T, options *Options) error {
	return Copy(dst, repeated(value, dst, options), options)
}

// FillAsync is to [Fill] as [CopyAsync] is to [Copy].
func FillAsync[T Element](dst *Tensor, value T, options *Options) (*Event, error) {
	return CopyAsync(dst, repeated(value, dst, options), options)
}

// repeated gives a source for dst whose every element is value.
func repeated[T Element](value T, dst *Tensor, options *Options) *Tensor {
	layout := dst.Layout()
	if options != nil && options.DstIndex != nil {
		if axis, err := layout.axis(options.Axis); err == nil { // or the copy refuses it
			layout.Shape[axis] = elementCount(options.DstIndex.layout.Shape)
		}
	}
	src := sliceTensor([]T{value}, layout.valueShape())
	clear(src.layout.Strides)
	return src
}

// copy calls dlf_copy or dlf_plan_copy, whose last argument receives the event or the plan. The other two do likewise.
func (c *call) copy(f *function, dst, src *Tensor, options *Options, result uintptr) error {
	return c.do(f, c.destination("dst", dst), c.tensor("src", src), c.transferOptions(options, src), result)
}

// CopyBatch copies each src[i] into dst[i], as if every source had been read first. All pairs are checked before any is
// written, and destinations that overlap are refused.
func CopyBatch(dst, src []*Tensor, options *Options) error {
	c := begin()
	defer c.end()
	return c.copyBatch(dlfCopyBatch, dst, src, options, 0)
}

// CopyBatchAsync is to [CopyBatch] as [CopyAsync] is to [Copy].
func CopyBatchAsync(dst, src []*Tensor, options *Options) (*Event, error) {
	return start(func(c *call, done uintptr) error { return c.copyBatch(dlfCopyBatch, dst, src, options, done) })
}

func (c *call) copyBatch(f *function, dst, src []*Tensor, options *Options, result uintptr) error {
	n := len(dst)
	if len(src) != n {
		return failure(ErrInvalidArgument, "dst has %d tensors, but src has %d", n, len(src))
	}
	tensors, first := reserve[uintptr](c, 2*n)
	for i := range n {
		if tensors[i], tensors[n+i] = c.destination("dst", dst[i]), c.tensor("src", src[i]); c.err != nil {
			cause := c.err.(*Error)
			return failure(cause.Code, "in pair %d, %s", i, cause.Message)
		}
	}
	return c.do(f, uintptr(n), first, first+uintptr(n)*unsafe.Sizeof(first), c.batchOptions(options, src), result)
}

// CopyIndexed does dst[dstIndex[i]] = src[srcIndex[i]] along the options' Axis. An index has one axis of int32 or
// int64, and nil is 0, 1, 2, ... One on the CPU is checked during the call. In any other, -1 is padding, which skips
// its pair, and any other number out of range is an error, which comes once the other pairs have been copied. The two
// may be one pool: the result is as if the source had been read first.
func CopyIndexed(dst, dstIndex, src, srcIndex *Tensor, options *Options) error {
	c := begin()
	defer c.end()
	return c.copyIndexed(dlfCopyIndexed, dst, dstIndex, src, srcIndex, options, 0)
}

// CopyIndexedAsync is to [CopyIndexed] as [CopyAsync] is to [Copy].
func CopyIndexedAsync(dst, dstIndex, src, srcIndex *Tensor, options *Options) (*Event, error) {
	return start(func(c *call, done uintptr) error {
		return c.copyIndexed(dlfCopyIndexed, dst, dstIndex, src, srcIndex, options, done)
	})
}

func (c *call) copyIndexed(f *function, dst, dstIndex, src, srcIndex *Tensor, options *Options, result uintptr) error {
	return c.do(f, c.destination("dst", dst), c.optionalTensor("dstIndex", dstIndex),
		c.tensor("src", src), c.optionalTensor("srcIndex", srcIndex), c.transferOptions(options), result)
}

// Clone allocates a dense row-major tensor in to, and copies t into it.
func (t *Tensor) Clone(to *Context, options *Options) (*Tensor, error) {
	c := begin()
	defer c.end()
	return c.clone(t, to, options, 0)
}

// CloneAsync is to [Tensor.Clone] as [CopyAsync] is to [Copy]. The allocation may wait.
func (t *Tensor) CloneAsync(to *Context, options *Options) (clone *Tensor, event *Event, err error) {
	event, err = start(func(c *call, done uintptr) (err error) {
		if clone, err = c.clone(t, to, options, done); err == nil {
			c.destination("the clone", clone)
		}
		return err
	})
	return clone, event, err
}

func (c *call) clone(src *Tensor, to *Context, options *Options, done uintptr) (*Tensor, error) {
	var native uintptr
	err := c.do(dlfClone, pin(c, &native), c.tensor("the tensor", src), use(c, "to", to),
		c.transferOptions(options, src), done)
	if err != nil {
		return nil, err
	}
	return ownTensor(native), nil
}

// Move returns a dense row-major tensor in to, and closes t. It copies only if it must. On failure t stays open.
func (t *Tensor) Move(to *Context, options *Options) (*Tensor, error) {
	c := begin()
	defer c.end()
	if c.tensor("the tensor", t); c.err != nil {
		return nil, c.err
	}
	// With no deleter to call, the library frees nothing that a view or another goroutine may be using.
	source := c.describe(t.data, t.device, &t.layout)
	result := source
	if err := c.do(dlfMove, pin(c, &result), use(c, "to", to), c.transferOptions(options, t)); err != nil {
		return nil, err
	}
	defer t.Close()
	moved := at[dlfTensor](result)
	if moved.flags&dlpackIsCopied != 0 {
		return ownTensor(result), nil
	}
	same := t.share(new(Tensor).place(t.data, moved.dlTensor.device, t.layout))
	if result == source {
		same.original = t.original
	} else { // it was only relabelled, in a tensor that refers to source and so must end with the call
		dlfTensorRelease.invoke(result)
	}
	return same, nil
}

// Explain describes the route that [Copy] would take. It is for a person: the wording may change.
func Explain(dst, src *Tensor, options *Options) (string, error) {
	c := begin()
	defer c.end()
	text := make([]byte, 4096)
	err := c.do(dlfExplain, c.tensor("dst", dst), c.tensor("src", src), c.convertOptions(options, src), pinSlice(c, text),
		uintptr(len(text)))
	if err != nil {
		return "", err
	}
	return beforeNUL(text), nil
}
