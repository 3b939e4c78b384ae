//go:build !unix

package transport

import "net"

// TryWriter writes without waiting, which only Unix sockets allow.
type TryWriter struct{}

// NewTryWriter returns nil.
func NewTryWriter(net.Conn) *TryWriter { return nil }

// Write takes nothing.
func (*TryWriter) Write([]byte) int { return 0 }
