package core

import (
	"fmt"
	"math"
	"slices"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/internal/selector"
)

// ConsumerOptions says what a consumer wants.
type ConsumerOptions struct {
	// ID is for advisories; the Core makes one up if it is zero.
	ID message.ConsumerID
	// Destination may be a wildcard, a composite or both.
	Destination address.Address
	Selector    string
	// Prefetch is how many messages it may hold unacknowledged. With 0 it gets
	// only what Pull and Allow ask for.
	Prefetch int
	// WindowBytes, if positive, stops its prefetch once it holds so many bytes.
	WindowBytes int64
	// DefaultPrefetch says that the client did not choose it, so a policy may.
	DefaultPrefetch bool
	// Subscription names a durable subscription of the connection's client id.
	Subscription string
	// PersistentOnlyOffline keeps non-persistent messages out of a new durable
	// subscription while it has no consumer.
	PersistentOnlyOffline bool
	Browse                bool
	NoLocal               bool
	Exclusive             bool
	// Retroactive starts a new subscription with its topics' history or retained messages.
	Retroactive bool
	Priority    int
	// PendingLimit is as in policy.Destination; the smaller applies.
	PendingLimit int
	// Remote is set for a network link's consumer.
	Remote *Remote
	// Attachment is the adapter's own.
	Attachment any
}

// The arguments of Close, beside the Seq of the last message that the application saw.
const (
	SeenNone uint64 = 0
	SeenAll  uint64 = math.MaxUint64
)

// Consumer receives messages on a connection.
type Consumer struct {
	// Fixed by Subscribe.
	conn *Conn
	// who and connection are the conn's, which a later Login may replace during a scan.
	who        Identity
	connection string
	options    ConsumerOptions
	number     int64
	parts      []address.Address
	selector   *selector.Selector
	// filters says that it may refuse a message; guarded, that permission is one reason.
	filters, guarded bool
	interest

	readers []*reader
	// own is the backlog that a browser is fed through.
	own *backlog

	credit
	unacked unacked
	// settled counts the deliveries that have left unacked, of which lastSettled was made last.
	settled     uint64
	lastSettled slot
	// progressAt is the last settlement, or the delivery that found it holding nothing, in Unix ms.
	progressAt int64

	isolation, silence alarm
	// batches says that it did not acknowledge a suspect by itself.
	batches bool

	reportedSlow, closed bool
	// dismissed is why the Core closed it, if it did.
	dismissed error
}

// Subscribe starts a consumer. Its first deliveries may be in the outbox on
// return. For a durable subscription or a new queue, Confirm says when it is stored.
func (conn *Conn) Subscribe(options ConsumerOptions) (*Consumer, error) {
	consumer := &Consumer{conn: conn, options: options, credit: credit{prefetch: max(options.Prefetch, 0)}}
	var err error
	consumer.parts, err = checkedParts(options.Destination)
	if err != nil {
		return nil, err
	}
	consumer.selector, err = selector.Compile(options.Selector)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrSelector, err)
	}
	if err := conn.change(consumer.startAndReview); err != nil {
		return nil, err
	}
	return consumer, nil
}

// selects reads only what Subscribe fixed, so it needs no lock.
func (consumer *Consumer) selects(m *message.Message) bool {
	return consumer.mayHave(m) && consumer.selector.Matches(m)
}

func (consumer *Consumer) selectsEntry(e *entry) bool {
	// A subscription has tried its selector already, when the message was published.
	return consumer.mayHave(e.msg) && (e.lane.backlog.destination == nil || consumer.selector.Matches(e))
}

func (consumer *Consumer) mayHave(m *message.Message) bool {
	return (!consumer.options.NoLocal || m.ID.Producer.Connection != consumer.connection) && (!consumer.guarded || may(consumer.who, Read, m.Destination))
}

// Attachment returns what ConsumerOptions gave.
func (consumer *Consumer) Attachment() any { return consumer.options.Attachment }

// Close ends the consumer and gives back what it holds. The messages that the
// application saw, up to the Seq lastSeen in the order of delivery, have their
// delivery count raised. SeenAll says that it may have seen any.
// Acknowledgements in an open
// transaction stay with it.
func (consumer *Consumer) Close(lastSeen uint64) {
	_ = consumer.conn.change(func() error { // its connection has closed it otherwise
		consumer.close(lastSeen, false)
		return nil
	})
}

// dismiss closes a consumer from the broker's side.
func (consumer *Consumer) dismiss(cause error) {
	consumer.dismissed = cause
	consumer.close(SeenAll, false)
	consumer.conn.emit(Event{Kind: ConsumerClosed, Consumer: consumer, Err: cause})
}

func (consumer *Consumer) stats() ConsumerStats {
	s := ConsumerStats{ConsumerFacts: *consumer.facts(), InFlight: consumer.unacked.len, Settled: consumer.settled}
	s.Delivered = s.Settled + uint64(s.InFlight)
	for _, r := range consumer.readers {
		s.Waiting += r.backlog.undelivered()
	}
	s.SilentSince = consumer.silentSince()
	s.Stuck = !s.SilentSince.IsZero() && consumer.conn.core.now()-consumer.progressAt >= stuckAfter.Milliseconds()
	s.Slow = s.Stuck || consumer.isSlow() || consumer.starved && s.Waiting > 0
	return s
}

func (consumer *Consumer) close(lastSeen uint64, crashed bool) {
	if consumer.closed {
		return
	}
	conn := consumer.conn
	consumer.closed, conn.stale, conn.core.changed = true, true, true
	delete(conn.consumers, consumer)
	consumer.pull.cancel()
	consumer.isolation.cancel()
	consumer.silence.cancel()

	readers := slices.Clone(consumer.readers)
	for _, r := range slices.Backward(readers) {
		r.detach()
	}
	consumer.atCredit = fifo[*reader]{}
	if consumer.own != nil {
		consumer.own.destroy()
	}
	consumer.unregister()
	consumer.logPurge()
	consumer.leave(readers, lastSeen, crashed)
	consumer.advise(true)
}
