package jms

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/petrel/petrel/jms/driver"
)

// Commit makes the transaction's sends and receives take effect, and starts the
// next. The session stays usable whatever the result:
//
//   - [ErrRolledBack]: nothing took effect, and the messages will come again.
//   - [ErrOutcomeUnknown]: the commit left, and then the connection failed or
//     ctx ended. Either all of it took effect or none.
//   - ctx's error alone: nothing was tried, and the transaction is still open.
func (s *Session) Commit(ctx context.Context) error {
	if err := cmp.Or(s.checkTransacted("Commit"), ctx.Err()); err != nil {
		return err
	}
	if err := s.txLock.Lock(ctx); err != nil {
		return err
	}
	defer s.txLock.Unlock()
	received := s.takeReceived()
	err := s.acknowledgeInTransaction(received)
	tx, l := s.tx, s.txLink
	s.tx, s.txLink = 0, nil
	switch {
	case err != nil:
		s.abort(ctx, tx, l)
		if !errors.Is(err, ErrRolledBack) {
			err = fmt.Errorf("%w: %w", ErrRolledBack, err)
		}
	case l != nil && l.isLost():
		err = fmt.Errorf("%w: %w", ErrRolledBack, l.err)
	case l != nil:
		err = s.commitOn(ctx, tx, l)
	}
	cause := err
	if isAny(err, ErrConnectionLost, ErrOutcomeUnknown) {
		cause = uncounted{err}
	}
	for consumer, deliveries := range received {
		if err == nil {
			consumer.committed(deliveries)
		} else {
			consumer.rolledBack(s, deliveries, cause)
		}
	}
	s.finishClosing(ctx)
	return err
}

func (s *Session) commitOn(ctx context.Context, tx driver.TxID, l *link) error {
	err := l.conn.Commit(ctx, tx)
	switch {
	case err == nil || errors.Is(err, ErrRolledBack):
		return err
	case errors.Is(err, ErrConnectionLost):
		l.Closed(err)
	case ctx.Err() != nil:
		// Only the broker knows which deliveries are now settled, and a new
		// subscription is the one way to hear it.
		s.loseConsumersInDoubt(err)
	default:
		s.abort(ctx, tx, l)
		return fmt.Errorf("%w: %w", ErrRolledBack, err)
	}
	return fmt.Errorf("commit: %w: %w", ErrOutcomeUnknown, err)
}

func (s *Session) loseConsumersInDoubt(cause error) {
	_, consumers := s.conn.children()
	for _, consumer := range consumers {
		consumer.resubscribeIfCommitting(cause)
	}
}

// acknowledgeInTransaction sends the acknowledgements that were kept for the commit.
func (s *Session) acknowledgeInTransaction(received map[*Consumer][]*delivery) error {
	for consumer, deliveries := range received {
		if err := consumer.commit(deliveries, s.join); err != nil {
			return err
		}
	}
	return nil
}

// Rollback discards the transaction's sends, and hands out its messages again
// by their consumers' [RedeliveryPolicy]. It counts against every one of them.
func (s *Session) Rollback(ctx context.Context) error { return s.RollbackCause(ctx, nil) }

// RollbackCause is [Session.Rollback] with the cause to record on any message
// that it dead-letters.
func (s *Session) RollbackCause(ctx context.Context, cause error) error {
	if err := s.checkTransacted("Rollback"); err != nil {
		return err
	}
	return s.rollback(ctx, cause)
}

func (s *Session) rollback(ctx context.Context, cause error) error {
	if err := s.txLock.Lock(ctx); err != nil {
		return err
	}
	defer s.txLock.Unlock()
	// Its id is never used again, so the transaction cannot commit even if the
	// broker does not hear of this.
	s.abort(ctx, s.tx, s.txLink)
	s.tx, s.txLink = 0, nil
	for consumer, deliveries := range s.takeReceived() {
		consumer.rolledBack(s, deliveries, cause)
	}
	s.finishClosing(ctx)
	return nil
}

func (s *Session) abort(ctx context.Context, tx driver.TxID, l *link) {
	if l == nil || l.isLost() {
		return
	}
	if err := l.conn.Rollback(ctx, tx); err != nil {
		s.conn.log.Debug("the broker did not confirm a rollback", "error", err)
	}
}

// Acknowledge adds to this session's transaction a message that came from an
// [IndividualAcknowledge] consumer on the same connection. Commit consumes it.
// After a rollback it is simply unacknowledged again. This is how several
// transacted workers share one consumer. On a container's message it does nothing.
func (s *Session) Acknowledge(m *Message) error { return s.acknowledge(m, nil) }

// acknowledge does nothing unless by is the owner of m's consumer, or both are nil.
func (s *Session) acknowledge(m *Message, by *owner) error {
	if err := s.checkTransacted("Session.Acknowledge"); err != nil {
		return err
	}
	d := m.delivery
	if d == nil {
		return errNotReceived
	}
	consumer := d.sub.consumer
	if consumer.session == s {
		return nil
	}
	if consumer.session.mode != IndividualAcknowledge || consumer.conn != s.conn {
		return fmt.Errorf("%w: the message must come from an individual-acknowledge session of the same connection", ErrWrongMode)
	}
	consumer.mu.Lock()
	defer consumer.mu.Unlock()
	if consumer.owner != by {
		return nil
	}
	if d.state != handedOut {
		return ErrSettled
	}
	s.addReceived(d)
	if consumer.staleLocked(d) {
		return fmt.Errorf("%w: %w", ErrRolledBack, errStale)
	}
	return nil
}

// hasWork reports whether the session's transaction has sent or received anything.
func (s *Session) hasWork() bool {
	if s.mode != Transacted || s.txLock.Lock(s.conn.life) != nil {
		return s.mode == Transacted
	}
	defer s.txLock.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.txLink != nil || len(s.received) > 0
}

func (s *Session) checkTransacted(call string) error {
	if s.mode != Transacted {
		return fmt.Errorf("%w: %s needs a transacted session, and this one is %s", ErrWrongMode, call, s.mode)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return errSessionClosed
	}
	return nil
}

// join returns the transaction for work on l, beginning one if need be. The
// caller holds txLock.
func (s *Session) join(l *link) (driver.TxID, error) {
	if s.txLink == nil {
		tx := driver.TxID(s.conn.serial.Add(1))
		if err := l.conn.Begin(tx); err != nil {
			return 0, err
		}
		s.tx, s.txLink = tx, l
	}
	if s.txLink != l {
		return 0, fmt.Errorf("%w, so call Rollback and start again: %w", ErrRolledBack, ErrConnectionLost)
	}
	return s.tx, nil
}

// postponeClose keeps a closed consumer at the broker if the transaction holds any of
// its messages, and reports whether it does.
func (s *Session) postponeClose(c *Consumer) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mode != Transacted || !slices.ContainsFunc(s.received, func(d *delivery) bool { return d.sub.consumer == c }) {
		return false
	}
	s.closing = append(s.closing, c)
	return true
}

func (s *Session) finishClosing(ctx context.Context) {
	s.mu.Lock()
	closing := s.closing
	s.closing = nil
	s.mu.Unlock()
	for _, c := range closing {
		if err := c.leave(ctx); err != nil {
			s.conn.report(err)
		}
	}
}

// commit acknowledges deliveries within a transaction. They stay unsettled here
// until the outcome is known.
func (c *Consumer) commit(deliveries []*delivery, join func(*link) (driver.TxID, error)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var sub *subscription
	for _, d := range deliveries {
		switch {
		case d.state != handedOut:
		case d.sub.alive():
			sub = d.sub
		case c.staleLocked(d):
			return errStale
		}
	}
	if sub == nil {
		return nil
	}
	tx, err := join(sub.link)
	if err != nil {
		return err
	}
	count := 0
	for _, d := range deliveries {
		if d.state == handedOut && d.sub == sub {
			d.state = marked
			count++
		}
	}
	sub.eachRun(marked, count, func(run []*delivery) {
		for _, d := range run {
			d.state = committing
		}
		err = cmp.Or(err, sub.send(driver.Ack{Kind: driver.Consumed, Tx: tx}, run))
	})
	return err
}

func (c *Consumer) committed(deliveries []*delivery) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, d := range deliveries {
		if d.state == committing || d.state == handedOut {
			d.sub.removeCredit(d)
			d.sub.remove(d)
		}
	}
}

// rolledBack redelivers those of s's deliveries that are its own.
func (c *Consumer) rolledBack(s *Session, deliveries []*delivery, cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, d := range deliveries {
		if d.state == committing {
			d.state = handedOut
		}
	}
	if c.session == s {
		c.redeliverLocked(deliveries, cause)
	}
}

// resubscribeIfCommitting drops a subscription that has deliveries in a commit
// whose answer nobody waits for.
func (c *Consumer) resubscribeIfCommitting(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sub == nil {
		return
	}
	for d := c.sub.first; d != nil; d = d.next {
		if d.state == committing {
			c.renewLocked(c.sub, fmt.Errorf("a commit is in doubt: %w", cause))
			return
		}
	}
}
