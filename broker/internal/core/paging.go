package core

import (
	"slices"
	"time"

	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/clock"
)

const (
	// pageReaders is how many pages are read for consumers at once, in the whole broker.
	pageReaders = 8
	// sharedScan is how many selectors try the messages of one page.
	sharedScan = 64
	// entriesPause is how often a backlog with too many entries looks whether it may go on.
	entriesPause = 250 * time.Millisecond
)

// pager is the part of a backlog that brings messages back from disk.
type pager struct {
	// Goroutines that read its pages take a ticket, and are served in order.
	tickets, served uint64
	reading         bool
	// These say that the backlog waits for a goroutine of a pool, or has one.
	paging, working bool
	// turn chooses among the readers that wait for the disk.
	turn int
	// pause is set while it must wait for the disk or for memory.
	pause alarm
	// failed says that the last page could not be read, and quietUntil when the log may hear of such things again.
	failed     bool
	quietUntil int64
	browser    *browser
}

// pool gives backlogs turns at a bounded number of goroutines, and so of pages in memory.
type pool struct {
	waiting fifo[*backlog]
	running int
}

// enter has work called once for a backlog.
func (p *pool) enter(b *backlog, size int, work func(*backlog)) {
	c := b.core
	p.waiting.push(b)
	if p.running == size {
		return
	}
	p.running++
	c.spawn(func() {
		for p.waiting.len() > 0 && c.err == nil {
			work(p.waiting.pop())
			c.yieldLock()
		}
		p.running--
	})
}

// pageTask is a page to read, and what to do with it.
type pageTask struct {
	lane    *lane
	request pageRequest
	use     func(page)
}

func (b *backlog) askForPage() {
	p := &b.pager
	if p.paging || p.failed || b.paused {
		return
	}
	if slices.ContainsFunc(b.atDisk, (*reader).needsPage) || b.laneToReadAhead() != nil {
		p.paging = true
		b.core.paging.enter(b, pageReaders, (*backlog).unlockAndPage)
	}
}

// needsPage is false for a reader that waits only for its lane's mark to be stored.
func (r *reader) needsPage() bool { return r.state == awaitsDisk && !r.waitsIn.marks.awaited }

// pausePaging has the backlog try again after a while.
func (b *backlog) pausePaging(pause time.Duration) {
	if p := &b.pager; !p.pause.isSet() {
		b.core.setAlarmOn(clock.System{}, &p.pause, pause, func() {
			p.failed = false
			for _, l := range b.lanes {
				l.marks.awaited = false
			}
			b.resumeReaders()
			b.askForWork()
		})
	}
}

func (b *backlog) noteReadError(err error) {
	if c := b.core; err != nil && !b.destroyed && c.err == nil {
		c.log.Error("stored messages cannot be read, so they are not delivered", "in", b.description.Label(), "error", err)
		b.pager.failed = true
		b.pager.pause.cancel()
		b.pausePaging(readRetry)
	}
}

func (b *backlog) unlockAndPage() {
	if b.browsing {
		if !b.destroyed {
			b.pager.browser.unlockAndFeed()
		}
		b.pager.paging = false
		b.touch()
		return
	}
	err := b.unlockForPages(func() error {
		task := b.nextPage()
		if task.lane == nil {
			return nil
		}
		p, err := task.lane.unlockAndRead(task.request)
		if err == nil {
			task.use(p)
			task.lane.noteLoadedTo(0)
		}
		return err
	})
	b.pager.paging = false
	b.noteReadError(err)
	b.resumeReaders()
}

// laneToReadAhead returns a lane whose next page is worth reading before anybody waits for it.
func (b *backlog) laneToReadAhead() *lane {
	for _, l := range b.lanes {
		if l.onDisk == 0 {
			continue
		}
		someTakeAll := len(b.readers) > len(b.filters.others)+b.filters.keyedCount
		if len(b.readers) == 1 && b.readers[0].consumer.atCredit.len() > longestRun { // its turn is far off
			return nil
		}
		if someTakeAll && b.readyWeight() < b.window()/2 && l.ready.len < 4*fewEntries && !b.hasTooManyEntries() || b.excess() > 0 {
			return l
		}
		return nil
	}
	return nil
}

func (b *backlog) nextPage() pageTask {
	// Pages are charged while they are read, and more than a quarter of the limit would empty the cache for them.
	share := b.core.ledger.Limit() / (4 * pageReaders)
	bytes := min(max(min(b.window()/2, share), leastWindow/2), pageBytes)
	if limit := b.policy.MemoryLimit; limit > 0 {
		bytes = min(bytes, limit)
	}
	b.pager.turn++
	for i := range b.atDisk {
		if r := b.atDisk[(b.pager.turn+i)%len(b.atDisk)]; r.needsPage() {
			if task := r.nextPage(bytes); task.lane != nil {
				return task
			}
		}
	}
	if l := b.laneToReadAhead(); l != nil {
		return l.inOrder(bytes)
	}
	return pageTask{}
}

// nextPage says what a reader that waits for the disk needs, if it still does.
func (r *reader) nextPage(bytes int64) pageTask {
	b, l := r.backlog, r.waitsIn
	b.core.steps = dispatchSteps
	e, onDisk := r.candidate(l, 0)
	switch {
	case e != nil && e.msg == nil:
		return pageTask{l, e.line.unloadedFrom(e, bytes), l.makeAllReady}
	case !onDisk:
		return pageTask{}
	case !r.consumer.filters || b.subscription != nil && r.position(l).horizon(l) == l.loadedTo:
		return l.inOrder(bytes)
	}
	index := r.indexOf(l)
	if index == nil {
		return r.search(l)
	}
	if _, found := index.next(r.keys, r.position(l).passed); found {
		return r.fetchHits(l, index, bytes)
	}
	return l.extend(index)
}

func (l *lane) makeAllReady(p page) {
	for _, item := range p.items {
		if item.wanted {
			l.makeReady(item)
		}
	}
}

// adoptAll is makeAllReady for the messages that have no entry. The others are loaded when their turn comes.
func (l *lane) adoptAll(p page) {
	for _, item := range p.items {
		if item.wanted && l.entries.find(item.seq) == nil {
			l.makeReady(item)
		}
	}
}

// unloadedFrom asks for the messages of a page of the line's unloaded entries, from one of them on.
func (l *waitLine) unloadedFrom(first *entry, bytes int64) pageRequest {
	var seqs []uint64
	left, seen := bytes, 0
	for e := range l.between(first.seq-1, store.MaxSeq) {
		if e.msg == nil {
			seqs = append(seqs, e.seq)
		}
		left -= e.size
		seen++
		if left <= 0 || seen == pageCount {
			break
		}
	}
	return onlyThese(seqs, nearby*bytes)
}

// inOrder reads the messages that follow loadedTo.
func (l *lane) inOrder(bytes int64) pageTask {
	return pageTask{l, pageRequest{after: l.loadedTo, upTo: l.lastSeq, bytes: bytes}, func(p page) {
		l.adoptAll(p)
		l.noteLoadedTo(p.through)
	}}
}

// search tries a reader's selector on its next page, and with it those of the readers that are about as far.
func (r *reader) search(l *lane) pageTask {
	after := r.position(l).horizon(l)
	searchers := []*reader{r}
	for _, other := range l.backlog.atDisk {
		if other != r && other.waitsIn == l && other.consumer.filters && other.keys == nil && len(searchers) < sharedScan && other.position(l).horizon(l) >= after {
			searchers = append(searchers, other)
		}
	}
	keep := func(m *message.Message) bool {
		return slices.ContainsFunc(searchers, func(r *reader) bool { return r.consumer.selects(m) && r.mayCross(m) })
	}
	return pageTask{l, pageRequest{after: after, upTo: l.lastSeq, keep: keep}, func(p page) {
		l.adoptAll(p)
		for _, r := range searchers {
			if position := r.position(l); position.horizon(l) >= after {
				position.noteSearched(l, p.through)
			}
		}
	}}
}

// fetchHits reads the next messages that the index has for a reader.
func (r *reader) fetchHits(l *lane, index *keyIndex, bytes int64) pageTask {
	position := r.position(l)
	after := position.horizon(l)
	var seqs []uint64
	for seq, found := index.next(r.keys, after); found && len(seqs) < pageCount/4; seq, found = index.next(r.keys, seq) {
		seqs = append(seqs, seq)
	}
	return pageTask{l, onlyThese(seqs, bytes), func(p page) {
		l.adoptAll(p)
		if position.horizon(l) >= after {
			position.noteSearched(l, p.through)
		}
	}}
}

// extend adds the next page to an index.
func (l *lane) extend(index *keyIndex) pageTask {
	return pageTask{l, pageRequest{after: index.through, upTo: l.lastSeq}, func(p page) {
		if l.index(index.field) != index { // it was dropped meanwhile
			return
		}
		for _, item := range p.items {
			index.add(l.backlog.core.ledger, item.seq, item.msg)
		}
		index.through = p.through
	}}
}
