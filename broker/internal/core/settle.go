package core

import (
	"fmt"
	"math"
	"strings"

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

// Ref points at a delivery by its Seq, its message id or both.
type Ref struct {
	Seq uint64
	ID  message.ID
}

func (r *Ref) isZero() bool { return r.Seq == 0 && r.ID.Producer.Connection == "" }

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
		err := consumer.unlockAndSettle(&s)
		if err != nil && s.Tx != nil {
			s.Tx.doom(err)
		}
		return err
	})
}

// unlockAndSettle releases the lock only between the slices of a long range.
func (consumer *Consumer) unlockAndSettle(s *Settlement) error {
	if err := checkValues(s.Values); err != nil {
		return err
	}
	first, last, err := consumer.findRange(s)
	if err != nil {
		return err
	}
	entries := func(yield func(*entry) bool) {
		for e := range consumer.unacked.from(first) {
			if e.slot > last || !yield(e) {
				return
			}
		}
	}
	if s.Count > 0 && last-first >= uint64(s.Count) {
		held := 0
		for range entries {
			held++
		}
		if held > s.Count {
			return fmt.Errorf("%w: consumer %s counts %d messages up to %s, but holds %d", ErrUnmatched, consumer.options.ID, s.Count, s.Last.ID, held)
		}
	}
	switch consumer.cutAcks(entries, s.Outcome) {
	case CutBefore:
		consumer.conn.evict(errCut)
		return nil
	case CutAfter:
		defer consumer.conn.evict(errCut)
	}
	for _, v := range s.Values {
		consumer.conn.core.disk.StageValue(v)
	}
	f := fate{outcome: s.Outcome}
	if s.Outcome == Poisoned {
		f.cause, f.to = strings.Clone(s.Cause[:min(len(s.Cause), maxCauseLength)]), consumer.conn.checkedDeadLetterQueue(s.DeadLetterTo)
	}
	if s.Tx != nil && (s.Outcome == Consumed || s.Outcome == Poisoned) {
		consumer.touch()
		return s.Tx.acknowledge(entries, f)
	}
	done := 0
	for e := range entries {
		switch {
		case s.Outcome == Reported:
			consumer.report(e)
		case e.tx != nil:
		case (s.Outcome == Released || s.Outcome == Failed) && !e.lane.backlog.browsing:
			consumer.release(e)
			if s.Outcome == Failed {
				e.setRedeliveries(e.redeliveries + 1)
			}
			e.makeReady()
		default:
			consumer.release(e)
			e.conclude(f)
		}
		done++
		// What goes back to its queue does so at once, since later messages could overtake the rest.
		if done%(4*turnSteps) == 0 && s.Outcome != Released && s.Outcome != Failed {
			c := consumer.conn.core
			consumer.touch()
			c.yieldLock()
			if err := c.unlockWhileStoresAreBusy(); err != nil {
				return err
			}
		}
	}
	consumer.touch()
	return nil
}

// findRange returns the numbers of the first and last slot that a settlement covers.
func (consumer *Consumer) findRange(s *Settlement) (first, last uint64, err error) {
	e := consumer.unacked.find(s.Last)
	switch {
	case e == nil:
		return 0, 0, consumer.errUnmatched(s.Last)
	case s.Single:
		return e.slot, e.slot, nil
	case s.First.isZero():
		return consumer.unacked.first().slot, e.slot, nil
	}
	if start := consumer.unacked.find(s.First); start != nil && start.slot <= e.slot {
		return start.slot, e.slot, nil
	}
	if b := e.lane.backlog; s.Outcome == Reported || !b.durable && b.destination == nil {
		return consumer.unacked.first().slot, e.slot, nil // nothing is at stake, and ActiveMQ does not check these
	}
	return 0, 0, consumer.errUnmatched(s.First)
}

func (consumer *Consumer) errUnmatched(ref Ref) error {
	return fmt.Errorf("%w: consumer %s does not hold message %s", ErrUnmatched, consumer.options.ID, ref.ID)
}

// holding returns the entry of a delivery that is the consumer's to settle.
func (consumer *Consumer) holding(ref Ref) (*entry, error) {
	e := consumer.unacked.find(ref)
	switch {
	case e == nil || e.lane.backlog.browsing:
		return nil, consumer.errUnmatched(ref)
	case e.tx != nil:
		return nil, fmt.Errorf("%w: the message has been acknowledged in one", ErrTransactionState)
	}
	return e, nil
}

func (consumer *Consumer) report(e *entry) {
	if !e.reported && !e.lane.backlog.policy.NoPrefetchExtension {
		e.reported = true
		consumer.reported++
		consumer.reportedBytes += e.size
	}
}

// release takes an entry from its consumer.
func (consumer *Consumer) release(e *entry) {
	if e.reported {
		e.reported = false
		consumer.reported--
		consumer.reportedBytes -= e.size
	}
	if e.slot > consumer.lastSettled.number {
		consumer.lastSettled = slot{number: e.slot, seq: consumer.unacked.seqOf(e)}
	}
	consumer.unacked.remove(e)
	e.setConsumer(nil)
	e.lane.backlog.inFlight--
	consumer.settled++
	consumer.progressAt = consumer.conn.core.now()
	consumer.isolation.cancel()
}

// setRedeliveries records that a consumer has, or may have, seen the message.
func (e *entry) setRedeliveries(count int32) {
	e.redeliveries = min(count, math.MaxInt32-2)
	e.lane.marks.seenTo = max(e.lane.marks.seenTo, e.seq)
}
