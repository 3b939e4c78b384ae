package memory

import (
	"bytes"
	"maps"
	"slices"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/seqmap"
)

type contents struct {
	lists    map[store.ListID]*list
	values   map[string]map[string][]byte
	lastSeq  uint64
	lastList store.ListID
	live     int64
}

type list struct {
	store.List
	bands [store.Bands]seqmap.Map[*message]
	bytes int64
}

type message struct {
	payload  []byte
	deadline int64
	entries  int
}

func (c *contents) apply(op *store.Op) {
	switch op.Kind {
	case store.PutList:
		l := c.lists[op.List.ID]
		if l == nil {
			l = &list{}
			c.lists[op.List.ID] = l
		}
		l.List = *op.List
		l.Extra = bytes.Clone(l.Extra)
		c.lastList = max(c.lastList, l.ID)
	case store.DropList:
		if l := c.lists[op.Key.List]; l != nil {
			for band := range l.bands {
				for _, m := range l.bands[band].From(0) {
					c.release(l, m)
				}
			}
			delete(c.lists, l.ID)
		}
	case store.AddMessage:
		c.add(op.Key, op.Message)
	case store.RemoveEntry:
		if l := c.lists[op.Key.List]; l != nil {
			if m, ok := l.bands[op.Key.Band].Delete(op.Key.Seq); ok {
				c.release(l, m)
			}
		}
	case store.PutValue:
		space := c.values[op.Value.Space]
		if space == nil {
			space = map[string][]byte{}
			c.values[op.Value.Space] = space
		}
		c.live += int64(len(op.Value.Data) - len(space[op.Value.Name]))
		space[op.Value.Name] = bytes.Clone(op.Value.Data)
	case store.DeleteValue:
		space := c.values[op.Value.Space]
		c.live -= int64(len(space[op.Value.Name]))
		delete(space, op.Value.Name)
	}
}

func (c *contents) add(key store.Key, added *store.Message) {
	c.lastSeq = max(c.lastSeq, key.Seq)
	var m *message
	for _, id := range added.Lists {
		l := c.lists[id]
		if l == nil {
			continue
		}
		if _, held := l.bands[key.Band].Get(key.Seq); held {
			continue
		}
		if m == nil {
			m = &message{payload: slices.Concat(added.Head, added.Body), deadline: added.Deadline}
			c.live += int64(len(m.payload))
		}
		m.entries++
		l.bands[key.Band].Put(key.Seq, m)
		l.bytes += int64(len(m.payload))
	}
}

func (c *contents) release(l *list, m *message) {
	l.bytes -= int64(len(m.payload))
	m.entries--
	if m.entries == 0 {
		c.live -= int64(len(m.payload))
	}
}

func (c *contents) catalog() store.Catalog {
	catalog := store.Catalog{LastSeq: c.lastSeq, LastList: c.lastList}
	for _, id := range slices.Sorted(maps.Keys(c.lists)) {
		l := c.lists[id]
		summary := store.ListSummary{List: l.List, Bytes: l.bytes}
		summary.Extra = bytes.Clone(l.Extra)
		for band := range l.bands {
			summary.Counts[band] = int64(l.bands[band].Len())
		}
		catalog.Lists = append(catalog.Lists, summary)
	}
	return catalog
}

func (c *contents) scan(query store.Query) []store.Entry {
	l := c.lists[query.List]
	if l == nil || query.After >= query.UpTo {
		return nil
	}
	var entries []store.Entry
	size := 0
	for seq, m := range l.bands[query.Band].From(query.After + 1) {
		if seq > query.UpTo {
			break
		}
		entry := store.Entry{Seq: seq, Deadline: m.deadline}
		if !query.IndexOnly {
			entry.Payload = bytes.Clone(m.payload)
			size += len(m.payload)
		}
		entries = append(entries, entry)
		if query.Filled(len(entries), size) {
			break
		}
	}
	return entries
}

// clone returns a copy that is only to be read.
func (c *contents) clone() contents {
	copied := *c
	copied.lists, copied.values = map[store.ListID]*list{}, map[string]map[string][]byte{}
	for id, l := range c.lists {
		twin := *l
		for band := range l.bands {
			twin.bands[band] = l.bands[band].Clone()
		}
		copied.lists[id] = &twin
	}
	for space, values := range c.values {
		copied.values[space] = maps.Clone(values)
	}
	return copied
}
