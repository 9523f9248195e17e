package dlferry

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"slices"
	"testing"
)

func onEachDevice(t *testing.T, test func(*testing.T, *Context)) {
	for _, name := range []string{"cpu", "cuda:1", "cuda_host", "cuda_managed"} {
		t.Run(name, func(t *testing.T) { test(t, open(t, name)) })
	}
}

func TestACloneTransposesConvertsAndScales(t *testing.T) {
	onEachDevice(t, func(t *testing.T, x *Context) {
		clone := closing(t, must(slice(matrix, 2, 3).Clone(x, &Options{
			DType: Float16, Axes: []int{1, 0}, Scale: slice([]float32{0.5}), Bias: slice([]float32{10, 20}),
		})))
		equal(t, clone.String(), "float16 [3 2] on "+must(x.Info()).Device.String())
		holds(t, clone, 10.5, 22, 11, 22.5, 11.5, 23)
	})
}

func TestRoundingAndSaturationAreOptions(t *testing.T) {
	result := slice(make([]uint8, 1))
	ok(Copy(result, slice([]float32{1.75}), &Options{Saturate: true}))
	holds(t, result, 1)
	ok(Copy(result, slice([]float32{1.75}), &Options{Round: true}))
	holds(t, result, 2)
	ok(Copy(result, slice([]int{300}), &Options{Round: true}))
	holds(t, result, 44)
	ok(Copy(result, slice([]int{300}), &Options{Saturate: true}))
	holds(t, result, 255)
}

func TestBatchesAndIndexedCopiesReachEachDestination(t *testing.T) {
	onEachDevice(t, func(t *testing.T, x *Context) {
		first, second := closing(t, must(x.Alloc(Int32, 6))), closing(t, must(x.Alloc(Float32, 3)))
		ok(CopyBatch([]*Tensor{first, second}, []*Tensor{slice(matrix), slice(matrix[3:])}, nil))
		holds(t, first, matrix...)
		ok(CopyIndexed(second, slice([]int{0, 2}), first, slice([]int32{1, 0}), nil))
		holds(t, second, 2, 5, 1)
	})
	ok(CopyBatch(nil, nil, nil))
}

func TestABatchMayOutgrowACallsOwnScratch(t *testing.T) {
	got, want := make([]int, 1000), make([]int, 1000)
	var dst, src []*Tensor
	for i := range want {
		want[i] = i
		dst, src = append(dst, slice(got[i:i+1], 1, 1, 1)), append(src, slice(want[i:i+1], 1, 1, 1))
	}
	ok(CopyBatch(dst, src, &Options{Axes: []int{2, 1, 0}}))
	holds(t, slice(got), want...)
}

func TestTensorsOfNoneOrManyAxesCopy(t *testing.T) {
	cpu := open(t, "cpu")
	holds(t, closing(t, must(slice(matrix, 1, 2, 1, 1, 3, 1).Clone(cpu, &Options{Axes: []int{5, 4, 3, 2, 1, 0}}))), transposed...)
	holds(t, must(slice(matrix).View(Layout{ByteOffset: 4})), 2)
	scalar := closing(t, must(cpu.Alloc(Int32)))
	ok(Copy(scalar, slice([]int{7}, scalar.Shape()...), nil))
	holds(t, scalar, 7)
	holds[int](t, closing(t, must(slice([]int(nil), 0, 3).Move(cpu, nil))))
	holds(t, closing(t, must(slice(matrix, 3, 2).Clone(cpu, &Options{DType: must(ParseDType("int8x2"))}))), matrix...)
}

func TestAMoveCopiesOnlyIfItMustAndClosesItsSource(t *testing.T) {
	source, cpu := slice(matrix, 2, 3), open(t, "cpu")
	address := must(source.Data())
	fails(t, errorOf(source.Move(cpu, &Options{Axes: []int{0, 0}})), ErrInvalidArgument, "Options.Axes")
	same := must(source.Move(cpu, nil))
	equal(t, must(same.Data()), address)
	fails(t, errorOf(source.Data()), ErrClosed, "closed")

	there := must(same.Move(closing(t, must(NewCUDAContext(0, 0))), transpose))
	column := closing(t, must(there.View(Layout{Shape: []int{3}, Strides: []int{2}})))
	holds(t, closing(t, must(there.Move(cpu, nil))), transposed...)
	holds(t, column, 1, 2, 3)
}

func TestPinnedMemoryThatMovesToTheCPUIsRelabelledAndKept(t *testing.T) {
	pinned, frees := watched(t)
	relabelled := must(pinned.Move(open(t, "cpu"), nil))
	equal(t, relabelled.Device(), Device{Type: CPU})
	holds(t, relabelled, matrix...)
	equal(t, frees.Load(), 0)
	relabelled.Close()
	equal(t, frees.Load(), 1)
}

func TestAViewStaysWithinItsTensor(t *testing.T) {
	whole, nibble := slice(matrix), must(ParseDType("uint4"))
	reversed := must(whole.View(Layout{Shape: []int{6}, Strides: []int{-1}, ByteOffset: 20, ReadOnly: true}))
	holds(t, reversed, 6, 5, 4, 3, 2, 1)
	start := must(reversed.View(Layout{Shape: []int{2}, ByteOffset: -20}))
	holds(t, start, 1, 2)
	fails(t, Copy(start, start, nil), ErrInvalidArgument, "read-only")
	holds(t, must(slice([]byte{0x21, 3}).View(Layout{DType: nibble, Shape: []int{4}})), 1, 2, 3, 0)
	holds(t, must(slice([]byte{0x21, 3}).View(Layout{DType: nibble, Shape: []int{2}, Padded: true})), 1, 3)
	for _, layout := range []Layout{
		{Shape: []int{7}}, {Shape: []int{6}, ByteOffset: 1}, {Shape: []int{2}, Strides: []int{-1}}, {ByteOffset: -1},
		{ByteOffset: math.MinInt}, {ByteOffset: math.MaxInt}, {Shape: []int{3}, Strides: []int{math.MaxInt}},
		{DType: nibble, Shape: []int{49}}, {DType: nibble, Shape: []int{25}, Padded: true},
		{Shape: []int{2, 3}, Strides: []int{1}}, {Shape: []int{-1}},
	} {
		fails(t, errorOf(whole.View(layout)), ErrInvalidArgument, "")
	}
}

func TestAccessLendsOnlyDenseHostMemoryOfItsType(t *testing.T) {
	pinned := closing(t, must(open(t, "cuda_host").Alloc(Int32, 2, 3)))
	ok(Access(pinned, func(values []int32) { copy(values, matrix) }))
	holds(t, pinned, matrix...)
	for _, tensor := range []*Tensor{
		slice([]float32{1}), closing(t, must(open(t, "cuda").Alloc(Int32, 1))),
		must(slice(matrix).View(Layout{Shape: []int{2}, Strides: []int{2}})), must(slice(matrix).View(Layout{ByteOffset: 1})),
	} {
		fails(t, Access(tensor, func([]int32) {}), ErrInvalidArgument, "use ToSlice")
	}
}

func TestAWrongShapeTypeOrDeviceIsAnErrorWithOurMessage(t *testing.T) {
	six := slice(make([]int32, 6))
	fails(t, Copy(six, slice(matrix[1:]), nil), ErrInvalidArgument, "[5]")
	fails(t, Copy(six, slice(make([]complex64, 6)), nil), errors.ErrUnsupported, "complex64")
	fails(t, Copy(six, nil, nil), ErrInvalidArgument, "src is nil")
	fails(t, Copy(six, six, &Options{Axes: []int{1 << 32}}), ErrInvalidArgument, "4294967296")
	fails(t, CopyBatch([]*Tensor{six}, nil, nil), ErrInvalidArgument, "src has 0")
	fails(t, CopyBatch([]*Tensor{six, six}, []*Tensor{six, new(Tensor)}, nil), fs.ErrClosed, "pair 1")
	fails(t, errorOf(ToSlice[int](nil)), ErrInvalidArgument, "nil")
	fails(t, errorOf(Open("abacus")), ErrInvalidArgument, "abacus")
	fails(t, errorOf(Open("cuda:7")), ErrUnavailable, "7")
	fails(t, errorOf(Open("cpu\x00x")), ErrInvalidArgument, "NUL")
	fails(t, errorOf(ParseDType("float7")), ErrInvalidArgument, "float7")
	fails(t, errorOf(Partition(0, Green, -8)), ErrInvalidArgument, "-8")
	for _, shape := range [][]int{{2, 2}, {-2, -3}, {2, 3, 1<<62 + 1, 1<<62 + 1, 1<<63 - 1, 1<<63 - 1}} {
		fails(t, errorOf(FromSlice(matrix, shape...)), ErrInvalidArgument, "length 6")
	}
	equal(t, must(Explain(six, slice(matrix), nil)) != "", true)
}

func TestALoadedPluginTakesTensors(t *testing.T) {
	plugin := must(LoadPlugin(os.Getenv("DLFERRY_EXAMPLE_PLUGIN")))
	equal(t, plugin.Name+" "+plugin.DeviceType.String()+plugin.Skipped, "example ext_dev")
	equal(t, slices.Contains(must(Plugins()), plugin), true)
	holds(t, closing(t, must(slice(matrix, 2, 3).Move(open(t, "example"), transpose))), transposed...)
	fails(t, errorOf(LoadPlugin("/no/such.so")), ErrUnavailable, "/no/such.so")
}

func TestAnEmptyListOfAxesSuitsOnlyAScalar(t *testing.T) {
	cpu, empty, two := open(t, "cpu"), &Options{Axes: []int{}}, slice(make([]int32, 2))
	scalar := slice([]int32{7}, []int{}...)
	fails(t, Copy(two, slice(matrix[:2]), empty), ErrInvalidArgument, "Axes is empty")
	fails(t, CopyBatch([]*Tensor{scalar, two}, []*Tensor{scalar, two}, empty), ErrInvalidArgument, "Axes is empty")
	fails(t, errorOf(two.Move(cpu, empty)), ErrInvalidArgument, "Axes is empty")
	holds(t, closing(t, must(scalar.Clone(cpu, empty))), 7)
}

func TestAMaskIsNoIndex(t *testing.T) {
	mask := slice([]bool{true, false, true})
	fails(t, CopyIndexed(slice(make([]int32, 3)), nil, slice(matrix[:3]), mask, nil), ErrInvalidArgument, "bool")
}

func TestAccessDoesNotChangeAReadOnlyTensor(t *testing.T) {
	fixed := must(slice([]float64{1, math.NaN()}).View(Layout{Shape: []int{2}, ReadOnly: true}))
	fails(t, Access(fixed, func(values []float64) { values[0] = 2 }), ErrInvalidArgument, "read-only")
	ok(Access(fixed, func(values []float64) { equal(t, values[0], 1) }))
}

func TestAViewThatKeepsItsTypeCanBePadded(t *testing.T) {
	packed := must(slice([]byte{0x21, 3}).View(Layout{DType: must(ParseDType("uint4")), Shape: []int{4}}))
	holds(t, must(packed.View(Layout{Shape: []int{2}, Padded: true})), 1, 3)
}

func TestABatchReadsItsSourcesFirstAndRefusesDestinationsThatCollide(t *testing.T) {
	rows := []int32{0, 1, 2}
	first, second, third := slice(rows[:1]), slice(rows[1:2]), slice(rows[2:])
	ok(CopyBatch([]*Tensor{second, third}, []*Tensor{first, second}, nil))
	fails(t, CopyBatch([]*Tensor{first, first}, []*Tensor{second, third}, nil), ErrInvalidArgument, "")
	holds(t, slice(rows), 0, 0, 1)
}

func TestScaledIntegersNeedAType(t *testing.T) {
	halve := &Options{Scale: slice([]float32{0.5})}
	fails(t, errorOf(slice([]uint8{200}).Move(open(t, "cpu"), halve)), ErrInvalidArgument, "Options.DType")
}

func TestAMessageNamesTheFieldOfTheOptions(t *testing.T) {
	dst, src := must(FromSlice([]int32{0, 0})), must(FromSlice([]int32{1, 2}))
	fails(t, Copy(dst, src, &Options{Axes: []int{1, 0}}), ErrInvalidArgument, "Options.Axes has 2 entries")
}
