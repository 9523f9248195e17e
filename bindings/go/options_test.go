package dlferry

import (
	"fmt"
	"testing"
	"time"
)

var weights = []float32{127, -3, 254, 8, 508, 4, -1016, 16}

func quantized(t *testing.T, src *Tensor, dtype, scaleType string, options *Options) (values, scales *Tensor) {
	values, scales, err := src.Quantize(open(t, "cuda"), must(ParseDType(dtype)), must(ParseDType(scaleType)), options)
	ok(err)
	return closing(t, values), closing(t, scales)
}

func TestQuantizeGivesValuesAndScalesThatGiveTheSourceBack(t *testing.T) {
	src, block := slice(weights, 2, 4), []int{1, 2}
	values, scales := quantized(t, src, "int8", "float32", &Options{Block: block})
	holds(t, values, 127, -3, 127, 4, 127, 1, -127, 2)
	holds(t, scales, 1, 2, 4, 8)
	back := slice(make([]float32, 8), 2, 4)
	ok(Copy(back, values, &Options{Block: block, Scale: scales}))
	holds(t, back, weights...)

	values, scales = quantized(t, src, "int8", "float32", &Options{Axes: []int{1, 0}, Block: []int{3, -1}})
	equal(t, fmt.Sprint(values.Shape(), scales.Shape()), "[4 2] [2 1]")
	for words, options := range map[string]*Options{
		"Options.Block": {Block: []int{2}}, "Block is empty": {Block: []int{}}, "use Copy": {ScaleOut: scales},
	} {
		_, _, err := src.Quantize(open(t, "cpu"), Int8, Float32, options)
		fails(t, err, ErrInvalidArgument, words)
	}
	fails(t, Copy(values, values, &Options{Block: block, ScaleOut: back}), ErrInvalidArgument, "Options.ScaleOut")
}

func TestScalesMayBeRoundedUpOrHaveASecondLevel(t *testing.T) {
	for up, want := range map[bool]float32{false: 1, true: 2} {
		options := &Options{Block: []int{2}, ScaleUp: up}
		_, scales := quantized(t, slice([]float32{500, 1}), "float8_e4m3fn", "float8_e8m0fnu", options)
		holds(t, scales, want)
	}
	wide, level, back := []float32{5376, 2688, 672, 336}, slice([]float32{0}), slice(make([]float32, 4))
	values, scales := quantized(t, slice(wide), "float4_e2m1fnx2", "float8_e4m3fn",
		&Options{Block: []int{2}, TensorScaleOut: level})
	holds(t, level, 2)
	ok(Copy(back, values, &Options{Block: []int{2}, Scale: scales, TensorScale: level}))
	holds(t, back, wide...)
}

func TestABatchMovesTheIndexedSlicesOfEveryPool(t *testing.T) {
	gpu, from := open(t, "cuda"), []int32{2}
	pools := []*Tensor{must(slice(matrix, 2, 3).Clone(gpu, nil)), must(slice(transposed, 2, 3).Clone(gpu, nil))}
	options := &Options{DstIndex: slice([]int32{0}), SrcIndex: slice(from), Axis: -1}
	ok(CopyBatch(pools, pools, options))
	holds(t, closing(t, pools[0]), 3, 2, 3, 6, 5, 6)
	holds(t, closing(t, pools[1]), 2, 4, 2, 6, 3, 6)
	plan := closing(t, must(PrepareCopyBatch(pools, pools, options)))
	from[0] = 1
	ok(plan.Run(nil))
	holds(t, pools[1], 4, 4, 2, 3, 3, 6)
}

func TestEachPairMayHaveOptionsOfItsOwn(t *testing.T) {
	dst := []*Tensor{slice(make([]int32, 6), 3, 2), slice(make([]int32, 6)), slice(make([]int8, 8))}
	src, scales := []*Tensor{slice(matrix, 2, 3), slice(matrix), slice(weights)}, slice(make([]float32, 2))
	options := &Options{Pairs: []*Options{transpose, nil, {Block: []int{4}, ScaleOut: scales}}}
	ok(CopyBatch(dst, src, options))
	holds(t, dst[0], transposed...)
	holds(t, dst[1], matrix...)
	holds(t, scales, 2, 8)
	fails(t, CopyBatch(dst[:2], src[:2], options), ErrInvalidArgument, "Options.Pairs has 3 entries")
	fails(t, Copy(dst[1], src[1], options), ErrInvalidArgument, "whole batch")
}

func TestDerivedScalesKnowOfTheTransferThatWritesThem(t *testing.T) {
	gpu := open(t, "cuda")
	src, values := closing(t, must(slice([]float32{254, 8}).Clone(gpu, nil))), closing(t, must(gpu.Alloc(Int8, 2)))
	scales := closing(t, must(open(t, "cuda_host").Alloc(Float32, 1)))
	options := &Options{Block: []int{2}, ScaleOut: scales, Stream: streamOf(gpu)}
	ok(Copy(values, src, options))
	ok(Fill(scales, 0, nil))
	lift := gate(t, gpu)
	closing(t, must(CopyAsync(values, src, options)))
	time.AfterFunc(20*time.Millisecond, lift)
	ok(Access(scales, func(found []float32) { equal(t, found[0], 2) }))
}
