package core

import (
	"bytes"

	"github.com/petrel/petrel/broker/internal/groups"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/internal/wellknown"
)

// place is where a message is kept besides memory.
type place uint8

const (
	nowhere place = iota
	stored
	spilled
)

// entryWeight is the memory of an entry, with its slots in two lists.
const entryWeight = 136

// entry is one message's place in one backlog. It is in exactly one state: in a
// line, waiting for a retry, or in flight, which is with a consumer, in a
// transaction or both.
type entry struct {
	// msg is nil while the message is unloaded, and so on disk only.
	msg      *message.Message
	lane     *lane
	line     *waitLine
	consumer *Consumer
	tx       *Tx
	// trouble is nil until something goes wrong.
	trouble *trouble
	seq     uint64
	// size is the length of the message's record.
	size int64

	// These stand in for an unloaded message. The hash of its id is set when it is unloaded.
	group               groups.Key
	expiration, arrival int64
	idHash              uint64

	// slot is its number among its consumer's deliveries.
	slot         uint64
	redeliveries int32
	place        place
	// reported says that the client has it in hand, so that it does not count against the prefetch.
	reported bool
	gone     bool
}

// trouble is what the few entries have that are not simply delivered and acknowledged.
type trouble struct {
	retryState
	crashRecord
	// fate is what will become of an entry in its lane's moving line.
	fate *fate
	// header is an unloaded message without its body, for the advisory that follows its acknowledgement.
	header *message.Message
	// unreadable says that the log has been told of a read error.
	unreadable bool
}

func (t *trouble) weight() int64 {
	const own = 128
	if t.header == nil {
		return own
	}
	return own + t.header.Weight()
}

// newEntry makes the entry of a message that the lane counts already. It is in no state yet.
func (l *lane) newEntry(seq uint64, size int64, from place, m *message.Message) *entry {
	e := &entry{lane: l, seq: seq, size: size, place: from}
	if seq <= l.marks.markedTo {
		e.redeliveries = 1
	}
	l.entries.insert(e)
	e.ledger().Charge(memory.Entries, entryWeight)
	if m != nil {
		e.load(m)
	}
	return e
}

func (e *entry) ledger() *memory.Ledger { return e.lane.backlog.core.ledger }

func (e *entry) troubled() *trouble {
	if e.trouble == nil {
		e.trouble = new(trouble)
		e.ledger().Charge(memory.Entries, e.trouble.weight())
	}
	return e.trouble
}

func (e *entry) key() store.Key {
	return store.Key{List: e.lane.backlog.list, Band: e.lane.band, Seq: e.seq}
}

func (e *entry) isInFlight() bool { return e.consumer != nil || e.tx != nil }

func (e *entry) isExpired(c *Core) bool { return e.expiration > 0 && e.expiration <= c.now() }

// weight is about the memory that the entry takes when it is loaded.
func (e *entry) weight() int64 { return e.size + message.Overhead + entryWeight }

func (e *entry) loadedWeight() int64 {
	if e.msg == nil {
		return 0
	}
	return e.weight()
}

// Field makes a loaded entry what a selector sees: its message, with the current delivery count.
func (e *entry) Field(name string) any {
	switch name {
	case "JMSRedelivered":
		return e.redeliveries > 0
	case wellknown.DeliveryCount:
		return e.redeliveries + 1
	}
	return e.msg.Field(name)
}

// use is what the entry's own memory is charged to. One that a consumer holds is no cache, since it cannot be dropped.
func (e *entry) use() memory.Use {
	if e.msg != nil && e.consumer == nil {
		return memory.Cache
	}
	return memory.Entries
}

// recharge moves the entry's charge from the use that it had before a change.
func (e *entry) recharge(before memory.Use) {
	if now := e.use(); now != before {
		ledger := e.ledger()
		ledger.Release(before, entryWeight)
		ledger.Charge(now, entryWeight)
	}
}

func (e *entry) setConsumer(consumer *Consumer) {
	before := e.use()
	e.consumer = consumer
	e.recharge(before)
}

// load gives an unloaded entry its message, which counts as cache.
func (e *entry) load(m *message.Message) {
	l, ledger := e.lane, e.ledger()
	e.msg, e.expiration, e.arrival = m, m.Expiration, m.Arrival
	e.group, e.redeliveries = groups.KeyOf(m.GroupID), max(e.redeliveries, m.Redeliveries)
	if e.line != nil {
		e.line.weight += e.weight()
	}
	e.recharge(memory.Entries)
	if m.Outboxes > 0 && !m.Cached.IsOwned() {
		l.backlog.core.chargedTwice += m.Weight()
	}
	ledger.Share(&m.Cached, e.size+message.Overhead)
	l.noteCached(e.seq)
}

// unload frees an entry's message, which goes to the temporary store if no store has it.
func (e *entry) unload() {
	if e.msg == nil {
		return
	}
	if e.place == nowhere && !e.lane.backlog.browsing && !e.lane.backlog.destroyed {
		e.lane.spill(e.seq, e.msg)
		e.place = spilled
	}
	if e.lane.backlog.policy.Advise.Consumed && e.isInFlight() {
		e.keepHeader()
	}
	e.idHash = hashOfID(e.msg.ID)
	e.dropMessage()
}

func (e *entry) keepHeader() {
	if t := e.troubled(); t.header == nil {
		t.header = e.msg.Clone()
		t.header.Body, t.header.Native, t.header.Properties = nil, nil, bytes.Clone(e.msg.Properties)
		e.ledger().Charge(memory.Entries, t.header.Weight())
	}
}

// header returns as much of the message as is in memory.
func (e *entry) header() *message.Message {
	switch {
	case e.msg != nil:
		return e.msg
	case e.trouble != nil && e.trouble.header != nil:
		return e.trouble.header
	}
	return &message.Message{Arrival: e.arrival, Expiration: e.expiration}
}

func (e *entry) dropMessage() {
	before := e.use()
	if e.line != nil {
		e.line.weight -= e.weight()
	}
	e.ledger().Unshare(&e.msg.Cached, e.size+message.Overhead)
	if m := e.msg; m.Outboxes > 0 && !m.Cached.IsOwned() {
		e.lane.backlog.core.chargedTwice -= m.Weight()
	}
	e.msg = nil
	e.recharge(before)
}

// withdraw takes an entry that is not in flight out of whatever it waits for.
func (e *entry) withdraw() {
	b := e.lane.backlog
	switch {
	case e.line != nil:
		b.groups.noteLeaving(e)
		e.leaveLine()
	case e.isWaitingForRetry():
		b.core.retries.cancel(e)
	}
}

// makeReady puts an entry that is in no state back in its old position.
func (e *entry) makeReady() {
	l := e.lane
	b := l.backlog
	if b.destroyed {
		e.finish()
		return
	}
	l.ready.add(e)
	l.noteDeadline(e.seq, e.expiration)
	b.filters.reconsider(e)
	b.core.changed = true
	b.touch()
}

// free ends an entry that is in no state, and leaves its message where it is.
func (e *entry) free() {
	if e.gone || e.line != nil || e.isInFlight() {
		panic("core: an entry that is in use was freed")
	}
	if e.msg != nil {
		e.dropMessage()
	}
	if e.trouble != nil {
		e.forgetRetry()
		e.ledger().Release(memory.Entries, e.trouble.weight())
	}
	e.ledger().Release(memory.Entries, entryWeight)
	e.lane.entries.remove(e)
	e.gone = true
}

// finish removes the message of an entry that is in no state, for good.
func (e *entry) finish() {
	l := e.lane
	b := l.backlog
	e.free()
	if b.destroyed {
		return
	}
	b.subtract(1, e.size)
	switch e.place {
	case stored:
		b.core.disk.Stage(store.Op{Kind: store.RemoveEntry, Key: e.key()})
		l.stored--
	case spilled:
		b.core.spill.Stage(store.Op{Kind: store.RemoveEntry, Key: e.key()})
		l.spilled--
	}
	l.noteRemoved(e.seq)
	if g := b.strict.byHead[e.seq]; g != nil {
		g.advance()
	}
}
