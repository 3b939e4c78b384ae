package core

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
)

// backlogs yields every backlog that has not been destroyed. The lock is held.
func (c *Core) backlogs() iter.Seq[*backlog] {
	all := map[*backlog]bool{}
	for _, d := range c.destinations {
		if d.queue != nil {
			all[d.queue] = true
		}
	}
	for _, s := range c.durables {
		all[s.backlog] = true
	}
	for _, conn := range c.conns {
		for consumer := range conn.consumers {
			for _, r := range consumer.readers {
				all[r.backlog] = true
			}
		}
	}
	return slices.Values(slices.SortedFunc(maps.Keys(all), func(a, b *backlog) int { return cmp.Compare(a.list, b.list) }))
}

// audit works the backlogs' counts and charges out afresh.
type audit struct {
	t       require.TestingT
	charged map[memory.Use]int64
	loaded  map[*message.Message]bool
}

// checkInvariants checks what doc.go states, once the Core is at rest.
func (r *rig) checkInvariants() {
	r.settle()
	synctest.Wait() // for an alarm that is already due, which Settle does not know of
	registered := checkRegistry(r.t, r.Core)
	r.mu.Lock()
	defer r.mu.Unlock()
	a := audit{r.t, map[memory.Use]int64{}, map[*message.Message]bool{}}
	waiting := 0
	for b := range r.backlogs() {
		a.backlog(b)
		waiting += int(b.waiting)
	}
	require.Len(r.t, r.retries.entries, waiting)
	a.charged[memory.Names] += registered.names
	a.charged[memory.Entries] += int64(len(r.expired.words)) * expiredWordWeight
	checkIntake(r.t, r.Core, registered.clients+a.charged[memory.Clients])
	for _, use := range []memory.Use{memory.Names, memory.Cache, memory.Entries, memory.Groups, memory.Pages} {
		require.Equal(r.t, a.charged[use], r.ledger.Of(use), "charged for %s", use)
	}
	require.GreaterOrEqual(r.t, r.ledger.CacheRoom(), int64(0), "the cache is over its limit")
}

func (a *audit) backlog(b *backlog) {
	var sum tally
	for _, l := range b.lanes {
		a.lane(l, &sum)
	}
	require.Equal(a.t, [3]int64{sum.count, sum.inFlight, sum.waiting}, [3]int64{b.count, b.inFlight, b.waiting}, "count, in flight and waiting")
	if !b.browsing && !slices.ContainsFunc(b.lanes, func(l *lane) bool { return len(l.reads.damaged) > 0 }) {
		require.Equal(a.t, sum.bytes, b.bytes, "bytes")
	}
	a.charged[memory.Names] += backlogWeight + int64(len(b.lanes))*laneWeight
	a.charged[memory.Clients] += int64(len(b.readers)) * readerWeight
	a.charged[memory.Groups] += b.groups.owners.Weight()
	a.charged[memory.Entries] += int64(len(b.groups.blocked))*blockedGroupWeight + int64(len(b.strict.byKey))*strictGroupWeight
	for i, r := range b.readers {
		require.True(a.t, r.inBacklog == i && r.consumer.readers[r.inConsumer] == r, "a reader's indexes")
		reserved := 0
		for _, l := range b.lanes {
			if r.positions != nil && r.positions[l.band] != nil {
				reserved += r.positions[l.band].reserved.len
			}
		}
		require.Equal(a.t, reserved, r.reserved)
	}
}

func (a *audit) lane(l *lane, sum *tally) {
	b := l.backlog
	require.True(a.t, l.onDisk > 0 || l.loadedTo == l.lastSeq, "a lane with nothing on disk only has loaded all")
	sum.count += l.onDisk + l.deadlines.left + int64(l.entries.len)
	a.charged[memory.Entries] += int64(len(l.deadlines.spans)) * spanWeight
	for _, index := range l.indexes {
		a.charged[memory.Entries] += index.weight()
	}
	weights := map[*waitLine]int64{&l.ready: 0, &l.moving: 0, &l.rejected: 0}
	for e := range l.entries.between(0, store.MaxSeq) {
		a.entry(e, sum)
		if e.line != nil {
			weights[e.line] += e.loadedWeight()
		}
	}
	for _, line := range []*waitLine{&l.ready, &l.moving, &l.rejected} {
		require.Equal(a.t, weights[line], line.weight)
	}

	var onDisk int64
	for _, s := range []store.Store{b.core.disk.Store(), b.core.spill.Store()} {
		if s == nil {
			continue
		}
		for record, err := range store.Entries(s, b.list, l.band) {
			require.NoError(a.t, err)
			if l.entries.find(record.Seq) == nil {
				require.True(a.t, record.Seq > l.loadedTo || record.Deadline > 0, "message %d has no entry", record.Seq)
				onDisk, sum.bytes = onDisk+1, sum.bytes+int64(len(record.Payload))
			}
		}
	}
	require.Equal(a.t, l.onDisk+l.deadlines.left, onDisk, "messages on disk only")
}

func (a *audit) entry(e *entry, sum *tally) {
	states := 0
	for _, in := range []bool{e.line != nil, e.isWaitingForRetry(), e.isInFlight()} {
		if in {
			states++
		}
	}
	if states != 1 || e.line != nil && e.line.find(e.seq) != e {
		require.Fail(a.t, "an entry is not in exactly one state", "%+v", e)
	}
	sum.bytes += e.size
	if e.consumer != nil {
		sum.inFlight++
	}
	if e.isWaitingForRetry() {
		sum.waiting++
	}
	if e.trouble != nil {
		a.charged[memory.Entries] += e.trouble.weight()
	}
	if e.msg == nil {
		a.charged[memory.Entries] += entryWeight
		return
	}
	if e.consumer != nil {
		a.charged[memory.Entries] += entryWeight
	} else {
		a.charged[memory.Cache] += entryWeight
	}
	if !a.loaded[e.msg] {
		a.loaded[e.msg] = true
		a.charged[memory.Cache] += e.size + message.Overhead
	}
}
