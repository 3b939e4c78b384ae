package journal

import (
	"cmp"
	"maps"
	"slices"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/seqmap"
)

// lane is one band of one list.
type lane struct {
	list store.ListID
	band uint8
}

// refsLane belongs to no list. It counts the entries of each shared payload:
// its sequence numbers are positions, and its sizes are the counts.
var refsLane = lane{}

type flags uint8

const (
	// shared marks an entry whose payload is counted in refsLane.
	shared flags = 1 << iota
	// removed marks the absence of an entry that a lower layer has.
	removed
	// shadows marks an entry that hides one in a lower layer.
	shadows
)

type entry struct {
	position int64
	deadline int64
	size     uint32
	flags    flags
}

func (e entry) record() record { return record{e.position, e.size} }

type item struct {
	seq uint64
	entry
}

// itemSize is the memory that an entry takes in a layer.
const itemSize = 32

type entries = seqmap.Map[entry]

// layer is the changes since a checkpoint.
type layer struct {
	lanes map[lane]*entries
	// dropped lists have nothing in the layers below.
	dropped map[store.ListID]bool
	// count is its entries, and room how many its lanes have memory for.
	count, room int

	// The rest is filled in when the layer is frozen for a checkpoint.
	state                       treeState
	encodedLists, encodedValues []pair
}

func newLayer() *layer {
	return &layer{lanes: map[lane]*entries{}, dropped: map[store.ListID]bool{}}
}

func (y *layer) sortedLanes() []lane {
	return slices.SortedFunc(maps.Keys(y.lanes), func(a, b lane) int {
		return cmp.Or(cmp.Compare(a.list, b.list), cmp.Compare(a.band, b.band))
	})
}

// layers maps each lane's sequence numbers to entries. Changes go to recent,
// which hides frozen, which hides the tree. While frozen is written, the tree
// reads the same through it before and after the commit.
type layers struct {
	recent, frozen *layer
	tree           tree
	// inTree and treeEnd are the highest sequence number and position that the
	// tree can hold, which spares new messages a look into it.
	inTree  uint64
	treeEnd int64
	cache   blockCache
	// err is the first failure to read the tree. Nothing found after it counts.
	err error
}

// pages returns the memory that the changes take, in index pages.
func (x *layers) pages() int {
	count := x.recent.count
	if x.frozen != nil {
		count += x.frozen.count
	}
	return count * itemSize / pageSize
}

// fromTree returns the tree's next items at or after seq; none if it has no more.
func (x *layers) fromTree(l lane, seq uint64) []item {
	if x.treeEnd == 0 || x.err != nil || l == refsLane && seq > uint64(x.treeEnd) || l != refsLane && seq > x.inTree {
		return nil
	}
	items, found := x.cache.get(l, seq)
	if !found {
		items, x.err = x.cache.load(x.tree, l, seq)
	}
	return items
}

// below finds an entry under the recent layer.
func (x *layers) below(l lane, seq uint64) (entry, bool) {
	if x.recent.dropped[l.list] {
		return entry{}, false
	}
	if x.frozen != nil {
		if changes := x.frozen.lanes[l]; changes != nil {
			if e, ok := changes.Get(seq); ok {
				return e, e.flags&removed == 0
			}
		}
		if x.frozen.dropped[l.list] {
			return entry{}, false
		}
	}
	if items := x.fromTree(l, seq); len(items) > 0 && items[0].seq == seq {
		return items[0].entry, true
	}
	return entry{}, false
}

func (x *layers) get(l lane, seq uint64) (entry, bool) {
	if changes := x.recent.lanes[l]; changes != nil {
		if e, ok := changes.Get(seq); ok {
			return e, e.flags&removed == 0
		}
	}
	return x.below(l, seq)
}

// swap sets an entry, or removes it if e is flagged so, and returns what was there.
func (x *layers) swap(l lane, seq uint64, e entry) (old entry, existed bool) {
	changes := x.recent.lanes[l]
	if changes == nil {
		changes = new(entries)
		x.recent.lanes[l] = changes
	}
	old, isRecent := changes.Get(seq)
	hides := old.flags&shadows != 0
	existed = old.flags&removed == 0
	if !isRecent {
		old, existed = x.below(l, seq)
		hides = existed
	}
	count, room := changes.Len(), changes.Cap()
	e.flags &^= shadows
	if hides {
		e.flags |= shadows
	}
	if hides || e.flags&removed == 0 {
		changes.Put(seq, e)
	} else {
		changes.Delete(seq)
	}
	x.recent.count += changes.Len() - count
	x.recent.room += changes.Cap() - room
	return old, existed
}

func (x *layers) dropList(id store.ListID) {
	for band := range uint8(store.Bands) {
		if changes := x.recent.lanes[lane{id, band}]; changes != nil {
			x.recent.count -= changes.Len()
			x.recent.room -= changes.Cap()
			delete(x.recent.lanes, lane{id, band})
		}
	}
	x.recent.dropped[id] = true
}

// each visits a lane's entries from one sequence number up to another, until
// visit returns false. Visit may change other lanes.
func (x *layers) each(l lane, from, upTo uint64, visit func(item) bool) {
	var upper []*entries // the higher layer first
	useTree := true
	for _, y := range [...]*layer{x.recent, x.frozen} {
		if y != nil && useTree {
			if changes := y.lanes[l]; changes != nil {
				upper = append(upper, changes)
			}
			useTree = !y.dropped[l.list]
		}
	}
	var lower []item
	for upTo = min(upTo, store.MaxSeq); from <= upTo; {
		if len(lower) > 0 && lower[0].seq < from {
			lower = lower[1:]
		}
		if len(lower) == 0 && useTree {
			lower = x.fromTree(l, from)
			useTree = len(lower) > 0
		}
		next := item{seq: upTo + 1}
		for _, changes := range upper {
			if seq, e, ok := changes.Ceiling(from); ok && seq < next.seq {
				next = item{seq, e}
			}
		}
		if len(lower) > 0 && lower[0].seq < next.seq {
			next = lower[0]
		}
		if next.seq > upTo || x.err != nil || next.flags&removed == 0 && !visit(next) {
			return
		}
		from = next.seq + 1
	}
}

// thaw forgets the frozen layer, once the tree has it.
func (x *layers) thaw() {
	x.inTree, x.treeEnd = x.frozen.state.lastSeq, x.frozen.state.position
	x.cache.forget(x.frozen)
	x.frozen = nil
}
