package stomp

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"

	wire "github.com/petrel/petrel/internal/wire/stomp"
	"github.com/petrel/petrel/jms/driver"
)

const (
	// rabbitQueuePrefix reaches a queue of RabbitMQ's without declaring it.
	rabbitQueuePrefix = "/amq/queue/"
	// rabbitTimeToLive is RabbitMQ's header for a time to live in milliseconds.
	rabbitTimeToLive = "expiration"
)

// rabbitPattern writes ActiveMQ's wildcards as RabbitMQ's, which only topics have.
func rabbitPattern(p path, kind driver.DestinationKind) (path, error) {
	segments := strings.Split(p.name, ".")
	for i, segment := range segments {
		if (segment == "*" || segment == ">") && kind != driver.Topic {
			return path{}, fmt.Errorf("%w: RabbitMQ has no wildcards for queues", driver.ErrUnsupported)
		}
		if segment == ">" {
			segments[i] = "#"
		}
	}
	return path{p.prefix, strings.Join(segments, ".")}, nil
}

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
