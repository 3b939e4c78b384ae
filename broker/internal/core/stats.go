package core

import (
	"time"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/commit"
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

// Waits returns the mean, the shortest and the longest time from arrival to acknowledgement.
func (n Counts) Waits() (mean, shortest, longest time.Duration) {
	mean = time.Duration(float64(n.totalWait) / float64(max(n.Dequeued, 1)) * float64(time.Millisecond))
	return mean, time.Duration(n.minWait) * time.Millisecond, time.Duration(n.maxWait) * time.Millisecond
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
	// Syncs is how long the store has taken over its synced batches.
	Syncs commit.Latency `json:"-"`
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
	// AlsoRead, if set, is what a user must be allowed to read as well as the queue, to see its messages.
	// It is the virtual topics of a queue that was made for an absent consumer.
	AlsoRead address.Address `json:"-"`
	// Oldest is when its oldest message arrived. See ReadOldest.
	Oldest time.Time `json:"-"`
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
	Oldest      time.Time       `json:"-"`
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
	// Slow says that it is Stuck, or that messages wait while its prefetch or its socket is full.
	Slow bool `json:"slow"`
	// SilentSince is since when it has held messages and settled none. It is Stuck after stuckAfter.
	SilentSince time.Time `json:"silentSince,omitzero"`
	Stuck       bool      `json:"stuck"`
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
		Scheduled: c.scheduler.Count(), Prepared: c.prepared, Parked: c.parked.count,
		Memory: Usage{c.memoryInUse(), c.limits.Memory}, Store: Usage{usage.Live, c.limits.Store},
		Temp: Usage{c.spill.Used(), c.limits.Temp}, Schedule: Usage{c.scheduler.Bytes(), c.limits.Schedule},
		Disk: usage.Disk, DiskFull: usage.Full, Syncs: c.disk.Latency(),
	}
}
