//go:build !linux

package disk

// Evict leaves a mapping's resident pages to the system.
func Evict(uintptr, int64) {}
