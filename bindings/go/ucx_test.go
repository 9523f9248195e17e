package dlferry

import (
	"context"
	"io"
	"os"
	"runtime"
	"testing"
	"time"
)

func needUCX(t *testing.T) {
	if os.Getenv("DLFERRY_TEST_UCX") == "" {
		t.Skip("this build has no UCX")
	}
}

func listen(t *testing.T, limits *Limits) *Listener {
	needUCX(t)
	return closing(t, must(Listen("", 0, "secret", limits)))
}

func meanwhile(action func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- action() }()
	return result
}

func connect(t *testing.T, limits *Limits) (sender, receiver *Conn) {
	listener := listen(t, limits)
	dialled := meanwhile(func() (err error) {
		sender, err = Dial(t.Context(), "127.0.0.1", listener.Port(), "secret", nil)
		return err
	})
	receiver = must(listener.Accept(context.Background()))
	ok(<-dialled)
	return closing(t, sender), closing(t, receiver)
}

func TestTensorsCrossAConnectionInOrderAndThenItEnds(t *testing.T) {
	sender, receiver := connect(t, &Limits{MaxBytes: 30})
	gpu := open(t, "cuda")
	sent := meanwhile(func() error {
		defer sender.Close()
		ok(sender.Send(t.Context(), slice(matrix, 2, 3), transpose))
		fails(t, sender.Send(t.Context(), slice(matrix), &Options{DType: Float64}), ErrInvalidArgument, "30")
		return sender.Send(t.Context(), slice(matrix), nil)
	})
	first := closing(t, must(receiver.Receive(t.Context(), gpu, &Options{DType: Float16})))
	equal(t, first.String(), "float16 [3 2] on cuda:0")
	holds(t, first, transposed...)
	equal(t, errorOf(receiver.Receive(t.Context(), gpu, nil)) != nil, true)
	second := slice(make([]float32, 6))
	ok(receiver.ReceiveInto(t.Context(), second, nil))
	holds(t, second, matrix...)
	ok(<-sent)
	equal(t, receiver.ReceiveInto(t.Context(), second, nil), io.EOF)
	equal(t, errorOf(receiver.Receive(t.Context(), gpu, nil)), io.EOF)
	fails(t, receiver.Send(t.Context(), second, nil), ErrDisconnected, "closed")
}

func TestBatchesCrossBothWaysAtOnceWithIndexesAndFactors(t *testing.T) {
	near, far := connect(t, nil)
	cpu := open(t, "cpu")
	layers := []*Tensor{slice([]int32{1, 2, 3}), slice([]int32{4, 5, 6})}
	sent := closing(t, must(near.SendAsync(layers, &Options{SrcIndex: slice([]int32{2, 0})}, -1)))
	arrival := closing(t, must(near.ReceiveAsync(cpu, nil, time.Minute)))
	pools := []*Tensor{slice(make([]float32, 4)), slice(make([]float32, 4))}
	placing := &Options{DstIndex: slice([]int64{1, 3}), Pairs: []*Options{nil, {Scale: slice([]float32{0.5})}}}
	ok(far.ReceiveBatchInto(t.Context(), pools, placing))
	ok(sent.Wait(t.Context()))
	holds[float32](t, pools[0], 0, 3, 0, 1)
	holds[float32](t, pools[1], 0, 3, 0, 2)
	ok(far.SendBatch(t.Context(), layers, nil))
	holds[int32](t, must(arrival.Take(t.Context()))[1], 4, 5, 6)
	fails(t, errorOf(arrival.Take(t.Context())), ErrClosed, "arrival")

	sent = closing(t, must(near.SendAsync(layers, nil, -1)))
	equal(t, len(must(far.ReceiveBatch(t.Context(), cpu, &Options{Pairs: []*Options{nil, nil}}))), 2)
	ok(sent.Wait(t.Context()))
	pending := closing(t, must(near.ReceiveIntoAsync(pools, nil, -1)))
	ok(near.Close())
	fails(t, pending.Wait(t.Context()), ErrDisconnected, "closed")
}

func TestAContextEndsAWaitForThePeerAndLeavesTheConnectionUsable(t *testing.T) {
	sender, receiver := connect(t, nil)
	short, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	equal(t, sender.Send(short, slice(transposed), nil), context.DeadlineExceeded)
	result := slice(make([]int32, 6))
	received := meanwhile(func() error { return receiver.ReceiveInto(t.Context(), result, nil) })
	time.Sleep(2 * peerInterval)
	ok(sender.Send(t.Context(), slice(matrix), nil))
	ok(<-received)
	holds(t, result, matrix...)

	cancelled, cancel := context.WithCancel(t.Context())
	time.AfterFunc(10*time.Millisecond, cancel)
	equal(t, errorOf(listen(t, nil).Accept(cancelled)), context.Canceled)
}

func TestCloseEndsAWaitForThePeer(t *testing.T) {
	listener := listen(t, nil)
	accepted := meanwhile(func() error { return errorOf(listener.Accept(context.Background())) })
	fails(t, errorOf(Dial(t.Context(), "", listener.Port(), "guess", nil)), ErrInvalidArgument, "token")
	listener.Close()
	fails(t, <-accepted, ErrClosed, "")

	_, receiver := connect(t, nil)
	time.AfterFunc(10*time.Millisecond, func() { receiver.Close() })
	fails(t, receiver.ReceiveInto(context.Background(), slice([]int{0}), nil), ErrClosed, "")
}

// UCX takes SIGSEGV when it is loaded, and libdlferry-ucx must give it back.
func TestANilDereferenceStillPanicsOnceUCXIsLoaded(t *testing.T) {
	connect(t, nil)
	defer func() {
		_, isRuntimeError := recover().(runtime.Error)
		equal(t, isRuntimeError, true)
	}()
	t.Log(*at[int](0))
}
