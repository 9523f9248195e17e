package dlferry

import (
	"context"
	"slices"
	"sync"
	"time"
)

var (
	dlfUcxSendBatch        = ucx.declare("dlf_ucx_send_batch")
	dlfUcxReceiveBatch     = ucx.declare("dlf_ucx_receive_batch")
	dlfUcxReceiveBatchInto = ucx.declare("dlf_ucx_receive_batch_into")
	dlfUcxBatchCount       = ucx.declare("dlf_ucx_batch_count")
	dlfUcxBatchTake        = ucx.declare("dlf_ucx_batch_take")
	dlfUcxBatchRelease     = ucx.declare("dlf_ucx_batch_release")
)

// batchArguments gives all but the timeout and the event of a call on tensors that exist. pass converts one of them.
func (c *call) batchArguments(conn *Conn, name string, tensors []*Tensor, pass func(string, *Tensor) uintptr,
	options *Options) []uintptr {
	peer := use(c, "the connection", conn)
	natives, first := reserve[uintptr](c, len(tensors))
	for i, t := range tensors {
		natives[i] = pass(name, t)
	}
	return []uintptr{peer, uintptr(len(tensors)), first, c.batchOptions(options, tensors)}
}

// receiveArguments is the same for a receive into new tensors, whose dlf_ucx_batch goes to result.
func (c *call) receiveArguments(conn *Conn, result *uintptr, to *Context, options *Options) []uintptr {
	peer, context := use(c, "the connection", conn), use(c, "to", to)
	if options == nil || options.Pairs == nil {
		return []uintptr{peer, ^uintptr(0), pin(c, result), context, c.transferOptions(options)}
	}
	// The tensors have yet to come, so one with an axis stands for each.
	unknown := slices.Repeat([]*Tensor{sliceTensor([]byte{0}, []int{1})}, len(options.Pairs))
	return []uintptr{peer, uintptr(len(unknown)), pin(c, result), context, c.batchOptions(options, unknown)}
}

// exchangeBatch calls a function whose last arguments are a timeout and an event, and asks for no event.
func (c *call) exchangeBatch(ctx context.Context, f *function, arguments []uintptr) error {
	return c.meet(ctx, peerInterval, func(timeout uintptr) error { return c.do(f, append(arguments, timeout, 0)...) })
}

// startBatch calls such a function in the background.
func startBatch(f *function, timeout time.Duration, arguments func(c *call) []uintptr) (*Event, error) {
	return start(func(c *call, done uintptr) error {
		c.keepsHandles = true
		return c.do(f, append(arguments(c), uintptr(timeout), done)...)
	})
}

func takeTensors(batch uintptr) []*Tensor {
	tensors := make([]*Tensor, dlfUcxBatchCount.invoke(batch))
	for i := range tensors {
		tensors[i] = ownTensor(dlfUcxBatchTake.invoke(batch, uintptr(i)))
	}
	return tensors
}

// SendBatch sends many tensors as one message. The options' SrcIndex applies to each, and Pairs is as in [CopyBatch].
func (conn *Conn) SendBatch(ctx context.Context, src []*Tensor, options *Options) error {
	c := begin()
	defer c.end()
	return c.exchangeBatch(ctx, dlfUcxSendBatch, c.batchArguments(conn, "a tensor of src", src, c.tensor, options))
}

// ReceiveBatch is [Conn.Receive] for any number of tensors.
func (conn *Conn) ReceiveBatch(ctx context.Context, to *Context, options *Options) ([]*Tensor, error) {
	c := begin()
	defer c.end()
	var batch uintptr
	if err := c.exchangeBatch(ctx, dlfUcxReceiveBatch, c.receiveArguments(conn, &batch, to, options)); err != nil {
		return nil, orEOF(err)
	}
	defer dlfUcxBatchRelease.invoke(batch)
	return takeTensors(batch), nil
}

// ReceiveBatchInto is [Conn.ReceiveInto] for each tensor of a batch and its partner in dst.
func (conn *Conn) ReceiveBatchInto(ctx context.Context, dst []*Tensor, options *Options) error {
	c := begin()
	defer c.end()
	arguments := c.batchArguments(conn, "a tensor of dst", dst, c.destination, options)
	return orEOF(c.exchangeBatch(ctx, dlfUcxReceiveBatchInto, arguments))
}

// SendAsync starts a [Conn.SendBatch], and returns at once. One tensor is a batch of one. Such calls run in order, and
// each waits for the peer for timeout, or for ever if that is negative. If one fails, so do those that are queued
// behind it in its direction.
func (conn *Conn) SendAsync(src []*Tensor, options *Options, timeout time.Duration) (*Event, error) {
	return startBatch(dlfUcxSendBatch, timeout, func(c *call) []uintptr {
		return c.batchArguments(conn, "a tensor of src", src, c.tensor, options)
	})
}

// ReceiveIntoAsync starts a [Conn.ReceiveBatchInto], as [Conn.SendAsync] starts a send.
func (conn *Conn) ReceiveIntoAsync(dst []*Tensor, options *Options, timeout time.Duration) (*Event, error) {
	return startBatch(dlfUcxReceiveBatchInto, timeout, func(c *call) []uintptr {
		return c.batchArguments(conn, "a tensor of dst", dst, c.destination, options)
	})
}

// An Arrival is the event of a receive into new tensors.
type Arrival struct {
	*Event
	batch  *handle
	taking sync.Mutex
}

// ReceiveAsync starts a [Conn.ReceiveBatch], as [Conn.SendAsync] starts a send.
func (conn *Conn) ReceiveAsync(to *Context, options *Options, timeout time.Duration) (*Arrival, error) {
	var native uintptr
	event, err := startBatch(dlfUcxReceiveBatch, timeout, func(c *call) []uintptr {
		return c.receiveArguments(conn, &native, to, options)
	})
	if err != nil {
		return nil, err
	}
	batch := new(handle)
	batch.resource = own(batch, native, func() { dlfUcxBatchRelease.invoke(native) })
	return &Arrival{Event: event, batch: batch}, nil
}

// Take waits as [Event.Wait] does, and gives the tensors, which only one call can.
func (a *Arrival) Take(ctx context.Context) ([]*Tensor, error) {
	if err := a.Wait(ctx); err != nil {
		return nil, orEOF(err)
	}
	a.taking.Lock()
	defer a.taking.Unlock()
	c := begin()
	defer c.end()
	batch := use(c, "the arrival", a.batch)
	if c.err != nil {
		return nil, c.err
	}
	defer closeOwner(a.batch)
	return takeTensors(batch), nil
}

// Close is that of its event, and also frees the tensors unless they have been taken.
func (a *Arrival) Close() error {
	if a == nil {
		return nil
	}
	closeOwner(a.batch)
	return a.Event.Close()
}
