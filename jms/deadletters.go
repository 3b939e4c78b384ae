package jms

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	replayBatch = 100
	// replayQuiet is how long a dead-letter queue must be silent to count as empty.
	replayQuiet = 500 * time.Millisecond
	// replayProperty marks a replayed message, so that one which fails again is
	// not picked up by the same run.
	replayProperty = "petrelReplay"
)

// ReplayDeadLetters moves the messages of a dead-letter queue back to where they
// were first sent, and returns how many it moved. A [Selector] picks some of
// them. Each moves in a transaction, so none is lost or doubled, and arrives as
// a new message. One that cannot be sent, because its origin is unknown or its
// content unreadable, is logged and stays.
func (c *Connection) ReplayDeadLetters(ctx context.Context, queue Destination, opts ...ConsumerOption) (moved int, err error) {
	settings, err := c.factory.consumerSettings(defaultSettings().consumer, queue, opts)
	if err != nil {
		return 0, err
	}
	if !queue.IsQueue() {
		return 0, fmt.Errorf("%w: dead letters are replayed from a queue, not from %s", ErrInvalidDestination, queue)
	}
	run := fmt.Sprintf("%s:%d", c.id, c.serial.Add(1))
	notReplayed := fmt.Sprintf("(%[1]s IS NULL OR %[1]s <> '%[2]s')", replayProperty, run)
	if settings.selector != "" {
		notReplayed += " AND (" + settings.selector + ")"
	}
	settings.selector = notReplayed

	reading, err := c.NewSession(IndividualAcknowledge)
	if err != nil {
		return 0, err
	}
	defer reading.Close()
	moving, err := c.NewSession(Transacted)
	if err != nil {
		return 0, err
	}
	defer moving.Close()
	producer, err := moving.NewProducer(ctx, Destination{}, Persistent(true), TimeToLive(0))
	if err != nil {
		return 0, err
	}
	consumer, err := reading.subscribe(ctx, queue, settings)
	if err != nil {
		return 0, err
	}
	for {
		m, err := consumer.receiveUnlessQuiet(ctx)
		if errors.Is(err, ErrNoMessage) {
			return moved, nil
		}
		batch := 0
		for ; err == nil && m != nil; m = consumer.Poll() {
			if err = replayOne(ctx, producer, m, run); isAny(err, ErrInvalidMessage, ErrInvalidDestination) {
				c.log.Warn("a dead letter cannot be replayed", "message", m.ID, "error", err)
				m.Release()
				err = nil
				continue
			}
			if batch++; batch == replayBatch {
				break
			}
		}
		if err == nil {
			err = moving.Commit(ctx)
		}
		if err != nil {
			return moved, fmt.Errorf("replay %s: %w", queue, err)
		}
		moved += batch
	}
}

func replayOne(ctx context.Context, p *Producer, m *Message, run string) error {
	if m.OriginalDestination.IsTemporary() {
		return fmt.Errorf("%w: its origin %s was temporary", ErrInvalidDestination, m.OriginalDestination)
	}
	for _, name := range []string{deadLetterCauseProperty, originProperty, "originalExpiration", "originalDeliveryMode"} {
		delete(m.Properties, name)
	}
	m.SetProperty(replayProperty, run)
	if _, err := p.SendTo(ctx, m.OriginalDestination, m.CloneWithID(), Priority(m.Priority)); err != nil {
		return err
	}
	return p.session.Acknowledge(m)
}

// receiveUnlessQuiet returns ErrNoMessage once a broker that answers has had
// time to send a message and has not.
func (c *Consumer) receiveUnlessQuiet(ctx context.Context) (*Message, error) {
	if m := c.Poll(); m != nil {
		return m, nil
	}
	if err := c.conn.Ping(ctx); err != nil {
		return nil, err
	}
	quiet, cancel := context.WithTimeout(ctx, replayQuiet)
	defer cancel()
	m, err := c.Receive(quiet)
	if !errors.Is(err, context.DeadlineExceeded) {
		return m, err
	}
	if err := c.conn.Ping(ctx); err != nil {
		return nil, err
	}
	return c.TryReceive(ctx)
}
