package dlferry

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

// An Event tracks an asynchronous transfer. It keeps the transfer's tensors until Wait or Done sees the work end, or, if
// it is closed or dropped first, until the work ends. The tensors of a captured graph are the caller's to keep.
//
// Its destination, and every view of that memory, knows of the transfer. [Access], [Tensor.Export] and any blocking
// transfer that names no stream, such as [ToSlice], wait for it, and return its failure if nothing has yet.
type Event struct {
	handle
	work *work
}

// work is apart from its Event, which it may outlive.
type work struct {
	event    resource             // closed once the work has ended and its Event is closed
	call     atomic.Pointer[call] // nil once the work has ended
	failure  atomic.Pointer[error]
	reported atomic.Bool // the failure has been returned
}

// How long a cancelled context may go unnoticed, and the longest pause between two polls of abandoned work. Neither is
// measured: they only trade a delay for wake-ups.
const (
	cancelInterval = 5 * time.Millisecond
	longestPause   = 100 * time.Millisecond
)

var (
	dlfEventWait    = core.declare("dlf_event_wait")
	dlfEventOrder   = core.declare("dlf_event_order")
	dlfEventRelease = core.declare("dlf_event_release")
)

// start runs a transfer in a call that ends when the work does.
func start(transfer func(c *call, done uintptr) error) (*Event, error) {
	c, w := begin(), new(work)
	c.kind = asynchronous
	if err := transfer(c, pin(c, &w.event.native)); err != nil {
		c.end()
		return nil, err
	}
	if !c.keepsHandles {
		c.handles = releaseAll(c.handles)
	}
	w.event.free = func() { dlfEventRelease.invoke(w.event.native) }
	written := c.written
	w.call.Store(c)
	for _, r := range written {
		r.writtenBy(w)
	}
	e := &Event{work: w}
	e.resource = own(e, w.event.native, w.abandon)
	return e, nil
}

// wait says whether the work has ended, as it has after any error. A negative timeout waits for ever.
func (w *work) wait(timeout time.Duration) (bool, error) {
	if !w.event.acquire() {
		return true, nil
	}
	defer w.event.release()
	c := begin()
	defer c.end()
	var finished int32
	err := c.do(dlfEventWait, w.event.native, uintptr(timeout), pin(c, &finished))
	if err == nil && finished == 0 {
		return false, nil
	}
	// A transfer that a graph captured has not run, so it has not failed.
	if err != nil && !errors.Is(err, ErrUnsupported) {
		w.failure.Store(&err)
	}
	if transfer := w.call.Swap(nil); transfer != nil {
		transfer.end()
	}
	return true, err
}

// takeFailure returns a failure that nothing has returned yet.
func (w *work) takeFailure() error {
	if failure := w.failure.Load(); failure != nil && !w.reported.Swap(true) {
		return *failure
	}
	return nil
}

func (w *work) settled() bool {
	return w.call.Load() == nil && (w.failure.Load() == nil || w.reported.Load())
}

func (w *work) running() bool {
	if w.call.Load() == nil {
		return false
	}
	ended, _ := w.wait(0) // a failure is kept for whoever reads the destination
	return !ended
}

// abandon polls, because a goroutine that waited in C would take a thread for each event.
func (w *work) abandon() {
	if !w.running() {
		w.event.shut()
		return
	}
	go func() {
		for pause := time.Millisecond; w.running(); pause = min(2*pause, longestPause) {
			time.Sleep(pause)
		}
		w.event.shut()
	}()
}

func (e *Event) wait(timeout time.Duration) (bool, error) {
	c := begin()
	defer c.end()
	if use(c, "the event", e); c.err != nil {
		return false, c.err
	}
	ended, err := e.work.wait(timeout)
	if err != nil {
		e.work.reported.Store(true)
	}
	return ended, err
}

// Wait returns when the transfer has finished or failed, or with ctx's error, which leaves it running.
func (e *Event) Wait(ctx context.Context) error {
	for {
		cancelled, timeout := ctx.Err(), cancelInterval
		if cancelled != nil {
			timeout = 0
		} else if ctx.Done() == nil {
			timeout = -1
		}
		if ended, err := e.wait(timeout); ended || err != nil {
			return err
		}
		if cancelled != nil {
			return cancelled
		}
	}
}

// Done says, without waiting, whether the transfer has ended, and why if it failed.
func (e *Event) Done() (bool, error) { return e.wait(0) }

// Order makes later work on stream wait for the transfer. For a staged one in the background, it is Order that waits.
func (e *Event) Order(stream Stream) error {
	c := begin()
	defer c.end()
	return c.do(dlfEventOrder, use(c, "the event", e), uintptr(c.stream("the stream", stream)))
}

// Close never waits, and cancels nothing. If the transfer has already failed and nothing has said so, it does.
func (e *Event) Close() error {
	if closeOwner(e); e == nil || e.work == nil {
		return nil
	}
	return e.work.takeFailure()
}
