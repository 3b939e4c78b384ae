package core

import (
	"fmt"
	"time"

	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
)

const (
	markSpace = "core-delivered"
	// A mark runs this far ahead of the deliveries: further for a lane that delivers more in a second.
	leastStride, mostStride = 64, 8192
)

// mark names the stored messages of a lane that may have been delivered: those up
// to through, and so many of the next that arrive.
type mark struct {
	through  uint64
	arrivals int64
}

// marks lets a broker that starts again say which messages are redelivered, with no
// write for each delivery. A mark is stored ahead of the deliveries, and no stored
// message is delivered beyond it. A clean stop makes it exact.
type marks struct {
	// An entry that is made for a seq up to markedTo starts as redelivered.
	markedTo uint64
	// seenTo is the last message that has come back as redelivered.
	seenTo uint64
	// latest is in the batch with this number, or is durable if that is 0.
	durable, latest mark
	batch           uint64
	// used counts the deliveries since the last mark was made, at renewed.
	used, stride int64
	renewed      int64
	// awaited says that a reader waits for latest to be durable.
	awaited bool
}

func (m *marks) noteArrival(seq uint64) {
	for _, each := range [...]*mark{&m.durable, &m.latest} {
		if each.arrivals > 0 {
			each.through, each.arrivals = seq, each.arrivals-1
		}
	}
}

func (l *lane) markValue() store.Value {
	return store.Value{Space: markSpace, Name: fmt.Sprintf("%d/%d", l.backlog.list, l.band)}
}

func (l *lane) storeMark(next mark) {
	c, m := l.backlog.core, &l.marks
	l.noteDurableMark()
	value := l.markValue()
	value.Data = appendNumbers(nil, int64(next.through), next.arrivals)
	c.disk.StageValue(value)
	addTo(&c.marked, l)
	m.latest, m.batch = next, c.disk.Gathering()
	m.durable = mark{min(m.durable.through, next.through), min(m.durable.arrivals, next.arrivals)}
}

func (l *lane) noteDurableMark() {
	if m := &l.marks; m.batch != 0 && l.backlog.core.disk.Synced() >= m.batch {
		m.durable, m.batch = m.latest, 0
	}
}

func (l *lane) deleteMark() {
	c := l.backlog.core
	if _, exists := c.marked[l]; exists {
		delete(c.marked, l)
		c.disk.StageValue(l.markValue())
	}
	l.marks.durable, l.marks.latest, l.marks.batch = mark{}, mark{}, 0
}

// markAheadOfArrival puts a mark in the batch of a message that will be delivered as soon as it is stored.
func (l *lane) markAheadOfArrival() {
	b, m := l.backlog, &l.marks
	switch {
	case len(b.readers) == 0 && m.latest.arrivals > 0:
		l.makeMarkExact()
	case len(b.readers) > 0 && m.latest.arrivals <= b.expected && b.undelivered() == 0:
		l.storeMark(mark{l.lastSeq, 2*b.expected + max(m.stride, leastStride)})
	}
}

// markAheadOfDelivery reports whether the stored mark covers an entry, and sees to it that it soon does.
func (l *lane) markAheadOfDelivery(e *entry, consumer *Consumer) bool {
	b, m := l.backlog, &l.marks
	if e.seq > m.latest.through || m.used > max(m.stride, leastStride)/2 && m.batch == 0 {
		l.renewMark(e, int64(consumer.window()))
	}
	l.noteDurableMark()
	// On a full disk it matters more that consumers drain it.
	if e.seq <= m.durable.through || b.core.disk.IsFull() {
		m.used++
		return true
	}
	if !m.awaited {
		m.awaited = true
		b.core.disk.afterBatch(func() {
			m.awaited = false
			b.resumeReaders()
		})
		b.pausePaging(fullDiskPause) // in case the disk turns out to be full
	}
	return false
}

func (l *lane) renewMark(from *entry, credit int64) {
	b, m := l.backlog, &l.marks
	c := b.core
	if c.now()-m.renewed < time.Second.Milliseconds() {
		m.stride *= 2
	} else {
		m.stride /= 2
	}
	m.stride, m.used, m.renewed = min(max(m.stride, credit, leastStride), mostStride), 0, c.now()
	next := mark{through: l.loadedTo}
	if e := l.entries.skip(from.seq, int(m.stride)); e != nil {
		next.through = min(next.through, e.seq)
	}
	next.through = max(next.through, m.latest.through)
	if from.seq > next.through || next.through >= l.lastSeq || m.latest.arrivals > 0 {
		next = mark{l.lastSeq, b.expected + m.stride}
	}
	l.storeMark(next)
	c.disk.NeedSync()
}

// makeMarkExact takes back what the mark has ahead of the deliveries, once no consumer holds a message.
func (l *lane) makeMarkExact() {
	m := &l.marks
	switch exact := (mark{through: max(m.markedTo, m.seenTo)}); {
	case l.backlog.inFlight > 0 || exact == m.latest && l.stored > 0:
	case l.stored == 0 || exact.through == 0:
		l.deleteMark()
	default:
		l.storeMark(exact)
	}
}

// extendMarked lets the first entries be forgotten although they are redelivered.
func (l *lane) extendMarked() {
	for e := range l.entries.between(l.marks.markedTo, l.loadedTo) {
		if e.redeliveries == 0 {
			return
		}
		l.marks.markedTo = e.seq
	}
}

// recoverMarks turns each stored mark into a seq.
func (c *Core) recoverMarks(lists map[store.ListID]*backlog) error {
	values, err := c.readValues(markSpace)
	for _, value := range values {
		var key store.Key
		r := message.Reader{Rest: value.Data}
		found := mark{uint64(r.Number()), r.Number()}
		if _, err := fmt.Sscanf(value.Name, "%d/%d", &key.List, &key.Band); err != nil || r.Short {
			return fmt.Errorf("the stored mark %q does not decode", value.Name)
		}
		l := storedLane(lists, key)
		if l == nil {
			c.disk.StageValue(store.Value{Space: markSpace, Name: value.Name})
			continue
		}
		through := min(found.through, l.lastSeq)
		for left := int(found.arrivals); left > 0 && through < l.lastSeq; {
			next, err := c.cfg.Store.Scan(store.Query{List: key.List, Band: key.Band, After: through, UpTo: l.lastSeq, MaxCount: left, MaxBytes: 1, IndexOnly: true})
			if err != nil {
				return err
			}
			if len(next) == 0 {
				break
			}
			through, left = next[len(next)-1].Seq, left-len(next)
		}
		l.marks.markedTo, l.marks.durable, l.marks.latest = through, mark{through: through}, mark{through: through}
		addTo(&c.marked, l)
		if found != l.marks.latest {
			l.storeMark(l.marks.latest)
		}
	}
	return err
}
