package snapshot

import (
	"errors"
	"slices"

	"github.com/petrel/petrel/broker/store"
)

const (
	// unfinished is the kind of a list that exists only during an import. A
	// broker refuses a store with a kind that it does not know, so a half-filled
	// store is never served.
	unfinished store.ListKind = 255
	batchBytes                = 4 << 20
)

// ErrNotEmpty is an import's refusal of a store that has been used.
var ErrNotEmpty = errors.New("the store is not empty: import into a new directory or database")

// Filler gathers an import's operations into batches.
type Filler struct {
	// LastSeq and LastList are the highest numbers that the store has used.
	LastSeq  uint64
	LastList store.ListID

	store store.Store
	ops   []store.Op
	size  int64
	err   error
}

// Put adds an operation. After a failure it does nothing.
func (f *Filler) Put(op store.Op) {
	if f.err != nil {
		return
	}
	f.ops, f.size = append(f.ops, op), f.size+op.Size()
	if f.size >= batchBytes {
		f.flush()
	}
}

// Err returns the store's first failure.
func (f *Filler) Err() error { return f.err }

func (f *Filler) flush() {
	if f.err == nil {
		f.err = store.Apply(f.store, f.ops...)
	}
	clear(f.ops)
	f.ops, f.size = f.ops[:0], 0
}

// Fill has fill put the whole contents of an empty store, with lists up to lastList or above
// [Filler.LastList]. If that fails it empties the store again; if it is killed, it can be run again.
func Fill(s store.Store, lastList store.ListID, fill func(*Filler) error) error {
	catalog, err := s.Catalog()
	if err != nil {
		return err
	}
	interrupted := slices.ContainsFunc(catalog.Lists, func(l store.ListSummary) bool { return l.Kind == unfinished })
	if len(catalog.Lists) > 0 && !interrupted {
		return ErrNotEmpty
	}
	if interrupted {
		if err := empty(s); err != nil {
			return err
		}
	}
	marker := &store.List{ID: max(lastList, catalog.LastList) + 1, Kind: unfinished, Destination: "an import that did not finish; run it again"}
	f := &Filler{LastSeq: catalog.LastSeq, LastList: marker.ID, store: s}
	f.Put(store.Op{Kind: store.PutList, List: marker})
	if err := fill(f); err != nil {
		return errors.Join(err, empty(s))
	}
	f.Put(store.Op{Kind: store.DropList, Key: store.Key{List: marker.ID}})
	f.flush()
	if f.err != nil {
		return errors.Join(f.err, empty(s))
	}
	return nil
}

func empty(s store.Store) error {
	catalog, err := s.Catalog()
	if err != nil {
		return err
	}
	var ops []store.Op
	for _, l := range catalog.Lists {
		ops = append(ops, store.Op{Kind: store.DropList, Key: store.Key{List: l.ID}})
	}
	spaces, err := spacesOf(s)
	for _, space := range spaces {
		err = errors.Join(err, s.Values(space, func(name string, _ []byte) error {
			ops = append(ops, store.Op{Kind: store.DeleteValue, Value: &store.Value{Space: space, Name: name}})
			return nil
		}))
	}
	if err != nil {
		return err
	}
	return store.Apply(s, ops...)
}
