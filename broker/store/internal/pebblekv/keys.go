package pebblekv

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"maps"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/batchcodec"
	"github.com/petrel/petrel/broker/store/internal/ledger"
)

// FormatVersion is the newest version of the layout. Version 2 has payloads in pieces.
// A store stays at version 1 until it takes one, so that an older Petrel can still read it.
const FormatVersion = 2

// The first byte of a key, then the rest of it and its value.
const (
	TotalsKey  = 't' // nothing: the format's version and the totals
	listKey    = 'l' // list: its summary
	entryKey   = 'e' // list, band, seq: size, deadline
	messageKey = 'm' // seq: the payload's first piece; seq, offset: each further one
	refsKey    = 'r' // seq: the number of its entries, if more than one
	valueKey   = 'v' // space, 0, name: the data
)

func numbered(kind byte, n uint64) []byte {
	return binary.BigEndian.AppendUint64(append(make([]byte, 0, 24), kind), n)
}

func keyOfEntry(key store.Key) []byte {
	return binary.BigEndian.AppendUint64(append(numbered(entryKey, uint64(key.List)), key.Band), key.Seq)
}

func keyOfValue(key ledger.ValueKey) []byte {
	return []byte(string(valueKey) + key.Space + "\x00" + key.Name)
}

// Get lends a key's value to read, if there is one.
func Get(from pebble.Reader, key []byte, read func([]byte) error) (found bool, err error) {
	data, closer, err := from.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer closer.Close()
	return true, read(data)
}

// each lends visit the keys that have a prefix, without it, and their values.
func each(from pebble.Reader, prefix []byte, visit func(rest, data []byte) error) error {
	upper := slices.Clone(prefix)
	upper[len(upper)-1]++
	return between(from, prefix, upper, func(key, data []byte) error { return visit(key[len(prefix):], data) })
}

func between(from pebble.Reader, lower, upper []byte, visit func(key, data []byte) error) error {
	iter, err := from.NewIter(&pebble.IterOptions{LowerBound: lower, UpperBound: upper})
	if err != nil {
		return err
	}
	for more := iter.First(); more && err == nil; more = err == nil && iter.Next() {
		var data []byte
		data, err = iter.ValueAndErr()
		if err == nil {
			err = visit(iter.Key(), data)
		}
	}
	return errors.Join(iter.Close(), err)
}

var errFilled = errors.New("the page is full")

// maxScan is the most entries that a scan returns.
const maxScan = 16 << 10

// Scan is store.Store's.
func Scan(from pebble.Reader, query store.Query) ([]store.Entry, error) {
	var list store.ListSummary
	_, err := Get(from, numbered(listKey, uint64(query.List)), func(data []byte) error {
		r := batchcodec.NewReader(data)
		list = r.Summary()
		return r.Err()
	})
	if err != nil || list.Kind == ledger.Dropped || list.Counts[query.Band] == 0 {
		return nil, err
	}
	return scan(from, query)
}

func scan(from pebble.Reader, query store.Query) (entries []store.Entry, err error) {
	query.MaxCount = min(query.MaxCount, maxScan)
	query.UpTo = min(query.UpTo, store.MaxSeq)
	if query.After >= query.UpTo {
		return nil, nil
	}
	bound := func(seq uint64) []byte {
		return keyOfEntry(store.Key{List: query.List, Band: query.Band, Seq: seq + 1})
	}
	var sizes []int64
	size := 0
	err = between(from, bound(query.After), bound(query.UpTo), func(key, data []byte) error {
		r := batchcodec.NewReader(data)
		length := r.Uvarint()
		size, sizes = size+int(length), append(sizes, int64(length))
		entries = append(entries, store.Entry{Seq: binary.BigEndian.Uint64(key[len(key)-8:]), Deadline: r.Varint()})
		if query.Filled(len(entries), size) {
			return errFilled
		}
		return r.Err()
	})
	if err != nil && !errors.Is(err, errFilled) {
		return nil, err
	}
	for i := 0; i < len(entries) && !query.IndexOnly; i++ {
		entry := &entries[i]
		entry.Payload, err = payload(from, entry.Seq, int(sizes[i]))
		if err != nil && !query.PastDamage {
			return nil, err
		} else if err != nil {
			entry.Damage, entry.Size = err, sizes[i]
		}
	}
	return entries, nil
}

// transaction implements ledger.Tx.
type transaction struct {
	batch  *pebble.Batch
	ledger *ledger.Ledger
}

func (tx transaction) Scan(query store.Query) ([]store.Entry, error) { return scan(tx.batch, query) }

func (tx transaction) Load(keys []store.Key) (map[store.Key]int64, map[uint64]int, error) {
	sizes, refs := make(map[store.Key]int64, len(keys)), make(map[uint64]int, len(keys))
	return sizes, refs, tx.lookUp(keys, sizes, refs)
}

// lookUp adds to Load's results. It takes keys in their order with one iterator, which then reads each block once.
func (tx transaction) lookUp(keys []store.Key, sizes map[store.Key]int64, refs map[uint64]int) (err error) {
	if len(keys) == 0 {
		return nil
	}
	iter, err := tx.batch.NewIter(nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, iter.Close()) }()
	seqs := make([]uint64, 0, len(keys))
	slices.SortFunc(keys, compareKeys)
	for _, key := range keys {
		size, stored, err := seekNumber(iter, keyOfEntry(key))
		if stored {
			sizes[key] = int64(size)
		} else if err == nil {
			stored, err = Get(tx.batch, keyOfPiece(key.Seq, 0), func([]byte) error { return nil })
		}
		if err != nil {
			return err
		}
		if stored {
			seqs = append(seqs, key.Seq)
		}
	}
	slices.Sort(seqs)
	for _, seq := range slices.Compact(seqs) {
		count, shared, err := seekNumber(iter, numbered(refsKey, seq))
		if err != nil {
			return err
		}
		refs[seq] = 1
		if shared {
			refs[seq] = int(count)
		}
	}
	return nil
}

// seekNumber returns the number that a key's value starts with, if there is such a key.
func seekNumber(iter *pebble.Iterator, key []byte) (number uint64, found bool, err error) {
	// The limit keeps a miss from stepping over all the deleted keys after it.
	if iter.SeekGEWithLimit(key, append(key, 0)) != pebble.IterValid || !bytes.Equal(iter.Key(), key) {
		return 0, false, iter.Error()
	}
	data, err := iter.ValueAndErr()
	if err != nil {
		return 0, false, err
	}
	r := batchcodec.NewReader(data)
	number = r.Uvarint()
	return number, true, r.Err()
}

func (tx transaction) Write(changes *ledger.Changes) (err error) {
	set := func(key, value []byte) { err = errors.Join(err, tx.batch.Set(key, value, nil)) }
	remove := func(key []byte) { err = errors.Join(err, tx.batch.Delete(key, nil)) }
	scratch := make([]byte, 0, 256)
	for _, e := range sortedEntries(changes) {
		if e.added == nil {
			remove(keyOfEntry(e.key))
		} else {
			set(keyOfEntry(e.key), binary.AppendVarint(binary.AppendUvarint(scratch[:0], uint64(e.added.Size)), e.added.Message.Deadline))
		}
	}
	for _, m := range changes.Messages {
		if m.Before == 0 {
			err = errors.Join(err, tx.putMessage(m.Seq, m.Message))
		} else if m.After == 0 {
			for offset := 0; offset == 0 || offset < int(m.Size); offset += pieceSize {
				remove(keyOfPiece(m.Seq, offset))
			}
		}
		if m.After > 1 {
			set(numbered(refsKey, m.Seq), binary.AppendUvarint(scratch[:0], uint64(m.After)))
		} else if m.Before > 1 {
			remove(numbered(refsKey, m.Seq))
		}
	}
	for _, id := range slices.Sorted(maps.Keys(changes.Lists)) {
		if list := changes.Lists[id]; list == nil {
			remove(numbered(listKey, uint64(id)))
		} else {
			set(numbered(listKey, uint64(id)), batchcodec.AppendSummary(scratch[:0], list))
		}
	}
	for key, value := range changes.Values {
		if value.Deleted {
			remove(keyOfValue(key))
		} else {
			set(keyOfValue(key), value.Data)
		}
	}
	return err
}

func (tx transaction) writeTotals() error {
	return tx.batch.Set([]byte{TotalsKey}, tx.ledger.Encode(max(tx.ledger.Version, 1)), nil)
}

// entryChange is an entry to add, or to remove if added is nil.
type entryChange struct {
	key   store.Key
	added *ledger.MessageChange
}

// sortedEntries puts entries in the order of their keys, since Pebble finds the
// place of a key fastest beside the last one.
func sortedEntries(changes *ledger.Changes) []entryChange {
	entries := make([]entryChange, 0, len(changes.Messages))
	for _, m := range changes.Messages {
		for _, key := range m.Added {
			entries = append(entries, entryChange{key, m})
		}
		for _, key := range m.Removed {
			entries = append(entries, entryChange{key: key})
		}
	}
	slices.SortFunc(entries, func(a, b entryChange) int {
		return compareKeys(a.key, b.key)
	})
	return entries
}

func compareKeys(a, b store.Key) int {
	return cmp.Or(cmp.Compare(a.List, b.List), cmp.Compare(a.Band, b.Band), cmp.Compare(a.Seq, b.Seq))
}
