package jms

import (
	"context"
	"fmt"
)

// admin asks a broker about its jobs and counters, by messages to the destinations
// that it reserves for that. It has no state: a Connection's methods for these
// make one, and are all in the files named admin.
type admin struct{ conn *Connection }

// endOfAnswers is the type of the message that a connection sends itself.
const endOfAnswers = "petrel.end"

// inquire sends a request that the broker itself answers, and passes each
// answer to take for as long as that returns true.
//
// Such a broker gives any number of answers and no sign that it has finished.
// But it has queued them all by the time it confirms the request, so a message
// sent to the reply queue after that comes last.
func (a admin) inquire(ctx context.Context, to Destination, request *Message, take func(*Message) bool) error {
	ask := func(ctx context.Context, s *Session, replies Destination) error {
		request.ReplyTo = replies
		if err := command(ctx, s, to, request); err != nil {
			return err
		}
		return command(ctx, s, replies, &Message{Type: endOfAnswers})
	}
	return a.exchange(ctx, ask, func(m *Message) bool { return m.Type != endOfAnswers && take(m) })
}

// exchange makes a temporary queue, calls ask, and passes what comes to the queue
// to take for as long as that returns true.
func (a admin) exchange(ctx context.Context, ask func(context.Context, *Session, Destination) error, take func(*Message) bool) error {
	c := a.conn
	replies, err := c.NewTemporaryQueue(ctx)
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := c.closeContext()
		defer cancel()
		if err := c.DeleteDestination(ctx, replies); err != nil {
			c.log.Debug("a reply queue stays until the connection closes", "error", err)
		}
	}()
	session, err := c.NewSession(DupsOKAcknowledge)
	if err != nil {
		return err
	}
	defer session.Close()
	settings := defaultSettings().consumer
	settings.checkExpiry = false
	consumer, err := session.subscribe(ctx, replies, settings)
	if err != nil {
		return err
	}

	// The answers are lost with the link, so the inquiry must not outlive it.
	l, err := c.await(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// The request has its own goroutine: it is not confirmed while the answers fill the queue.
	go func() {
		if err := ask(ctx, session, replies); err != nil {
			cancel(err)
		}
		select {
		case <-l.done:
			cancel(l.err)
		case <-ctx.Done():
		}
	}()
	for m, err := range consumer.Messages(ctx) {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil || !take(m) {
			return err
		}
	}
	return nil
}

// command sends one message for the broker to act on, whatever the connection's
// defaults, and waits until it has.
func command(ctx context.Context, s *Session, to Destination, m *Message) error {
	p, err := s.NewProducer(ctx, Destination{}, Persistent(false), AlwaysSyncSend(true), Priority(defaultPriority), TimeToLive(0))
	if err != nil {
		return err
	}
	defer p.Close()
	if _, err := p.SendTo(ctx, to, m); err != nil {
		return fmt.Errorf("ask the broker: %w", err)
	}
	return nil
}
