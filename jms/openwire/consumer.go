package openwire

import (
	"cmp"
	"context"
	"time"

	wire "github.com/petrel/petrel/internal/wire/openwire"
	"github.com/petrel/petrel/jms/driver"
	"github.com/petrel/petrel/jms/internal/drivers"
)

type consumer struct {
	conn *conn
	id   wire.ConsumerID
	from wire.Destination
	sink driver.Sink
	// arrivals belongs to the reader, and consumed to the writer's lock.
	arrivals uint32
	consumed run
}

func (c *conn) Subscribe(ctx context.Context, spec driver.ConsumerSpec, sink driver.Sink) (driver.Consumer, error) {
	needs := drivers.ConsumerNeeds(spec) | drivers.When(drivers.IsAdvisory(spec.Destination), driver.Advisories)
	err := cmp.Or(drivers.Require(c.Broker(), needs), checkLengths(spec.Destination.Name, spec.Selector, spec.Durable))
	if c.dialect == artemis {
		spec.Selector = drivers.NoLocalSelector(spec)
		err = cmp.Or(err, checkArtemisConsumer(spec))
	}
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	c.lastConsumer++
	id := wire.ConsumerID{ConnectionID: c.id, SessionID: session, Value: c.lastConsumer}
	consumer := &consumer{conn: c, id: id, from: c.alias.toWire(spec.Destination), sink: sink}
	c.consumers[id.Value] = consumer
	c.mu.Unlock()

	info := &wire.ConsumerInfo{
		ConsumerID: id, Destination: consumer.from, Browser: spec.Browser,
		PrefetchSize: int32(spec.Prefetch), MaximumPendingMessageLimit: int32(spec.PendingLimit),
		Selector: spec.Selector, SubscriptionName: spec.Durable,
		NoLocal: spec.NoLocal, Exclusive: spec.Exclusive, Retroactive: spec.Retroactive, Priority: spec.Priority,
		DispatchAsync: spec.DispatchAsync, OptimizedAcknowledge: spec.OptimizeAcknowledge, WindowBytes: spec.WindowBytes,
	}
	if spec.Durable != "" || spec.NoLocal {
		// Artemis tells clients' subscriptions and messages apart by this field, not by the connection's client id.
		info.ClientID = c.clientID
	}
	err = c.create(ctx, info, &wire.RemoveInfo{ObjectID: id, LastDeliveredSequenceID: wire.NothingDelivered})
	if err != nil {
		consumer.forget()
		return nil, err
	}
	return consumer, nil
}

func (c *consumer) SetPrefetch(prefetch int) error {
	if err := drivers.Require(c.conn.Broker(), driver.PrefetchChanges); err != nil {
		return err
	}
	return c.conn.post(&wire.ConsumerControl{ConsumerID: c.id, Destination: c.from, Prefetch: int32(prefetch)}, nil)
}

func (c *consumer) Pull(wait time.Duration) error {
	pull := &wire.MessagePull{ConsumerID: c.id, Destination: c.from, Timeout: -1}
	if wait > 0 {
		pull.Timeout = max(wait.Milliseconds(), 1)
	}
	return c.conn.post(pull, nil)
}

func (c *consumer) Close(ctx context.Context, lastSeen driver.Tag) error {
	c.forget()
	remove := &wire.RemoveInfo{ObjectID: c.id, LastDeliveredSequenceID: wire.NothingDelivered}
	if lastSeen != nil {
		remove.LastDeliveredSequenceID = lastSeen.(*tag).brokerSequence
	}
	return c.conn.request(ctx, remove)
}

func (c *consumer) forget() {
	c.conn.mu.Lock()
	defer c.conn.mu.Unlock()
	delete(c.conn.consumers, c.id.Value)
}
