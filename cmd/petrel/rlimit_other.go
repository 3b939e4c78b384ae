//go:build !linux

package main

// roomUnderRlimits reads no limit outside Linux.
func roomUnderRlimits() uint64 { return unlimited }
