package cli

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// garbageBytes is how much garbage may gather between collections.
	garbageBytes = 10 << 20
	// leastHeapBytes is the runtime's smallest goal, which it scales by the percentage too.
	leastHeapBytes = 4 << 20
	// leastPercent takes over for a large heap, which is costlier to mark.
	leastPercent = 50
)

// paceCollector gives the collector a fixed allowance, unless the user has set GOGC.
// Drivers make garbage of every value while little stays live, so by default it
// would run every few milliseconds, and a higher GOGC would multiply large heaps.
func paceCollector() {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(int(max(leastPercent, 100*garbageBytes/max(live[0].Value.Uint64(), leastHeapBytes))))
	// This runs again after the next collection.
	runtime.AddCleanup(&live[0], func(struct{}) { paceCollector() }, struct{}{})
}
