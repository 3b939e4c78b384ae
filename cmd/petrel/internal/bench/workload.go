// Package bench measures a broker through the template and the container, as
// an application would use it, and checks every message on the way.
package bench

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// Mode is how producers send.
type Mode string

// The modes.
const (
	Async         Mode = "async"          // persistent, confirmed by callback
	Sync          Mode = "sync"           // persistent, waiting for each confirmation
	Transacted    Mode = "transacted"     // persistent, a batch to a commit on both sides
	NonPersistent Mode = "non-persistent" // not stored and not confirmed
	Request       Mode = "request"        // non-persistent, waiting for each reply
)

// Workload describes a run. Every producer and consumer has its own connection.
type Workload struct {
	Mode      Mode `json:"mode"`
	Size      int  `json:"size"`
	Producers int  `json:"producers"`
	// Consumers may be 0, which leaves the messages on the broker.
	Consumers int `json:"consumers"`
	// Topic gives every consumer every message.
	Topic bool `json:"topic"`
	// Destinations is how many queues or topics each producer takes in turn.
	Destinations int `json:"destinations"`
	// Batch is the messages in a transaction.
	Batch int `json:"-"`
	// Rate is the messages a second from all producers together. 0 is no limit.
	Rate float64 `json:"target_rate,omitempty"`
	// Count, unless 0, ends the run in place of Duration.
	Count    int64         `json:"-"`
	Duration time.Duration `json:"-"`
	// Prefix starts the names of the destinations, which are new for each run.
	Prefix string `json:"-"`
}

// maxStreams bounds the memory for checking each producer's order on each destination.
const maxStreams = 1 << 22

// Validate reports every setting that is out of range.
func (w Workload) Validate() error {
	var errs []error
	need := func(ok bool, format string, args ...any) {
		if !ok {
			errs = append(errs, fmt.Errorf(format, args...))
		}
	}
	need(slices.Contains([]Mode{Async, Sync, Transacted, NonPersistent, Request}, w.Mode), "%q is not a mode", w.Mode)
	need(w.Size >= stampSize, "the size must be at least %d bytes, which number and time each message", stampSize)
	need(w.Producers >= 1, "there must be at least one producer")
	need(w.Consumers >= 0, "the number of consumers is negative")
	need(w.Destinations >= 1, "there must be at least one destination")
	need(float64(w.Producers)*float64(w.Destinations) <= maxStreams, "producers times destinations is over %d", maxStreams)
	need(w.Batch >= 1, "a batch must hold at least one message")
	need(w.Rate >= 0, "the rate is negative")
	need(w.Count >= 0, "the count is negative")
	need(w.Count != 0 || w.Duration > 0, "the duration must be positive")
	need(w.Mode != Request || w.Consumers > 0 && !w.Topic, "requests need a queue and at least one consumer")
	return errors.Join(errs...)
}

// lead is how far producers may run ahead of the slowest consumer, so that the
// rate is one that can be sustained.
func (w Workload) lead() int64 {
	const messages, bytes = 4000, 64 << 20
	least := 2 * w.Producers
	if w.Mode == Transacted {
		least *= w.Batch
	}
	return int64(max(min(messages, bytes/w.Size), least))
}

// Result is what a run measured.
type Result struct {
	Workload
	Destination string `json:"destination"`
	Messages    int64  `json:"messages"`
	// Seconds run from the first send until all is confirmed and received.
	Seconds   float64 `json:"seconds"`
	PerSecond float64 `json:"per_second"`
	// Latency is from send to handler, or to the reply. It is nil without consumers.
	Latency *Latency `json:"latency_us,omitempty"`
}

// Latency is percentiles in microseconds, rounded up by at most 2%. At a fixed
// rate each message counts from when it was due, so a stall shows in full.
type Latency struct {
	P50  float64 `json:"p50"`
	P90  float64 `json:"p90"`
	P99  float64 `json:"p99"`
	P999 float64 `json:"p99.9"`
	Max  float64 `json:"max"`
}

// Progress is the state of a run.
type Progress struct {
	Elapsed time.Duration
	Sent    int64
	// Received is by the slowest subscriber of a topic, or by all of a queue's consumers.
	Received int64
}
