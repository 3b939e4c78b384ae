package ledger

import (
	"bytes"
	"maps"
	"slices"

	"github.com/petrel/petrel/broker/store"
)

// Changes is the net effect of some operations.
type Changes struct {
	// Messages are in the order of their sequence numbers.
	Messages []*MessageChange
	// Lists has each list whose description or totals changed; nil if it is gone.
	Lists map[store.ListID]*store.ListSummary
	// Described are those of Lists that were put or dropped.
	Described map[store.ListID]bool
	Values    map[ValueKey]*ValueChange
}

// MessageChange is a change to the entries of one message.
type MessageChange struct {
	Seq  uint64
	Size int64
	// Before and After count its entries. From 0 it is new, and at 0 it is gone.
	Before, After  int
	Added, Removed []store.Key
	// Message is set if anything is Added.
	Message *store.Message
}

// ValueChange is a value that was put or deleted.
type ValueChange struct {
	// Old has the size before; its ID is also the new one.
	Old     Value
	Data    []byte
	Deleted bool
}

// draft is a step's Changes while its operations are applied.
type draft struct {
	*Ledger
	changes  Changes
	stored   map[store.Key]int64
	refs     map[uint64]int
	held     map[store.Key]bool
	messages map[uint64]*MessageChange
}

func (l *Ledger) step(tx Tx, ops []store.Op) (err error) {
	d := draft{
		Ledger: l, held: make(map[store.Key]bool, len(ops)), messages: make(map[uint64]*MessageChange, len(ops)),
		changes: Changes{Lists: map[store.ListID]*store.ListSummary{}, Described: map[store.ListID]bool{}, Values: map[ValueKey]*ValueChange{}},
	}
	d.stored, d.refs, err = tx.Load(l.mayBeStored(ops))
	if err != nil {
		return err
	}
	for i := range ops {
		d.apply(&ops[i])
	}
	for key, held := range d.held {
		m := d.messages[key.Seq]
		if _, stored := d.stored[key]; held && !stored {
			m.Added = append(m.Added, key)
		} else if !held && stored {
			m.Removed = append(m.Removed, key)
		}
	}
	for _, seq := range slices.Sorted(maps.Keys(d.messages)) {
		m := d.messages[seq]
		m.After = m.Before + len(m.Added) - len(m.Removed)
		if len(m.Added)+len(m.Removed) > 0 {
			l.Live += m.Size * int64(min(m.After, 1)-min(m.Before, 1))
			d.changes.Messages = append(d.changes.Messages, m)
		}
	}
	return tx.Write(&d.changes)
}

// mayBeStored leaves out the keys of new messages, which need no look-up.
func (l *Ledger) mayBeStored(ops []store.Op) (keys []store.Key) {
	for _, op := range ops {
		switch {
		case op.Key.Seq > l.LastSeq:
		case op.Kind == store.RemoveEntry && l.Lists[op.Key.List] != nil:
			keys = append(keys, op.Key)
		case op.Kind == store.AddMessage:
			for _, op.Key.List = range op.Message.Lists {
				keys = append(keys, op.Key)
			}
		}
	}
	return keys
}

func (d *draft) apply(op *store.Op) {
	switch op.Kind {
	case store.PutList:
		id := op.List.ID
		if d.Lists[id] == nil {
			d.Lists[id] = &store.ListSummary{}
		}
		delete(d.Dropping, id)
		d.Lists[id].List = *op.List
		d.Lists[id].Extra = bytes.Clone(op.List.Extra)
		d.LastList = max(d.LastList, id)
		d.changes.Lists[id], d.changes.Described[id] = d.Lists[id], true
	case store.DropList: // always first in its step
		d.drop(op.Key.List)
	case store.AddMessage:
		d.LastSeq = max(d.LastSeq, op.Key.Seq)
		m := d.message(op.Key.Seq)
		m.Message, m.Size = op.Message, int64(len(op.Message.Head)+len(op.Message.Body))
		for _, id := range op.Message.Lists {
			d.setEntry(store.Key{List: id, Band: op.Key.Band, Seq: op.Key.Seq}, true)
		}
	case store.RemoveEntry:
		d.setEntry(op.Key, false)
	case store.PutValue, store.DeleteValue:
		d.setValue(op.Value, op.Kind == store.DeleteValue)
	}
}

func (d *draft) drop(id store.ListID) {
	list := d.Lists[id]
	if list == nil {
		return
	}
	if Length(list) == 0 {
		delete(d.Lists, id)
		delete(d.Dropping, id)
	} else {
		list.List, d.Dropping[id] = store.List{ID: id, Kind: Dropped}, true
	}
	d.changes.Lists[id], d.changes.Described[id] = d.Lists[id], true
}

func (d *draft) message(seq uint64) *MessageChange {
	if d.messages[seq] == nil {
		d.messages[seq] = &MessageChange{Seq: seq, Before: d.refs[seq]}
	}
	return d.messages[seq]
}

func (d *draft) setEntry(key store.Key, hold bool) {
	size, stored := d.stored[key]
	held, changed := d.held[key]
	list := d.Lists[key.List]
	held = held || !changed && stored
	if list == nil || held == hold || hold && list.Kind == Dropped {
		return
	}
	m := d.message(key.Seq)
	if stored {
		m.Size = size
	}
	delta := int64(-1)
	if hold {
		delta = 1
	}
	list.Counts[key.Band] += delta
	list.Bytes += delta * m.Size
	d.held[key], d.changes.Lists[key.List] = hold, list
}

func (d *draft) setValue(value *store.Value, deleted bool) {
	key := ValueKey{value.Space, value.Name}
	current, exists := d.Values[key]
	change := d.changes.Values[key]
	if change == nil {
		if !exists && deleted {
			return
		}
		if !exists {
			d.LastValue++
			current.ID = d.LastValue
		}
		change = &ValueChange{Old: current}
		d.changes.Values[key] = change
	}
	d.Live -= current.Size
	change.Deleted, change.Data = deleted, nil
	if deleted {
		delete(d.Values, key)
		return
	}
	change.Data = value.Data
	d.Values[key] = Value{change.Old.ID, int64(len(value.Data))}
	d.Live += int64(len(value.Data))
}
