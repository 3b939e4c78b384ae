package core

import (
	"iter"
	"unsafe"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/route"
)

// The measured bytes of a route.List, of one of its links, and of a pointer in a map keyed by an address.
const (
	nameListBytes = 24
	nameLinkBytes = 32
	nameSlotBytes = 56
)

// nameTree is a tree whose nodes are charged to the ledger.
type nameTree[V any] struct{ route.Tree[V] }

func (t *nameTree[V]) put(ledger *memory.Ledger, key address.Address, value *V) {
	before := t.Bytes()
	t.Put(key, value)
	ledger.Charge(memory.Names, t.Bytes()-before)
}

func (t *nameTree[V]) delete(ledger *memory.Ledger, key address.Address) {
	before := t.Bytes()
	t.Delete(key)
	ledger.Release(memory.Names, before-t.Bytes())
}

// listTree is a nameTree with any number of values for each key.
type listTree[T any] struct{ nameTree[route.List[T]] }

// filed is a value's place in a listTree.
type filed[T any] struct {
	key  address.Address
	link *route.Link[T]
}

const filedBytes = nameLinkBytes + int64(unsafe.Sizeof(filed[*Consumer]{}))

func (t *listTree[T]) add(ledger *memory.Ledger, key address.Address, value T) filed[T] {
	list := t.Get(key)
	if list == nil {
		list = new(route.List[T])
		t.put(ledger, key, list)
		ledger.Charge(memory.Names, nameListBytes)
	}
	ledger.Charge(memory.Names, filedBytes)
	return filed[T]{key, list.Add(value)}
}

func (t *listTree[T]) remove(ledger *memory.Ledger, places ...filed[T]) {
	for _, place := range places {
		place.link.Remove()
		ledger.Release(memory.Names, filedBytes)
		if t.Get(place.key).Len() == 0 {
			t.delete(ledger, place.key)
			ledger.Release(memory.Names, nameListBytes)
		}
	}
}

// matching yields the values whose patterns match a name, once for each such pattern.
func (t *listTree[T]) matching(name address.Address) iter.Seq[T] {
	return func(yield func(T) bool) {
		for list := range t.Matching(name) {
			for value := range list.All() {
				if !yield(value) {
					return
				}
			}
		}
	}
}
