package core

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/clock"
)

const (
	pageCount = 1024
	pageBytes = 1 << 20
	// readRetry is the pause after a store could not read a backlog.
	readRetry = 5 * time.Second
)

// pager is the part of a backlog that brings messages back from disk.
type pager struct {
	// paging says that a goroutine is feeding the consumers.
	paging bool
	// feederRests says that a browser's feeder waits for its page to be delivered.
	feederRests bool
	// scanning lets one goroutine at a time turn messages on disk into entries.
	scanning bool
	fills    []fill
	// refilling says that fills has ready entries in it.
	refilling bool
	scanTurn  int
	readRetry alarm
}

// fill is a hollow entry that needs its body: to be delivered, or else for then.
type fill struct {
	entry *entry
	then  func()
}

// pageRequest selects a lane's messages above after and up to upTo.
type pageRequest struct {
	after, upTo uint64
	bytes       int
	// keep, if set, filters them. It runs without the lock.
	keep      func(*message.Message) bool
	indexOnly bool
}

// page is all that a request selected up to through.
type page struct {
	items []pageItem
	// damaged is those that cannot be read, whatever the request would have made of them.
	damaged []store.Entry
	through uint64
}

type pageItem struct {
	store.Entry
	place place
	msg   *message.Message
}

// readPage reads from both stores and merges, releasing the lock meanwhile.
func (l *lane) readPage(request pageRequest) (p page, err error) {
	b := l.backlog
	c := b.core
	var sources [spilled + 1]store.Store
	if l.stored > 0 {
		sources[stored] = c.disk.store
	}
	if l.spilled > 0 {
		if err := c.spill.drain(); err != nil {
			return p, err
		}
		sources[spilled] = c.spill.store
	}
	query := store.Query{
		List: b.list, Band: l.band, After: request.after, UpTo: request.upTo,
		MaxCount: pageCount, MaxBytes: cmp.Or(request.bytes, pageBytes), IndexOnly: request.indexOnly, PastDamage: true,
	}
	c.unlocked(func() { p, err = scanMerged(sources, query, request.keep) })
	for _, e := range p.damaged {
		l.reportUnreadable(e.Seq, e.Damage)
	}
	if err == nil && b.destroyed {
		err = ErrNoDestination
	}
	return p, cmp.Or(c.err, err)
}

// scanMerged runs without the lock.
func scanMerged(sources [spilled + 1]store.Store, query store.Query, keep func(*message.Message) bool) (page, error) {
	p := page{through: query.UpTo}
	for from, source := range sources {
		if source == nil {
			continue
		}
		query.UpTo = p.through
		found, err := source.Scan(query)
		if err != nil {
			return p, err
		}
		p.items = slices.Grow(p.items, len(found))
		for _, e := range found {
			p.items = append(p.items, pageItem{Entry: e, place: place(from)})
			p.through = e.Seq
		}
	}
	if sources[stored] != nil && sources[spilled] != nil {
		slices.SortFunc(p.items, func(a, b pageItem) int { return cmp.Compare(a.Seq, b.Seq) })
	}
	all := p.items
	p.items = p.items[:0]
	var last *message.Message
	for _, item := range all {
		if item.Seq > p.through {
			break
		}
		if !query.IndexOnly {
			if item.msg, item.Damage = decodeEntry(&item.Entry, last); item.Damage != nil {
				p.damaged = append(p.damaged, item.Entry)
				continue
			}
			if last = item.msg; keep != nil {
				if !keep(last) {
					continue
				}
				// A store may give a whole page in one buffer, which a rare match must not pin.
				item.msg, _ = message.Decode(slices.Clone(item.Payload), last)
			}
		}
		p.items = append(p.items, item)
	}
	return p, nil
}

// readOne returns the message with a seq, or nil if it is gone or damaged.
func (l *lane) readOne(seq uint64) (*message.Message, error) {
	p, err := l.readPage(pageRequest{after: seq - 1, upTo: seq})
	if err != nil || len(p.items) == 0 {
		return nil, err
	}
	return p.items[0].msg, nil
}

// exclusively runs scan while no other goroutine makes entries from disk.
func (b *backlog) exclusively(scan func() error) error {
	c := b.core
	if err := c.unlockUntil(func() bool { return !b.scanning }); err != nil {
		return err
	}
	if b.destroyed {
		return ErrNoDestination
	}
	b.scanning = true
	err := scan()
	b.scanning = false
	c.progress.Broadcast()
	return err
}

// load reads a page and makes a ready entry of each message that has none. It
// returns the page's end. The caller is inside exclusively.
func (l *lane) load(request pageRequest) (through uint64, err error) {
	b := l.backlog
	if buried := l.buried; len(buried) > 0 {
		// Once the stores have removed them, no scan can see them.
		l.buried = nil
		if err := cmp.Or(b.core.disk.drain(), b.core.spill.drain()); err != nil {
			return 0, err
		}
		for _, seq := range buried {
			delete(l.ahead, seq)
		}
	}
	p, err := l.readPage(request)
	if err != nil {
		return 0, err
	}
	inOrder := request.keep == nil && request.after <= l.loadedTo
	loaded := make([]*entry, 0, len(p.items))
	for _, item := range p.items {
		if _, known := l.ahead[item.Seq]; known || item.Seq <= l.loadedTo || l.unreadable[item.Seq] {
			continue
		}
		e := l.adopt(item.Seq, item.place, item.msg)
		if !inOrder {
			addTo(&l.ahead, item.Seq)
		}
		b.readyWeight += e.weight()
		loaded = append(loaded, e)
	}
	l.ready.merge(loaded)
	for _, e := range p.damaged {
		if _, known := l.ahead[e.Seq]; !known && e.Seq > l.loadedTo && !l.unreadable[e.Seq] {
			l.unreadable[e.Seq] = true
			l.addOnDisk(-1)
			b.subtract(1, damagedSize(&e))
			b.core.totals.Dropped++
		}
	}
	if inOrder {
		l.advance(p.through)
	}
	l.noteAllLoaded()
	b.touch()
	return p.through, nil
}

// reportUnreadable logs a damaged message once. The Core does not remove it, so that
// a repair can list it until the store reclaims its file.
func (l *lane) reportUnreadable(seq uint64, cause error) {
	if _, reported := l.unreadable[seq]; reported {
		return
	}
	if l.unreadable == nil {
		l.unreadable = map[uint64]bool{}
	}
	l.unreadable[seq] = false
	b := l.backlog
	b.core.log.Error("a stored message cannot be read, so it is not delivered", "in", b.description.Label(), "message", seq, "error", cause)
}

// adopt makes the entry for a message that was on disk only.
func (l *lane) adopt(seq uint64, from place, m *message.Message) *entry {
	e := &entry{lane: l, seq: seq, size: m.Size(), place: from, redeliveries: m.Redeliveries}
	e.hold(m)
	l.addOnDisk(-1)
	return e
}

func (l *lane) advance(to uint64) {
	l.loadedTo = max(l.loadedTo, to)
	for seq := range l.ahead {
		if seq <= to {
			delete(l.ahead, seq)
		}
	}
}

// noteAllLoaded lets new messages stay in memory again once none is on disk only.
func (l *lane) noteAllLoaded() {
	if l.onDisk > 0 && l.loadedTo < l.lastSeq {
		return
	}
	if l.onDisk != 0 { // the store has given some up as damaged
		l.backlog.subtract(l.onDisk, 0)
	}
	l.addOnDisk(-l.onDisk)
	l.loadedTo, l.ahead, l.buried = l.lastSeq, nil, nil
}

// unloadAhead returns to disk what was pulled ahead for a consumer that has left.
func (b *backlog) unloadAhead() {
	for _, l := range b.lanes {
		keepTo := l.loadedTo
		for _, r := range b.readers {
			keepTo = max(keepTo, r.scanned[l.band])
		}
		if b.scanning { // the scan may be about to count on them
			return
		}
		l.ready.cutIf(l.ready.after(keepTo), l.ready.len(), func(e *entry) bool {
			if e.redeliveries != e.msg.Redeliveries {
				return false
			}
			b.readyWeight -= e.weight()
			delete(l.ahead, e.seq)
			l.addOnDisk(1)
			e.letGo()
			e.gone = true
			return true
		})
	}
}

// wantedPage says what to read next: a lane's next page in order, or one further
// on for a reader whose selector refuses all that is in memory.
func (b *backlog) wantedPage() (*lane, *reader) {
	if len(b.readers) == 0 || b.paused || b.postponed.isFull() {
		return nil, nil
	}
	roomy := b.readyWeight < b.window()/2 && b.core.ledger.Of(memory.Cache) < b.core.ledger.CacheLimit()
	for i := range b.readers {
		r := b.readers[(b.scanTurn+i)%len(b.readers)]
		l := r.waiting
		if l == nil || l.onDisk == 0 || max(l.loadedTo, r.scanned[l.band]) >= l.lastSeq {
			continue
		}
		if r.scanned[l.band] <= l.loadedTo && (roomy || l.ready.after(l.loadedTo) == 0) {
			return l, nil
		}
		if r.consumer.filters && (!r.passedGroups || b.readyWeight < 2*busyWindow) {
			return l, r
		}
	}
	for _, l := range b.lanes {
		if l.onDisk > 0 && roomy {
			return l, nil
		}
	}
	return nil, nil
}

func (b *backlog) startPaging() {
	if b.paging || b.readRetry.isSet() {
		return
	}
	if l, _ := b.wantedPage(); l == nil && len(b.fills) == 0 {
		return
	}
	b.paging = true
	c := b.core
	c.spawn(func() {
		err := b.exclusively(b.pageOnce)
		b.paging = false
		b.touch()
		if err != nil && !b.destroyed && c.err == nil {
			c.log.Error("stored messages cannot be read, so they are not delivered", "destination", b.description.Destination, "error", err)
			c.setAlarmOn(clock.System{}, &b.readRetry, readRetry, b.touch)
		}
	})
}

func (b *backlog) pageOnce() error {
	if len(b.fills) > 0 {
		return b.runFills()
	}
	l, r := b.wantedPage()
	if l == nil {
		return nil
	}
	request := pageRequest{after: l.loadedTo, upTo: l.lastSeq, bytes: int(min(pageBytes, b.window()))}
	if b.core.ledger.Of(memory.Cache) > b.core.ledger.CacheLimit() {
		request.bytes = min(request.bytes, pageBytes/16)
	}
	if r == nil {
		_, err := l.load(request)
		return err
	}
	b.scanTurn++
	request.after, request.keep = max(l.loadedTo, r.scanned[l.band]), r.consumer.selects
	through, err := l.load(request)
	r.scanned[l.band] = max(r.scanned[l.band], through)
	return err
}

// fillFrom asks for the bodies of a page of hollow entries, from an index of the ready list on.
func (b *backlog) fillFrom(l *lane, i int) {
	if b.refilling {
		return
	}
	b.refilling = true
	var weight int64
	for _, e := range l.ready.all()[i:] {
		if weight += e.weight(); e.hollow {
			b.fills = append(b.fills, fill{entry: e})
		}
		if weight >= pageBytes {
			return
		}
	}
}

// withBody calls then, now or later, once the entry is whole. Nobody else holds the entry.
func (e *entry) withBody(then func()) {
	b := e.lane.backlog
	switch {
	case b.destroyed && e.hollow:
		e.finish()
	case e.hollow:
		b.fills = append(b.fills, fill{e, then})
		b.touch()
	default:
		then()
	}
}

func (b *backlog) runFills() error {
	for len(b.fills) > 0 {
		f := b.fills[0]
		if err := cmp.Or(f.entry.fill(), b.core.unlockWhileStoresAreBusy()); err != nil || b.destroyed {
			return err
		}
		b.fills[0] = fill{}
		if b.fills = b.fills[1:]; f.then != nil && !f.entry.gone {
			f.then()
		}
	}
	b.fills, b.refilling = nil, false
	return nil
}

// fill reads a hollow entry's body, releasing the lock meanwhile. If the store no
// longer has it whole, the entry is gone.
func (e *entry) fill() error {
	if e.gone || !e.hollow {
		return nil
	}
	m, err := e.lane.readOne(e.seq)
	if err != nil || e.gone {
		return err
	}
	if m == nil {
		e.writeOff()
		return nil
	}
	e.hold(m)
	e.hollow = false
	return nil
}

// writeOff gives up a hollow entry, which is ready or waits for its body.
func (e *entry) writeOff() {
	l := e.lane
	if i := l.ready.after(e.seq - 1); i < l.ready.len() && l.ready.all()[i] == e {
		l.takeReady(i)
	}
	l.reportUnreadable(e.seq, errors.New("the store no longer has it"))
	l.unreadable[e.seq] = true
	l.backlog.core.totals.Dropped++
	e.place = nowhere
	e.finish()
}
