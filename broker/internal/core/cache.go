package core

import (
	"slices"

	"github.com/petrel/petrel/broker/internal/memory"
)

const (
	// A backlog keeps up to busyWindow bytes ready in memory while it has
	// consumers, and a queue without any keeps up to idleWindow.
	busyWindow = 16 << 20
	idleWindow = 2 << 20
	// leastWindow is what a backlog with a hungry consumer may always have.
	leastWindow = 32 << 10
	// fewEntries is how many a backlog may have in flight or set aside, whatever the ledger says.
	fewEntries = 1 << 15
)

// cacheShare is a backlog's standing in the cache. While the cache is under half
// full, any backlog may fill its window. Above that it may keep as much as it has
// delivered, and takes the room from those that have gone longest without.
type cacheShare struct {
	holder memory.Holder
	// earned is the bytes that it has delivered since it last gave way.
	earned int64
}

// cachedRange bounds the seqs of a lane's loaded entries. It is empty if upTo is 0.
type cachedRange struct{ after, upTo uint64 }

func (l *lane) noteCached(seq uint64) {
	if l.cached.upTo == 0 {
		l.cached = cachedRange{seq - 1, seq}
		b := l.backlog
		b.core.ledger.Use(&b.cache.holder)
		return
	}
	l.cached = cachedRange{min(l.cached.after, seq-1), max(l.cached.upTo, seq)}
}

func (b *backlog) noteDelivered(weight int64) {
	b.cache.earned = min(b.cache.earned+weight, busyWindow)
	b.core.ledger.Use(&b.cache.holder)
}

func (c *Core) cacheHasPlenty() bool { return c.ledger.Of(memory.Cache) < c.ledger.CacheLimit()/2 }

// cacheIsOverdrawn reports whether backlogs take cache faster than others give way.
func (c *Core) cacheIsOverdrawn() bool { return c.ledger.CacheRoom() < -c.ledger.CacheLimit()/4 }

// window is how many bytes of ready messages the backlog may have in memory now.
func (b *backlog) window() int64 {
	c := b.core
	window := int64(busyWindow)
	plenty := c.cacheHasPlenty()
	switch {
	case len(b.readers) == 0 && (b.subscription != nil || !plenty), !plenty && c.cacheIsOverdrawn():
		return 0
	case len(b.readers) == 0:
		window = idleWindow
	case !plenty && b.isAwaited():
		window = max(b.cache.earned, leastWindow)
	case !plenty:
		window = b.cache.earned
	}
	if limit := b.policy.MemoryLimit; limit > 0 {
		return min(window, limit)
	}
	return window
}

func (b *backlog) readyWeight() (weight int64) {
	for _, l := range b.lanes {
		weight += l.ready.weight
	}
	return weight
}

// hasRoom reports whether one more message may stay in memory.
func (b *backlog) hasRoom(weight int64) bool {
	ready := b.readyWeight()
	return (ready == 0 && b.isAwaited() || ready+weight <= b.window()) && !b.hasTooManyEntries()
}

// wouldSpill reports whether a non-persistent message of this weight would go to the temporary store.
func (b *backlog) wouldSpill(weight int64) bool {
	return slices.ContainsFunc(b.lanes, func(l *lane) bool { return l.onDisk > 0 }) || !b.hasRoom(weight)
}

// entriesAreFull reports whether entries and indexes have taken their half of the memory limit.
func (c *Core) entriesAreFull() bool { return c.ledger.Of(memory.Entries) > c.ledger.Limit()/2 }

// hasTooManyEntries reports whether the backlog must read no further for now.
// Only a backlog that is itself a cause is stopped.
func (b *backlog) hasTooManyEntries() bool {
	if !b.core.entriesAreFull() {
		return false
	}
	n := 0
	for _, l := range b.lanes {
		n += l.entries.len - l.ready.len
	}
	return n > fewEntries
}

// reclaimCache has backlogs give way until the cache fits, and reports whether it stopped short.
func (c *Core) reclaimCache() (more bool) {
	if c.ledger.CacheRoom() >= 0 {
		return false
	}
	c.spillGroup.gathering = true
	defer c.stageSpillGroup()
	for c.ledger.CacheRoom() < 0 && !c.spill.IsFarBehind() { // the batch that the spill completes brings us back
		if c.steps <= 0 {
			return true
		}
		c.steps -= 16
		if !c.ledger.Reclaim(1) {
			break
		}
	}
	return false
}

// giveWay drops the backlog's messages from memory, and the entries that can be made again.
func (b *backlog) giveWay() {
	if b.browsing { // its copies cannot be read again, so it takes few while the cache is short
		return
	}
	if b.dirty { // it is about to deliver what it has just read
		b.core.ledger.Use(&b.cache.holder)
		return
	}
	b.cache.earned = 0
	for _, l := range b.lanes {
		l.evict(l.cached)
	}
}

// emptyIfOffline is giveWay for a subscription without a consumer, which keeps nothing for each message.
func (b *backlog) emptyIfOffline() {
	if b.subscription == nil || len(b.readers) > 0 || b.destroyed || b.core.err != nil {
		return
	}
	b.cache.earned = 0
	b.cache.holder.Leave()
	for _, l := range b.lanes {
		if l.ready.len > 0 || l.cached.upTo > 0 {
			l.extendMarked()
			l.evict(cachedRange{0, l.lastSeq})
		}
	}
}

func (l *lane) evict(part cachedRange) {
	b := l.backlog
	for e := range l.entries.between(part.after, part.upTo) {
		b.core.steps--
		e.unload()
		// A page that is being read counts on loadedTo.
		if e.line == &l.ready && e.isAsStored() && e.seq > l.deadlines.leftTo && !b.pager.reading {
			e.leaveLine()
			l.forget(e)
		}
	}
	l.cached = cachedRange{}
	l.entries.trim()
	l.ready.trim()
}

// isAsStored reports whether reading the message again would give the same entry.
func (e *entry) isAsStored() bool {
	return e.trouble == nil && (e.redeliveries == 0 || e.redeliveries == 1 && e.seq <= e.lane.marks.markedTo)
}

// forget makes a message that is on disk, and whose entry is in no state, be on disk only.
func (l *lane) forget(e *entry) {
	e.free()
	l.onDisk++
	l.loadedTo = min(l.loadedTo, e.seq-1)
	l.reads.generation++
}
