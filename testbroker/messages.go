package testbroker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/petrel/petrel/codec"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

// Send sends v as a template would, and returns once the broker has it.
func (b *Broker) Send(to jms.Destination, v any, options ...template.SendOption) jms.SendResult {
	b.t.Helper()
	b.restartIfDue()
	ctx, cancel := b.deadline()
	defer cancel()
	sent, err := b.tmpl.Send(ctx, to, v, options...)
	b.must("Send to "+to.String(), err)
	return sent
}

// Peek returns, without taking them, the messages of a queue that are not yet
// acknowledged, or those of a topic since [Broker.Subscribe]. It does not wait.
func (b *Broker) Peek(d jms.Destination) []*jms.Message {
	b.t.Helper()
	b.restartIfDue()
	ctx, cancel := b.deadline()
	defer cancel()
	if d.IsTopic() {
		recording := b.recording(d)
		b.must("Peek at "+d.String(), b.topics.catchUp(ctx))
		return slices.Clone(recording.messages)
	}
	messages, err := b.browse(ctx, d, -1)
	b.must("Peek at "+d.String(), err)
	return messages
}

// Peek is [Broker.Peek] with each body decoded.
func Peek[T any](b *Broker, d jms.Destination) []T {
	b.t.Helper()
	var values []T
	for _, m := range b.Peek(d) {
		values = append(values, decode[T](b, m))
	}
	return values
}

// Receive waits for the next message of a queue, or of a topic since
// [Broker.Subscribe], and takes it.
func (b *Broker) Receive(d jms.Destination) *jms.Message {
	b.t.Helper()
	b.restartIfDue()
	ctx, cancel := b.deadline()
	defer cancel()
	var m *jms.Message
	var err error
	if d.IsTopic() {
		m, err = b.recording(d).take(ctx)
	} else {
		m, err = template.Receive[*jms.Message](ctx, b.tmpl, d)
	}
	if err != nil && ctx.Err() != nil {
		b.t.Fatalf("testbroker: waited %v for a message on %s", b.timeout, d)
	}
	b.must("Receive from "+d.String(), errors.Join(err, b.tmpl.Factory().Ping(ctx)))
	return m
}

// Receive is [Broker.Receive] with the body decoded.
func Receive[T any](b *Broker, d jms.Destination) T {
	b.t.Helper()
	return decode[T](b, b.Receive(d))
}

func decode[T any](b *Broker, m *jms.Message) T {
	b.t.Helper()
	v, err := codec.As[T](b.codec, m)
	b.must("message "+m.ID+" of "+m.Destination.String(), err)
	return v
}

// WaitForDeadLetter waits until [jms.DeadLetterQueue] holds a message that came
// from origin, and takes it. It does not move the clock.
func (b *Broker) WaitForDeadLetter(origin jms.Destination) *jms.Message {
	b.t.Helper()
	var dead *jms.Message
	b.wait("a dead letter from "+origin.String(), func(ctx context.Context) error {
		all, err := b.browse(ctx, jms.DeadLetterQueue, -1)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(all, func(m *jms.Message) bool { return matches(origin, addressOf(m.OriginalDestination)) })
		if i < 0 {
			return fmt.Errorf("none of the %[2]d messages in %[1]s is from there; a long retry delay needs Advance", jms.DeadLetterQueue, len(all))
		}
		byID := template.Selector("JMSMessageID = '" + strings.ReplaceAll(all[i].ID, "'", "''") + "'")
		dead, err = template.Receive[*jms.Message](ctx, b.tmpl, jms.DeadLetterQueue, byID)
		return errors.Join(err, b.tmpl.Factory().Ping(ctx))
	})
	return dead
}

// browse returns the first messages of a queue, or all if limit is negative.
func (b *Broker) browse(ctx context.Context, queue jms.Destination, limit int) ([]*jms.Message, error) {
	connection, err := b.tmpl.Factory().Shared(ctx, jms.ForReceiving)
	if err != nil {
		return nil, err
	}
	var messages []*jms.Message
	for m, err := range connection.Browse(ctx, queue) {
		if err != nil {
			return nil, err
		}
		messages = append(messages, m)
		if len(messages) == limit {
			break
		}
	}
	return messages, nil
}
