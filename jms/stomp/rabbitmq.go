package stomp

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strings"

	wire "github.com/petrel/petrel/internal/wire/stomp"
	"github.com/petrel/petrel/jms/driver"
)

const (
	// rabbitQueuePrefix reaches a queue of RabbitMQ's without declaring it.
	rabbitQueuePrefix = "/amq/queue/"
	// rabbitDefaultHost is the virtual host that RabbitMQ comes with.
	rabbitDefaultHost = "/"
	// maxDeclared bounds the queues that a connection remembers having declared.
	maxDeclared = 10_000
	// rabbitTimeToLive is RabbitMQ's header for a time to live in milliseconds.
	rabbitTimeToLive = "expiration"
)

// isUnknownVirtualHost recognises RabbitMQ's answer to a CONNECT with the URL's host in it.
func isUnknownVirtualHost(err error) bool {
	refusal, ok := errors.AsType[*driver.BrokerError](err)
	return ok && strings.Contains(refusal.Text, "Virtual host")
}

// declare makes sure that a queue exists, and returns the path that reaches it
// whatever its type. Only a /queue/ path declares one, and that ends the
// connection if the queue is there with other settings, as a quorum queue is.
// So the declaration has a connection of its own.
func (c *conn) declare(ctx context.Context, p path) (path, error) {
	if p.prefix != wire.QueuePrefix {
		return p, nil
	}
	c.mu.Lock()
	known := c.declared[p.name]
	c.mu.Unlock()
	if !known {
		if err := c.declareAside(ctx, p); err != nil {
			return path{}, err
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if len(c.declared) >= maxDeclared {
			clear(c.declared)
		}
		c.declared[p.name] = true
	}
	return path{rabbitQueuePrefix, p.name}, nil
}

// declareAside subscribes from an offset, which only a stream has. RabbitMQ declares
// the queue before it refuses that, so no message is touched.
func (c *conn) declareAside(ctx context.Context, p path) error {
	aside, err := c.another(ctx)
	if err != nil {
		return err
	}
	defer aside.hangUp()
	err = aside.request(ctx, wire.Subscribe, header(wire.HeaderID, "declare"), header(wire.HeaderAck, wire.AckIndividual),
		header(wire.HeaderDestination, p.String()), header("x-stream-offset", "next"))
	// Only a queue that exists can object to an argument.
	if err == nil || strings.Contains(err.Error(), "invalid arg 'x-stream-offset'") || strings.Contains(err.Error(), "inequivalent arg") {
		return nil
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if refusal := aside.refused.Load(); refusal != nil {
		return refusal
	}
	return err
}

// unheeded takes the events of a connection whose calls report all that matters.
type unheeded struct{}

func (unheeded) Failed(error)              {}
func (unheeded) Redirected([]string, bool) {}
func (unheeded) Closed(error)              {}

// requeue gives back what a closed consumer held, which RabbitMQ would keep
// until the connection ends. It takes a NACK only for an id that is subscribed,
// so the id is lent to a topic where nothing is ever published.
func (s *consumer) requeue(ctx context.Context) error {
	c := s.conn
	c.mu.Lock()
	tags := slices.Collect(maps.Keys(s.held))
	c.mu.Unlock()
	if len(tags) == 0 {
		return nil
	}
	id := header(wire.HeaderID, s.id)
	err := c.post(wire.Subscribe, id, header(wire.HeaderAck, wire.AckIndividual), header(wire.HeaderDestination, wire.TopicPrefix+rand.Text()))
	// The tags differ only in a rising number, and this is their order.
	slices.SortFunc(tags, func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
	for i := 0; i < len(tags) && err == nil; i++ {
		err = c.post(wire.Nack, header(wire.HeaderID, tags[i]), header("requeue", "true"))
	}
	if err != nil {
		return err
	}
	return c.request(ctx, wire.Unsubscribe, id)
}
