// Package groups remembers which consumer of a queue owns each message group.
// A group stays with its owner until that leaves or the group is closed, however
// many groups there are. Its caller does the locking.
package groups

import (
	"slices"

	"github.com/petrel/petrel/broker/internal/memory"
)

const (
	// MaxExact is how many groups a queue knows one by one. Further ones share
	// buckets, each of which has one owner.
	MaxExact = 1 << 18
	buckets  = 1 << 14
	// slotWeight is the memory of one group or bucket, in the table and in its owner's list.
	slotWeight = 40
)

// Key stands for a group's id, which may be long. It is stored, so the function
// that makes it never changes. Two groups with one key only share a consumer.
type Key uint64

// None is the Key of a message with no group.
const None Key = 0

// KeyOf returns the Key of a group id: its FNV-1a hash, moved above the numbers of the buckets.
func KeyOf(id string) Key {
	if id == "" {
		return None
	}
	hash := uint64(14695981039346656037)
	for i := range len(id) {
		hash = (hash ^ uint64(id[i])) * 1099511628211
	}
	return Key(hash | 1<<63)
}

func (k Key) bucket() Key { return 1 + (k^k>>32)%buckets }

// Owner is a consumer's side of a Table.
type Owner[C any] struct {
	Consumer C
	// keys has all that it owns, and some that it once did.
	keys  []Key
	count int
}

// Table is one queue's groups. The zero value is empty.
type Table[C any] struct {
	// slots has both groups and buckets.
	slots   map[Key]*Owner[C]
	buckets int
}

// Len is how many groups and buckets have an owner.
func (t *Table[C]) Len() int { return len(t.slots) }

// Weight is what the table has charged to the ledger.
func (t *Table[C]) Weight() int64 { return int64(len(t.slots)) * slotWeight }

// OwnerOf returns a group's owner, or nil.
func (t *Table[C]) OwnerOf(group Key) *Owner[C] {
	owner := t.slots[group]
	if owner == nil && t.buckets > 0 {
		return t.slots[group.bucket()]
	}
	return owner
}

// Assign gives a group that has no owner to one. Groups may take an eighth of the
// memory limit; beyond it, as beyond MaxExact, it is the group's bucket that is given.
func (t *Table[C]) Assign(ledger *memory.Ledger, group Key, owner *Owner[C]) {
	if len(t.slots)-t.buckets >= MaxExact || ledger.Of(memory.Groups) >= ledger.Limit()/8 {
		group = group.bucket()
		t.buckets++
	}
	if t.slots == nil {
		t.slots = map[Key]*Owner[C]{}
	}
	t.slots[group] = owner
	owner.keys = append(owner.keys, group)
	owner.count++
	ledger.Charge(memory.Groups, slotWeight)
}

// Close frees a group for any consumer, and reports whether it did. One in a bucket stays where it is.
func (t *Table[C]) Close(ledger *memory.Ledger, group Key) bool {
	owner := t.slots[group]
	if owner == nil {
		return false
	}
	t.free(ledger, group, owner)
	if len(owner.keys) > 2*owner.count+16 {
		slices.Sort(owner.keys)
		owner.keys = slices.DeleteFunc(slices.Compact(owner.keys), func(key Key) bool { return t.slots[key] != owner })
	}
	return true
}

// CloseIf closes those of an owner's groups for which idle is true.
func (t *Table[C]) CloseIf(ledger *memory.Ledger, owner *Owner[C], idle func(Key) bool) {
	owner.keys = slices.DeleteFunc(owner.keys, func(key Key) bool {
		if t.slots[key] == owner && key > buckets && idle(key) {
			t.free(ledger, key, owner)
		}
		return t.slots[key] != owner
	})
}

// Leave frees all the groups of an owner.
func (t *Table[C]) Leave(ledger *memory.Ledger, owner *Owner[C]) {
	for _, key := range owner.keys {
		if t.slots[key] == owner {
			t.free(ledger, key, owner)
		}
	}
	owner.keys = nil
	if len(t.slots) == 0 {
		t.slots = nil // a map never shrinks
	}
}

func (t *Table[C]) free(ledger *memory.Ledger, key Key, owner *Owner[C]) {
	delete(t.slots, key)
	if key <= buckets {
		t.buckets--
	}
	owner.count--
	ledger.Release(memory.Groups, slotWeight)
}
