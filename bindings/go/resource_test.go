package dlferry

import (
	"errors"
	"runtime"
	"slices"
	"sync"
	"testing"
	"unsafe"
	"weak"
)

const goroutines = 64

func TestUseAfterCloseIsAnError(t *testing.T) {
	cpu, live := must(Open("cpu")), slice([]float32{1})
	tensor := must(cpu.Alloc(Float32, 1))
	for range 2 {
		ok(errors.Join(cpu.Close(), tensor.Close(), new(Event).Close(), (*Array)(nil).Close(), new(Conn).Close()))
	}
	for _, err := range []error{
		cpu.Trim(), errorOf(cpu.Info()), errorOf(live.Clone(cpu, nil)), Copy(live, live, &Options{RunOn: cpu}),
		Copy(tensor, live, nil), Copy(live, live, &Options{Bias: tensor}), errorOf(CopyAsync(live, tensor, nil)),
		errorOf(tensor.View(Layout{})), errorOf(tensor.Export()), tensor.RecordStream(0),
		Access(tensor, func([]float32) {}), errorOf(new(Event).Done()), errorOf(ToSlice[int](new(Tensor))),
	} {
		fails(t, err, ErrClosed, "is closed")
	}
	equal(t, tensor.String(), "float32 [1] on cpu:0")
	equal(t, (*Tensor)(nil).String(), "<nil>")
}

func TestSharingAgainAndAgainKeepsOnlyTheFirstTensor(t *testing.T) {
	first, frees := watched(t)
	pinned := open(t, "cuda_host")
	tensor := must(first.Move(pinned, nil))
	second := weak.Make(tensor.resource)
	for range 3 {
		tensor = must(must(tensor.View(tensor.Layout())).Move(pinned, nil))
	}
	eventually(t, "the second is collected", func() bool { return second.Value() == nil })
	holds(t, tensor, matrix...)
	equal(t, frees.Load(), 0)
	tensor.Close()
	eventually(t, "the memory is freed", func() bool { return frees.Load() == 1 })
}

func TestCloseMayRaceWithCalls(t *testing.T) {
	for range 5 {
		source, frees := watched(t)
		gpu := must(Open("cuda"))
		var started, ended sync.WaitGroup
		started.Add(goroutines)
		for range goroutines {
			ended.Go(func() {
				for turn := 0; ; turn++ {
					clone, err := source.Clone(gpu, nil)
					if turn == 0 {
						started.Done()
					}
					if err != nil {
						fails(t, err, ErrClosed, "is closed")
						break
					}
					holds(t, clone, matrix...)
					clone.Close()
					runtime.Gosched()
				}
				source.Close()
				gpu.Close()
			})
		}
		started.Wait()
		source.Close()
		ended.Wait()
		equal(t, frees.Load(), 1)
	}
	equal(t, takeCensus().misuses, 0)
}

func TestManyGoroutinesShareContextsAndLeakNothing(t *testing.T) {
	gpu, pinned, scale := open(t, "cuda:1"), open(t, "cuda_host"), slice([]float32{2})
	var group sync.WaitGroup
	work := func(id int32) {
		for turn := range int32(5) {
			there := must(slice([]int32{id, turn, 3, 4}, 2, 2).Move(gpu, &Options{Scale: scale, DType: Int32}))
			back, event, err := there.CloneAsync(pinned, &Options{Axes: []int{1, 0}, Stream: streamOf(gpu)})
			ok(err)
			if id%2 == 0 { // the rest is left to the collector
				there.Close()
				defer event.Close()
				defer back.Close()
			}
			ok(event.Wait(t.Context()))
			holds(t, back, 2*id, 6, 2*turn, 8)
		}
	}
	ok(gpu.Trim())
	big := must(gpu.Alloc(Uint8, 64<<20))
	before := takeCensus().deviceBytes
	for id := range int32(goroutines) {
		group.Go(func() { work(id) })
	}
	group.Go(runtime.GC)
	group.Wait()
	runtime.KeepAlive(big)
	eventually(t, "the dropped tensors are freed", func() bool {
		ok(gpu.Trim())
		return takeCensus().deviceBytes <= before-64<<20
	})
	equal(t, takeCensus().misuses, 0)
}

func TestAnExportedTensorLivesUntilItsDeleterRuns(t *testing.T) {
	for name, ways := range map[string]struct {
		export func(*Tensor) (unsafe.Pointer, error)
		take   func(unsafe.Pointer) (*Tensor, error)
	}{"versioned": {(*Tensor).Export, Import}, "legacy": {(*Tensor).ExportLegacy, ImportLegacy}} {
		t.Run(name, func(t *testing.T) {
			source, frees := watched(t)
			managed := must(ways.export(source))
			source.Close()
			back := must(ways.take(managed))
			holds(t, back, matrix...)
			equal(t, frees.Load(), 0)
			back.Close()
			equal(t, frees.Load(), 1)
			fails(t, errorOf(ways.take(nil)), ErrInvalidArgument, "")
		})
	}
	fails(t, errorOf(Import(unsafe.Pointer(&dlfTensor{version: [2]uint32{2, 0}}))), ErrUnsupported, "DLPack 2")
	readOnly := must(slice(matrix).View(Layout{ReadOnly: true}))
	fails(t, errorOf(readOnly.ExportLegacy()), ErrUnsupported, "read-only")
}

func TestAnExportKeepsItsSliceAndNeedsNoCallbackOfItsOwn(t *testing.T) {
	values := slices.Clone(matrix)
	watch := weak.Make(&values[0])
	const moreThanPuregoHas = 2100
	for range moreThanPuregoHas {
		must(Import(must(slice(values).Export()))).Close()
	}
	managed := must(slice(values).Export())
	runtime.GC()
	equal(t, watch.Value() != nil, true)
	must(Import(managed)).Close()
	eventually(t, "the slice is collected", func() bool { return watch.Value() == nil })
}
