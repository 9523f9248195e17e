package dlferry

import (
	"sync"
	"sync/atomic"
)

// A Stream names a queue of work. It is a device's own handle, such as a CUstream, or one from [Context.NewStream].
// Zero is CUDA's legacy default stream.
type Stream uintptr

const (
	// NoStream says that the tensors are ready, so that a transfer waits for no stream.
	NoStream = ^Stream(0)
	// AnyStream stands for every stream of a GPU, in [Tensor.RecordStream] only.
	AnyStream = ^Stream(1)
)

// A stream from NewStream is a number above every address, and is never given out again. So using one after Close is an
// error, where a stale CUstream could crash the driver.
const firstOwnStream Stream = 1 << 63

type ownStream struct {
	handle
	cuStream Stream
}

var (
	ownStreams     sync.Map // of those that are open
	ownStreamCount atomic.Uintptr

	dlfCudaStreamCreate    = core.declare("dlf_cuda_stream_create")
	dlfCudaStreamGetNative = core.declare("dlf_cuda_stream_get_native")
	dlfCudaStreamWait      = core.declare("dlf_cuda_stream_wait")
	dlfCudaStreamRelease   = core.declare("dlf_cuda_stream_release")
)

// NewStream makes a non-blocking stream of a CUDA context or partition, which it keeps alive. Transfers on two of them
// can overlap. A Stream is only a number, so the collector does not close it.
func (x *Context) NewStream() (Stream, error) {
	c := begin()
	defer c.end()
	var native uintptr
	if err := c.do(dlfCudaStreamCreate, use(c, "the context", x), pin(c, &native)); err != nil {
		return 0, err
	}
	made := &ownStream{cuStream: Stream(dlfCudaStreamGetNative.invoke(native))}
	made.resource = &resource{native: native, free: func() { dlfCudaStreamRelease.invoke(native) }}
	s := firstOwnStream + Stream(ownStreamCount.Add(1))
	ownStreams.Store(s, made)
	return s, nil
}

func (s Stream) isOwn() bool { return s >= firstOwnStream && s < AnyStream }

// own gives a closed stream if s is not open.
func (s Stream) own() *ownStream {
	if found, open := ownStreams.Load(s); open {
		return found.(*ownStream)
	}
	return new(ownStream)
}

// stream gives the device's handle, which stays valid until the call ends.
func (c *call) stream(name string, s Stream) Stream {
	if !s.isOwn() {
		return s
	}
	own := s.own()
	use(c, name, own)
	return own.cuStream
}

// Native returns the device's handle, for the caller's own kernels. It is valid until the stream is closed.
func (s Stream) Native() (uintptr, error) {
	c := begin()
	defer c.end()
	native := c.stream("the stream", s)
	return uintptr(native), c.err
}

func (s Stream) requireOwn() error {
	if !s.isOwn() {
		return failure(ErrInvalidArgument, "the stream %#x is not from NewStream", uintptr(s))
	}
	return nil
}

// Wait returns when the work that is queued on a stream from [Context.NewStream] has finished.
func (s Stream) Wait() error {
	c := begin()
	defer c.end()
	c.err = s.requireOwn()
	return c.do(dlfCudaStreamWait, use(c, "the stream", s.own()))
}

// Close releases a stream from [Context.NewStream]. Work that is queued on it still runs.
func (s Stream) Close() error {
	if found, open := ownStreams.LoadAndDelete(s); open {
		found.(*ownStream).resource.shut()
	}
	return s.requireOwn()
}
