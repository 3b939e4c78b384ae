package core

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
)

const (
	pageCount = 1024
	pageBytes = 1 << 20
	// readRetry is the pause after a store could not read a backlog or a message.
	readRetry = 5 * time.Second
)

// pageRequest selects a lane's messages above after and up to upTo, in memory or not.
type pageRequest struct {
	after, upTo uint64
	// only, if set, is the rising seqs that are wanted from the disk.
	only []uint64
	// bytes bounds the page; pageBytes if it is 0.
	bytes int64
	// keep, if set, says which are wanted. It runs with and without the lock.
	keep      func(*message.Message) bool
	indexOnly bool
	// expired asks for the expired messages that have been left to the sweep as well.
	expired bool
}

func onlyThese(seqs []uint64, bytes int64) pageRequest {
	return pageRequest{after: seqs[0] - 1, upTo: seqs[len(seqs)-1], only: seqs, bytes: bytes}
}

func (r *pageRequest) wants(m *message.Message) bool { return r.keep == nil || r.keep(m) }

// page is all that a request selected up to through.
type page struct {
	items   []pageItem
	through uint64
}

func (p *page) sort() {
	p.items = slices.DeleteFunc(p.items, func(item pageItem) bool { return item.seq > p.through })
	slices.SortFunc(p.items, func(a, b pageItem) int { return cmp.Compare(a.seq, b.seq) })
}

// pageItem is one message. It has no msg if only the index was read, or if it cannot be read now.
type pageItem struct {
	seq            uint64
	size, deadline int64
	msg            *message.Message
	damage         error
	place          place
	wanted         bool
}

// readGuard tells a lane's reader of pages which of the records that a store shows are still messages.
type readGuard struct {
	// removedTo is the highest seq whose removal the store may not show yet.
	removedTo uint64
	// While a page is read, removed has the seqs above watchAfter that have gone, but that the store may show.
	watching   bool
	watchAfter uint64
	removed    map[uint64]struct{}
	// damaged is the messages that have been given up. Their records stay, for a repair to list.
	damaged map[uint64]struct{}
	// spills and generation rise when a message is spilled, and when an entry is forgotten.
	spills, generation uint64
	// freedTo is how far the entries of a destroyed backlog have been freed.
	freedTo uint64
}

func (l *lane) noteRemoved(seq uint64) {
	g := &l.reads
	g.removedTo = max(g.removedTo, seq)
	if seq == l.head.seq {
		l.head.seq = 0
	}
	if g.watching && seq > g.watchAfter {
		addTo(&g.removed, seq)
	}
}

// noteUnappliedRemovals lets a page be read without waiting for the store to show
// the lane's removals. That could take for ever on a full disk, which only reading drains.
func (l *lane) noteUnappliedRemovals() {
	l.reads.removedTo = 0
	for seq := range l.backlog.core.disk.UnappliedRemovals(l.backlog.list, l.band) {
		l.noteRemoved(seq)
	}
}

// unlockForPages runs work once no other goroutine reads the backlog's pages. They take turns.
func (b *backlog) unlockForPages(work func() error) error {
	c, p := b.core, &b.pager
	ticket := p.tickets
	p.tickets++
	err := c.unlockUntil(func() bool { return p.served == ticket })
	if err == nil && b.destroyed {
		err = ErrNoDestination
	}
	if err == nil {
		p.reading = true
		err = work()
		p.reading = false
	}
	for _, l := range b.lanes {
		l.reads.watching, l.reads.removed = false, nil
	}
	p.served++
	c.progress.Broadcast()
	b.emptyIfOffline()
	return err
}

// unlockAndRead returns a page. Its caller is inside unlockForPages.
func (l *lane) unlockAndRead(request pageRequest) (page, error) {
	b, g := l.backlog, &l.reads
	c := b.core
	request.bytes = cmp.Or(request.bytes, pageBytes)
	request.expired = request.expired && l.deadlines.left > 0 && request.after < l.deadlines.leftTo
	if !g.watching || request.after < g.watchAfter {
		g.watching, g.watchAfter = true, request.after
	}
	if request.only == nil && !request.expired {
		p := l.pageInMemory(request)
		if len(p.items) > 0 || p.through >= request.upTo {
			return p, nil
		}
		request.after = p.through
	}

	var from sources
	spills := g.spills
	if l.stored > 0 {
		if g.removedTo > request.after && (g.removedTo > l.loadedTo || request.expired) {
			l.noteUnappliedRemovals()
		}
		from[stored] = c.disk.Store()
	}
	if l.spilled > 0 {
		if err := c.spill.unlockUntilApplied(); err != nil {
			return page{}, err
		}
		from[spilled] = c.spill.Store()
	}
	query := store.Query{
		List: b.list, Band: l.band, After: request.after, UpTo: request.upTo,
		MaxCount: pageCount, MaxBytes: int(request.bytes), IndexOnly: request.indexOnly, PastDamage: true,
	}
	var p page
	var err error
	c.ledger.Charge(memory.Pages, request.bytes)
	c.unlocked(func() { p, err = from.scan(query, request) })
	c.ledger.Release(memory.Pages, request.bytes)
	if b.destroyed {
		err = ErrNoDestination
	}
	err = cmp.Or(c.err, err)
	if err != nil {
		return page{}, err
	}
	l.addEntries(&p, request, g.spills != spills)
	p.items = slices.DeleteFunc(p.items, func(item pageItem) bool {
		return !l.has(item.seq, request.expired) || item.damage != nil && l.giveUpIfDamaged(item)
	})
	return p, nil
}

// pageInMemory returns the start of what a request selects, as far as no disk is needed.
func (l *lane) pageInMemory(request pageRequest) page {
	p := page{through: max(min(request.upTo, l.loadedTo), request.after)}
	for e := range l.entries.between(request.after, p.through) {
		if e.msg == nil && !request.indexOnly || len(p.items) == pageCount || request.bytes <= 0 {
			p.through = e.seq - 1
			break
		}
		p.items = append(p.items, e.item(request))
		if !request.indexOnly {
			request.bytes -= e.size
		}
	}
	return p
}

func (e *entry) item(request pageRequest) pageItem {
	return pageItem{seq: e.seq, size: e.size, deadline: e.expiration, msg: e.msg, place: e.place, wanted: e.msg != nil && request.wants(e.msg)}
}

// addEntries completes a page from the disk with the messages that no store has shown.
func (l *lane) addEntries(p *page, request pageRequest, spilledMeanwhile bool) {
	records := len(p.items)
	add := func(e *entry) {
		_, shown := slices.BinarySearchFunc(p.items[:records], e.seq, func(item pageItem, seq uint64) int { return cmp.Compare(item.seq, seq) })
		switch {
		case shown || e.seq > p.through:
		case e.msg != nil || request.indexOnly:
			p.items = append(p.items, e.item(request))
		case spilledMeanwhile && e.place == spilled:
			p.through = e.seq - 1
		default:
			p.items = append(p.items, pageItem{seq: e.seq, size: e.size, place: e.place, damage: errors.New("the store no longer has it")})
		}
	}
	through := p.through
	for _, seq := range request.only {
		if e := l.entries.find(seq); e != nil {
			add(e)
		}
	}
	if request.only == nil {
		for e := range l.entries.between(request.after, p.through) {
			add(e)
		}
	}
	if len(p.items) > records || p.through < through {
		p.sort()
	}
}

// has reports whether a seq in a page is still a message of the lane.
func (l *lane) has(seq uint64, expiredToo bool) bool {
	_, removed := l.reads.removed[seq]
	_, damaged := l.reads.damaged[seq]
	return !removed && !damaged && (seq > l.loadedTo || expiredToo || l.entries.find(seq) != nil)
}

// adopt makes the entry of a page's message that has none. It is in no state yet.
func (l *lane) adopt(item pageItem) *entry {
	if item.seq > l.loadedTo {
		l.onDisk--
	} else {
		l.deadlines.left--
	}
	if l.onDisk < 0 || l.deadlines.left < 0 {
		panic("core: a store has more messages than its backlog")
	}
	e := l.newEntry(item.seq, item.size, item.place, item.msg)
	e.expiration = item.deadline
	return e
}

// makeReady gives a page's message a loaded entry in some line. One that cannot be read is tried again later.
func (l *lane) makeReady(item pageItem) {
	e := l.entries.find(item.seq)
	if e == nil {
		item.msg = l.backlog.sharedCopy(item.seq, item.size, item.msg)
		e = l.adopt(item)
		l.ready.add(e)
	}
	switch {
	case e.msg != nil || e.line == nil:
	case item.msg != nil:
		e.load(l.backlog.sharedCopy(e.seq, e.size, item.msg))
	default:
		e.setAsideUnreadable(item.damage)
	}
}

// noteLoadedTo records that every message up to a seq has an entry.
func (l *lane) noteLoadedTo(seq uint64) {
	l.loadedTo = max(l.loadedTo, seq)
	if l.onDisk > 0 && l.loadedTo >= l.lastSeq { // the store has lost some
		b := l.backlog
		b.core.log.Error("stored messages are missing", "in", b.description.Label(), "count", l.onDisk)
		b.core.totals.Dropped += uint64(l.onDisk)
		b.subtract(l.onDisk, 0)
		l.onDisk = 0
	}
	if l.onDisk == 0 {
		l.loadedTo = l.lastSeq
	}
}

// giveUpIfDamaged stops counting a message that will never be read again, and reports whether it is one.
func (l *lane) giveUpIfDamaged(item pageItem) bool {
	b, e := l.backlog, l.entries.find(item.seq)
	if errors.Is(item.damage, store.ErrUnreadable) {
		return false
	}
	if e != nil && (e.msg != nil || e.isInFlight()) { // it may yet be acknowledged
		return true
	}
	if e == nil {
		e = l.adopt(item)
	}
	b.core.log.Error("a stored message cannot be read, so it is not delivered", "in", b.description.Label(), "message", e.seq, "error", item.damage)
	addTo(&l.reads.damaged, e.seq)
	b.core.totals.Dropped++
	e.withdraw()
	e.place = nowhere
	e.finish()
	return true
}

// setAsideUnreadable has a message that the disk will not give now wait, as for a retry.
func (e *entry) setAsideUnreadable(cause error) {
	b, t := e.lane.backlog, e.troubled()
	c := b.core
	if !t.unreadable && c.now() >= b.pager.quietUntil {
		b.pager.quietUntil = c.now() + readRetry.Milliseconds()
		c.log.Error("stored messages cannot be read now, so they are tried again later", "in", b.description.Label(), "first", e.seq, "error", cause)
	}
	t.unreadable, t.fate = true, nil
	e.withdraw()
	c.retries.add(e, c.now()+readRetry.Milliseconds(), true)
}
