package ledger

import (
	"maps"
	"slices"

	"github.com/petrel/petrel/broker/store"
)

// Dropped is the stored kind of a list that is gone, and whose entries are still
// being removed. To remove a long list in one batch would hold up all others.
const Dropped store.ListKind = 254

// Length returns the number of a list's entries.
func Length(list *store.ListSummary) (length int64) {
	for _, count := range list.Counts {
		length += count
	}
	return length
}

// Reclaim removes the next slice of a dropped list. It changes nothing that the
// store shows, so the nodes of a cluster each do it in their own time.
func (l *Ledger) Reclaim(tx Tx) error {
	if len(l.Dropping) == 0 {
		return nil
	}
	id := slices.Min(slices.Collect(maps.Keys(l.Dropping)))
	if err := l.removeEntries(tx, id, stepSize); err != nil || Length(l.Lists[id]) > 0 {
		return err
	}
	return l.step(tx, []store.Op{{Kind: store.DropList, Key: store.Key{List: id}}})
}

func (l *Ledger) reusesDropped(op *store.Op) bool {
	return op.Kind == store.PutList && l.Dropping[op.List.ID]
}

// emptyIfShort removes a list's entries if what is left of a batch's budget allows.
func (l *Ledger) emptyIfShort(tx Tx, id store.ListID, budget *int64) error {
	list := l.Lists[id]
	if list == nil || Length(list) > *budget {
		return nil
	}
	*budget -= Length(list)
	return l.removeEntries(tx, id, Length(list))
}

// removeEntries removes about so many entries, a page at a time, so that a list's size costs no memory.
func (l *Ledger) removeEntries(tx Tx, id store.ListID, most int64) error {
	list := l.Lists[id]
	if l.removed.List != id {
		l.removed = store.Key{List: id}
	}
	for band := range uint8(store.Bands) {
		query := store.Query{List: id, Band: band, UpTo: store.MaxSeq, MaxCount: stepSize, IndexOnly: true}
		if band == l.removed.Band {
			query.After = l.removed.Seq
		}
		for list.Counts[band] > 0 {
			if most <= 0 {
				l.removed = store.Key{List: id, Band: band, Seq: query.After}
				return nil
			}
			page, err := tx.Scan(query)
			if err != nil {
				return err
			}
			ops := make([]store.Op, len(page))
			for i, entry := range page {
				ops[i] = store.Op{Kind: store.RemoveEntry, Key: store.Key{List: id, Band: band, Seq: entry.Seq}}
				query.After = entry.Seq
			}
			if len(page) == 0 { // someone has deleted rows by hand
				list.Counts[band] = 0
			} else if err := l.step(tx, ops); err != nil {
				return err
			}
			most -= int64(len(page))
		}
	}
	l.removed = store.Key{}
	return nil
}
