package jms

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/petrel/petrel/internal/wellknown"
	"github.com/petrel/petrel/jms/driver"
)

// ReplayDeadLetters moves each message of a dead-letter queue back to the queue
// or durable subscription where it failed, and returns how many it moved. A
// [Selector] picks some of them. Each moves in one step, so none is lost or
// doubled. It keeps its [Message.OriginalID], and has all its tries again.
//
// A dead letter that cannot be returned there stays, and the log says why: its
// origin is unknown or gone, or is a subscription, which only Petrel's broker
// can reach without reaching the topic's other subscribers.
func (c *Connection) ReplayDeadLetters(ctx context.Context, queue Destination, opts ...ConsumerOption) (moved int, err error) {
	settings, err := c.factory.consumerSettings(defaultSettings().consumer, queue, opts)
	if err != nil {
		return 0, err
	}
	if !queue.IsQueue() {
		return 0, fmt.Errorf("%w: dead letters are replayed from a queue, not from %s", ErrInvalidDestination, queue)
	}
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
	r := replayer{met: map[failedDelivery]struct{}{}}
	r.producer, err = moving.NewProducer(ctx, Destination{}, Persistent(true), TimeToLive(0))
	if err != nil {
		return 0, err
	}
	r.consumer, err = reading.subscribe(ctx, queue, settings)
	if err != nil {
		return 0, err
	}
	for err == nil {
		err = r.moveBatch(ctx)
	}
	if errors.Is(err, ErrNoMessage) {
		return r.moved, nil
	}
	return r.moved, fmt.Errorf("replay %s: %w", queue, err)
}

// replayer is one call of ReplayDeadLetters. What it does not move it leaves
// unacknowledged, so the broker has that back when the consumer closes.
type replayer struct {
	consumer *Consumer
	producer *Producer // transacted
	// met keeps a message that fails again at once from being replayed for ever.
	met   map[failedDelivery]struct{}
	moved int
}

// failedDelivery tells apart the dead letters of one message, which may have failed in several places.
type failedDelivery struct {
	id                     string
	origin                 Destination
	clientID, subscription string
}

func failedDeliveryOf(m *Message) failedDelivery {
	f := failedDelivery{id: m.OriginalID(), origin: m.OriginalDestination}
	f.clientID, _ = m.Properties.String(wellknown.OriginalClientID)
	f.subscription, _ = m.Properties.String(wellknown.OriginalSubscription)
	return f
}

// unreachable says why no broker could return the message to where it failed, or is nil.
func (f failedDelivery) unreachable() error {
	switch {
	case f.origin.IsZero():
		return errors.New("its origin is unknown")
	case f.origin.IsTemporary():
		return fmt.Errorf("its origin %s was temporary", f.origin)
	case strings.Contains(f.origin.Name(), ","):
		return fmt.Errorf("its origin %s is several destinations", f.origin)
	case f.origin.IsTopic() && f.subscription == "":
		return fmt.Errorf("it does not name the durable subscription to %s that failed, and the topic would give it to every subscriber", f.origin)
	}
	return nil
}

// moveBatch returns ErrNoMessage when no dead letter is left.
func (r *replayer) moveBatch(ctx context.Context) error {
	m, err := r.consumer.receiveUnlessEmpty(ctx)
	if err != nil {
		return err
	}
	link := m.delivery.sub.link
	var batch []*Message
	for ; m != nil; m = r.consumer.Poll() {
		if r.admit(m) {
			batch = append(batch, m)
		}
		if len(batch) == adminBatch {
			break
		}
	}
	if driver.Extended(link.conn) {
		return r.moveAtBroker(ctx, link, batch)
	}
	return r.sendCopies(ctx, batch)
}

// admit reports whether to try to move m.
func (r *replayer) admit(m *Message) bool {
	failed := failedDeliveryOf(m)
	if err := failed.unreachable(); err != nil {
		r.leave(m, err)
		return false
	}
	if _, again := r.met[failed]; again {
		r.leave(m, errors.New("it has been replayed once, and is a dead letter again"))
		return false
	}
	r.met[failed] = struct{}{}
	return true
}

func (r *replayer) leave(m *Message, why error) {
	c := r.consumer
	c.conn.log.Warn("a dead letter was not replayed, and stays", "message", m.ID, "error", why)
	m.release()
	c.mu.Lock()
	defer c.mu.Unlock()
	m.delivery.body = Body{} // a whole queue of them may wait here
}

// replayAnswer is the [driver.Receipt] of one replay.
type replayAnswer chan error

func (a replayAnswer) Confirm(err error) { a <- err }

// moveAtBroker has Petrel's broker return each message, which arrived on l.
func (r *replayer) moveAtBroker(ctx context.Context, l *link, batch []*Message) error {
	answers := make([]replayAnswer, len(batch))
	for i, m := range batch {
		answers[i] = make(replayAnswer, 1)
		if err := r.askBroker(l, m.delivery, answers[i]); err != nil {
			return err
		}
	}
	for i, m := range batch {
		select {
		case refusal := <-answers[i]:
			if errors.Is(refusal, ErrConnectionLost) {
				return refusal
			}
			if refusal != nil {
				r.leave(m, refusal)
				continue
			}
		case <-l.done:
			return l.err
		case <-ctx.Done():
			return ctx.Err()
		}
		r.moved++
		r.consumer.mu.Lock()
		m.delivery.sub.remove(m.delivery)
		r.consumer.mu.Unlock()
	}
	return nil
}

func (r *replayer) askBroker(l *link, d *delivery, answer replayAnswer) error {
	r.consumer.mu.Lock()
	defer r.consumer.mu.Unlock()
	if err := r.consumer.checkHandedOutLocked(d); err != nil {
		return err
	}
	if d.sub.link != l {
		return l.err
	}
	return d.sub.handle.(driver.ExtendedConsumer).Replay(d.tag, answer)
}

// sendCopies moves the messages in a transaction, which any broker can do.
func (r *replayer) sendCopies(ctx context.Context, batch []*Message) error {
	session, sent := r.producer.session, 0
	for _, m := range batch {
		if m.OriginalDestination.IsTopic() {
			r.leave(m, fmt.Errorf("this broker cannot send to one subscription of %s alone", m.OriginalDestination))
			continue
		}
		again := m.CloneWithID()
		for _, name := range deadLetterProperties {
			delete(again.Properties, name)
		}
		_, err := r.producer.SendTo(ctx, m.OriginalDestination, again, Priority(m.Priority))
		if isAny(err, ErrInvalidMessage, ErrInvalidDestination, ErrTooLarge) {
			r.leave(m, err)
			continue
		}
		if err == nil {
			err = session.Acknowledge(m)
		}
		if err != nil {
			return err
		}
		sent++
	}
	if err := session.Commit(ctx); err != nil {
		return err
	}
	r.moved += sent
	return nil
}
