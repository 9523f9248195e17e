package dlferry

import (
	"runtime"
	"sync/atomic"
)

// A resource is freed once it is closed and nothing uses it, by whichever goroutine makes that so.
type resource struct {
	state   atomic.Int64 // oneUse for each use, plus closedBit
	native  uintptr      // the library's object; for a tensor, the dlf_tensor that owns its memory, if any
	free    func()       // nil if there is nothing to free
	cleanup runtime.Cleanup
	writes  atomic.Pointer[pendingWrites] // for the owner of a tensor's memory, once it is first needed
}

const (
	closedBit = 1
	oneUse    = 2
)

// own makes the resource of an owner, which is closed if the owner is dropped. free must not refer to the owner.
func own[Owner any](owner *Owner, native uintptr, free func()) *resource {
	r := &resource{native: native, free: free}
	if free != nil {
		r.cleanup = runtime.AddCleanup(owner, (*resource).shut, r)
	}
	return r
}

// acquire begins a use, unless the resource is closed, or is nil as in a zero Tensor.
func (r *resource) acquire() bool {
	for r != nil {
		state := r.state.Load()
		if state&closedBit != 0 {
			break
		}
		if r.state.CompareAndSwap(state, state+oneUse) {
			return true
		}
	}
	return false
}

// retain begins one more use, for a caller that has one, or has one of a view that does.
func (r *resource) retain() { r.state.Add(oneUse) }

func (r *resource) release() {
	if r.state.Add(-oneUse) == closedBit && r.free != nil {
		r.free()
	}
}

func (r *resource) closed() bool { return r.state.Load()&closedBit != 0 }

func (r *resource) shut() {
	if r.state.Or(closedBit) == 0 && r.free != nil {
		r.free()
	}
}

func (r *resource) close() {
	if r != nil {
		r.cleanup.Stop()
		r.shut()
	}
}

// An owner is a pointer to one of the package's types that have Close.
type owner interface{ owned() *resource }

// closeOwner closes an owner, which may be a nil pointer.
func closeOwner[T any, Owner interface {
	*T
	owner
}](o Owner) error {
	if o != nil {
		o.owned().close()
		runtime.KeepAlive(o)
	}
	return nil
}

// A handle is what every owner embeds.
type handle struct{ resource *resource }

func (h *handle) owned() *resource { return h.resource }
