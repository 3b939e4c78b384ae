package policy

import (
	"cmp"
	"time"
)

// Limits bounds what clients can make the broker hold. Zero means the default.
type Limits struct {
	// Memory is for what cannot wait on disk, such as open transactions, parked
	// sends, retained messages and the destinations themselves. Half of it, up to
	// 64 MiB, also caches backlogs. Default 1 GiB.
	Memory int64
	// Store is for persistent messages. Default 100 GiB.
	Store int64
	// Temp is for non-persistent backlogs on disk. Default 50 GiB.
	Temp int64
	// Schedule is for scheduled messages. Default 50 GiB.
	Schedule int64

	// FailIfNoSpace refuses a send that has no room instead of parking it.
	FailIfNoSpace bool
	// FailIfNoSpaceAfter refuses a send that has been parked this long.
	FailIfNoSpaceAfter time.Duration

	// Destinations and DurableSubscriptions are for the whole broker. Default 100,000 each.
	Destinations, DurableSubscriptions int
	// Consumers, Producers and Transactions are for one connection. Default 20,000 each.
	Consumers, Producers, Transactions int
	// PreparedTransactions is for the whole broker. Default 100,000.
	PreparedTransactions int
	// PropertyBytes bounds a message's encoded properties. Default 4 MiB.
	PropertyBytes int
	// ScheduleRepeats bounds AMQ_SCHEDULED_REPEAT. Default 1,000.
	ScheduleRepeats int
	// KeyWindow is how long a second send with the same _AMQ_DUPL_ID is dropped. Default 10 minutes.
	KeyWindow time.Duration
}

// WithDefaults returns l with each zero replaced by its default.
func (l Limits) WithDefaults() Limits {
	l.Memory = cmp.Or(l.Memory, 1<<30)
	l.Store = cmp.Or(l.Store, 100<<30)
	l.Temp = cmp.Or(l.Temp, 50<<30)
	l.Schedule = cmp.Or(l.Schedule, 50<<30)
	l.Destinations = cmp.Or(l.Destinations, 100_000)
	l.DurableSubscriptions = cmp.Or(l.DurableSubscriptions, 100_000)
	l.Consumers = cmp.Or(l.Consumers, 20_000)
	l.Producers = cmp.Or(l.Producers, 20_000)
	l.Transactions = cmp.Or(l.Transactions, 20_000)
	l.PreparedTransactions = cmp.Or(l.PreparedTransactions, 100_000)
	l.PropertyBytes = cmp.Or(l.PropertyBytes, 4<<20)
	l.ScheduleRepeats = cmp.Or(l.ScheduleRepeats, 1000)
	l.KeyWindow = cmp.Or(l.KeyWindow, 10*time.Minute)
	return l
}
