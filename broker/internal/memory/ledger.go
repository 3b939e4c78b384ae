// Package memory is the broker's one ledger of the bytes that it keeps, and it
// decides who gives way when they are too many. Its caller does the locking.
package memory

import "fmt"

// Use is what some memory is for.
type Use uint8

// The uses.
const (
	// Cache is messages and indexes that can be dropped, and read from disk again.
	Cache Use = iota
	// Pages is what is set aside for reads that are under way.
	Pages
	// Entries is the place in line of each message that is ready, in flight or waiting.
	Entries
	// Groups is who owns each message group.
	Groups
	// Outboxes is what waits for the connections' writers.
	Outboxes
	// Batches is what waits for a store.
	Batches
	// Transactions is the sends and acknowledgements of open transactions.
	Transactions
	// Parked is the sends that wait for room.
	Parked
	// Retained is topics' retained messages and history.
	Retained
	// Names is destinations, subscriptions and the tree that finds them.
	Names
	// Filters is selectors and composite subscriptions.
	Filters
	// Clients is connections, consumers and producers.
	Clients
	// Jobs is the index of scheduled messages.
	Jobs
	// Duplicates is what is remembered in order to drop resends.
	Duplicates

	uses
)

var useNames = [uses]string{
	"cache", "pages", "entries", "groups", "outboxes", "batches", "transactions",
	"parked sends", "retained messages", "names", "filters", "clients", "jobs", "duplicates",
}

func (u Use) String() string { return useNames[u] }

// maxCache is as much cache as makes a broker faster. More would only cost the collector time.
const maxCache = 64 << 20

// Ledger counts bytes by use, against one limit.
type Ledger struct {
	limit, total int64
	byUse        [uses]int64
	// holders is the root of a ring, whose next has gone longest without use.
	holders Holder
}

// NewLedger returns an empty ledger with a limit in bytes.
func NewLedger(limit int64) *Ledger {
	l := &Ledger{limit: limit}
	l.holders.prev, l.holders.next = &l.holders, &l.holders
	return l
}

// Charge records that bytes are taken.
func (l *Ledger) Charge(use Use, bytes int64) {
	l.byUse[use] += bytes
	l.total += bytes
	if l.byUse[use] < 0 {
		panic(overdraft{use, -l.byUse[use]})
	}
}

// Release records that bytes are free again. It panics if they were never charged.
func (l *Ledger) Release(use Use, bytes int64) { l.Charge(use, -bytes) }

// overdraft is a panic's value. It is formatted late, so that Charge is small enough to inline.
type overdraft struct {
	use   Use
	bytes int64
}

func (o overdraft) Error() string {
	return fmt.Sprintf("memory: %d bytes more were released for %s than were charged", o.bytes, o.use)
}

// Limit is the most that should be charged.
func (l *Ledger) Limit() int64 { return l.limit }

// Total is all that is charged.
func (l *Ledger) Total() int64 { return l.total }

// Of is what is charged for one use.
func (l *Ledger) Of(use Use) int64 { return l.byUse[use] }

// Pinned is the messages that cannot wait on disk instead.
func (l *Ledger) Pinned() int64 { return l.byUse[Transactions] + l.byUse[Parked] + l.byUse[Retained] }

// CacheLimit is the cache's share now: what the other uses leave of the limit,
// but at most half of it, and at least a sixteenth so that messages still flow.
func (l *Ledger) CacheLimit() int64 {
	left := l.limit - (l.total - l.byUse[Cache])
	return min(max(left, l.limit/16), l.limit/2, maxCache)
}

// CacheRoom is how much more the cache may take. It is negative when some must be dropped.
func (l *Ledger) CacheRoom() int64 { return l.CacheLimit() - l.byUse[Cache] }

// Shared counts the owners of something in the cache, so that it is charged once.
type Shared struct{ owners int32 }

// IsOwned reports whether it has any owner.
func (s *Shared) IsOwned() bool { return s.owners > 0 }

// Share adds an owner to something of a size.
func (l *Ledger) Share(s *Shared, bytes int64) {
	s.owners++
	if s.owners == 1 {
		l.Charge(Cache, bytes)
	}
}

// Unshare takes back Share.
func (l *Ledger) Unshare(s *Shared, bytes int64) {
	s.owners--
	switch {
	case s.owners == 0:
		l.Release(Cache, bytes)
	case s.owners < 0:
		panic("memory: something shared lost more owners than it had")
	}
}
