// Package liveheap lets a test compare what code says it uses with what it keeps on the heap.
package liveheap

import "runtime"

// Bytes returns the size of all that is reachable.
func Bytes() int64 {
	runtime.GC()
	runtime.GC() // a sync.Pool keeps its contents through one
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
