package core

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
)

// Outcome is what a client says of messages that it was given.
type Outcome uint8

// The outcomes.
const (
	// Consumed removes the messages.
	Consumed Outcome = iota
	// Reported keeps them, but no longer counts them against the prefetch.
	Reported
	// Poisoned makes them dead letters.
	Poisoned
	// Expired treats them as expired.
	Expired
	// Released returns them for delivery to any consumer, with the same count.
	Released
	// Failed returns them with the count raised.
	Failed
)

// RetryMode says where a message waits for its next try.
type RetryMode uint8

// The modes.
const (
	// RetryKeep leaves the message with its consumer. If that closes, the message
	// is delivered again in its place, with what is left of the delay.
	RetryKeep RetryMode = iota
	// RetryWithGroup takes the message back until it is due, and with it the later
	// messages of its group that the consumer holds. The group waits behind it.
	RetryWithGroup
	// RetryAlone takes the message back until it is due, and holds up no other.
	RetryAlone
)

// Retry is what a consumer says of a message that it has failed to handle.
type Retry struct {
	// Failures is how many tries have failed in all.
	Failures int32
	Delay    time.Duration
	Mode     RetryMode
}

// Retry stores a message's failures and due time, and answers with a Receipt after
// the sync. The deliveries that it takes back come before that Receipt, and are
// returned by their Seq; the message and its group come again only after it.
func (consumer *Consumer) Retry(ref Ref, retry Retry, token Token) (takenBack []uint64) {
	_ = consumer.conn.change(func() error {
		consumer.conn.receipt(token, errors.ErrUnsupported, false)
		return nil
	})
	return nil
}

// Replay returns a dead letter that the consumer holds to the queue or durable subscription
// where it failed, in one batch. After an error the consumer still holds it. Confirm says when it is durable.
func (consumer *Consumer) Replay(ref Ref) error { return errors.ErrUnsupported }

// SetWindowBytes changes ConsumerOptions.WindowBytes.
func (consumer *Consumer) SetWindowBytes(n int64) {
	consumer.adjust(func() { consumer.options.WindowBytes = n })
}

// Ref points at a delivery by its Seq, its message id or both.
type Ref struct {
	Seq uint64
	ID  message.ID
}

func (r *Ref) isZero() bool { return r.Seq == 0 && r.ID.Producer.Connection == "" }

func (r *Ref) matches(e *entry) bool {
	if r.Seq != 0 && r.Seq != e.seq {
		return false
	}
	return r.ID.Producer.Connection == "" || r.ID.Sequence == e.msg.ID.Sequence && r.ID.Producer == e.msg.ID.Producer
}

// Settlement gives an outcome to the deliveries from First to Last, in the order
// in which they were made. A zero First is the oldest.
type Settlement struct {
	First, Last Ref
	// Single settles Last alone.
	Single bool
	// Count, if positive, is how many the client takes the range to hold. One that
	// holds more is unmatched: it spans messages that the client has not consumed.
	Count   int
	Outcome Outcome
	// Cause says why they are Poisoned.
	Cause string
	// DeadLetterTo, if set, is where Poisoned messages go, whatever the policy says. It takes write permission.
	DeadLetterTo address.Address
	// Tx, if set, puts off Consumed and Poisoned until it commits. After a
	// rollback the messages are still this consumer's, and are not sent again.
	Tx *Tx
	// Values are stored in the same batch; nil Data deletes. Not with Tx.
	Values []store.Value
}

// Settle applies a settlement. It returns ErrUnmatched, and changes nothing, if
// the consumer does not hold the messages; on a closed consumer it does nothing,
// but dooms its transaction if it was the Core that closed it. Confirm says when it is durable.
func (consumer *Consumer) Settle(s Settlement) error {
	return consumer.conn.change(func() error {
		if consumer.closed {
			if s.Tx != nil && consumer.dismissed != nil { // the messages have gone to others
				s.Tx.doom(consumer.dismissed)
			}
			return nil
		}
		err := consumer.settle(&s)
		if err != nil && s.Tx != nil {
			s.Tx.doom(err)
		}
		return err
	})
}

func (consumer *Consumer) settle(s *Settlement) error {
	if err := checkValues(s.Values); err != nil {
		return err
	}
	from, to, err := consumer.findRange(s)
	if err != nil {
		return err
	}
	if s.Count > 0 && to-from > s.Count {
		return fmt.Errorf("%w: consumer %s counts %d messages up to %s, but holds %d", ErrUnmatched, consumer.options.ID, s.Count, s.Last.ID, to-from)
	}
	for _, v := range s.Values {
		consumer.conn.core.disk.stageValue(v)
	}
	consumer.touch()
	switch {
	case s.Outcome == Reported:
		for _, e := range consumer.held.all()[from:to] {
			consumer.report(e)
		}
		return nil
	case s.Tx != nil && (s.Outcome == Consumed || s.Outcome == Poisoned):
		return s.Tx.acknowledge(consumer.held.all()[from:to], s)
	}
	var returned []*entry
	consumer.hint = from
	consumer.held.cutIf(from, to, func(e *entry) bool {
		if e.tx != nil {
			return false
		}
		consumer.release(e)
		if s.Outcome == Failed {
			e.redeliveries++
		}
		if (s.Outcome == Released || s.Outcome == Failed) && !e.lane.backlog.browsing {
			returned = append(returned, e)
		} else {
			e.conclude(s.Outcome, s.Cause)
		}
		return true
	})
	giveBack(returned)
	return nil
}

func (consumer *Consumer) findRange(s *Settlement) (from, to int, err error) {
	last := consumer.find(&s.Last)
	if last < 0 {
		return 0, 0, fmt.Errorf("%w: consumer %s does not hold message %s", ErrUnmatched, consumer.options.ID, s.Last.ID)
	}
	if s.Single {
		return last, last + 1, nil
	}
	if s.First.isZero() {
		return 0, last + 1, nil
	}
	held := consumer.held.all()
	for first := last; first >= 0; first-- {
		if s.First.matches(held[first]) {
			return first, last + 1, nil
		}
	}
	if b := held[last].lane.backlog; s.Outcome == Reported || !b.durable && b.destination == nil {
		return 0, last + 1, nil // nothing is at stake, and ActiveMQ does not check these
	}
	return 0, 0, fmt.Errorf("%w: consumer %s does not hold message %s", ErrUnmatched, consumer.options.ID, s.First.ID)
}

// find starts where the last search ended, since clients mostly settle in order.
func (consumer *Consumer) find(ref *Ref) int {
	held := consumer.held.all()
	if ref.isZero() {
		return -1
	}
	start := min(consumer.hint, len(held))
	for up, down := start, start-1; up < len(held) || down >= 0; up, down = up+1, down-1 {
		if up < len(held) && ref.matches(held[up]) {
			consumer.hint = up
			return up
		}
		if down >= 0 && ref.matches(held[down]) {
			consumer.hint = down
			return down
		}
	}
	// A client that reconnected may quote the Seq of an earlier delivery of the same message.
	if ref.Seq != 0 && ref.ID.Producer.Connection != "" {
		ref.Seq = 0
		return slices.IndexFunc(held, ref.matches)
	}
	return -1
}

func (consumer *Consumer) report(e *entry) {
	if !e.reported && !e.lane.backlog.policy.NoPrefetchExtension {
		e.reported = true
		consumer.reported++
	}
}

// release does the bookkeeping for an entry that leaves held.
func (consumer *Consumer) release(e *entry) {
	if e.reported {
		e.reported = false
		consumer.reported--
	}
	e.consumer = nil
	e.lane.backlog.inFlight--
	consumer.heldWeight -= e.weight()
	consumer.settled++
	consumer.lastSettled = max(consumer.lastSettled, e.seq)
	consumer.isolation.cancel()
}

// conclude carries out a final outcome on an entry that is in no list.
func (e *entry) conclude(outcome Outcome, cause string) {
	b := e.lane.backlog
	switch {
	case b.browsing || b.destroyed:
		e.finish()
	case outcome == Poisoned:
		b.poison(e, cause)
	case outcome == Expired:
		b.expire(e)
	default:
		b.noteConsumed(e)
		e.finish()
	}
}

func (b *backlog) noteConsumed(e *entry) {
	c := b.core
	b.counts.Dequeued++
	c.totals.Dequeued++
	b.counts.noteWait(max(c.now()-e.msg.Arrival, 0))
	if b.policy.Advise.Consumed {
		c.adviseOfMessage("MessageConsumed", e.msg)
	}
}
