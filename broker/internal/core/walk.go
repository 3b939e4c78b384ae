package core

import (
	"cmp"
	"slices"

	"github.com/petrel/petrel/broker/internal/message"
)

// sighting is a message as a walk saw it.
type sighting struct {
	msg          *message.Message
	seq          uint64
	redeliveries int32
	hollow       bool
}

// snapshot is a backlog's contents at one moment, in flight or not: its entries,
// and the range of each lane that was on disk.
type snapshot []laneSnapshot

type laneSnapshot struct {
	lane        *lane
	seen        []sighting
	after, upTo uint64
}

func (b *backlog) snapshot() snapshot {
	var s snapshot
	for _, l := range b.lanes {
		part := laneSnapshot{lane: l, after: l.loadedTo, upTo: l.lastSeq}
		add := func(list []*entry) {
			for _, e := range list {
				if e.lane == l && e.seq <= l.loadedTo {
					part.seen = append(part.seen, sighting{e.msg, e.seq, e.redeliveries, e.hollow})
				}
			}
		}
		add(l.ready.all())
		for _, r := range b.readers {
			add(r.consumer.held.all())
		}
		slices.SortFunc(part.seen, func(a, b sighting) int { return cmp.Compare(a.seq, b.seq) })
		s = append(s, part)
	}
	return s
}

// walk calls visit with a page of messages at a time, in delivery order, until
// it returns false. It changes nothing, and releases the lock to read.
func (s snapshot) walk(keep func(*message.Message) bool, visit func(band uint8, page []sighting) bool) error {
	for _, part := range s {
		l := part.lane
		c := l.backlog.core
		for len(part.seen) > 0 {
			var page []sighting
			for weight := int64(0); len(part.seen) > 0 && weight < pageBytes; part.seen = part.seen[1:] {
				seen := part.seen[0]
				if part.seen[0].msg = nil; seen.msg.ExpiredAt(c.now()) || !keep(seen.msg) {
					continue
				}
				if seen.hollow {
					var err error
					if seen.msg, err = l.readOne(seen.seq); err != nil {
						return err
					}
				}
				if seen.msg != nil {
					page, weight = append(page, seen), weight+seen.msg.Weight()
				}
			}
			if !visit(l.band, page) {
				return nil
			}
		}
		for part.after < part.upTo {
			if err := c.disk.drain(); err != nil { // so that nothing acknowledged shows
				return err
			}
			p, err := l.readPage(pageRequest{after: part.after, upTo: part.upTo, keep: keep})
			if err != nil {
				return err
			}
			var page []sighting
			for _, item := range p.items {
				if !item.msg.ExpiredAt(c.now()) {
					page = append(page, sighting{msg: item.msg, seq: item.Seq, redeliveries: item.msg.Redeliveries})
				}
			}
			if part.after = p.through; !visit(l.band, page) {
				return nil
			}
		}
	}
	return nil
}

// sieve picks messages out of a backlog.
type sieve struct {
	// want chooses them. It runs with and without the lock.
	want func(*message.Message) bool
	// take gets each one out of the ready list, and reports whether to go on.
	take func(*entry) bool
	// needsBody has hollow entries filled first.
	needsBody bool
	// worthReading, if set, is shown a page's index and may spare reading its messages.
	worthReading func([]pageItem) bool
}

// sift offers the sieve each message that is not in flight and was there at the
// start. It works a page at a time, so consumers go on meanwhile.
func (b *backlog) sift(s sieve) error {
	more := true
	for _, l := range b.lanes {
		for cursor, end := uint64(0), l.lastSeq; cursor < end && more; {
			err := b.exclusively(func() (err error) {
				through := l.loadedTo
				if cursor >= through {
					if through, err = l.loadFor(s, cursor, end); err != nil {
						return err
					}
				}
				more, err = l.siftReady(s, cursor, min(through, end))
				cursor = through
				return err
			})
			if err != nil {
				return err
			}
		}
	}
	b.touch()
	return nil
}

func (l *lane) loadFor(s sieve, after, upTo uint64) (through uint64, err error) {
	if s.worthReading != nil {
		p, err := l.readPage(pageRequest{after: after, upTo: upTo, indexOnly: true})
		if err != nil || !s.worthReading(p.items) {
			return p.through, err
		}
		upTo = p.through
	}
	return l.load(pageRequest{after: after, upTo: upTo, keep: s.want})
}

func (l *lane) siftReady(s sieve, cursor, through uint64) (more bool, err error) {
	b := l.backlog
	for i := l.ready.after(cursor); i < l.ready.len() && l.ready.all()[i].seq <= through; {
		e := l.ready.all()[i]
		switch {
		case !s.want(e.msg):
			i++
		case e.hollow && s.needsBody:
			if err := cmp.Or(e.fill(), b.core.unlockWhileStoresAreBusy()); err != nil {
				return false, err
			}
			i = l.ready.after(e.seq - 1)
		case !s.take(l.takeReady(i)):
			return false, nil
		}
	}
	return true, b.core.unlockWhileStoresAreBusy()
}
