package core

import (
	"errors"

	"github.com/petrel/petrel/broker/internal/groups"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
)

// browsePage is how many bytes a browser is fed at a time, unless the cache is short.
const browsePage = 256 << 10

// extent is how far each lane of a backlog reached at one moment.
type extent []laneExtent

type laneExtent struct {
	lane *lane
	upTo uint64
}

func (b *backlog) extent() (x extent) {
	for _, l := range b.lanes {
		x = append(x, laneExtent{l, l.lastSeq})
	}
	return x
}

// cursor walks the messages of an extent in delivery order, those in flight included.
type cursor struct {
	extent
	after uint64
	keep  func(*message.Message) bool
	bytes int64
	// seqs, if set, is the rising seqs to which the walk is confined.
	seqs []uint64
}

// unlockAndVisit calls visit with the next page, while nobody else reads the backlog's pages.
func (cur *cursor) unlockAndVisit(visit func(*lane, page) error) error {
	l, upTo := cur.extent[0].lane, cur.extent[0].upTo
	b := l.backlog
	return b.unlockForPages(func() error {
		keep := func(m *message.Message) bool { return cur.keep(b.addressed(m)) }
		p, err := l.unlockAndRead(pageRequest{after: cur.start(), upTo: upTo, bytes: cur.bytes, keep: keep})
		if err != nil {
			return err
		}
		cur.after = p.through
		if cur.after >= upTo {
			cur.extent, cur.after = cur.extent[1:], 0
		}
		err = visit(l, cur.confine(p))
		l.noteLoadedTo(0)
		return err
	})
}

func (cur *cursor) isDone() bool { return len(cur.extent) == 0 }

// unlockAndBrowse returns the next page's messages that are wanted and have not expired.
func (cur *cursor) unlockAndBrowse() (shown []Browsed, err error) {
	err = cur.unlockAndVisit(func(l *lane, p page) error {
		for _, item := range p.items {
			if !item.wanted || item.msg == nil || item.msg.ExpiredAt(l.backlog.core.now()) {
				continue
			}
			seen := Browsed{Message: l.backlog.addressed(item.msg), Deliveries: item.msg.Redeliveries, Seq: item.seq}
			if e := l.entries.find(item.seq); e != nil {
				seen.Deliveries = e.redeliveries
			} else if item.seq <= l.marks.markedTo {
				seen.Deliveries = max(seen.Deliveries, 1)
			}
			shown = append(shown, seen)
		}
		return nil
	})
	return shown, err
}

// browser feeds a consumer copies of what some queues hold, a page at a time, through a backlog of its own.
type browser struct {
	consumer *Consumer
	// cursors has one for each queue that is left.
	cursors []*cursor
	done    bool
}

func (consumer *Consumer) browse(queues []*destination) {
	own := consumer.conn.core.newBacklog(&policy.Destination{})
	own.browsing, own.pager.browser = true, &browser{consumer: consumer}
	for _, d := range queues {
		if d.queue.count > 0 {
			own.pager.browser.cursors = append(own.pager.browser.cursors, &cursor{extent: d.queue.extent(), keep: consumer.selects})
		}
	}
	consumer.own = own
	consumer.attach(own)
	own.touch()
}

func (br *browser) wakeIfEmpty() {
	own := br.consumer.own
	if !br.done && !own.pager.paging && own.undelivered() == 0 {
		own.pager.paging = true
		own.core.paging.enter(own, pageReaders, (*backlog).unlockAndPage)
	}
}

func (br *browser) unlockAndFeed() {
	consumer, own := br.consumer, br.consumer.own
	if len(br.cursors) == 0 {
		br.done = true
		consumer.allowed = consumer.delivered // the end answers a pull
		consumer.conn.emit(Event{Kind: BrowseEnd, Consumer: consumer})
		return
	}
	br.cursors[0].bytes = browsePage
	if !own.core.cacheHasPlenty() {
		br.cursors[0].bytes = leastWindow / 2
	}
	shown, err := br.cursors[0].unlockAndBrowse()
	if consumer.closed {
		return
	}
	if err != nil && !errors.Is(err, ErrNoDestination) {
		consumer.dismiss(err)
		return
	}
	if err != nil || br.cursors[0].isDone() {
		br.cursors = br.cursors[1:]
	}
	l := own.lane(0)
	for _, seen := range shown {
		l.lastSeq = own.core.nextSeq()
		l.loadedTo = l.lastSeq
		e := l.newEntry(l.lastSeq, seen.RecordSize(), nowhere, seen.Message)
		e.redeliveries, e.group = seen.Deliveries, groups.None
		l.ready.add(e)
		own.count++
		own.bytes += e.size
	}
}
