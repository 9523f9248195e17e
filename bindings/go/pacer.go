package dlferry

import (
	"runtime"
	"sync"
)

// The collector does not see the memory behind a Tensor, so a program that drops tensors could fill a device before it
// ran. The pacer counts that memory, and runs it whenever the count has doubled, as the runtime does for its own heap.
type pacer struct {
	mutex        sync.Mutex
	live, lowest int // in bytes: now, and the least since the last collection
}

// Less than this is not worth a collection. Not measured: filling it takes far longer than a usual collection.
const leastPacedBytes = 256 << 20

var tensorMemory pacer

// add takes the size of a new tensor, or the negative of one that is freed.
func (p *pacer) add(bytes int) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	// A new tensor is in use, so only what was there before it can be garbage.
	due := bytes > 0 && p.live > max(2*p.lowest, leastPacedBytes)
	p.live += bytes
	if p.lowest = min(p.lowest, p.live); due {
		p.lowest = p.live
		go runtime.GC()
	}
}
