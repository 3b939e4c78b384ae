package core

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store"
)

// The memory of a backlog and of a lane that hold nothing.
const (
	backlogWeight = 896
	laneWeight    = 496
)

// backlog is the messages that wait in a queue or in one subscription.
type backlog struct {
	core   *Core
	policy *policy.Destination
	// One of these says what it belongs to, unless it is a browser's own.
	destination  *destination
	subscription *subscription
	browsing     bool

	listing
	tally

	// lanes has one lane for each priority band in use, the most urgent first.
	lanes []*lane

	readership
	filters filters
	groups  grouping
	strict  strictGroups
	returns returns

	cache  cacheShare
	pager  pager
	expiry expiry

	dirty, paused, destroyed bool
}

// listing is how the stores know a backlog.
type listing struct {
	list store.ListID
	// durable says that the store has its list, as description.
	durable     bool
	description store.List
	extra       listExtra
	inSpill     bool
	// lastAccepted is the key of the newest message, which may not have arrived yet.
	lastAccepted store.Key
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

// tally counts a backlog's messages.
type tally struct {
	// count and bytes are of all of them. Of those, inFlight are with consumers, and waiting wait for a retry.
	count, bytes      int64
	inFlight, waiting int64
	// expected is the arrivals that wait for a batch.
	expected, expectedBytes int64
	counts                  Counts
}

// lane is one priority band of a backlog. Each of its messages up to loadedTo has
// an entry, unless it has expired and is left to the sweep. Later ones may be on disk only.
type lane struct {
	backlog *backlog
	band    uint8
	// entries has every entry, whatever its state.
	entries sorted
	// The lines for a consumer, for a dead letter's move, and for another look at a rejected dead letter.
	ready, moving, rejected waitLine
	loadedTo, lastSeq       uint64
	// onDisk counts the messages above loadedTo that have no entry. If it is 0, loadedTo is lastSeq.
	onDisk int64
	// How many of its messages each store holds.
	stored, spilled int64

	head      head
	cached    cachedRange
	reads     readGuard
	marks     marks
	deadlines deadlines
	indexes   []*keyIndex
}

func (c *Core) newBacklog(rules *policy.Destination) *backlog {
	b := &backlog{core: c, policy: rules, listing: listing{list: c.nextList()}}
	b.cache.holder.GiveWay = b.giveWay
	c.ledger.Charge(memory.Names, backlogWeight)
	return b
}

// addressed returns m as this backlog shows it. The queues of a virtual topic share one stored message.
func (b *backlog) addressed(m *message.Message) *message.Message {
	if !b.redirects(m) {
		return m
	}
	return m.Redirected(b.destination.address)
}

func (b *backlog) redirects(m *message.Message) bool {
	return b.destination != nil && m.Destination != b.destination.address
}

// retrying is how many messages wait for a retry.
func (b *backlog) retrying() int64 { return b.waiting }

// undelivered is how many messages wait for nothing but a consumer, or their group.
func (b *backlog) undelivered() int64 { return b.count - b.inFlight - b.waiting }

func (b *backlog) makeDurable(description store.List) {
	description.ID = b.list
	b.durable, b.description = true, description
	b.saveDescription()
}

func (b *backlog) saveDescription() {
	if b.durable {
		list := b.description
		list.Extra = toJSON(&b.extra)
		b.core.disk.Stage(store.Op{Kind: store.PutList, List: &list})
	}
}

// restore takes over a list that the store has. Its Extra has been checked.
func (b *backlog) restore(list *store.ListSummary) {
	b.list, b.durable, b.description, b.bytes = list.ID, true, list.List, list.Bytes
	_ = json.Unmarshal(list.Extra, &b.extra)
	b.paused = b.extra.Paused
	for band, count := range list.Counts {
		if count == 0 {
			continue
		}
		l := b.lane(uint8(band))
		l.lastSeq, l.stored, l.onDisk = b.core.lastSeq, count, count
		b.count += count
		if b.extra.Expires {
			l.noteDeadline(l.lastSeq, b.core.now())
		}
	}
}

func (b *backlog) lane(band uint8) *lane {
	if len(b.lanes) == 1 && b.lanes[0].band == band {
		return b.lanes[0]
	}
	i, found := slices.BinarySearchFunc(b.lanes, band, func(l *lane, band uint8) int { return cmp.Compare(band, l.band) })
	if !found {
		// A copy, since a reader of pages may be ranging over the old one.
		b.lanes = slices.Insert(slices.Clone(b.lanes), i, &lane{backlog: b, band: band})
		b.core.ledger.Charge(memory.Names, laneWeight)
	}
	return b.lanes[i]
}

// accept takes a new message. One that must be stored arrives after its batch,
// and so does any other that would otherwise overtake it.
func (b *backlog) accept(m *message.Message, seq uint64, band uint8) {
	disk := b.core.disk
	a := arrival{backlog: b, msg: m, seq: seq, band: band}
	b.lastAccepted = store.Key{List: b.list, Band: band, Seq: seq}
	if b.destination != nil && isAddressedDeadLetter(m) && m.Destination == b.destination.address {
		b.markAsDeadLetterQueue()
	}
	if m.Persistent && b.durable {
		a.place = stored
		if m.Expiration > 0 && !b.extra.Expires {
			b.extra.Expires = true
			b.saveDescription()
		}
		disk.StageAdd(b.lastAccepted, m, max(m.Expiration, 0))
		disk.NeedSync()
		b.lane(band).markAheadOfArrival()
	} else if b.expected == 0 {
		b.arrive(a)
		return
	}
	b.expected++
	b.expectedBytes += m.Size()
	disk.StageArrival(a, m)
}

// arriveStaged is arrive for a message whose batch is done.
func (b *backlog) arriveStaged(a arrival) {
	b.expected--
	b.expectedBytes -= a.msg.Size()
	b.arrive(a)
}

// measured is the last message that arrived in this hold of the lock, with the size of its record.
type measured struct {
	msg  *message.Message
	size int64
}

// recordSize measures a message once for all the backlogs of a fan-out.
func (c *Core) recordSize(m *message.Message) int64 {
	if c.measured.msg != m {
		c.measured = measured{m, m.RecordSize()}
	}
	return c.measured.size
}

func (b *backlog) arrive(a arrival) {
	if b.destroyed {
		return
	}
	l, size := b.lane(a.band), b.core.recordSize(a.msg)
	fits := l.onDisk == 0 && b.hasRoom(size+message.Overhead+entryWeight)
	awaited := b.filters.announce(l, a, fits)
	if l.isEmpty() {
		l.head = head{a.seq, a.msg.Arrival}
	}
	l.lastSeq = a.seq
	b.count++
	b.bytes += size
	b.counts.Enqueued++
	if a.place == stored {
		l.stored++
		l.marks.noteArrival(a.seq)
	}
	if fits || awaited {
		l.ready.add(l.newEntry(a.seq, size, a.place, a.msg))
	} else {
		l.onDisk++
		if a.place == nowhere {
			l.spill(a.seq, a.msg)
		}
	}
	if l.onDisk == 0 {
		l.loadedTo = a.seq
	}
	l.noteDeadline(a.seq, a.msg.Expiration)
	b.core.changed = true
	if len(b.readers) > 0 {
		b.touch()
	}
}

// subtract accounts for messages that have left.
func (b *backlog) subtract(count, bytes int64) {
	b.count -= count
	b.bytes -= bytes
	if b.count < 0 {
		panic("core: more messages left a backlog than it had")
	}
	if b.count == 0 {
		b.bytes = 0 // the size of a message that a store has lost is not known
	}
	b.core.changed = true
	b.core.spaceFreed()
}

func (b *backlog) stopTimers() {
	b.expiry.alarm.cancel()
	b.pager.pause.cancel()
	b.rejectionPause.cancel()
	if b.replaying != nil {
		b.stopReplay()
	}
}

// destroy deletes the backlog with its messages. Those in flight go as they are settled.
func (b *backlog) destroy() {
	c := b.core
	b.destroyed = true
	for len(b.readers) > 0 {
		b.readers[0].detach()
	}
	b.stopTimers()
	b.cache.holder.Leave()
	b.endStrictGroups()
	if !b.browsing {
		c.totals.Dropped += uint64(b.count)
	}
	for _, l := range b.lanes {
		l.deleteMark()
		l.dropIndexes()
		l.setSpans(nil)
	}
	c.ledger.Release(memory.Names, backlogWeight+int64(len(b.lanes))*laneWeight)
	if b.freeSlice() {
		c.spawn(func() {
			for c.unlockWhileStoresAreBusy() == nil && b.freeSlice() {
				c.yieldLock()
			}
		})
	}
	drop := store.Op{Kind: store.DropList, Key: store.Key{List: b.list}}
	if b.durable {
		c.disk.Stage(drop)
	}
	if b.inSpill {
		c.spill.Stage(drop)
	}
	c.spaceFreed()
	c.progress.Broadcast()
}

// freeSlice frees some entries of a destroyed backlog, and reports whether there are more.
func (b *backlog) freeSlice() (more bool) {
	left := dispatchSteps
	for _, l := range b.lanes {
		for e := range l.entries.between(l.reads.freedTo, store.MaxSeq) {
			if left == 0 {
				return true
			}
			left--
			l.reads.freedTo = e.seq
			if !e.isInFlight() {
				e.withdraw()
				e.finish()
			}
		}
	}
	return false
}
