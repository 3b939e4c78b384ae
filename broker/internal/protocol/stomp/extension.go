package stomp

import (
	"errors"
	"fmt"
	"math"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/protocol"
	"github.com/petrel/petrel/internal/wire/extension"
	wire "github.com/petrel/petrel/internal/wire/stomp"
)

func has(frame *wire.Frame, name string) bool {
	_, found := frame.Lookup(name)
	return found
}

// count reads a header that may be left out, but not be negative.
func count(frame *wire.Frame, name string, most int64) (int64, error) {
	value, found := frame.Lookup(name)
	if !found {
		return 0, nil
	}
	return parseInt(wire.Header{Name: name, Value: value}, 0, most)
}

// heldDelivery finds the message that a retry or a replay is about.
func (c *client) heldDelivery(frame *wire.Frame) (*core.Consumer, core.Ref, error) {
	var ref core.Ref
	sub, err := c.findDelivery(frame, &ref)
	switch {
	case err != nil:
		return nil, ref, err
	case has(frame, wire.HeaderTransaction):
		return nil, ref, errors.New("a retry or a replay cannot be part of a transaction")
	case sub == nil || sub.ack == wire.AckAuto:
		return nil, ref, errNotHeld
	}
	return sub.consumer, ref, nil
}

// retry leaves the receipt to the core, which keeps it in order with the deliveries.
func (c *client) retry(frame *wire.Frame) error {
	failures, failuresErr := count(frame, wire.HeaderFailures, math.MaxInt32)
	delay, delayErr := count(frame, wire.HeaderWait, math.MaxInt64)
	retry, retryErr := protocol.Retry(extension.Retry{Mode: frame.Get(wire.HeaderRetry), Failures: int32(failures), Delay: delay})
	consumer, ref, err := c.heldDelivery(frame)
	if err := errors.Join(failuresErr, delayErr, retryErr, err); err != nil {
		return err
	}
	consumer.Retry(ref, retry, tokenOf(frame))
	return nil
}

func (c *client) replay(frame *wire.Frame) error {
	consumer, ref, err := c.heldDelivery(frame)
	if err != nil {
		return err
	}
	return consumer.Replay(ref)
}

// resize serves a SUBSCRIBE that only changes the window or the prefetch of a subscription.
func (c *client) resize(frame *wire.Frame) error {
	sub := c.subscription(frame.Get(wire.HeaderResize))
	if sub == nil {
		return fmt.Errorf("this connection has no subscription %.100q", frame.Get(wire.HeaderResize))
	}
	window, windowErr := count(frame, wire.HeaderWindowBytes, math.MaxInt64)
	prefetch, prefetchErr := count(frame, wire.HeaderPrefetch, math.MaxInt32)
	if err := errors.Join(windowErr, prefetchErr); err != nil {
		return err
	}
	if has(frame, wire.HeaderWindowBytes) {
		sub.consumer.SetWindowBytes(window)
	}
	if prefetch > 0 {
		sub.consumer.SetPrefetch(min(int(prefetch), topicPrefetch))
	}
	return nil
}

// lastSeen is the last delivery that a leaving client's program saw. Unless the
// client says, that is the last one sent.
func lastSeen(frame *wire.Frame) uint64 {
	id, stated := frame.Lookup(wire.HeaderLastSeen)
	if stated && id == "" {
		return core.SeenNone
	}
	if _, seq, ok := parseAckID(id); ok {
		return seq
	}
	return core.SeenAll
}
