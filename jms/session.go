package jms

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/petrel/petrel/internal/ctxsync"
	"github.com/petrel/petrel/jms/driver"
)

// AckMode says when a session's messages count as consumed.
type AckMode uint8

const (
	// AutoAcknowledge consumes a message as Receive returns it, or once a
	// listener has returned nil.
	AutoAcknowledge AckMode = iota
	// ClientAcknowledge consumes all that the session has handed out when any
	// one of them is acknowledged.
	ClientAcknowledge
	// DupsOKAcknowledge is AutoAcknowledge with acknowledgements sent in batches.
	DupsOKAcknowledge
	// IndividualAcknowledge consumes each message when it is acknowledged, in any order.
	IndividualAcknowledge
	// Transacted makes sends and receives take effect together, at Commit.
	Transacted
)

var ackModeNames = [...]string{"auto", "client", "dups-ok", "individual", "transacted"}

func (m AckMode) String() string {
	if m > Transacted {
		return fmt.Sprintf("AckMode(%d)", m)
	}
	return ackModeNames[m]
}

// Session groups producers and consumers under one acknowledgement mode.
// Goroutines may share one, and then share its transaction too.
type Session struct {
	conn *Connection
	mode AckMode

	// txLock, in a transacted session, keeps a send from straddling a commit, and
	// guards tx and txLink.
	txLock ctxsync.Mutex
	tx     driver.TxID
	txLink *link

	// mu may be taken while a consumer's is held, never the reverse.
	mu     sync.Mutex
	closed bool
	parts  map[part]struct{}
	// received is what was handed out and awaits Acknowledge or Commit, in order.
	received []*delivery
	// closing consumers were closed while the transaction had messages of theirs.
	closing []*Consumer
}

// part is a producer or a consumer.
type part interface{ close(context.Context) error }

var errSessionClosed = fmt.Errorf("the session is %w", ErrClosed)

// NewSession returns a session. That costs no round trip.
func (c *Connection) NewSession(mode AckMode) (*Session, error) {
	if mode > Transacted {
		return nil, fmt.Errorf("%w: %v", ErrInvalidOption, mode)
	}
	if state, err := c.status(); state == Closed {
		return nil, err
	}
	s := &Session{conn: c, mode: mode, parts: map[part]struct{}{}}
	if mode == Transacted {
		if err := c.factory.require(Transactions); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Mode returns the session's acknowledgement mode.
func (s *Session) Mode() AckMode { return s.mode }

// Connection returns the connection that made the session.
func (s *Session) Connection() *Connection { return s.conn }

// Recover hands out again every message that is still unacknowledged, by its
// consumer's [RedeliveryPolicy]. A transacted session has Rollback instead.
func (s *Session) Recover() error { return s.recoverCause(nil) }

func (s *Session) recoverCause(cause error) error {
	if s.mode == Transacted {
		return fmt.Errorf("%w: use Rollback in a transacted session", ErrWrongMode)
	}
	s.mu.Lock()
	closed, parts := s.closed, slices.Collect(maps.Keys(s.parts))
	s.received = nil
	s.mu.Unlock()
	if closed {
		return errSessionClosed
	}
	for _, p := range parts {
		if consumer, ok := p.(*Consumer); ok {
			consumer.recover(cause)
		}
	}
	return nil
}

// Close rolls back the transaction, if any, and closes the session's producers
// and consumers.
func (s *Session) Close() error {
	ctx, cancel := s.conn.closeContext()
	defer cancel()
	s.mu.Lock()
	wasClosed, parts := s.closed, slices.Collect(maps.Keys(s.parts))
	s.closed = true
	s.mu.Unlock()
	if wasClosed {
		return nil
	}
	var errs []error
	for _, p := range parts {
		errs = append(errs, p.close(ctx))
	}
	if s.mode == Transacted {
		errs = append(errs, s.rollback(ctx, uncounted{errSessionClosed}))
	}
	return errors.Join(errs...)
}

// adopt makes p close with the session, or closes it if that has happened.
func (s *Session) adopt(p part) error {
	s.mu.Lock()
	closed := s.closed
	if !closed {
		s.parts[p] = struct{}{}
	}
	s.mu.Unlock()
	if !closed {
		return nil
	}
	ctx, cancel := s.conn.closeContext()
	defer cancel()
	return errors.Join(errSessionClosed, p.close(ctx))
}

func (s *Session) disown(p part) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.parts, p)
}

func (s *Session) addReceived(d *delivery) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.received = append(s.received, d)
}

// takeReceived returns what awaits Acknowledge or Commit, by consumer and in order.
func (s *Session) takeReceived() map[*Consumer][]*delivery {
	s.mu.Lock()
	received := s.received
	s.received = nil
	s.mu.Unlock()
	if len(received) == 0 {
		return nil
	}
	first := received[0].sub.consumer
	if !slices.ContainsFunc(received, func(d *delivery) bool { return d.sub.consumer != first }) {
		return map[*Consumer][]*delivery{first: received}
	}
	byConsumer := map[*Consumer][]*delivery{}
	for _, d := range received {
		byConsumer[d.sub.consumer] = append(byConsumer[d.sub.consumer], d)
	}
	return byConsumer
}

// acknowledgeReceived is ClientAcknowledge's one operation.
func (s *Session) acknowledgeReceived() error {
	var err error
	for consumer, deliveries := range s.takeReceived() {
		err = cmp.Or(err, consumer.acknowledge(deliveries))
	}
	return err
}
