package main

import (
	"runtime"
	"strconv"
)

const (
	// liveHeapBytes is the approximate size of the application data in a row whose
	// name ends in liveHeapSuffix.
	liveHeapBytes  = 64 * miB
	liveHeapSuffix = "-live-heap"
)

// cacheEntry stands for an application's long-lived data. It has pointers, so
// that each collection must trace it.
type cacheEntry struct {
	key      string
	value    []byte
	previous *cacheEntry
}

// cacheEntryBytes is the heap size of an entry: 64 for the struct, 16 for the key
// and cacheValueBytes for the value.
const (
	cacheValueBytes = 176
	cacheEntryBytes = 64 + 16 + cacheValueBytes
)

// allocateLiveHeap returns about size bytes of data, which the caller keeps
// reachable. It then allocates garbage until the next collection, so that the heap
// has its steady-state size and no side pays the page faults of growing it.
func allocateLiveHeap(size int) []*cacheEntry {
	entries := make([]*cacheEntry, size/cacheEntryBytes)
	for i := range entries {
		entries[i] = &cacheEntry{key: "customer." + strconv.Itoa(i), value: newPayload(cacheValueBytes), previous: entries[i/2]}
	}
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	for end := stats.NumGC + 1; stats.NumGC < end; runtime.ReadMemStats(&stats) {
		runtime.KeepAlive(newPayload(miB))
	}
	return entries
}
