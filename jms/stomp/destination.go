package stomp

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	wire "github.com/petrel/petrel/internal/wire/stomp"
	"github.com/petrel/petrel/jms/driver"
)

var destinationPrefixes = []struct {
	prefix string
	kind   driver.DestinationKind
}{
	{wire.QueuePrefix, driver.Queue},
	{wire.TopicPrefix, driver.Topic},
	{wire.TempQueuePrefix, driver.TempQueue},
	{wire.TempTopicPrefix, driver.TempTopic},
	{wire.RemoteTempQueuePrefix, driver.TempQueue},
	{wire.RemoteTempTopicPrefix, driver.TempTopic},
	{rabbitQueuePrefix, driver.TempQueue},
	{"/reply-queue/", driver.TempQueue},
	{artemisQueuePrefix, driver.Queue},
	{artemisTopicPrefix, driver.Topic},
}

// parseDestination takes a name with no known prefix for a queue, as ActiveMQ does.
func parseDestination(text string) driver.Destination {
	for _, known := range destinationPrefixes {
		if name, found := strings.CutPrefix(text, known.prefix); found {
			return driver.Destination{Kind: known.kind, Name: name}
		}
	}
	if text == "" {
		return driver.Destination{}
	}
	return driver.Destination{Kind: driver.Queue, Name: text}
}

// path is a destination header's value, in two pieces to spare joining them.
type path struct{ prefix, name string }

func (p path) String() string { return p.prefix + p.name }

func (c *conn) pathOf(d driver.Destination) (path, error) {
	switch {
	case strings.IndexByte(d.Name, 0) >= 0:
		return path{}, fmt.Errorf("%w: STOMP cannot carry the NUL in %q", driver.ErrInvalidDestination, d.Name)
	case strings.IndexByte(d.Name, ',') >= 0:
		return c.compositePath(d)
	case c.dialect == artemis: // A prefix would become part of the address.
		return path{name: d.Name}, nil
	case d.Kind == driver.Queue:
		return path{wire.QueuePrefix, d.Name}, nil
	case d.Kind == driver.Topic:
		return path{wire.TopicPrefix, d.Name}, nil
	default:
		return c.temporaryPath(d)
	}
}

func (c *conn) compositePath(d driver.Destination) (path, error) {
	if err := c.require(driver.CompositeDestinations); err != nil {
		return path{}, err
	}
	kinds := map[string]driver.DestinationKind{
		"queue": driver.Queue, "topic": driver.Topic, "temp-queue": driver.TempQueue, "temp-topic": driver.TempTopic,
	}
	parts := strings.Split(d.Name, ",")
	for i, name := range parts {
		part := driver.Destination{Kind: d.Kind, Name: strings.TrimSpace(name)}
		if scheme, rest, found := strings.Cut(part.Name, "://"); found && kinds[scheme] != 0 {
			part = driver.Destination{Kind: kinds[scheme], Name: rest}
		}
		p, err := c.pathOf(part)
		if err != nil {
			return path{}, err
		}
		parts[i] = p.String()
	}
	return path{name: strings.Join(parts, ",")}, nil
}

func (c *conn) temporaryPath(d driver.Destination) (path, error) {
	c.mu.Lock()
	alive, own := c.temporaries[d]
	c.mu.Unlock()
	switch {
	case own && !alive:
		return path{}, fmt.Errorf("%w: %s was deleted", driver.ErrInvalidDestination, d.Name)
	case c.dialect == rabbitMQ && d.Kind == driver.TempTopic: // A topic is only a routing key.
		return path{wire.TopicPrefix, d.Name}, nil
	case c.dialect == rabbitMQ:
		return path{rabbitQueuePrefix, d.Name}, nil
	case own && d.Kind == driver.TempQueue:
		return path{wire.TempQueuePrefix, d.Name}, nil
	case own:
		return path{wire.TempTopicPrefix, d.Name}, nil
	case d.Kind == driver.TempQueue:
		return path{wire.RemoteTempQueuePrefix, d.Name}, nil
	default:
		return path{wire.RemoteTempTopicPrefix, d.Name}, nil
	}
}

// CreateTemporary subscribes for a moment, because a broker makes a temporary
// destination on its first use.
func (c *conn) CreateTemporary(ctx context.Context, d driver.Destination) error {
	if err := c.require(driver.TemporaryDestinations); err != nil {
		return err
	}
	c.mu.Lock()
	c.temporaries[d] = true
	c.mu.Unlock()
	p, err := c.pathOf(d)
	if err != nil || p.prefix == wire.TopicPrefix {
		return err
	}
	id := header(wire.HeaderID, strconv.FormatInt(c.lastID.Add(1), 10))
	headers := []wire.Header{id, header(wire.HeaderAck, wire.AckIndividual)}
	if c.dialect == rabbitMQ {
		// An exclusive queue ends with its connection.
		p.prefix = wire.QueuePrefix
		headers = append(headers, header("exclusive", "true"), header("durable", "false"), header("auto-delete", "false"))
	}
	if err := c.request(ctx, wire.Subscribe, append(headers, header(wire.HeaderDestination, p.String()))...); err != nil {
		return err
	}
	return c.request(ctx, wire.Unsubscribe, id)
}

// DeleteDestination has a frame only on Petrel. Other brokers keep the
// destination until the connection ends, though this one no longer uses it.
func (c *conn) DeleteDestination(ctx context.Context, d driver.Destination) error {
	p, err := c.pathOf(d)
	if err != nil {
		return err
	}
	if c.petrel {
		if err := c.request(ctx, wire.Unsubscribe, header(wire.HeaderDeleteTemporary, p.String())); err != nil {
			return err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.temporaries[d] {
		return fmt.Errorf("%w: %s belongs to another connection", driver.ErrInvalidDestination, d.Name)
	}
	if c.petrel {
		delete(c.temporaries, d)
	} else {
		c.temporaries[d] = false
	}
	return nil
}
