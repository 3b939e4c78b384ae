package jms

import (
	"cmp"
	"context"
	"fmt"

	"github.com/petrel/petrel/internal/wellknown"
)

// Counters are what a broker counts for one destination, or for all together.
type Counters struct {
	// Size is how many messages are held, those in flight included.
	Size                                    int64
	Enqueued, Dequeued, Dispatched, Expired int64
	InFlight                                int64
	Consumers, Producers                    int64
	MemoryUsage, MemoryLimit                int64
	// All has every figure that the broker gave, under ActiveMQ's names.
	All Properties
}

// DestinationStats describes one queue or topic.
type DestinationStats struct {
	Destination Destination
	Counters
}

// BrokerStats describes a whole broker.
type BrokerStats struct {
	Name string
	Counters
	StoreUsage, StoreLimit int64
	TempUsage, TempLimit   int64
}

// BrokerStatistics asks the broker for its totals. ActiveMQ answers only with
// its statisticsBrokerPlugin; without that the error is [ErrUnsupported].
func (c *Connection) BrokerStatistics(ctx context.Context) (BrokerStats, error) {
	answers, err := admin{c}.statistics(ctx, Topic(wellknown.StatisticsPrefix+"Broker"))
	if err != nil {
		return BrokerStats{}, err
	}
	if len(answers) == 0 {
		return BrokerStats{}, fmt.Errorf("%w: the broker gives no statistics; it needs the statisticsBrokerPlugin", ErrUnsupported)
	}
	all := answers[0]
	name, _ := all.String("brokerName")
	return BrokerStats{
		Name: name, Counters: countersFrom(all),
		StoreUsage: count(all, "storeUsage"), StoreLimit: count(all, "storeLimit"),
		TempUsage: count(all, "tempUsage"), TempLimit: count(all, "tempLimit"),
	}, nil
}

// DestinationStatistics describes each existing destination that matches d,
// which may have wildcards. It needs what [Connection.BrokerStatistics] needs.
func (c *Connection) DestinationStatistics(ctx context.Context, d Destination) ([]DestinationStats, error) {
	if err := d.check(); err != nil {
		return nil, err
	}
	// A broker without the plugin would keep the request, in a new queue.
	if _, err := c.BrokerStatistics(ctx); err != nil {
		return nil, err
	}
	answers, err := admin{c}.statistics(ctx, Destination{d.kind, wellknown.StatisticsPrefix + "Destination." + d.Name()})
	stats := make([]DestinationStats, len(answers))
	for i, all := range answers {
		name, _ := all.String("destinationName")
		described, parseErr := ParseDestination(name)
		stats[i], err = DestinationStats{described, countersFrom(all)}, cmp.Or(err, parseErr)
	}
	if err != nil {
		return nil, err
	}
	return stats, nil
}

func (a admin) statistics(ctx context.Context, subject Destination) ([]Properties, error) {
	if err := a.conn.factory.require(Statistics); err != nil {
		return nil, err
	}
	var answers []Properties
	var unreadable error
	err := a.inquire(ctx, subject, &Message{}, func(m *Message) bool {
		var all Properties
		all, unreadable = m.Body.Map()
		answers = append(answers, all)
		return unreadable == nil
	})
	if err := cmp.Or(err, unreadable); err != nil {
		return nil, fmt.Errorf("get statistics: %w", err)
	}
	return answers, nil
}

func countersFrom(all Properties) Counters {
	return Counters{
		Size: count(all, "size"), Enqueued: count(all, "enqueueCount"), Dequeued: count(all, "dequeueCount"),
		Dispatched: count(all, "dispatchCount"), Expired: count(all, "expiredCount"), InFlight: count(all, "inflightCount"),
		Consumers: count(all, "consumerCount"), Producers: count(all, "producerCount"),
		MemoryUsage: count(all, "memoryUsage"), MemoryLimit: count(all, "memoryLimit"), All: all,
	}
}

func count(all Properties, name string) int64 {
	n, _ := all.Int(name)
	return n
}
