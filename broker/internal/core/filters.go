package core

import (
	"cmp"
	"iter"
	"slices"

	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/internal/selector"
)

// filters is a backlog's readers that may refuse a message. One whose selector
// asks for certain values of a field is found by them, and finds its messages in
// the lanes' indexes. Any other tries each message.
type filters struct {
	byField    []*keyedReaders
	keyedCount int
	others     []*reader
	// stale is, by band, the lowest seq that has become ready again while unloaded, if any has.
	stale *[store.Bands]uint64
}

// keyedReaders is the readers that ask for values of one field.
type keyedReaders struct {
	field string
	byKey map[uint64][]*reader
}

func (f *filters) keyed(field string) *keyedReaders {
	for _, k := range f.byField {
		if k.field == field {
			return k
		}
	}
	return nil
}

// maxIndexedFields bounds what one arrival costs. Selectors on further fields try each message.
const maxIndexedFields = 8

func (f *filters) add(r *reader) {
	if !r.consumer.filters || r.backlog.browsing {
		return
	}
	field, keys := r.consumer.selector.Lookup()
	k := f.keyed(field)
	if field == "" || len(keys) == 0 || r.backlog.destination == nil || k == nil && len(f.byField) == maxIndexedFields {
		f.others = append(f.others, r)
		return
	}
	if k == nil {
		k = &keyedReaders{field: field, byKey: map[uint64][]*reader{}}
		f.byField = append(f.byField, k)
	}
	r.field, r.keys = field, keys
	f.keyedCount++
	for _, key := range keys {
		k.byKey[key] = append(k.byKey[key], r)
	}
}

func (f *filters) remove(r *reader) {
	if r.keys == nil {
		if r.consumer.filters {
			f.others = without(f.others, r)
		}
		return
	}
	k := f.keyed(r.field)
	f.keyedCount--
	for _, key := range r.keys {
		k.byKey[key] = without(k.byKey[key], r)
		if len(k.byKey[key]) == 0 {
			delete(k.byKey, key)
		}
	}
	if len(k.byKey) == 0 {
		f.byField = without(f.byField, k)
	}
}

func without[T any](all []*T, one *T) []*T {
	if i := slices.Index(all, one); i >= 0 {
		return removeUnordered(all, i)
	}
	return all
}

// candidates yields the keyed readers that may select a message. They take turns at being first.
func (f *filters) candidates(m *message.Message, seq uint64) iter.Seq[*reader] {
	return func(yield func(*reader) bool) {
		for _, k := range f.byField {
			key, ok := selector.KeyOf(m.Field(k.field))
			if !ok {
				continue
			}
			readers := k.byKey[key]
			for i := range readers {
				if !yield(readers[(seq+uint64(i))%uint64(len(readers))]) {
					return
				}
			}
		}
	}
}

// announce tells the readers of an arrival, before the lane counts it. It reports
// whether one waits for it, so that it should stay in memory even if it does not fit.
func (f *filters) announce(l *lane, a arrival, fits bool) (awaited bool) {
	if len(l.indexes) > 0 {
		l.indexArrival(a)
	}
	if len(f.byField)+len(f.others) == 0 {
		return false
	}
	b := l.backlog
	mayStay := !fits && !b.paused && !b.core.cacheIsOverdrawn() && !b.hasTooManyEntries()
	for r := range f.candidates(a.msg, a.seq) {
		if r.state == awaitsMatch {
			r.takeTurns()
		}
		awaited = awaited || r.state == hasTurn && mayStay
	}
	if fits {
		return false
	}
	// A reader that has searched the whole lane need not go to disk for this one.
	for _, r := range f.others {
		p := r.position(l)
		if p.horizon(l) < l.lastSeq {
			continue
		}
		selected := r.consumer.selects(a.msg) && r.mayCross(a.msg)
		awaited = awaited || selected && r.state == hasTurn && mayStay
		if awaited || !selected {
			p.noteSearched(l, a.seq)
		}
	}
	return awaited
}

// reconsider has the readers that have passed an entry look at it again, now that it is ready.
func (f *filters) reconsider(e *entry) {
	if len(f.byField)+len(f.others) == 0 {
		return
	}
	l := e.lane
	if e.msg == nil {
		if f.stale == nil {
			f.stale = new([store.Bands]uint64)
		}
		f.stale[l.band] = min(cmp.Or(f.stale[l.band], e.seq), e.seq)
		return
	}
	for r := range f.candidates(e.msg, e.seq) {
		r.lookAgain(l, e.seq)
	}
	for _, r := range f.others {
		if e.seq <= r.position(l).passed && (r.consumer.guarded || r.consumer.selectsEntry(e)) {
			r.lookAgain(l, e.seq)
		}
	}
}

// catchUp is reconsider for all the unloaded entries at once, since any reader may want them.
func (f *filters) catchUp(b *backlog) {
	if f.stale == nil {
		return
	}
	for _, l := range b.lanes {
		for _, r := range b.readers {
			if seq := f.stale[l.band]; seq != 0 && r.consumer.filters {
				r.lookAgain(l, seq)
			}
		}
	}
	f.stale = nil
}

func (r *reader) lookAgain(l *lane, seq uint64) {
	r.position(l).rewind(l, seq)
	if r.state == awaitsMatch {
		r.takeTurns()
	}
}

// indexOf returns the index in which the reader finds its next message, or nil if it must try each.
func (r *reader) indexOf(l *lane) *keyIndex {
	if r.keys == nil {
		return nil
	}
	index := l.index(r.field)
	if index.through < l.lastSeq && r.position(l).passed >= index.through && !index.mayGrow(l.backlog.core) {
		return nil
	}
	return index
}

// lookUp is candidate for a keyed reader.
func (r *reader) lookUp(index *keyIndex, l *lane, end int) (e *entry, onDisk bool) {
	c, p := l.backlog.core, r.position(l)
	for ; c.steps > end; c.steps-- {
		seq, found := index.next(r.keys, p.passed)
		if !found {
			p.passed = max(p.passed, index.through)
			return nil, p.passed < l.lastSeq
		}
		e = l.entries.find(seq)
		if e != nil && (e.line == &l.ready || e.line == &p.reserved) {
			return e, false
		}
		if e == nil && seq > p.horizon(l) {
			return nil, true
		}
		p.passed = seq
	}
	return nil, false
}
