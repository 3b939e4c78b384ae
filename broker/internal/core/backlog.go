package core

import (
	"cmp"
	"encoding/json"
	"iter"
	"slices"

	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store"
)

const (
	// A backlog keeps up to busyWindow bytes ready in memory while it has
	// consumers and the cache is not tight, and up to idleWindow otherwise.
	busyWindow = 16 << 20
	idleWindow = 2 << 20
)

// backlog is the messages that wait in a queue or in one subscription. Its head
// is in memory; the rest, index and all, is in the stores.
type backlog struct {
	core   *Core
	policy *policy.Destination
	// One of these says what it belongs to, unless it is a browser's own.
	destination  *destination
	subscription *subscription
	browsing     bool

	list store.ListID
	// durable says that the store has its list, as description.
	durable     bool
	description store.List
	extra       listExtra
	inSpill     bool

	// lanes has one lane for each band in use, the most urgent first.
	lanes []*lane
	// count and bytes are of all its messages, and onDisk of those with no entry.
	count, bytes, onDisk int64
	inFlight             int64
	readyWeight          int64
	// expected is the arrivals that wait for a batch.
	expected, expectedBytes int64
	counts                  Counts

	// readers is in the order of their turn: by priority, then round robin.
	readers   []*reader
	exclusive *reader
	groups    map[groupKey]*reader

	pager
	postponed postponed
	expiry    alarm
	nextSweep int64
	// sweepAgain says that the alarm rang during a sweep.
	sweeping, sweepAgain     bool
	dirty, paused, destroyed bool
}

// listExtra is the Core's own part of a stored list.
type listExtra struct {
	// Expires says that it has held messages that expire, so a restart must look for them.
	Expires               bool `json:"expires,omitempty"`
	Paused                bool `json:"paused,omitempty"`
	NoLocal               bool `json:"noLocal,omitempty"`
	PersistentOnlyOffline bool `json:"persistentOnlyOffline,omitempty"`
	// Unchecked says that the queue was made for an absent user, whose permission on its virtual topic is not known.
	Unchecked bool   `json:"unchecked,omitempty"`
	Owner     string `json:"owner,omitempty"`
	// DeadLetters says that the queue has been given dead letters.
	DeadLetters bool `json:"deadLetters,omitempty"`
}

// lane is one priority band of a backlog. Each of its messages up to loadedTo
// has an entry. Later ones are on disk only, unless a scan has pulled them ahead.
type lane struct {
	backlog *backlog
	band    uint8
	// ready is sorted by seq.
	ready             entries
	loadedTo, lastSeq uint64
	onDisk            int64
	// How many of its messages each store holds.
	stored, spilled int64
	// ahead is the messages above loadedTo that a scan must not load again: they
	// have an entry, or are buried, which is finished but maybe still on disk.
	ahead  map[uint64]struct{}
	buried []uint64
	// unreadable is the messages that were reported as damaged: true once they no longer count.
	unreadable map[uint64]bool
}

func (c *Core) newBacklog(rules *policy.Destination) *backlog {
	return &backlog{core: c, policy: rules, list: c.nextList()}
}

// addressed returns m as this backlog shows it. The queues of a virtual topic share one stored message.
func (b *backlog) addressed(m *message.Message) *message.Message {
	if b.destination == nil || m.Destination == b.destination.address {
		return m
	}
	return m.Redirected(b.destination.address)
}

func (b *backlog) stopTimers() { b.expiry.cancel() }

// retrying is how many messages wait for a retry.
func (b *backlog) retrying() int64 { return 0 }

// holdsTooManyMoves reports whether so many dead letters wait for room on disk that sends must wait too.
func (b *backlog) holdsTooManyMoves() bool { return b.postponed.isFull() }

// wouldSpill reports whether a non-persistent message of this weight would go to the temporary store.
func (b *backlog) wouldSpill(weight int64) bool { return b.onDisk > 0 || !b.hasRoom(weight) }

// consumers yields those that read the backlog.
func (b *backlog) consumers() iter.Seq[*Consumer] {
	return func(yield func(*Consumer) bool) {
		for _, r := range b.readers {
			if !yield(r.consumer) {
				return
			}
		}
	}
}

func (b *backlog) makeDurable(description store.List) {
	description.ID = b.list
	b.durable, b.description = true, description
	b.saveDescription()
}

func (b *backlog) saveDescription() {
	if b.durable {
		list := b.description
		list.Extra = toJSON(&b.extra)
		b.core.disk.stage(store.Op{Kind: store.PutList, List: &list})
	}
}

// restore takes over a list that the store has. Its Extra has been checked.
func (b *backlog) restore(list *store.ListSummary) {
	b.list, b.durable, b.description, b.bytes = list.ID, true, list.List, list.Bytes
	_ = json.Unmarshal(list.Extra, &b.extra)
	b.paused = b.extra.Paused
	for band, count := range list.Counts {
		if count > 0 {
			l := b.lane(uint8(band))
			l.lastSeq, l.stored = b.core.lastSeq, count
			l.addOnDisk(count)
			b.count += count
		}
	}
	if b.extra.Expires && b.count > 0 {
		b.expireAt(b.core.now())
	}
}

func (b *backlog) lane(band uint8) *lane {
	if len(b.lanes) == 1 && b.lanes[0].band == band {
		return b.lanes[0]
	}
	i, found := slices.BinarySearchFunc(b.lanes, band, func(l *lane, band uint8) int { return cmp.Compare(band, l.band) })
	if !found {
		// A copy, since a scan may be ranging over the old one.
		b.lanes = slices.Insert(slices.Clone(b.lanes), i, &lane{backlog: b, band: band})
	}
	return b.lanes[i]
}

// touch has the backlog dispatched when the lock is released.
func (b *backlog) touch() {
	if !b.dirty {
		b.dirty = true
		b.core.dirty = append(b.core.dirty, b)
	}
}

// accept takes a new message. One that must be stored arrives after its batch,
// and so does any other that would otherwise overtake it.
func (b *backlog) accept(m *message.Message, seq uint64, band uint8) {
	disk := b.core.disk
	a := arrival{backlog: b, msg: m, seq: seq, band: band}
	if m.Persistent && b.durable {
		a.place = stored
		if m.Expiration > 0 && !b.extra.Expires {
			b.extra.Expires = true
			b.saveDescription()
		}
		disk.stageAdd(store.Key{List: b.list, Band: band, Seq: seq}, m, max(m.Expiration, 0))
		disk.needSync()
	} else if b.expected == 0 {
		b.arrive(a)
		return
	}
	b.expected++
	b.expectedBytes += m.Size()
	disk.stageArrival(a)
}

// arriveStaged is arrive for a message whose batch is done.
func (b *backlog) arriveStaged(a arrival) {
	b.expected--
	b.expectedBytes -= a.msg.Size()
	b.arrive(a)
}

func (b *backlog) arrive(a arrival) {
	if b.destroyed {
		return
	}
	l, size := b.lane(a.band), a.msg.Size()
	previous := l.lastSeq
	l.lastSeq = a.seq
	b.count++
	b.bytes += size
	b.counts.Enqueued++
	if a.place == stored {
		l.stored++
	}
	if l.onDisk == 0 && b.hasRoom(size+message.Overhead) {
		l.loadedTo = a.seq
		e := &entry{lane: l, seq: a.seq, size: size, place: a.place, redeliveries: a.msg.Redeliveries}
		e.hold(a.msg)
		l.ready.push(e)
		b.readyWeight += e.weight()
	} else {
		l.addOnDisk(1)
		if a.place == nowhere {
			l.spill(a.seq, a.msg)
		}
		// A selector that has searched the whole backlog need not go to disk to refuse this one.
		for _, r := range b.readers {
			if r.consumer.filters && r.scanned[a.band] == previous && !r.consumer.selects(a.msg) {
				r.scanned[a.band] = a.seq
			}
		}
	}
	if a.msg.Expiration > 0 {
		b.expireAt(a.msg.Expiration)
	}
	b.core.changed = true
	b.touch()
}

// subtract accounts for messages that have left.
func (b *backlog) subtract(count, bytes int64) {
	b.count -= count
	if b.bytes -= bytes; b.count == 0 || b.bytes < 0 {
		b.bytes = 0 // sizes are estimates, and must not drift
	}
	b.core.changed = true
	b.core.spaceFreed()
}

func (l *lane) addOnDisk(n int64) {
	l.onDisk += n
	l.backlog.onDisk += n
}

func (l *lane) spill(seq uint64, m *message.Message) {
	b := l.backlog
	if !b.inSpill {
		b.inSpill = true
		b.core.spill.stage(store.Op{Kind: store.PutList, List: &store.List{ID: b.list, Kind: store.Queue}})
	}
	l.spilled++
	b.core.spill.stageAdd(store.Key{List: b.list, Band: l.band, Seq: seq}, m, max(m.Expiration, 0))
}

func (b *backlog) window() int64 {
	window := int64(busyWindow)
	if len(b.readers) == 0 || b.core.ledger.Of(memory.Cache) > b.core.ledger.CacheLimit()/2 {
		window = idleWindow
	}
	if limit := b.policy.MemoryLimit; limit > 0 {
		return min(window, limit)
	}
	return window
}

// hasRoom reports whether one more message may stay in memory.
func (b *backlog) hasRoom(weight int64) bool {
	budget := b.core.ledger.CacheLimit()
	if len(b.readers) == 0 {
		budget /= 2 // so that idle backlogs cannot crowd out busy ones
	} else if b.readyWeight == 0 {
		return true
	}
	return b.readyWeight+weight <= b.window() && b.core.ledger.Of(memory.Cache)+weight <= budget
}

// takeReady removes the entry at an index of the ready list.
func (l *lane) takeReady(i int) *entry {
	e := l.ready.all()[i]
	l.ready.cut(i, i+1)
	l.backlog.readyWeight -= e.weight()
	return e
}

// giveBack makes entries ready again, each in its old position.
func giveBack(returned []*entry) {
	for len(returned) > 0 {
		l := returned[0].lane
		var same []*entry
		returned = slices.DeleteFunc(returned, func(e *entry) bool {
			if e.lane == l {
				same = append(same, e)
			}
			return e.lane == l
		})
		l.giveBack(same)
	}
}

func (l *lane) giveBack(returned []*entry) {
	b := l.backlog
	for _, e := range returned {
		e.reported, e.alone = false, false
		if b.destroyed {
			e.finish()
			continue
		}
		b.readyWeight += e.weight()
		if e.msg.Expiration > 0 {
			b.expireAt(e.msg.Expiration)
		}
	}
	if !b.destroyed {
		l.ready.merge(returned)
		b.core.changed = true
		for _, r := range b.readers {
			r.rewind(returned)
		}
		b.touch()
	}
}

// selects reports whether any consumer would take the message.
func (b *backlog) selects(m *message.Message) bool {
	return slices.ContainsFunc(b.readers, func(r *reader) bool { return r.consumer.selects(m) })
}

// destroy deletes the backlog with its messages. Those in flight go as they are settled.
func (b *backlog) destroy() {
	c := b.core
	for len(b.readers) > 0 {
		b.readers[0].detach()
	}
	b.destroyed = true
	b.expiry.cancel()
	for _, l := range b.lanes {
		for _, e := range l.ready.all() {
			e.finish()
		}
		l.ready = entries{}
	}
	for _, f := range slices.Concat(b.fills, b.postponed.moves) {
		if f.then != nil {
			f.entry.finish()
		}
	}
	b.postponed.retry.cancel()
	b.fills, b.postponed.moves, b.postponed.shelved = nil, nil, nil
	if !b.browsing {
		c.totals.Dropped += uint64(b.count)
	}
	drop := store.Op{Kind: store.DropList, Key: store.Key{List: b.list}}
	if b.durable {
		c.disk.stage(drop)
	}
	if b.inSpill {
		c.spill.stage(drop)
	}
	c.spaceFreed()
	c.progress.Broadcast()
}
