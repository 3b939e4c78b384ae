package journal

import (
	"cmp"
	"encoding/binary"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/batchcodec"
)

// overhead is about the most that the log takes for an operation, payload aside.
const overhead = 32

// valueItems is about the memory that a changed value takes until its checkpoint ends, in entries.
const valueItems = 8

// index is the state that the log's operations add up to. Writing a batch and
// replaying it go through the same apply.
type index struct {
	layers
	totals
	files  segments
	lists  map[store.ListID]*list
	values map[valueKey]record
	// dropping has the lists that are gone, and whose entries are yet to be released.
	dropping map[store.ListID]*list
	// drops counts the lists that have ever been among them in this term.
	drops int

	changedLists  map[store.ListID]bool
	changedValues map[valueKey]bool
	decoder       decoder
}

type totals struct {
	lastSeq, lastList uint64
	// live is the payload bytes held.
	live int64
}

type list struct {
	store.ListSummary
	// position is that of the batch with its description. It is 0 while a
	// rebuild has met the list's messages but not yet its description, which was
	// copied forward past them.
	position int64
	changed  bool
	// released is how far each band of a dropped list has been released in this term.
	released *[store.Bands]uint64
}

func (l *list) cost() int64 {
	return int64(overhead + len(l.Destination) + len(l.ClientID) + len(l.Name) + len(l.Selector) + len(l.Extra))
}

// likelyCount is about how many entries a scan finds, so that its result need not grow.
func (l *list) likelyCount(query store.Query) int {
	held := l.Counts[query.Band]
	count := min(held, int64(query.MaxCount), int64(min(query.UpTo-query.After, store.MaxSeq)))
	if !query.IndexOnly {
		count = min(count-1, int64(query.MaxBytes)/max(l.Bytes/held, 1)) + 1
	}
	return int(max(count, 0))
}

type valueKey struct{ space, name string }

func (k valueKey) cost(r record) int64 {
	return int64(overhead+len(k.space)+len(k.name)) + int64(r.size)
}

func newIndex(files segments, t tree, cachePages int) *index {
	return &index{
		layers: layers{recent: newLayer(), tree: t, cache: newBlockCache(cachePages / 3)},
		files:  files, lists: map[store.ListID]*list{}, values: map[valueKey]record{}, dropping: map[store.ListID]*list{},
		changedLists: map[store.ListID]bool{}, changedValues: map[valueKey]bool{},
	}
}

// charge accounts for bytes that are needed, or no longer are, at a position.
func (x *index) charge(position, bytes int64) {
	if s := x.files.at(position); s != nil && position > 0 {
		s.live += bytes
	}
}

func (x *index) touch(l *list) {
	if !l.changed {
		l.changed, x.changedLists[l.ID] = true, true
	}
}

func (x *index) list(id store.ListID) *list {
	l := x.lists[id]
	if l == nil {
		if old := x.dropping[id]; old != nil {
			x.finishDrop(old)
		}
		l = &list{}
		l.ID, x.lists[id] = id, l
		x.lastList = max(x.lastList, uint64(id))
	}
	x.touch(l)
	return l
}

func (x *index) apply(header batchHeader, ops []byte) error {
	budget := int64(dropSlice)
	return x.decoder.each(header, ops, func(op placedOp) error {
		switch op.Kind {
		case store.PutList:
			l := x.list(op.List.ID)
			x.charge(l.position, -l.cost())
			l.List, l.position = *op.List, op.position
			x.charge(l.position, l.cost())
		case store.DropList:
			budget -= x.drop(op.Key.List, budget)
		case store.AddMessage:
			x.add(op)
		case store.RemoveEntry:
			if l := x.lists[op.Key.List]; l != nil {
				if old, existed := x.swap(lane{l.ID, op.Key.Band}, op.Key.Seq, entry{flags: removed}); existed {
					x.touch(l)
					x.release(l, op.Key.Band, old)
				}
			}
		case store.PutValue, store.DeleteValue:
			x.setValue(op)
		}
		return x.err
	})
}

// add points the entries at this copy of the payload, even if they had another.
// That is all there is to copying a message forward.
func (x *index) add(op placedOp) {
	x.lastSeq = max(x.lastSeq, op.Key.Seq)
	lists := op.Message.Lists
	if len(lists) == 0 {
		return
	}
	e := entry{position: op.position, size: op.size, deadline: op.Message.Deadline}
	if len(lists) > 1 {
		e.flags = shared
		x.swap(refsLane, uint64(e.position), entry{size: uint32(len(lists))})
	}
	x.live += int64(e.size)
	x.charge(e.position, int64(e.size)+overhead*int64(len(lists)))
	for _, id := range lists {
		l := x.list(id)
		l.Counts[op.Key.Band]++
		l.Bytes += int64(e.size)
		if old, existed := x.swap(lane{id, op.Key.Band}, op.Key.Seq, e); existed {
			x.release(l, op.Key.Band, old)
		}
	}
}

// release accounts for an entry that is gone.
func (x *index) release(l *list, band uint8, e entry) {
	l.Counts[band]--
	l.Bytes -= int64(e.size)
	freed := int64(e.size)
	if e.flags&shared != 0 && x.unshare(uint64(e.position)) {
		freed = 0
	}
	x.live -= freed
	x.charge(e.position, -freed-overhead)
}

// unshare takes one from a shared payload's count of entries, and reports whether any remain.
func (x *index) unshare(position uint64) bool {
	if changes := x.recent.lanes[refsLane]; changes != nil {
		if refs := changes.Find(position); refs != nil && refs.flags&removed == 0 && refs.size > 1 {
			refs.size--
			return true
		}
	}
	refs, _ := x.get(refsLane, position)
	refs.size--
	if refs.size == 0 {
		refs.flags = removed
	}
	x.swap(refsLane, position, refs)
	return refs.size > 0
}

func (x *index) setValue(op placedOp) {
	key := valueKey{op.Value.Space, op.Value.Name}
	if !x.changedValues[key] {
		x.changedValues[key] = true
		x.recent.count += valueItems
	}
	if old, existed := x.values[key]; existed {
		x.live -= int64(old.size)
		x.charge(old.position, -key.cost(old))
	}
	if op.Kind == store.DeleteValue {
		delete(x.values, key)
		return
	}
	x.values[key] = op.record
	x.live += int64(op.size)
	x.charge(op.position, key.cost(op.record))
}

// floor returns the start of the oldest file that is needed.
func (x *index) floor() int64 {
	for _, s := range x.files {
		if s.live > 0 {
			return s.base
		}
	}
	return x.files.newest().base
}

// freeze sets the changes up to a position aside for a checkpoint.
func (x *index) freeze(position, floor int64) *layer {
	y := x.recent
	x.frozen, x.recent = y, newLayer()
	y.state = treeState{x.files.newest().journalID, position, floor, x.totals, map[uint64]int64{}}
	for _, s := range x.files {
		y.state.fileLive[s.number] = s.live
	}
	for id := range x.changedLists {
		p := pair{key: listKey(id)}
		if l := cmp.Or(x.lists[id], x.dropping[id]); l != nil {
			l.changed = false
			p.value = batchcodec.AppendSummary(binary.AppendVarint(nil, l.position), &l.ListSummary)
		}
		y.encodedLists = append(y.encodedLists, p)
	}
	for key := range x.changedValues {
		p := pair{key: []byte(key.space + "\x00" + key.name)}
		if r, ok := x.values[key]; ok {
			p.value = binary.AppendUvarint(binary.AppendVarint(nil, r.position), uint64(r.size))
		}
		y.encodedValues = append(y.encodedValues, p)
	}
	// A cleared map would keep the memory of the busiest checkpoint.
	x.changedLists, x.changedValues = map[store.ListID]bool{}, map[valueKey]bool{}
	return y
}
