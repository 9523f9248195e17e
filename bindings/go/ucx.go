package dlferry

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"
)

// A Listener waits for other processes, on this machine or another. Traffic is not encrypted.
//
// Listeners and connections need the optional libdlferry-ucx.so.0, which the first [Listen] or [Dial] opens: beside
// DLFERRY_LIBRARY if that is set, and else on the loader's path.
type Listener struct {
	handle
	port int
}

// A Conn carries tensors both ways, in the order sent. Nothing is buffered, so a send waits for the peer's receive.
// Sends take turns, and so do receives, but sending does not hold up receiving.
//
// A context limits the wait for the peer, and its end leaves the Conn usable. Only Close, or a peer that falls silent,
// stops a tensor that is on its way.
type Conn struct{ handle }

// Limits guard against a peer. They may be nil, and zero is every field's default.
type Limits struct {
	MaxBytes int           // the most that one receive allocates; 1 GiB by default
	Silence  time.Duration // in the middle of a handshake or a tensor; 10 s by default, and negative for ever
}

const (
	ucxSoname = "libdlferry-ucx.so.0"
	// How long a cancelled context may go unnoticed, as ucx.h advises. Each try to connect starts afresh.
	peerInterval = 50 * time.Millisecond
	dialInterval = time.Second
)

var (
	ucx                     = new(library)
	dlfUcxListen            = ucx.declare("dlf_ucx_listen")
	dlfUcxListenerPort      = ucx.declare("dlf_ucx_listener_port")
	dlfUcxAccept            = ucx.declare("dlf_ucx_accept")
	dlfUcxConnect           = ucx.declare("dlf_ucx_connect")
	dlfUcxSend              = ucx.declare("dlf_ucx_send")
	dlfUcxReceive           = ucx.declare("dlf_ucx_receive")
	dlfUcxReceiveInto       = ucx.declare("dlf_ucx_receive_into")
	dlfUcxListenerClose     = ucx.declare("dlf_ucx_listener_close")
	dlfUcxListenerRelease   = ucx.declare("dlf_ucx_listener_release")
	dlfUcxConnectionClose   = ucx.declare("dlf_ucx_connection_close")
	dlfUcxConnectionRelease = ucx.declare("dlf_ucx_connection_release")
)

func init() { ucx.open = sync.OnceValue(openUCX) }

func openUCX() error {
	if err := core.open(); err != nil {
		return err
	}
	folder, _ := filepath.Split(os.Getenv("DLFERRY_LIBRARY"))
	if err := ucx.bind(folder + ucxSoname); err != nil {
		const advice = "it needs UCX 1.16 or later on the loader's path, and a dlferry from source must be built with UCX"
		return failure(ErrUnavailable, "cannot use %q: %v; "+advice, folder+ucxSoname, err)
	}
	return nil
}

func (c *call) host(host string) uintptr {
	if host == "" {
		return 0
	}
	return c.text("host", host)
}

func (c *call) limits(limits *Limits) uintptr {
	if limits == nil {
		return 0
	}
	return pin(c, &dlfUcxLimits{
		structSize: sizeOf[dlfUcxLimits](), maxBytes: narrow[uint64](c, "MaxBytes", limits.MaxBytes),
		silenceNs: int64(limits.Silence),
	})
}

// meet repeats a call that waits for a peer, with short timeouts, until the peer comes or ctx ends.
func (c *call) meet(ctx context.Context, interval time.Duration, try func(timeout uintptr) error) error {
	if ctx.Done() == nil {
		interval = -1
	}
	for c.err == nil {
		if err := ctx.Err(); err != nil {
			return err
		}
		timeout := interval
		if deadline, has := ctx.Deadline(); has {
			timeout = min(timeout, max(time.Until(deadline), 0))
		}
		if !errors.Is(try(uintptr(timeout)), ErrTimeout) {
			break
		}
		c.err = nil
	}
	// The first handle of such a call is its listener or connection.
	if errors.Is(c.err, ErrDisconnected) && len(c.handles) > 0 && c.handles[0].closed() {
		return failure(ErrClosed, "the listener or connection was closed during the call")
	}
	return c.err
}

// interrupt closes a listener or connection, and ends the calls that are using it.
func (h *handle) interrupt(f *function) {
	if r := h.resource; r.acquire() {
		r.close()
		f.invoke(r.native)
		r.release()
	}
}

// Listen binds a port, or a free one if that is 0. An empty host is 127.0.0.1. token is a secret of 1 to 255 bytes, which
// a peer must know. The connections get the listener's limits.
func Listen(host string, port int, token string, limits *Limits) (*Listener, error) {
	c := begin()
	defer c.end()
	var native uintptr
	err := c.do(dlfUcxListen, c.host(host), uintptr(narrow[int32](c, "port", port)), c.text("token", token),
		c.limits(limits), pin(c, &native))
	if err != nil {
		return nil, err
	}
	l := &Listener{port: int(int32(dlfUcxListenerPort.invoke(native)))}
	l.resource = own(l, native, func() { dlfUcxListenerRelease.invoke(native) })
	return l, nil
}

// Port returns the one that is bound.
func (l *Listener) Port() int { return l.port }

// makeConn calls a function whose last arguments are a timeout and the place for a connection.
func (c *call) makeConn(ctx context.Context, interval time.Duration, f *function, arguments ...uintptr) (*Conn, error) {
	var native uintptr
	result := pin(c, &native)
	err := c.meet(ctx, interval, func(timeout uintptr) error { return c.do(f, append(arguments, timeout, result)...) })
	if err != nil {
		return nil, err
	}
	conn := new(Conn)
	conn.resource = own(conn, native, func() { dlfUcxConnectionRelease.invoke(native) })
	return conn, nil
}

// Accept waits for a peer that has the token, and turns any other away. The Conn does not depend on the listener.
func (l *Listener) Accept(ctx context.Context) (*Conn, error) {
	c := begin()
	defer c.end()
	return c.makeConn(ctx, peerInterval, dlfUcxAccept, use(c, "the listener", l))
}

// Close frees the port. A waiting Accept gives [ErrClosed].
func (l *Listener) Close() error {
	if l != nil {
		l.interrupt(dlfUcxListenerClose)
	}
	return nil
}

// Dial waits for a listener to accept it. Where nothing listens it gives [ErrUnavailable] at once.
func Dial(ctx context.Context, host string, port int, token string, limits *Limits) (*Conn, error) {
	c := begin()
	defer c.end()
	return c.makeConn(ctx, dialInterval, dlfUcxConnect, c.host(host), uintptr(narrow[int32](c, "port", port)),
		c.text("token", token), c.limits(limits))
}

// exchange calls a function whose last argument is a timeout.
func (c *call) exchange(ctx context.Context, f *function, arguments ...uintptr) error {
	return c.meet(ctx, peerInterval, func(timeout uintptr) error { return c.do(f, append(arguments, timeout)...) })
}

// Send returns once the peer has all of src, as the options make it. They may have a SrcIndex.
func (conn *Conn) Send(ctx context.Context, src *Tensor, options *Options) error {
	c := begin()
	defer c.end()
	return c.exchange(ctx, dlfUcxSend, use(c, "the connection", conn), c.tensor("src", src),
		c.transferOptions(options, src))
}

// orEOF gives io.EOF itself, which callers compare with ==, where the peer has closed between tensors.
func orEOF(err error) error {
	if cause, is := err.(*Error); is && cause.Code == ErrDisconnected && cause.Native == 0 {
		return io.EOF
	}
	return err
}

// Receive takes the next tensor into a new one, as [Tensor.Clone] would make it. Once the peer has closed, the error is
// [io.EOF].
func (conn *Conn) Receive(ctx context.Context, to *Context, options *Options) (*Tensor, error) {
	c := begin()
	defer c.end()
	var native uintptr
	err := c.exchange(ctx, dlfUcxReceive, use(c, "the connection", conn), pin(c, &native), use(c, "to", to),
		c.transferOptions(options))
	if err != nil {
		return nil, orEOF(err)
	}
	return ownTensor(native), nil
}

// ReceiveInto takes the next tensor into dst, as [Copy] would, and the options may have a DstIndex. If it does not fit,
// both sides fail, and the next tensor can follow. Once the peer has closed, the error is [io.EOF].
func (conn *Conn) ReceiveInto(ctx context.Context, dst *Tensor, options *Options) error {
	c := begin()
	defer c.end()
	return orEOF(c.exchange(ctx, dlfUcxReceiveInto, use(c, "the connection", conn), c.tensor("dst", dst),
		c.transferOptions(options, dst)))
}

// Close ends the connection. Calls that are using it give [ErrClosed], even in the middle of a tensor.
func (conn *Conn) Close() error {
	if conn != nil {
		conn.interrupt(dlfUcxConnectionClose)
	}
	return nil
}
