package sqlstore

import (
	"maps"
	"slices"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/batchcodec"
	"github.com/petrel/petrel/broker/store/internal/ledger"
)

// maxRecent bounds session.recent.
const maxRecent = 16 << 10

// rowChanges gathers one step's changes, so that each kind takes one statement.
// No row is both put and deleted, so their order does not matter.
type rowChanges struct {
	*transaction
	messages, state insert
	staleState      stateKeys
	// These are sequence numbers: of the messages to delete, of those among them
	// that may have parts, and of those that now have entry rows.
	gone, goneParts, nowShared []uint64
	// acked is the highest message that each subscription has let go of.
	acked map[store.ListID]uint64
}

// Write implements ledger.Tx.
func (t *transaction) Write(changes *ledger.Changes) error {
	c := rowChanges{
		transaction: t, staleState: stateKeys{}, acked: map[store.ListID]uint64{},
		messages: insert{transaction: t, start: "INSERT INTO ACTIVEMQ_MSGS (ID, MSGID_SEQ, EXPIRATION, PRIORITY, CONTAINER, MSGID_PROD, XID, MSG)"},
		state:    insert{transaction: t, start: "INSERT INTO PETREL_STATE (KIND, OWNER_ID, ITEM_ID, NUM, DATA)", end: t.dialect.upsert},
	}
	// The row with the fence goes before any other.
	c.state.row(totalsRow, ", 0, 0, ", t.fence, ", ").bytes(t.ledger.Encode(formatVersion)).add(")")
	c.messages.after = &c.state
	for _, m := range changes.Messages {
		c.message(m)
	}
	for id, list := range changes.Lists {
		if list == nil {
			c.staleState.add(listRow, 0, uint64(id))
		} else {
			c.state.row(listRow, ", 0, ", id, ", 0, ").bytes(batchcodec.AppendSummary(nil, list)).add(")")
		}
	}
	c.values(changes.Values)
	c.messages.finish()
	for _, group := range c.staleState.groups() {
		t.exec(t.statement("DELETE FROM PETREL_STATE").where(group).deleting(len(group.owners)*len(group.items), "KIND, OWNER_ID, ITEM_ID"))
	}
	if len(c.gone) > 0 {
		t.exec(t.statement("DELETE FROM ACTIVEMQ_MSGS WHERE ID").inRun(c.gone).deleting(len(c.gone), "ID"))
	}
	c.execIn(t.statement("DELETE FROM PETREL_STATE WHERE KIND = ", partRow, " AND OWNER_ID"), c.goneParts)
	c.execIn(t.statement("UPDATE ACTIVEMQ_MSGS", t.dialect.byKey, " SET XID = '", sharedMark, "' WHERE ID"), c.nowShared)
	c.subscriptions(changes)
	return t.err
}

func (c *rowChanges) execIn(s *statement, seqs []uint64) {
	if len(seqs) > 0 {
		c.exec(s.in(seqs))
	}
}

func (c *rowChanges) putEntry(key store.Key, size int64) {
	c.state.row(key.Band, ", ", key.List, ", ", key.Seq, ", ", size, ", NULL)")
}

func (c *rowChanges) message(m *ledger.MessageChange) {
	old, wasAlone := c.alone[m.Seq]
	delete(c.recent, m.Seq)
	for _, key := range m.Removed {
		if list := c.ledger.Lists[key.List]; list.Kind == store.Subscription {
			c.acked[key.List] = key.Seq
		}
		if !wasAlone {
			c.staleState.add(int(key.Band), uint64(key.List), key.Seq)
		}
	}
	switch {
	case m.After == 0:
		c.gone = append(c.gone, m.Seq)
		if !wasAlone {
			c.staleState.add(refsRow, 0, m.Seq)
		}
		if m.Size > min(maxAlone, c.traits.inRow) {
			c.goneParts = append(c.goneParts, m.Seq)
		}
		return
	case m.Before == 0 && m.After == 1 && m.Size <= min(maxAlone, c.traits.inRow):
		c.insertMessage(m, laneMark(m.Added[0].List, m.Added[0].Band))
		if len(c.recent) >= maxRecent {
			clear(c.recent)
		}
		c.recent[m.Seq] = aloneEntry{m.Added[0], m.Size}
		return
	case m.Before == 0:
		c.insertMessage(m, sharedMark)
	case wasAlone:
		c.nowShared = append(c.nowShared, m.Seq)
		if len(m.Removed) == 0 {
			c.putEntry(old.key, old.size)
		}
	}
	for _, key := range m.Added {
		c.putEntry(key, m.Size)
	}
	c.state.row(refsRow, ", 0, ", m.Seq, ", ", m.After, ", NULL)")
}

func (c *rowChanges) insertMessage(m *ledger.MessageChange, mark string) {
	payload, first := slices.Concat(m.Message.Head, m.Message.Body), m.Added[0]
	inRow := min(m.Size, c.traits.inRow)
	c.messages.row(m.Seq, ", ", m.Message.ProducerSeq, ", ", m.Message.Deadline, ", ", first.Band, ", ").
		text(c.ledger.Lists[first.List].Destination).add(", ").text(m.Message.Producer).add(", ").
		text(mark).add(", ").bytes(payload[:inRow]).add(")")
	for offset := inRow; offset < m.Size; offset += partSize {
		c.state.row(partRow, ", ", m.Seq, ", ", offset, ", 0, ").bytes(payload[offset:min(m.Size, offset+partSize)]).add(")")
	}
}

func (c *rowChanges) value(key ledger.ValueKey, value *ledger.ValueChange) {
	var encoded []byte
	if !value.Deleted {
		encoded = encodeValue(key, value.Data)
	}
	offset := 0
	for part := range slices.Chunk(encoded, partSize) {
		c.state.row(valueRow, ", ", value.Old.ID, ", ", offset, ", ", len(value.Data), ", ").bytes(part).add(")")
		offset += partSize
	}
	for oldSize := len(encodeValue(key, nil)) + int(value.Old.Size); offset < oldSize; offset += partSize {
		c.staleState.add(valueRow, uint64(value.Old.ID), uint64(offset))
	}
}

// subscriptions keeps ACTIVEMQ_ACKS, which is for operators and their queries.
// A row's PRIORITY is its list, because names that differ may look alike there.
func (c *rowChanges) subscriptions(changes *ledger.Changes) {
	rows := insert{
		transaction: c.transaction, end: c.dialect.ignoreDuplicate,
		start: "INSERT INTO ACTIVEMQ_ACKS (PRIORITY, LAST_ACKED_ID, CONTAINER, SUB_DEST, CLIENT_ID, SUB_NAME, SELECTOR, XID)",
	}
	for id := range changes.Described {
		c.exec(c.statement("DELETE FROM ACTIVEMQ_ACKS WHERE XID = ").text(subscriptionMark(id)))
		if list := changes.Lists[id]; list != nil && list.Kind == store.Subscription {
			row := rows.row(id, ", 0")
			for _, text := range []string{list.Destination, list.Destination, list.ClientID, list.Name, list.Selector, subscriptionMark(id)} {
				row.add(", ").text(text)
			}
			row.add(")")
		}
	}
	rows.finish()
	// The server tries each WHEN for each row, so a statement has few.
	for ids := range slices.Chunk(slices.Collect(maps.Keys(c.acked)), 100) {
		update := c.statement("UPDATE ACTIVEMQ_ACKS SET LAST_ACKED_ID = GREATEST(LAST_ACKED_ID, CASE PRIORITY")
		for _, id := range ids {
			update.add(" WHEN ", id, " THEN ", c.acked[id])
		}
		separator := " END) WHERE XID IN ("
		for _, id := range ids {
			update.add(separator).text(subscriptionMark(id))
			separator = ", "
		}
		c.exec(update.add(")"))
	}
}
