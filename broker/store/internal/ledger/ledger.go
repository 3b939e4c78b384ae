// Package ledger turns batches into net changes to rows, for the engines that
// keep their index in someone else's database. It holds the lists and the
// totals, and asks the database only about the entries that a batch names.
package ledger

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/batchcodec"
)

// One Tx.Write covers at most stepSize operations, and stops at the message that
// brings its entries to stepEntries.
const (
	stepSize    = 1000
	stepEntries = 32 << 10
)

// Tx is a database transaction that sees its own writes.
type Tx interface {
	// Load returns the payload size of each key that is stored, and the number of
	// entries that each of their messages has.
	Load(keys []store.Key) (sizes map[store.Key]int64, refs map[uint64]int, err error)
	// Scan is store.Store's, and is only asked for the index.
	Scan(store.Query) ([]store.Entry, error)
	// Write follows each Load.
	Write(*Changes) error
}

// Ledger is the summary of a store. One goroutine at a time may use it.
type Ledger struct {
	Totals
	Lists  map[store.ListID]*store.ListSummary
	Values map[ValueKey]Value
	// LastValue is the highest Value.ID in use.
	LastValue int64
	// Dropping names those of Lists whose kind is Dropped.
	Dropping map[store.ListID]bool
	// removed is where Reclaim goes on, so that it need not pass over deleted rows.
	removed store.Key
}

// Totals are what must be stored with each transaction, besides its Changes.
type Totals struct {
	// Version is the format's, as Decode found it.
	Version  uint64
	LastSeq  uint64
	LastList store.ListID
	Live     int64
}

// ValueKey names a value.
type ValueKey struct{ Space, Name string }

// Value is what is known of a stored value without reading it.
type Value struct {
	// ID is for a database whose keys cannot be as long as a name.
	ID   int64
	Size int64
}

// New returns the ledger of an empty store.
func New() *Ledger {
	return &Ledger{Lists: map[store.ListID]*store.ListSummary{}, Values: map[ValueKey]Value{}, Dropping: map[store.ListID]bool{}}
}

// Encode returns the totals, after the version of the engine's format.
func (t Totals) Encode(version uint64) []byte {
	var b []byte
	for _, n := range [...]uint64{version, t.LastSeq, uint64(t.LastList), uint64(t.Live)} {
		b = binary.AppendUvarint(b, n)
	}
	return b
}

// Decode reads what Encode wrote, and refuses a version above the given one.
func (t *Totals) Decode(data []byte, version uint64) error {
	r := batchcodec.NewReader(data)
	found := r.Uvarint()
	if found > version {
		return fmt.Errorf("the store has format version %d, and this Petrel reads up to %d: upgrade Petrel", found, version)
	}
	*t = Totals{found, r.Uvarint(), store.ListID(r.Uvarint()), int64(r.Uvarint())}
	return r.Err()
}

// RestoreList takes in a list that batchcodec.AppendSummary encoded.
func (l *Ledger) RestoreList(data []byte) error {
	r := batchcodec.NewReader(data)
	summary := r.Summary()
	l.Lists[summary.ID] = &summary
	if summary.Kind == Dropped {
		l.Dropping[summary.ID] = true
	}
	return r.Err()
}

// Catalog is store.Store's.
func (l *Ledger) Catalog() store.Catalog {
	catalog := store.Catalog{LastSeq: l.LastSeq, LastList: l.LastList}
	for _, id := range slices.Sorted(maps.Keys(l.Lists)) {
		if l.Dropping[id] {
			continue
		}
		summary := *l.Lists[id]
		summary.Extra = bytes.Clone(summary.Extra)
		catalog.Lists = append(catalog.Lists, summary)
	}
	return catalog
}

// Spaces is store.SpaceLister's.
func (l *Ledger) Spaces() []string {
	spaces := map[string]bool{}
	for key := range l.Values {
		spaces[key.Space] = true
	}
	return slices.Sorted(maps.Keys(spaces))
}

// Apply writes operations through a transaction. Unless that commits, the
// ledger is wrong and must be loaded again.
func (l *Ledger) Apply(tx Tx, ops []store.Op) error {
	for i := range ops {
		if err := ops[i].Validate(); err != nil {
			return err
		}
	}
	budget := int64(stepSize)
	for len(ops) > 0 {
		var err error
		switch first := &ops[0]; {
		case first.Kind == store.DropList:
			err = l.emptyIfShort(tx, first.Key.List, &budget)
		case l.reusesDropped(first):
			err = l.removeEntries(tx, first.List.ID, math.MaxInt64)
		}
		n := l.stepLength(ops)
		if err == nil {
			err = l.step(tx, ops[:n])
		}
		if err != nil {
			return err
		}
		ops = ops[n:]
	}
	return nil
}

// stepLength ends a step before an operation that must first remove a list's entries.
func (l *Ledger) stepLength(ops []store.Op) int {
	entries := 0
	for n := range ops {
		op := &ops[n]
		// After a drop, only the next step can tell whether a list's number is reused.
		if n > 0 && (n == stepSize || entries >= stepEntries || op.Kind == store.DropList || l.reusesDropped(op) ||
			op.Kind == store.PutList && ops[0].Kind == store.DropList) {
			return n
		}
		if op.Kind == store.AddMessage {
			entries += len(op.Message.Lists)
		}
	}
	return len(ops)
}
