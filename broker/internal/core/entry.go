package core

import (
	"bytes"
	"cmp"
	"slices"
	"sort"

	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
)

// place is where an entry's message is kept besides memory.
type place uint8

const (
	nowhere place = iota
	stored
	spilled
)

// entry is one message in one backlog, while it is in memory: ready, with a
// consumer, or acknowledged in a transaction.
type entry struct {
	msg      *message.Message
	lane     *lane
	consumer *Consumer
	tx       *Tx
	seq      uint64
	// size is that of the whole message.
	size         int64
	redeliveries int32
	// crashes counts the consumers lost while they held it, and strikes those
	// that held nothing before it.
	crashes, strikes uint16
	// lostBy is a hash of the id of the last connection that was lost with it.
	lostBy uint32
	place  place
	// hollow says that msg lacks its body, which is on disk.
	hollow bool
	// reported says that the client has it in hand, so it is not counted against the prefetch.
	reported bool
	// alone says that it was delivered by itself, as a suspect.
	alone bool
	gone  bool
}

func (e *entry) weight() int64 { return e.size + message.Overhead }

func (e *entry) key() store.Key {
	return store.Key{List: e.lane.backlog.list, Band: e.lane.band, Seq: e.seq}
}

// Field makes an entry what a selector sees: its message, with the current delivery count.
func (e *entry) Field(name string) any {
	switch name {
	case "JMSRedelivered":
		return e.redeliveries > 0
	case "JMSXDeliveryCount":
		return e.redeliveries + 1
	}
	return e.msg.Field(name)
}

// hold makes m the entry's message, and counts it in the cache once however many share it.
func (e *entry) hold(m *message.Message) {
	c := e.lane.backlog.core
	e.letGo()
	c.ledger.Share(&m.Cached, m.Weight())
	e.msg = m
}

func (e *entry) letGo() {
	if m := e.msg; m != nil {
		e.lane.backlog.core.ledger.Unshare(&m.Cached, m.Weight())
		e.msg = nil
	}
}

// hollowOut frees the body of a delivered entry, which only a redelivery or a dead letter needs.
func (e *entry) hollowOut() {
	if e.place == nowhere && !e.lane.backlog.browsing {
		e.lane.spill(e.seq, e.msg)
		e.place = spilled
	}
	shell := e.msg.Clone()
	shell.Body, shell.Native, shell.Properties = nil, nil, bytes.Clone(shell.Properties)
	e.hold(shell)
	e.hollow = true
}

// finish removes the entry for good. It is in neither a ready list nor a consumer's.
func (e *entry) finish() {
	l := e.lane
	b := l.backlog
	c := b.core
	e.letGo()
	e.gone = true
	if b.destroyed {
		return
	}
	b.subtract(1, e.size)
	switch e.place {
	case stored:
		c.disk.stage(store.Op{Kind: store.RemoveEntry, Key: e.key()})
		l.stored--
	case spilled:
		c.spill.stage(store.Op{Kind: store.RemoveEntry, Key: e.key()})
		l.spilled--
	}
	if e.seq > l.loadedTo {
		l.buried = append(l.buried, e.seq)
	}
}

// entries is a list that is cheap to change at both ends.
type entries struct {
	items []*entry
	head  int
}

func (q *entries) all() []*entry { return q.items[q.head:] }
func (q *entries) len() int      { return len(q.items) - q.head }

func (q *entries) push(e *entry) {
	if len(q.items) == cap(q.items) && q.head > len(q.items)/2 {
		n := copy(q.items, q.all())
		clear(q.items[n:])
		q.items, q.head = q.items[:n], 0
	}
	q.items = append(q.items, e)
}

// cut removes all()[from:to] by moving the shorter side.
func (q *entries) cut(from, to int) {
	all := q.all()
	if from <= len(all)-to {
		copy(all[to-from:], all[:from])
		clear(all[:to-from])
		q.head += to - from
	} else {
		q.items = q.items[:q.head+len(slices.Delete(all, from, to))]
	}
	if q.len() == 0 {
		if q.items, q.head = q.items[:0], 0; cap(q.items) > 1<<13 {
			q.items = nil
		}
	}
}

// cutIf removes the entries of all()[from:to] that match, in order.
func (q *entries) cutIf(from, to int, match func(*entry) bool) {
	kept := slices.DeleteFunc(q.all()[from:to], match)
	q.cut(from+len(kept), to)
}

// after returns the index of the first entry above seq, in a list that is sorted.
func (q *entries) after(seq uint64) int {
	all := q.all()
	if len(all) == 0 || all[0].seq > seq {
		return 0
	}
	return sort.Search(len(all), func(i int) bool { return all[i].seq > seq })
}

// merge sorts more, and adds it to a sorted list.
func (q *entries) merge(more []*entry) {
	slices.SortFunc(more, func(a, b *entry) int { return cmp.Compare(a.seq, b.seq) })
	if len(more) == 1 && q.head > 0 && q.after(more[0].seq) == 0 {
		q.head--
		q.items[q.head] = more[0]
		return
	}
	old := q.len()
	for _, e := range more {
		q.push(e)
	}
	all := q.all()
	for i, j := old-1, len(more)-1; j >= 0; {
		if i >= 0 && all[i].seq > more[j].seq {
			all[i+j+1] = all[i]
			i--
		} else {
			all[i+j+1] = more[j]
			j--
		}
	}
}
