package dlferry

import (
	"slices"
	"sync"
)

// addresses run from a tensor's lowest to just past its highest.
type addresses struct{ start, end uintptr }

func (a addresses) meets(b addresses) bool { return max(a.start, b.start) < min(a.end, b.end) }

// A region is a part of the memory that a tensor shares with its views.
type region struct {
	writes *pendingWrites
	addresses
}

func (t *Tensor) region() region {
	writes := &t.memory().writes
	if writes.Load() == nil {
		writes.CompareAndSwap(nil, new(pendingWrites))
	}
	start, end := t.layout.span()
	first := t.data + uintptr(t.layout.ByteOffset)
	return region{writes.Load(), addresses{first + uintptr(start), first + uintptr(end)}}
}

// merged gives one region for each tensor's memory, however many views of it there are, so that a run of a large batch
// stays cheap.
func merged(regions []region) (result []region) {
	places := map[*pendingWrites]int{}
	for _, r := range regions {
		if i, seen := places[r.writes]; seen {
			result[i].addresses = addresses{min(result[i].start, r.start), max(result[i].end, r.end)}
		} else {
			places[r.writes], result = len(result), append(result, r)
		}
	}
	return result
}

// pendingWrites lists the asynchronous transfers into one tensor's memory that may be running, or that have failed
// without anyone being told.
type pendingWrites struct {
	mutex sync.Mutex
	list  []pendingWrite
	limit int // the length at which to drop the others; doubling it keeps add at constant time on average
}

type pendingWrite struct {
	work *work
	addresses
}

func (p *pendingWrites) prune() {
	p.list = slices.DeleteFunc(p.list, func(write pendingWrite) bool { return write.work.settled() })
	p.limit = 2*len(p.list) + 1
}

// writtenBy notes a transfer that has started.
func (r region) writtenBy(w *work) {
	r.writes.mutex.Lock()
	defer r.writes.mutex.Unlock()
	if len(r.writes.list) >= r.writes.limit {
		r.writes.prune()
	}
	r.writes.list = append(r.writes.list, pendingWrite{w, r.addresses})
}

// wait returns when the transfers that write the region have ended, or with a failure that nobody has been told of.
func (r region) wait() error {
	var writers []*work
	r.writes.mutex.Lock()
	r.writes.prune()
	for _, write := range r.writes.list {
		if write.meets(r.addresses) {
			writers = append(writers, write.work)
		}
	}
	r.writes.mutex.Unlock()
	for _, w := range writers {
		w.wait(-1)
		if err := w.takeFailure(); err != nil {
			return err
		}
	}
	return nil
}

// waitForWrites waits for the transfers that write any tensor that the call has been given so far.
func (c *call) waitForWrites() error {
	for _, r := range c.used {
		if c.err == nil {
			c.err = r.wait()
		}
	}
	return c.err
}
