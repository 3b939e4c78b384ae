package journal

import (
	"bytes"
	"maps"
	"slices"
	"sync"

	"github.com/petrel/petrel/broker/store"
)

// maxScan is the most entries that a scan returns, since writes wait while it reads the index.
const maxScan = 16 << 10

// view reads the log through an index: the journal's own, or a snapshot's.
type view struct {
	// files is journal.filesMu.
	files     *sync.RWMutex
	withIndex func(read func(*index)) error
}

func (v view) Catalog() (catalog store.Catalog, err error) {
	err = v.withIndex(func(x *index) {
		catalog.LastSeq, catalog.LastList = x.lastSeq, store.ListID(x.lastList)
		for _, id := range slices.Sorted(maps.Keys(x.lists)) {
			summary := x.lists[id].ListSummary
			summary.Extra = bytes.Clone(summary.Extra)
			catalog.Lists = append(catalog.Lists, summary)
		}
	})
	return catalog, err
}

func (v view) Scan(query store.Query) ([]store.Entry, error) {
	v.files.RLock()
	defer v.files.RUnlock()
	var (
		entries []store.Entry
		records []record
		files   segments
	)
	query.MaxCount = min(query.MaxCount, maxScan)
	err := v.withIndex(func(x *index) {
		l := x.lists[query.List]
		if l == nil || l.Counts[query.Band] == 0 || query.After >= query.UpTo {
			return
		}
		files = x.files
		entries = make([]store.Entry, 0, l.likelyCount(query))
		if !query.IndexOnly {
			records = make([]record, 0, cap(entries))
		}
		size := 0
		x.each(lane{query.List, query.Band}, query.After+1, query.UpTo, func(it item) bool {
			entries = append(entries, store.Entry{Seq: it.seq, Deadline: it.deadline})
			if !query.IndexOnly {
				records = append(records, it.record())
			}
			size += int(it.size)
			return !query.Filled(len(entries), size)
		})
	})
	if err != nil {
		return nil, err
	}
	if len(entries) == 0 {
		return nil, nil
	}
	if query.IndexOnly {
		return entries, nil
	}
	onDamage := refuseRecord
	if query.PastDamage {
		onDamage = func(i int, problem error) error {
			entries[i].Damage, entries[i].Size = problem, int64(records[i].size)
			return nil
		}
	}
	payloads, err := files.read(records, onDamage)
	if err != nil {
		return nil, err
	}
	for i, payload := range payloads {
		entries[i].Payload = payload
	}
	return entries, nil
}

func (v view) Values(space string, visit func(name string, value []byte) error) error {
	var keys []valueKey
	err := v.withIndex(func(x *index) {
		for key := range x.values {
			if key.space == space {
				keys = append(keys, key)
			}
		}
	})
	for _, key := range keys {
		value, found, err := v.value(key)
		if found {
			err = visit(key.name, value)
		}
		if err != nil {
			return err
		}
	}
	return err
}

func (v view) Spaces() ([]string, error) {
	spaces := map[string]bool{}
	err := v.withIndex(func(x *index) {
		for key := range x.values {
			spaces[key.space] = true
		}
	})
	return slices.Sorted(maps.Keys(spaces)), err
}

func (v view) value(key valueKey) (value []byte, found bool, err error) {
	v.files.RLock()
	defer v.files.RUnlock()
	var (
		place record
		files segments
	)
	if err := v.withIndex(func(x *index) { place, found = x.values[key]; files = x.files }); err != nil || !found {
		return nil, false, err
	}
	payloads, err := files.read([]record{place}, refuseRecord)
	if err != nil {
		return nil, false, err
	}
	return payloads[0], true, nil
}
