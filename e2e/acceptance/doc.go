// Package acceptance checks the broker and the OpenWire codec with ActiveMQ's
// own Java client.
package acceptance
