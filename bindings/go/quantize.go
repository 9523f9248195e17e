package dlferry

// Quantize allocates values and scales in to, and copies t there with the options' Block. It has finished on return.
// The way back is a copy with the same Block, and with the scales as Scale.
func (t *Tensor) Quantize(to *Context, dtype, scaleType DType, options *Options) (values, scales *Tensor, err error) {
	var o Options
	if options != nil {
		o = *options
	}
	if o.ScaleOut != nil || o.DstIndex != nil || o.SrcIndex != nil {
		return nil, nil, failure(ErrInvalidArgument,
			"Quantize fills new tensors, so it takes no Options.ScaleOut and no index; use Copy")
	}
	valueShape, scaleShape := quantizedShapes(t.orZero().layout, dtype, &o)
	if values, err = to.allocOn(o.Stream, dtype, valueShape); err == nil {
		if o.ScaleOut, err = to.allocOn(o.Stream, scaleType, scaleShape); err == nil {
			err = Copy(values, t, &o)
		}
	}
	if err != nil {
		values.Close()
		o.ScaleOut.Close()
		return nil, nil, err
	}
	return values, o.ScaleOut, nil
}

// quantizedShapes gives some shapes even for axes and blocks that do not fit, which the copy then refuses.
func quantizedShapes(src Layout, dtype DType, o *Options) (values, scales []int) {
	n := len(src.Shape)
	values, scales = make([]int, n), make([]int, n)
	for i := range n {
		values[i], scales[i] = src.Shape[i], 1
		if i < len(o.Axes) && o.Axes[i] >= 0 && o.Axes[i] < n {
			values[i] = src.Shape[o.Axes[i]]
		}
		if i == n-1 {
			values[i] *= src.DType.Lanes()
		}
		if i < len(o.Block) && o.Block[i] > 0 {
			scales[i] = values[i]/o.Block[i] + min(values[i]%o.Block[i], 1)
		}
	}
	if n > 0 {
		values[n-1] /= max(dtype.Lanes(), 1)
	}
	return values, scales
}
