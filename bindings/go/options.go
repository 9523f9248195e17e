package dlferry

import "slices"

// Options change a transfer. They may be nil in every call, and zero is every field's default.
type Options struct {
	// Of the result. Zero takes the destination's in a copy, and otherwise keeps the source's, which is refused where
	// integers would be scaled.
	DType DType
	Axes  []int // result axis i is source axis Axes[i], as in numpy.transpose; nil keeps their order

	// These make a copy, or every pair of a batch, an indexed one: see [CopyIndexed].
	DstIndex, SrcIndex *Tensor
	Axis               int // the axis that indexes pick along; a negative one counts from the last

	// The result is source*Scale + Bias, in float32 with one rounding. Both have any real type, and are on the host or on
	// the GPU that runs the transfer. Without Block, they broadcast against the result by NumPy's rule.
	Scale, Bias *Tensor
	Saturate    bool // overflow gives the largest finite value, and integers clamp
	Round       bool // floats become integers by rounding to nearest even, not by truncating

	// Block divides the quantised tensor into blocks: it has an extent for each axis, or -1 for a whole axis. With
	// ScaleOut that tensor is the destination: each block's scale is derived and written there, and the values are divided
	// by it. Otherwise it is the source, and Scale and Bias have one element for each block.
	Block    []int
	ScaleOut *Tensor
	ScaleUp  bool // ScaleOut is rounded up, so that no value saturates
	// A second level, as NVFP4 has: one element, by which every block's scale is multiplied. To quantise, either give it,
	// or have it derived from the whole source and written to TensorScaleOut, which is float32.
	TensorScale, TensorScaleOut *Tensor

	// For a batch: nil, or an entry for each pair, which may be nil. An entry may set Axes, Axis, Block, the five tensors
	// of factors, ScaleUp, Saturate and Round. What it sets replaces the batch's for that pair.
	Pairs []*Options

	Color *Color // for video frames, and for whole video arrays

	RunOn *Context // the context, such as a partition, that runs the kernels
	// The transfer starts after the work queued here, and later work here sees it finished. It belongs to the
	// destination's device, or to the source's if the destination is host memory.
	Stream       Stream
	SourceStream *Stream // orders the source in the same way

	// For the Async calls: any route returns at once. Nothing follows such a transfer, not even later work on its own
	// stream, until its event is waited for or ordered.
	Background bool
}

// transferOptions gives a dlf_options, and must be called after the call has been given its other tensors. If the call
// blocks and names no stream, this waits for the transfers that write them.
func (c *call) transferOptions(o *Options, sources ...*Tensor) uintptr {
	options := c.convertOptions(o, sources...)
	c.followWrites(o)
	return options
}

// batchOptions is transferOptions for a batch, which has one of tensors for each of its pairs.
func (c *call) batchOptions(o *Options, tensors []*Tensor) uintptr {
	if o == nil || o.Pairs == nil {
		return c.transferOptions(o, tensors...)
	}
	if len(o.Pairs) != len(tensors) {
		c.fail(ErrInvalidArgument, "Options.Pairs has %d entries, but the batch has %d pairs", len(o.Pairs), len(tensors))
		return 0
	}
	options := c.optionFields(o, tensors)
	entries, first := reserve[uintptr](c, len(tensors))
	for i, own := range o.Pairs {
		entries[i] = c.convertOptions(own, tensors[i])
	}
	options.pairs = first
	c.followWrites(o)
	return store(c, options)
}

func (c *call) followWrites(o *Options) {
	if c.kind == blocking && (o == nil || o.Stream == 0 && o.SourceStream == nil) {
		c.waitForWrites()
	}
}

func (c *call) convertOptions(o *Options, sources ...*Tensor) uintptr {
	if o == nil {
		return 0
	}
	if o.Pairs != nil {
		c.fail(ErrInvalidArgument, "Options.Pairs is only for the options of a whole batch; leave it nil")
	}
	return store(c, c.optionFields(o, sources))
}

// optionFields converts all but Pairs.
func (c *call) optionFields(o *Options, sources []*Tensor) dlfOptions {
	// C cannot tell an empty list from none, so the library would not see that it is too short.
	hasAxes := func(t *Tensor) bool { return len(t.orZero().layout.Shape) > 0 }
	if o.Axes != nil && len(o.Axes) == 0 && (sources == nil || slices.ContainsFunc(sources, hasAxes)) {
		c.fail(ErrInvalidArgument, "Axes is empty, which suits only a scalar; name every axis, or leave it nil")
	}
	if o.Block != nil && len(o.Block) == 0 && (sources == nil || slices.ContainsFunc(sources, hasAxes)) {
		c.fail(ErrInvalidArgument, "Block is empty, which suits only a scalar; give each axis an extent, or leave it nil")
	}
	axes, firstAxis := reserve[int32](c, len(o.Axes))
	for i, axis := range o.Axes {
		axes[i] = narrow[int32](c, "an axis", axis)
	}
	options := dlfOptions{
		structSize:  sizeOf[dlfOptions](),
		dtype:       o.DType,
		axisCount:   narrow[int32](c, "the number of axes", len(axes)),
		axes:        firstAxis,
		stream:      c.stream("Stream", o.Stream),
		scale:       c.optionalTensor("Scale", o.Scale),
		bias:        c.optionalTensor("Bias", o.Bias),
		dstIndex:    c.optionalTensor("DstIndex", o.DstIndex),
		srcIndex:    c.optionalTensor("SrcIndex", o.SrcIndex),
		axis:        narrow[int32](c, "Axis", o.Axis),
		blockCount:  narrow[int32](c, "the length of Block", len(o.Block)),
		block:       store(c, o.Block...),
		tensorScale: c.optionalTensor("TensorScale", o.TensorScale),
		color:       c.color(o.Color),
	}
	if o.ScaleOut != nil {
		options.scaleOut = c.destination("ScaleOut", o.ScaleOut)
	}
	if o.TensorScaleOut != nil {
		options.tensorScaleOut = c.destination("TensorScaleOut", o.TensorScaleOut)
	}
	if o.ScaleUp {
		options.flags |= dlfScaleUp
	}
	if o.Saturate {
		options.flags |= dlfSaturate
	}
	if o.Round {
		options.flags |= dlfRound
	}
	if o.Background {
		options.flags |= dlfBackground
		c.keepsHandles = true
	}
	if o.SourceStream != nil {
		options.flags |= dlfSourceStream
		options.sourceStream = c.stream("SourceStream", *o.SourceStream)
	}
	if o.RunOn != nil {
		options.runOn = use(c, "RunOn", o.RunOn)
	}
	return options
}
