// Package cluster tests the replicated store with real petrel processes. Each
// node has a loopback address of its own, which needs Linux.
package cluster
