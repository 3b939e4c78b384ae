package core

import (
	"math"
	"slices"
	"sort"

	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/internal/selector"
)

const (
	indexBlockSize = 8192
	// indexSlack is how much an index may outgrow its lane, or go unused, before that counts.
	indexSlack = 4096
	// unknownKey stands for the value of a message that could not be read, and is always looked up.
	unknownKey = 0
)

// keyIndex finds a lane's messages, on disk or not, by the value of one field. It
// takes 8 bytes for each, and is not told when one goes: it is built again when
// most have. A hit is only a candidate, which the selector then tries.
type keyIndex struct {
	field string
	// It has every message up to through.
	through uint64
	// All but the last block are sorted.
	blocks []indexBlock
	len    int64
	// unused counts the arrivals since a reader last had this field.
	unused     int64
	hasUnknown bool
}

// indexBlock has the messages from first to last. An item is half a key, and then its seq less first.
type indexBlock struct {
	first, last uint64
	items       []uint64
}

func indexItem(key, offset uint64) uint64 { return key&^math.MaxUint32 | offset }

func (l *lane) index(field string) *keyIndex {
	for _, index := range l.indexes {
		if index.field == field {
			return index
		}
	}
	if len(l.indexes) >= maxIndexedFields {
		l.dropIndexesIf(func(index *keyIndex) bool { return l.backlog.filters.keyed(index.field) == nil })
	}
	index := &keyIndex{field: field}
	if l.onDisk == 0 && l.entries.len == 0 {
		index.through = l.lastSeq
	}
	l.indexes = append(l.indexes, index)
	return index
}

func (l *lane) dropIndexes() { l.dropIndexesIf(func(*keyIndex) bool { return true }) }

func (l *lane) dropIndexesIf(useless func(*keyIndex) bool) {
	l.indexes = slices.DeleteFunc(l.indexes, func(index *keyIndex) bool {
		drop := useless(index)
		if drop {
			l.backlog.core.ledger.Release(memory.Entries, index.weight())
		}
		return drop
	})
}

// indexArrival adds a message to the indexes that are complete. It drops one whose
// upkeep has cost more than building it again would.
func (l *lane) indexArrival(a arrival) {
	b := l.backlog
	count := l.onDisk + int64(l.entries.len)
	l.dropIndexesIf(func(index *keyIndex) bool {
		index.unused++
		if b.filters.keyed(index.field) != nil {
			index.unused = 0
		}
		return index.unused > count+indexSlack || index.len > 2*count+indexSlack
	})
	for _, index := range l.indexes {
		if index.through == l.lastSeq && index.mayGrow(b.core) {
			index.add(b.core.ledger, a.seq, a.msg)
		}
	}
}

func (x *keyIndex) weight() int64 { return 8 * x.len }

func (x *keyIndex) mayGrow(c *Core) bool { return x.len < fewEntries || !c.entriesAreFull() }

// add takes the next message, which is nil if it cannot be read.
func (x *keyIndex) add(ledger *memory.Ledger, seq uint64, m *message.Message) {
	x.through = seq
	key, ok := uint64(unknownKey), true
	if m == nil {
		x.hasUnknown = true
	} else {
		key, ok = selector.KeyOf(m.Field(x.field))
	}
	if !ok {
		return
	}
	n := len(x.blocks)
	if n == 0 || len(x.blocks[n-1].items) == indexBlockSize || seq-x.blocks[n-1].first > math.MaxUint32 {
		if n > 0 {
			x.blocks[n-1].items = slices.Clone(x.blocks[n-1].items) // without its spare room
			slices.Sort(x.blocks[n-1].items)
		}
		x.blocks = append(x.blocks, indexBlock{first: seq})
	}
	block := &x.blocks[len(x.blocks)-1]
	block.items, block.last = append(block.items, indexItem(key, seq-block.first)), seq
	x.len++
	ledger.Charge(memory.Entries, 8)
}

// next returns the first seq above after that may have one of the keys.
func (x *keyIndex) next(keys []uint64, after uint64) (seq uint64, found bool) {
	if x.hasUnknown {
		keys = append(slices.Clip(keys), unknownKey)
	}
	for i := sort.Search(len(x.blocks), func(i int) bool { return x.blocks[i].last > after }); i < len(x.blocks); i++ {
		block := &x.blocks[i]
		search := block.searchSorted
		if i == len(x.blocks)-1 {
			search = block.searchInOrder
		}
		if offset, found := search(keys, max(after+1, block.first)-block.first); found {
			return block.first + offset, true
		}
	}
	return 0, false
}

func (b *indexBlock) searchSorted(keys []uint64, from uint64) (offset uint64, found bool) {
	for _, key := range keys {
		i, _ := slices.BinarySearch(b.items, indexItem(key, from))
		if i < len(b.items) && b.items[i]>>32 == key>>32 && (!found || b.items[i]&math.MaxUint32 < offset) {
			offset, found = b.items[i]&math.MaxUint32, true
		}
	}
	return offset, found
}

func (b *indexBlock) searchInOrder(keys []uint64, from uint64) (offset uint64, found bool) {
	start := sort.Search(len(b.items), func(i int) bool { return b.items[i]&math.MaxUint32 >= from })
	for _, item := range b.items[start:] {
		for _, key := range keys {
			if item>>32 == key>>32 {
				return item & math.MaxUint32, true
			}
		}
	}
	return 0, false
}
