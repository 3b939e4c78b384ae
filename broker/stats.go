package broker

import (
	"slices"
	"time"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/commit"
	"github.com/petrel/petrel/broker/internal/core"
)

// Stats is the broker's state at one moment.
type Stats struct {
	Name string `json:"name"`
	// Started is when this term began.
	Started time.Time `json:"started"`
	Totals  Totals    `json:"totals"`
	// Connections, Destinations and Durable count those that exist now.
	Connections  int `json:"connections"`
	Destinations int `json:"destinations"`
	Durable      int `json:"durableSubscriptions"`
	// Scheduled counts the messages that wait in the schedule.
	Scheduled int `json:"scheduled"`
	// Prepared counts the XA transactions that await their outcome.
	Prepared int `json:"prepared"`
	// Parked counts the sends that wait for room.
	Parked int `json:"parked"`
	// Memory, Store, Temp and Schedule are the use of the limits of those names in policy.Limits.
	// Memory.Used includes write buffers and the journal's own memory, which take none of the limit.
	Memory   Usage `json:"memory"`
	Store    Usage `json:"store"`
	Temp     Usage `json:"temp"`
	Schedule Usage `json:"schedule"`
	// Disk is the bytes that the store takes, including those not yet reclaimed.
	Disk int64 `json:"disk"`
	// DiskFull says that the disk has no room for sends.
	DiskFull bool `json:"diskFull"`
	// Links is the links to other brokers.
	Links []LinkStats `json:"links,omitempty"`
	// Syncs is how long the store has taken to make its batches durable, in this term.
	Syncs Histogram `json:"-"`
}

// Histogram counts durations.
type Histogram struct {
	// Counts[i] were above the bound before Bounds[i], and at most that. One more count has the rest.
	Bounds []time.Duration
	Counts []uint64
	Sum    time.Duration
}

// Totals is what has happened in the whole broker in this term. They never fall.
type Totals struct {
	// Enqueued counts the messages accepted, and Dequeued those acknowledged.
	Enqueued     uint64 `json:"enqueued"`
	Dequeued     uint64 `json:"dequeued"`
	Expired      uint64 `json:"expired"`
	DeadLettered uint64 `json:"deadLettered"`
	// Dropped counts the messages given up on, purged, or deleted with their destination or subscriber.
	Dropped uint64 `json:"dropped"`
	// Duplicates counts the resent messages that the broker already had.
	Duplicates uint64 `json:"duplicates"`
	// Connections counts those that were opened.
	Connections uint64 `json:"connections"`
	// SubscriptionResets counts the durable subscriptions that lost their backlog
	// because their topic or selector changed.
	SubscriptionResets uint64 `json:"subscriptionResets"`
}

// Usage is how much of a limit is taken, in bytes.
type Usage struct {
	Used  int64 `json:"used"`
	Limit int64 `json:"limit"`
}

// Counts is what has happened to the messages of a destination or a subscription
// in this term. The fields mean the same as in [Totals].
type Counts struct {
	Enqueued uint64 `json:"enqueued"`
	// Dispatched counts deliveries, so it counts a redelivered message again.
	Dispatched   uint64 `json:"dispatched"`
	Dequeued     uint64 `json:"dequeued"`
	Expired      uint64 `json:"expired"`
	DeadLettered uint64 `json:"deadLettered"`
	Dropped      uint64 `json:"dropped"`
	// MeanWait, MinWait and MaxWait are the time from a message's arrival to its acknowledgement.
	MeanWait, MinWait, MaxWait time.Duration `json:"-"`
}

// DestinationStats is one destination's state. A topic's includes the
// subscriptions to it alone, and not the wildcard ones.
type DestinationStats struct {
	Address address.Address `json:"destination"`
	// Messages counts all that are unacknowledged. Of those, InFlight are with
	// consumers, and Retrying wait for a retry. Bytes is the size of them all.
	Messages  int64 `json:"messages"`
	InFlight  int64 `json:"inFlight"`
	Retrying  int64 `json:"retrying"`
	Bytes     int64 `json:"bytes"`
	Consumers int   `json:"consumers"`
	Producers int   `json:"producers"`
	Paused    bool  `json:"paused"`
	// DeadLetters says that it is a queue that holds dead letters, or has held some.
	DeadLetters bool `json:"deadLetters"`
	// AlsoRead, if set, is what a user must be allowed to read as well as the queue, to see
	// its messages: the virtual topics of a queue that was made for an absent wildcard consumer.
	AlsoRead address.Address `json:"-"`
	// Oldest is when the broker accepted the first of its messages, or zero if it has none. For one
	// that is on disk only, it may be zero or too early until Admin.ReadOldest has been called.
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
	// Active says that it has a consumer.
	Active bool `json:"active"`
	// Messages, InFlight, Bytes and Oldest are as in [DestinationStats].
	Messages int64     `json:"messages"`
	InFlight int64     `json:"inFlight"`
	Bytes    int64     `json:"bytes"`
	Oldest   time.Time `json:"-"`
	Counts
}

// ConnectionStats is one connection's state.
type ConnectionStats struct {
	// ID is what Admin.Disconnect takes.
	ID            string    `json:"id"`
	ClientID      string    `json:"clientId,omitempty"`
	User          string    `json:"user,omitempty"`
	Protocol      string    `json:"protocol"`
	RemoteAddress string    `json:"remoteAddress"`
	Since         time.Time `json:"since"`
	Producers     int       `json:"producers"`
	// Transactions counts those that are open, and Parked the sends that wait for room.
	Transactions int             `json:"transactions"`
	Parked       int             `json:"parked"`
	Consumers    []ConsumerStats `json:"consumers"`
}

// ConsumerStats is what a consumer asked for, and its state.
type ConsumerStats struct {
	ID          ClientPartID    `json:"id"`
	ClientID    string          `json:"clientId,omitempty"`
	Destination address.Address `json:"destination"`
	Selector    string          `json:"selector,omitempty"`
	// Subscription is the name of its durable subscription, if it has one.
	Subscription string `json:"subscription,omitempty"`
	Prefetch     int    `json:"prefetch"`
	Priority     int    `json:"priority,omitempty"`
	Browse       bool   `json:"browse,omitempty"`
	NoLocal      bool   `json:"noLocal,omitempty"`
	Exclusive    bool   `json:"exclusive,omitempty"`
	Retroactive  bool   `json:"retroactive,omitempty"`
	// Waiting is the messages in its queues or subscription that nobody has been given yet.
	Waiting int64 `json:"waiting"`
	// Delivered counts the messages that it was given. It still holds InFlight, and is done with Settled.
	InFlight  int    `json:"inFlight"`
	Delivered uint64 `json:"delivered"`
	Settled   uint64 `json:"settled"`
	// Slow says that it is Stuck, or that messages wait while its prefetch or its socket is full.
	Slow bool `json:"slow"`
	// SilentSince is since when it has held messages and settled none, or zero if it holds none.
	SilentSince time.Time `json:"silentSince,omitzero"`
	// Stuck says that this has lasted 30 seconds.
	Stuck bool `json:"stuck"`
}

func statsOf(s core.Stats) Stats {
	t := s.Totals
	return Stats{
		Name: s.Name, Started: s.Started, Connections: s.Connections, Destinations: s.Destinations, Durable: s.Durable,
		Scheduled: s.Scheduled, Prepared: s.Prepared, Parked: s.Parked, Disk: s.Disk, DiskFull: s.DiskFull,
		Memory: Usage(s.Memory), Store: Usage(s.Store), Temp: Usage(s.Temp), Schedule: Usage(s.Schedule),
		Syncs: Histogram{Bounds: slices.Clone(commit.LatencyBounds[:]), Counts: s.Syncs.Counts[:], Sum: s.Syncs.Sum},
		Totals: Totals{
			Enqueued: t.Enqueued, Dequeued: t.Dequeued, Expired: t.Expired, DeadLettered: t.DeadLettered, Dropped: t.Dropped,
			Duplicates: t.Duplicates, Connections: t.Connections, SubscriptionResets: t.SubscriptionResets,
		},
	}
}

func countsOf(n core.Counts) Counts {
	mean, shortest, longest := n.Waits()
	return Counts{
		Enqueued: n.Enqueued, Dispatched: n.Dispatched, Dequeued: n.Dequeued, Expired: n.Expired, DeadLettered: n.DeadLettered, Dropped: n.Dropped,
		MeanWait: mean, MinWait: shortest, MaxWait: longest,
	}
}

func destinationStatsOf(d core.DestinationStats) DestinationStats {
	return DestinationStats{
		Address: d.Address, Messages: d.Messages, InFlight: d.InFlight, Retrying: d.Retrying, Bytes: d.Bytes,
		Consumers: d.Consumers, Producers: d.Producers, Paused: d.Paused, DeadLetters: d.DeadLetters, AlsoRead: d.AlsoRead,
		Oldest: d.Oldest, Counts: countsOf(d.Counts),
	}
}

func subscriptionStatsOf(s core.SubscriptionStats) SubscriptionStats {
	return SubscriptionStats{
		ClientID: s.ClientID, Name: s.Name, Destination: s.Destination, Selector: s.Selector, NoLocal: s.NoLocal,
		Active: s.Active, Messages: s.Messages, InFlight: s.InFlight, Bytes: s.Bytes, Oldest: s.Oldest, Counts: countsOf(s.Counts),
	}
}

func connectionStatsOf(c core.ConnectionStats) ConnectionStats {
	return ConnectionStats{
		ID: c.ID, ClientID: c.ClientID, User: c.User, Protocol: c.Protocol, RemoteAddress: c.RemoteAddress, Since: c.Since,
		Producers: c.Producers, Transactions: c.Transactions, Parked: c.Parked, Consumers: convertAll(c.Consumers, consumerStatsOf),
	}
}

func consumerStatsOf(c core.ConsumerStats) ConsumerStats {
	return ConsumerStats{
		ID: ClientPartID(c.ID), ClientID: c.ClientID, Destination: c.Destination, Selector: c.Selector, Subscription: c.Subscription,
		Prefetch: c.Prefetch, Priority: c.Priority, Browse: c.Browse, NoLocal: c.NoLocal, Exclusive: c.Exclusive, Retroactive: c.Retroactive,
		Waiting: c.Waiting, InFlight: c.InFlight, Delivered: c.Delivered, Settled: c.Settled, Slow: c.Slow,
		SilentSince: c.SilentSince, Stuck: c.Stuck,
	}
}

func convertAll[From, To any](all []From, convert func(From) To) []To {
	converted := make([]To, len(all))
	for i, one := range all {
		converted[i] = convert(one)
	}
	return converted
}
