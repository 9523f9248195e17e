package dlferry

import (
	"context"
	"fmt"
	"testing"
)

func TestViewsSliceTransposeAndReshapeTheSameMemory(t *testing.T) {
	for _, name := range []string{"cpu", "cuda"} {
		whole := closing(t, must(slice(matrix, 2, 3).Clone(open(t, name), nil)))
		part := func(view *Tensor, err error) *Tensor { return closing(t, must(view, err)) }
		holds(t, part(whole.Select(-1, 1)), 2, 5)
		holds(t, part(whole.Slice(1, 0, 3, -2)), 3, 1, 6, 4)
		holds(t, part(whole.Transpose()), transposed...)
		reversed := part(part(whole.Reshape(-1)).Slice(0, 0, 6, -1))
		holds(t, part(part(reversed.Reshape(3, 2)).Select(0, 1)), 4, 3)
		equal(t, fmt.Sprint(part(whole.Transpose(-1, 0)).Strides(), part(whole.Slice(1, 3, 3, 1)).Shape()), "[1 3] [2 0]")
		equal(t, [2]int{whole.NDim(), part(whole.Slice(1, 0, 3, 2)).NBytes()}, [2]int{2, 16})

		fails(t, errorOf(whole.Select(2, 0)), ErrInvalidArgument, "no axis 2")
		fails(t, errorOf(whole.Select(0, 2)), ErrInvalidArgument, "not within axis 0")
		fails(t, errorOf(whole.Slice(0, 0, 1, 0)), ErrInvalidArgument, "step")
		fails(t, errorOf(whole.Transpose(0, 0)), ErrInvalidArgument, "once")
		fails(t, errorOf(whole.Reshape(-1, 4)), ErrInvalidArgument, "does not fit")
		fails(t, errorOf(part(whole.Transpose()).Reshape(6)), ErrInvalidArgument, "clone")
	}
	fails(t, errorOf((*Tensor)(nil).Reshape(1)), ErrInvalidArgument, "nil")
}

func TestAViewOfAnotherTypeChangesTheLastAxis(t *testing.T) {
	whole := slice([]uint8{0x21, 0x43, 0x65, 0x87}, 2, 2)
	nibbles := must(whole.Reinterpret(must(ParseDType("uint4"))))
	holds(t, must(nibbles.Slice(1, 2, 4, 1)), 3, 4, 7, 8)
	holds(t, must(whole.Reinterpret(Uint16)), 0x4321, 0x8765)
	holds(t, must(must(whole.Transpose()).Reinterpret(Int8)), 0x21, 0x65, 0x43, 0x87-256)
	fails(t, errorOf(nibbles.Select(1, 1)), ErrInvalidArgument, "inside a byte")
	fails(t, errorOf(whole.Reinterpret(Float32)), ErrInvalidArgument, "whole elements")
	fails(t, errorOf(must(whole.Transpose()).Reinterpret(Uint16)), ErrInvalidArgument, "dense")
	fails(t, errorOf(whole.Reinterpret(0)), ErrInvalidArgument, "no type")
}

func TestANumberFillsAViewOrTheSlicesThatAnIndexNames(t *testing.T) {
	whole := closing(t, must(slice(matrix, 2, 3).Clone(open(t, "cuda"), nil)))
	ok(Fill(closing(t, must(whole.Select(1, 0))), 7.6, &Options{Round: true}))
	event := closing(t, must(FillAsync(whole, -1, &Options{DstIndex: slice([]int{2}), Axis: 1})))
	ok(event.Wait(context.Background()))
	holds(t, whole, 8, 2, -1, 8, 5, -1)
	ok(Fill(closing(t, must(whole.Reinterpret(must(ParseDType("int32x3"))))), 9, nil))
	holds(t, whole, 9, 9, 9, 9, 9, 9)
}
