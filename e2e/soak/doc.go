// Package soak runs a real broker under mixed load for a long time, and checks
// that it loses nothing and that its use of memory, descriptors and disk is flat.
package soak
