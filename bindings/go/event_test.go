package dlferry

import (
	"context"
	"runtime"
	"testing"
	"time"
	"unsafe"
)

func TestASourceThatIsDroppedBehindAGateLivesUntilTheCopyEnds(t *testing.T) {
	gpu := open(t, "cuda")
	options := &Options{Stream: streamOf(gpu)}
	transfers := map[string]func(dst, src *Tensor) (*Tensor, *Event){
		"copy": func(dst, src *Tensor) (*Tensor, *Event) { return dst, must(CopyAsync(dst, src, options)) },
		"batch": func(dst, src *Tensor) (*Tensor, *Event) {
			return dst, must(CopyBatchAsync([]*Tensor{dst}, []*Tensor{src}, options))
		},
		"indexed": func(dst, src *Tensor) (*Tensor, *Event) {
			return dst, must(CopyIndexedAsync(dst, nil, src, nil, options))
		},
		"clone": func(_, src *Tensor) (*Tensor, *Event) {
			clone, event, err := src.CloneAsync(gpu, options)
			ok(err)
			return clone, event
		},
	}
	for name, transfer := range transfers {
		for _, ending := range []string{"closed", "dropped"} {
			t.Run(name+" "+ending, func(t *testing.T) {
				source, frees := watched(t)
				zeros := closing(t, must(slice(make([]int32, 6)).Move(gpu, nil)))
				lift := gate(t, gpu)
				result, event := transfer(zeros, source)
				defer result.Close()
				if ending == "closed" {
					source.Close()
					event.Close()
				}
				for range 3 {
					runtime.GC()
					time.Sleep(2 * time.Millisecond)
				}
				equal(t, frees.Load(), 0)
				lift()
				eventually(t, "the source is freed", func() bool { return frees.Load() == 1 })
				holds(t, result, matrix...)
			})
		}
	}
	equal(t, takeCensus().misuses, 0)
}

func TestAWaitHonoursItsContext(t *testing.T) {
	gpu := open(t, "cuda")
	source, frees := watched(t)
	result := closing(t, must(gpu.Alloc(Int32, 6)))
	lift := gate(t, gpu)
	event := closing(t, must(CopyAsync(result, source, &Options{Stream: streamOf(gpu)})))
	source.Close()
	equal(t, must(event.Done()), false)

	short, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	equal(t, event.Wait(short), context.DeadlineExceeded)
	cancelled, cancel := context.WithCancel(t.Context())
	time.AfterFunc(10*time.Millisecond, cancel)
	equal(t, event.Wait(cancelled), context.Canceled)
	equal(t, frees.Load(), 0)

	time.AfterFunc(10*time.Millisecond, lift)
	ok(event.Wait(context.Background()))
	equal(t, frees.Load(), 1)
	equal(t, event.Wait(cancelled), nil)
	event.Close()
	fails(t, event.Wait(t.Context()), ErrClosed, "the event")
}

func TestASourceStreamAndAnEventOrderOtherStreams(t *testing.T) {
	parts, gpu := partition(t, 8, 8, 8), open(t, "cuda")
	chain := []*Tensor{closing(t, must(slice(matrix).Move(gpu, nil)))}
	for range 3 {
		chain = append(chain, closing(t, must(slice(make([]int32, 6)).Move(gpu, nil))))
	}
	first, second, third := streamOf(parts[0]), streamOf(parts[1]), streamOf(parts[2])
	lift := gate(t, parts[0])
	closing(t, must(CopyAsync(chain[1], chain[0], &Options{Stream: first})))
	ok(closing(t, must(CopyAsync(chain[2], chain[1], &Options{Stream: second, SourceStream: &first}))).Order(third))
	last := closing(t, must(CopyAsync(chain[3], chain[2], &Options{Stream: third})))
	lift()
	ok(last.Wait(t.Context()))
	holds(t, chain[3], matrix...)
}

func TestALateFailureComesFromEveryWaitAndFreesTheSource(t *testing.T) {
	const illegalAddress = 700
	doomed := closing(t, must(NewCUDAContext(0, 0)))
	source, frees := watched(t)
	result := closing(t, must(doomed.Alloc(Int32, 6)))
	event := closing(t, must(CopyAsync(result, source, &Options{Stream: streamOf(doomed)})))
	source.Close()
	driver("standin_fault_next_work", illegalAddress)
	for range 2 {
		fails(t, event.Wait(t.Context()), ErrDeviceLost, "")
	}
	equal(t, frees.Load(), 1)
}

func TestEveryAliasWaitsForTheTransferThatWritesIt(t *testing.T) {
	gpu := open(t, "cuda")
	source := closing(t, must(slice(matrix).Move(gpu, nil)))
	for name, read := range map[string]func(*testing.T, *Tensor){
		"ToSlice": func(t *testing.T, alias *Tensor) { holds(t, alias, matrix...) },
		"Access":  func(t *testing.T, alias *Tensor) { ok(Access(alias, func(v []int32) { equal(t, v[5], 6) })) },
		"Export":  func(t *testing.T, alias *Tensor) { holds(t, closing(t, must(Import(must(alias.Export())))), matrix...) },
	} {
		t.Run(name, func(t *testing.T) {
			pinned := closing(t, must(slice(make([]int32, 12)).Move(open(t, "cuda_host"), nil)))
			half := func(offset int) *Tensor {
				return closing(t, must(pinned.View(Layout{Shape: []int{6}, ByteOffset: offset})))
			}
			alias := closing(t, must(half(0).Move(open(t, "cpu"), nil)))
			lift := gate(t, gpu)
			event := closing(t, must(CopyAsync(half(0), source, &Options{Stream: streamOf(gpu)})))
			ok(Access(half(24), func([]int32) {}))
			equal(t, must(event.Done()), false)
			lift() // the stand-in runs the copy only once something waits for it
			read(t, alias)
		})
	}
}

func TestAFailureThatNothingWaitedForComesFromReadingTheDestination(t *testing.T) {
	doomed := closing(t, must(NewCUDAContext(0, 0)))
	source, result := closing(t, must(slice(matrix).Move(doomed, nil))), closing(t, must(open(t, "cuda_host").Alloc(Int32, 6)))
	lift := gate(t, doomed)
	ok(must(CopyAsync(result, source, &Options{Stream: streamOf(doomed)})).Close())
	driver("standin_fault_next_work", 700)
	lift()
	fails(t, Access(result, func([]int32) {}), ErrDeviceLost, "")
	ok(Access(result, func([]int32) {}))
}

func TestAViewOfAContextThatWasResetSaysSo(t *testing.T) {
	whole := closing(t, must(slice(matrix).Move(open(t, "cuda:1"), nil)))
	part := closing(t, must(whole.View(Layout{Shape: []int{2}})))
	cu("cuDevicePrimaryCtxReset", 1)
	fails(t, errorOf(ToSlice[int32](part)), ErrDeviceLost, "")
}

func TestABadIndexOnTheGPUComesFromTheCallItsEventOrItsDestination(t *testing.T) {
	gpu := open(t, "cuda")
	there := func(values ...int32) *Tensor { return closing(t, must(slice(values).Move(gpu, nil))) }
	dst, src, index := there(0, 0), there(1, 2, 3), there(1, 7)
	fails(t, CopyIndexed(dst, nil, src, index, nil), ErrInvalidArgument, "index")
	event := must(CopyIndexedAsync(dst, nil, src, index, nil))
	fails(t, event.Wait(t.Context()), ErrInvalidArgument, "index")
	ok(event.Close())
	must(CopyIndexedAsync(dst, nil, src, index, nil))
	fails(t, errorOf(ToSlice[int32](dst)), ErrInvalidArgument, "index")
	holds(t, dst, 2, 0)
}

func TestACapturedTransferIsNoFailure(t *testing.T) {
	gpu := open(t, "cuda")
	dst, src := closing(t, must(slice([]int32{1}).Move(gpu, nil))), closing(t, must(slice([]int32{2}).Move(gpu, nil)))
	const relaxed = 2
	graph := new(uintptr)
	cu("cuStreamBeginCapture", uintptr(streamOf(gpu)), relaxed)
	ok(must(CopyAsync(dst, src, &Options{Stream: streamOf(gpu)})).Close())
	cu("cuStreamEndCapture", uintptr(streamOf(gpu)), uintptr(unsafe.Pointer(graph)))
	cu("cuGraphDestroy", *graph)
	holds(t, dst, 1)
}

func TestMemoryThatAConsumerReleasesIsNotReusedWhileItsStreamMayReadIt(t *testing.T) {
	gpu := open(t, "cuda")
	ok(gpu.Trim())
	tensor := must(gpu.Alloc(Int32, 6))
	address := must(tensor.Data())
	must(Import(must(tensor.Export()))).Close()
	tensor.Close()
	equal(t, must(closing(t, must(gpu.Alloc(Int32, 6))).Data()) != address, true)
}
