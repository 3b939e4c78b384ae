// Package extension is what Petrel's additions to OpenWire, AMQP and STOMP have
// in common. A connection has them only if both sides offer [Version].
package extension

import (
	"math"
	"time"
)

// Version is the edition of the extensions. A peer of a later edition offers a
// higher number, and speaks this one to a peer that offers it.
const Version = 1

// Retry asks the broker to store a message's failure count and due time.
type Retry struct {
	Mode     string
	Failures int32
	Delay    int64 // ms
}

// The modes of a [Retry], which say where the message waits.
const (
	// Keep leaves it with the consumer.
	Keep = "keep"
	// WithGroup returns it to the broker, with the later messages of its group.
	WithGroup = "group"
	// Alone returns only that message.
	Alone = "alone"
)

// Millis rounds up, so that no try comes early.
func Millis(d time.Duration) int64 {
	if d <= 0 {
		return 0
	}
	return (d - 1).Milliseconds() + 1
}

// Duration is the reverse of [Millis], for a number that a peer sent.
func Duration(millis int64) time.Duration {
	return time.Duration(min(max(millis, 0), math.MaxInt64/int64(time.Millisecond))) * time.Millisecond
}
