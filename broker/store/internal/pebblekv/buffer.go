package pebblekv

import (
	"errors"
	"maps"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/ledger"
)

// A Buffer is full at so many bytes of payloads taken in, entries held, or bytes of other changes.
// Payloads count even once they are removed, since they may share memory with those that stay.
const (
	bufferPayloads = 8 << 20
	bufferEntries  = 32 << 10
	bufferChanges  = 1 << 20
)

// Buffer gathers many batches for one commit, for an engine whose own log makes them
// durable. A message that is added and removed in between never reaches Pebble, so it costs
// no look-up, flush or compaction. One goroutine at a time may use it, and none after an error.
type Buffer struct {
	db     *pebble.DB
	ledger *ledger.Ledger
	// changes is nil until there are any. It has all but the held messages.
	changes *pebble.Batch
	// held is the new messages, and entries those of their Added that remain.
	held     map[uint64]*ledger.MessageChange
	entries  map[store.Key]struct{}
	payloads int64
}

// NewBuffer returns an empty Buffer for a database and its ledger.
func NewBuffer(db *pebble.DB, l *ledger.Ledger) *Buffer {
	return &Buffer{db: db, ledger: l, held: map[uint64]*ledger.MessageChange{}, entries: map[store.Key]struct{}{}}
}

// Apply takes operations, and keeps their messages until Commit. The ledger shows them at once.
func (b *Buffer) Apply(ops []store.Op) error { return b.ledger.Apply(buffered{b}, ops) }

// Set sets one of the engine's own keys.
func (b *Buffer) Set(key, value []byte) error { return b.tx().batch.Set(key, value, nil) }

// IsFull reports whether it is time to Commit.
func (b *Buffer) IsFull() bool {
	return b.payloads >= bufferPayloads || len(b.entries) >= bufferEntries || b.changes != nil && b.changes.Len() >= bufferChanges
}

// Commit gives the database all that has been gathered, at once and without a sync.
func (b *Buffer) Commit() error {
	if b.changes == nil {
		return nil
	}
	// It needs no index, and gets its room at once, since to grow is to copy.
	const keysPerEntry = 64
	size := b.changes.Len() + keysPerEntry*len(b.entries)
	for _, m := range b.held {
		size += int(m.Size + m.Size/1024)
	}
	all := b.db.NewBatchWithSize(size + keysPerEntry)
	if err := errors.Join(all.Apply(b.changes, nil), b.release(all)); err != nil {
		return err
	}
	err := errors.Join(all.Commit(pebble.NoSync), all.Close(), b.changes.Close())
	b.changes, b.payloads = nil, 0
	return err
}

// Uncommitted ends the Buffer's use, and returns a batch that shows the database as Commit would leave it.
func (b *Buffer) Uncommitted() (*pebble.Batch, error) {
	batch := b.tx().batch
	return batch, b.release(batch)
}

func (b *Buffer) tx() transaction {
	if b.changes == nil {
		b.changes = b.db.NewIndexedBatch()
	}
	return transaction{b.changes, b.ledger}
}

// release writes the held messages to a batch, and then the totals, whose version they may raise.
func (b *Buffer) release(to *pebble.Batch) error {
	var net ledger.Changes
	for _, seq := range slices.Sorted(maps.Keys(b.held)) {
		m := b.held[seq]
		m.Added = slices.DeleteFunc(m.Added, func(key store.Key) bool { return !b.holds(key) })
		net.Messages = append(net.Messages, m)
	}
	clear(b.held)
	clear(b.entries)
	tx := transaction{to, b.ledger}
	return errors.Join(tx.Write(&net), tx.writeTotals())
}

func (b *Buffer) holds(key store.Key) bool {
	_, found := b.entries[key]
	return found
}

// buffered implements ledger.Tx.
type buffered struct{ *Buffer }

func (b buffered) Scan(query store.Query) ([]store.Entry, error) {
	tx := b.tx()
	if err := b.release(tx.batch); err != nil {
		return nil, err
	}
	return tx.Scan(query)
}

func (b buffered) Load(keys []store.Key) (map[store.Key]int64, map[uint64]int, error) {
	sizes, refs := make(map[store.Key]int64, len(keys)), make(map[uint64]int, len(keys))
	others := slices.DeleteFunc(keys, func(key store.Key) bool {
		m := b.held[key.Seq]
		if m == nil {
			return false
		}
		refs[key.Seq] = m.After
		if b.holds(key) {
			sizes[key] = m.Size
		}
		return true
	})
	return sizes, refs, b.tx().lookUp(others, sizes, refs)
}

func (b buffered) Write(changes *ledger.Changes) error {
	tx, rest := b.tx(), *changes
	// A held message has one deadline for all its entries, and a later one may have another.
	if slices.ContainsFunc(changes.Messages, func(m *ledger.MessageChange) bool { return m.Before > 0 && len(m.Added) > 0 }) {
		if err := b.release(tx.batch); err != nil {
			return err
		}
	}
	rest.Messages = slices.DeleteFunc(changes.Messages, b.absorb)
	return tx.Write(&rest)
}

// absorb takes a change to a new or a held message, and reports whether it was one.
func (b *Buffer) absorb(change *ledger.MessageChange) bool {
	if change.Before == 0 {
		b.held[change.Seq] = change
		b.payloads += change.Size
		for _, key := range change.Added {
			b.entries[key] = struct{}{}
		}
		return true
	}
	m := b.held[change.Seq]
	if m == nil {
		return false
	}
	for _, key := range change.Removed {
		delete(b.entries, key)
	}
	m.After = change.After
	if m.After == 0 {
		delete(b.held, m.Seq)
	}
	return true
}
