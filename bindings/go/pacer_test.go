package dlferry

import (
	"runtime/debug"
	"testing"
	"time"
)

func TestDroppedTensorsRunTheCollector(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	gpu := open(t, "cuda")
	ok(gpu.Trim())
	before := takeCensus().deviceBytes
	for range 3 {
		must(gpu.Alloc(Uint8, leastPacedBytes))
	}
	for start := time.Now(); takeCensus().deviceBytes-before > 2*leastPacedBytes; time.Sleep(time.Millisecond) {
		if ok(gpu.Trim()); time.Since(start) > time.Minute {
			t.Fatal("no dropped tensor was freed")
		}
	}
}
