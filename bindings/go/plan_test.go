package dlferry

import (
	"runtime"
	"slices"
	"sync"
	"testing"
)

func TestAPlanReadsItsIndexAndFactorAfresh(t *testing.T) {
	gpu := open(t, "cuda")
	rows, index, scale := make([]float32, 2), []int{5, 0}, []float32{1}
	source := must(slice(matrix).Move(gpu, nil))
	plan := closing(t, must(PrepareCopyIndexed(slice(rows), nil, source, slice(index), &Options{Scale: slice(scale)})))
	source.Close()
	runtime.GC()
	ok(plan.Run(nil))
	holds(t, slice(rows), 6, 1)
	index[0], scale[0] = 1, 10
	ok(closing(t, must(plan.RunAsync(&Options{Background: true}))).Wait(t.Context()))
	holds(t, slice(rows), 20, 10)

	equal(t, must(plan.Explain()) != "", true)
	fails(t, plan.Run(&Options{Round: true}), ErrInvalidArgument, "")
	fails(t, errorOf(PrepareCopy(slice(rows), slice(index), &Options{Stream: streamOf(gpu)})), ErrInvalidArgument, "Options.Stream")
	plan.Close()
	fails(t, plan.Run(nil), ErrClosed, "the plan")
	fails(t, (*Plan)(nil).Run(nil), ErrInvalidArgument, "nil")
}

func TestGoroutinesShareThePlanOfABatch(t *testing.T) {
	gpu := open(t, "cuda")
	source, result := closing(t, must(slice(matrix).Move(gpu, nil))), closing(t, must(gpu.Alloc(Int32, 6)))
	half := func(whole *Tensor, offset int) *Tensor {
		return closing(t, must(whole.View(Layout{Shape: []int{3}, ByteOffset: offset})))
	}
	dst, src := []*Tensor{half(result, 0), half(result, 12)}, []*Tensor{half(source, 12), half(source, 0)}
	plan := closing(t, must(PrepareCopyBatch(dst, src, nil)))
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() { must(plan.RunAsync(&Options{Stream: streamOf(gpu)})).Close() })
	}
	group.Wait()
	holds(t, dst[1], 1, 2, 3)
	holds(t, result, 4, 5, 6, 1, 2, 3)
}

func TestAPlansTensorsLiveUntilItIsGoneAndItsRunsHaveEnded(t *testing.T) {
	gpu := open(t, "cuda")
	for _, closed := range []bool{true, false} {
		source, frees := watched(t)
		result := closing(t, must(gpu.Alloc(Int32, 6)))
		plan := must(PrepareCopy(result, source, nil))
		source.Close()
		lift := gate(t, gpu)
		must(plan.RunAsync(&Options{Stream: streamOf(gpu)})).Close()
		if closed {
			plan.Close()
		}
		runtime.GC()
		equal(t, frees.Load(), 0)
		lift()
		eventually(t, "the source is freed", func() bool { return frees.Load() == 1 })
		holds(t, result, matrix...)
	}
}

func TestABackgroundTransferReturnsAtOnceAndKeepsWhatItUses(t *testing.T) {
	gpu := open(t, "cuda")
	options := &Options{Stream: streamOf(gpu), Background: true}
	source := must(slice(matrix).Move(gpu, nil))
	array := must(gpu.NewArray(ArrayDesc{Format: must(FormatFor(Int32, 1, false)), Width: 6}))
	ok(closing(t, must(array.WriteAsync(source, Origin{}, options))).Wait(t.Context()))
	copied, texels := slice(make([]int32, 6)), slice(make([]int32, 6))
	fails(t, Copy(copied, source, options), ErrInvalidArgument, "background")

	lift := gate(t, gpu)
	for _, event := range []*Event{must(CopyAsync(copied, source, options)), must(array.ReadAsync(texels, Origin{}, options))} {
		equal(t, must(event.Done()), false)
		event.Close()
	}
	source.Close()
	array.Close()
	runtime.GC()
	lift()
	holds(t, copied, matrix...)
	holds(t, texels, matrix...)
	equal(t, takeCensus().misuses, 0)
}

func TestAStreamOfOnesOwnRunsWhileAnotherIsHeldUpAndIsGivenBack(t *testing.T) {
	gpu := open(t, "cuda")
	source, pinned := closing(t, must(slice(matrix).Move(gpu, nil))), closing(t, must(open(t, "cuda_host").Alloc(Int32, 6)))
	stream := must(gpu.NewStream())
	gate(t, gpu)
	event := closing(t, must(CopyAsync(pinned, source, &Options{Stream: stream})))
	ok(stream.Wait())
	equal(t, slices.Equal(at[[6]int32](must(pinned.Data()))[:], matrix), true)
	equal(t, must(stream.Native()) < uintptr(firstOwnStream), true)

	streams := takeCensus().streams
	ok(stream.Close())
	ok(stream.Close())
	for range streams + 1 {
		ok(must(gpu.NewStream()).Close())
	}
	equal(t, takeCensus().streams, streams)
	for _, err := range []error{stream.Wait(), event.Order(stream), Copy(pinned, source, &Options{SourceStream: &stream})} {
		fails(t, err, ErrClosed, "tream is closed")
	}
	fails(t, streamOf(gpu).Close(), ErrInvalidArgument, "not from NewStream")
	equal(t, errorOf(open(t, "cpu").NewStream()) != nil, true)
}
