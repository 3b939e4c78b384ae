package core

import (
	"cmp"
	"slices"
	"time"

	"github.com/petrel/petrel/broker/address"
)

// Counts is what has happened to a destination or a subscription in this term.
type Counts struct {
	Enqueued     uint64 `json:"enqueued"`
	Dispatched   uint64 `json:"dispatched"`
	Dequeued     uint64 `json:"dequeued"`
	Expired      uint64 `json:"expired"`
	DeadLettered uint64 `json:"deadLettered"`
	Dropped      uint64 `json:"dropped"`
	// The time from arrival to acknowledgement, in ms.
	totalWait, minWait, maxWait int64
}

func (n *Counts) noteWait(ms int64) {
	if n.Dequeued == 1 || ms < n.minWait {
		n.minWait = ms
	}
	n.totalWait, n.maxWait = n.totalWait+ms, max(n.maxWait, ms)
}

// addDelivery adds all but Enqueued, which a topic counts once for all its subscriptions.
func (n *Counts) addDelivery(other Counts) {
	if other.Dequeued > 0 && (n.Dequeued == 0 || other.minWait < n.minWait) {
		n.minWait = other.minWait
	}
	n.Dispatched += other.Dispatched
	n.Dequeued += other.Dequeued
	n.Expired += other.Expired
	n.DeadLettered += other.DeadLettered
	n.Dropped += other.Dropped
	n.totalWait, n.maxWait = n.totalWait+other.totalWait, max(n.maxWait, other.maxWait)
}

// Totals is what has happened in the whole broker in this term. They never fall.
type Totals struct {
	Enqueued     uint64 `json:"enqueued"`
	Dequeued     uint64 `json:"dequeued"`
	Expired      uint64 `json:"expired"`
	DeadLettered uint64 `json:"deadLettered"`
	// Dropped counts the messages given up on, purged, or deleted with their destination or subscriber.
	Dropped     uint64 `json:"dropped"`
	Duplicates  uint64 `json:"duplicates"`
	Connections uint64 `json:"connections"`
	// SubscriptionResets counts the durable subscriptions that started afresh because their topic or selector changed.
	SubscriptionResets uint64 `json:"subscriptionResets"`
}

// Usage is how much of a limit is taken, in bytes.
type Usage struct {
	Used  int64 `json:"used"`
	Limit int64 `json:"limit"`
}

// Stats is the broker's state now.
type Stats struct {
	Name         string    `json:"name"`
	Started      time.Time `json:"started"`
	Totals       Totals    `json:"totals"`
	Connections  int       `json:"connections"`
	Destinations int       `json:"destinations"`
	Durable      int       `json:"durableSubscriptions"`
	Scheduled    int       `json:"scheduled"`
	Prepared     int       `json:"prepared"`
	Parked       int       `json:"parked"`
	Memory       Usage     `json:"memory"`
	Store        Usage     `json:"store"`
	Temp         Usage     `json:"temp"`
	Schedule     Usage     `json:"schedule"`
	// Disk is the bytes that the store takes, including those not yet reclaimed.
	Disk     int64 `json:"disk"`
	DiskFull bool  `json:"diskFull"`
}

// DestinationStats is one destination's state. A topic's includes the
// subscriptions to it alone, and not the wildcard ones.
type DestinationStats struct {
	Address address.Address `json:"destination"`
	// Messages counts all that are unacknowledged, of which InFlight are with consumers.
	Messages  int64 `json:"messages"`
	InFlight  int64 `json:"inFlight"`
	Bytes     int64 `json:"bytes"`
	Consumers int   `json:"consumers"`
	Producers int   `json:"producers"`
	Paused    bool  `json:"paused"`
	// Retrying counts the Messages that wait for a retry.
	Retrying int64 `json:"retrying"`
	// DeadLetters says that it is a queue that has been given dead letters.
	DeadLetters bool `json:"deadLetters"`
	Counts
}

// SubscriptionStats is one durable subscription's state.
type SubscriptionStats struct {
	ClientID    string          `json:"clientId"`
	Name        string          `json:"name"`
	Destination address.Address `json:"destination"`
	Selector    string          `json:"selector,omitempty"`
	NoLocal     bool            `json:"noLocal,omitempty"`
	Active      bool            `json:"active"`
	Messages    int64           `json:"messages"`
	InFlight    int64           `json:"inFlight"`
	Bytes       int64           `json:"bytes"`
	Counts
}

// ConnectionStats is one connection's state.
type ConnectionStats struct {
	ConnectionFacts
	Since        time.Time       `json:"since"`
	Producers    int             `json:"producers"`
	Transactions int             `json:"transactions"`
	Parked       int             `json:"parked"`
	Consumers    []ConsumerStats `json:"consumers"`
}

// ConsumerStats is one consumer's state.
type ConsumerStats struct {
	ConsumerFacts
	// Waiting is the messages in its queues or subscription that nobody has been given yet.
	Waiting   int64  `json:"waiting"`
	InFlight  int    `json:"inFlight"`
	Delivered uint64 `json:"delivered"`
	Settled   uint64 `json:"settled"`
	// Slow says that messages wait while its prefetch or its socket is full.
	Slow bool `json:"slow"`
}

// Stats returns the broker's state, at a cost that does not grow with it.
func (c *Core) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stats()
}

func (c *Core) stats() Stats {
	usage := c.cfg.Store.Usage()
	return Stats{
		Name: c.cfg.Name, Started: c.started, Totals: c.totals,
		Connections: len(c.conns), Destinations: len(c.destinations), Durable: len(c.durables),
		Scheduled: c.scheduler.count(), Prepared: c.prepared, Parked: c.parked.count,
		Memory: Usage{c.ledger.Total(), c.limits.Memory}, Store: Usage{usage.Live, c.limits.Store},
		Temp: Usage{c.spill.used(), c.limits.Temp}, Schedule: Usage{c.scheduler.Bytes(), c.limits.Schedule},
		Disk: usage.Disk, DiskFull: usage.Full,
	}
}

// Destinations returns every destination but the advisory topics, by kind and name.
func (c *Core) Destinations() []DestinationStats {
	c.mu.Lock()
	all := make([]DestinationStats, 0, len(c.destinations))
	for a, d := range c.destinations {
		if !isAdvisory(a) {
			all = append(all, d.stats())
		}
	}
	c.mu.Unlock()
	slices.SortFunc(all, func(a, b DestinationStats) int {
		return cmp.Or(cmp.Compare(a.Address.Kind, b.Address.Kind), cmp.Compare(a.Address.Name, b.Address.Name))
	})
	return all
}

// Destination returns one destination's state, if it exists.
func (c *Core) Destination(a address.Address) (DestinationStats, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if d := c.destinations[a]; d != nil {
		return d.stats(), true
	}
	return DestinationStats{Address: a}, false
}

func (d *destination) stats() DestinationStats {
	s := DestinationStats{Address: d.address, Consumers: d.consumerCount(), Producers: d.producers, Counts: d.counts}
	if b := d.queue; b != nil {
		s.Messages, s.InFlight, s.Bytes, s.Paused, s.Counts = b.count, b.inFlight, b.bytes, b.paused, b.counts
		s.Retrying, s.DeadLetters = b.retrying(), b.extra.DeadLetters
	}
	for _, sub := range d.subs {
		if b := sub.backlog; sub.isOnly(d) {
			s.Messages, s.InFlight, s.Bytes = s.Messages+b.count, s.InFlight+b.inFlight, s.Bytes+b.bytes
			s.addDelivery(b.counts)
		}
	}
	return s
}

func (d *destination) consumerCount() int {
	if d.queue != nil {
		return len(d.queue.readers)
	}
	n := 0
	for _, sub := range d.subs {
		if sub.consumer != nil {
			n++
		}
	}
	return n
}

// Subscriptions returns the durable subscriptions, by client id and name.
func (c *Core) Subscriptions() []SubscriptionStats {
	c.mu.Lock()
	all := make([]SubscriptionStats, 0, len(c.durables))
	for _, s := range c.durables {
		all = append(all, s.stats())
	}
	c.mu.Unlock()
	slices.SortFunc(all, func(a, b SubscriptionStats) int {
		return cmp.Or(cmp.Compare(a.ClientID, b.ClientID), cmp.Compare(a.Name, b.Name))
	})
	return all
}

func (s *subscription) stats() SubscriptionStats {
	b := s.backlog
	list := &b.description
	return SubscriptionStats{
		list.ClientID, list.Name, address.Parse(list.Destination, address.KindTopic), list.Selector,
		b.extra.NoLocal, s.consumer != nil, b.count, b.inFlight, b.bytes, b.counts,
	}
}

// Connections returns the connections with their consumers, oldest first.
func (c *Core) Connections() []ConnectionStats {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := make([]ConnectionStats, 0, len(c.conns))
	for _, conn := range c.sortedConns() {
		s := ConnectionStats{ConnectionFacts: conn.facts(), Since: conn.since, Producers: len(conn.producers), Transactions: len(conn.txs)}
		for _, l := range conn.lines {
			s.Parked += len(l.requests)
		}
		for _, consumer := range conn.sortedConsumers() {
			s.Consumers = append(s.Consumers, consumer.stats())
		}
		all = append(all, s)
	}
	return all
}
