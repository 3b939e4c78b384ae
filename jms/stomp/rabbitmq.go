package stomp

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"regexp"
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

// closeAndRequeue ends a subscription and gives back what it held, which RabbitMQ
// would keep until the connection ends. RabbitMQ takes a NACK, and passes on a
// delivery that was under way, only for an id that is subscribed. So the write that
// ends the subscription also lends its id to a topic where nothing is ever published.
func (s *consumer) closeAndRequeue(ctx context.Context) error {
	c, id := s.conn, header(wire.HeaderID, s.id)
	leave := wire.Frame{Command: wire.Unsubscribe, Headers: []wire.Header{id}}
	lend := wire.Frame{Command: wire.Subscribe, Headers: []wire.Header{
		id, header(wire.HeaderAck, wire.AckIndividual), header(wire.HeaderDestination, wire.TopicPrefix+rand.Text()),
	}}
	err := c.postEncoded(func(buf []byte) ([]byte, error) { return lend.Append(leave.Append(buf, c.version), c.version), nil })
	if err != nil {
		return err
	}
	// RabbitMQ answers all the frames of one read before those deliveries, so only a second answer follows them.
	err = cmp.Or(c.Ping(ctx), c.Ping(ctx))
	c.mu.Lock()
	tags := slices.Collect(maps.Keys(s.held))
	c.mu.Unlock()
	// The tags differ only in a rising number, and this is their order.
	slices.SortFunc(tags, func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
	for _, tag := range tags {
		if err := c.post(wire.Nack, header(wire.HeaderID, tag), header("requeue", "true")); err != nil {
			return err
		}
	}
	return cmp.Or(err, c.request(ctx, wire.Unsubscribe, id))
}

var withheldDelivery = regexp.MustCompile(`^There is no current subscription with tag 'T_(\d+)'`)

// withheld reports whether an ERROR stands for a delivery that RabbitMQ had under way
// to a subscription which has ended. A topic's message goes with its subscription.
// A queue's is stranded, and only the end of the connection brings it back.
func (c *conn) withheld(frame *wire.Frame) (found, stranded bool) {
	match := withheldDelivery.FindSubmatch(frame.Body)
	if c.dialect != rabbitMQ || match == nil {
		return false, false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	sub := c.consumers[string(match[1])]
	return true, sub != nil && sub.held != nil
}
