package core

import (
	"fmt"

	"github.com/petrel/petrel/broker/internal/groups"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
)

const (
	holdSpace = "core-group"
	// strictGroupWeight is the memory of a strictGroup, with its slots in two maps.
	strictGroupWeight = 176
	// loadedBehind is how many bytes of the messages that wait in one strict group stay loaded.
	loadedBehind = 64 << 10
)

// strictGroup is a group of a queue with the StrictGroups policy. Its messages wait
// behind one, its head, until that has gone. The head stays the head while it is a
// dead letter, and when it is retried, although it then has another seq.
type strictGroup struct {
	queue  *backlog
	key    groups.Key
	behind waitLine
	// head is in headIn, which is the queue or a dead-letter queue.
	head   store.Key
	headIn *backlog
	// stored says that the store has head, since the queue's order no longer tells.
	stored bool
}

// strictGroups is a backlog's part in them.
type strictGroups struct {
	byKey map[groups.Key]*strictGroup
	// byHead has those of any queue whose head is here, by its seq.
	byHead map[uint64]*strictGroup
}

func (b *backlog) newStrictGroup(key groups.Key) *strictGroup {
	if b.strict.byKey == nil {
		b.strict.byKey = map[groups.Key]*strictGroup{}
	}
	g := &strictGroup{queue: b, key: key}
	b.strict.byKey[key] = g
	b.core.ledger.Charge(memory.Entries, strictGroupWeight)
	return g
}

func (g *strictGroup) setHead(in *backlog, head store.Key) {
	if g.headIn != nil {
		delete(g.headIn.strict.byHead, g.head.Seq)
	}
	g.headIn, g.head = in, head
	if in == nil {
		return
	}
	if in.strict.byHead == nil {
		in.strict.byHead = map[uint64]*strictGroup{}
	}
	in.strict.byHead[head.Seq] = g
}

// waitsInStrictGroup moves an entry behind its group's head, and reports whether it did. The first becomes the head.
func (b *backlog) waitsInStrictGroup(e *entry) bool {
	g := b.strict.byKey[e.group]
	if g == nil {
		b.newStrictGroup(e.group).setHead(b, e.key())
		return false
	}
	if g.headIn == b && g.head.Seq == e.seq {
		return false
	}
	e.withdraw()
	g.behind.add(e)
	if g.behind.weight > loadedBehind && b.window() < busyWindow || g.behind.weight > loadedReserve {
		e.unload()
	}
	return true
}

// followHead has a group, if it waits for a message that has just been copied to another backlog, wait for the copy.
func (b *backlog) followHead(seq uint64, to *backlog) {
	g := b.strict.byHead[seq]
	if g == nil || to == nil {
		return
	}
	g.setHead(to, to.lastAccepted)
	if g.queue.durable {
		value := g.value()
		value.Data = appendNumbers(nil, int64(g.head.List), int64(g.head.Band), int64(g.head.Seq))
		b.core.disk.StageValue(value)
		g.stored = true
	}
}

func (g *strictGroup) value() store.Value {
	return store.Value{Space: holdSpace, Name: fmt.Sprintf("%d/%d", g.queue.list, g.key)}
}

// advance makes the next message the head, now that the last has gone.
func (g *strictGroup) advance() {
	b := g.queue
	e := g.behind.first()
	if e == nil || b.destroyed {
		g.end()
		return
	}
	g.deleteStoredHead()
	g.setHead(b, e.key())
	e.withdraw()
	e.makeReady()
}

func (g *strictGroup) deleteStoredHead() {
	if g.stored {
		g.stored = false
		g.queue.core.disk.StageValue(g.value())
	}
}

func (g *strictGroup) end() {
	b := g.queue
	g.deleteStoredHead()
	g.setHead(nil, store.Key{})
	delete(b.strict.byKey, g.key)
	b.core.ledger.Release(memory.Entries, strictGroupWeight)
}

// endStrictGroups ends a destroyed backlog's groups, and lets those of other queues go on.
func (b *backlog) endStrictGroups() {
	for _, g := range b.strict.byKey {
		g.advance()
	}
	for _, g := range b.strict.byHead {
		g.advance()
	}
}

// recoverStrictGroups has each group that waited for a dead letter, or for its retry, wait again.
func (c *Core) recoverStrictGroups(lists map[store.ListID]*backlog) error {
	values, err := c.readValues(holdSpace)
	for _, value := range values {
		var list store.ListID
		var key groups.Key
		r := message.Reader{Rest: value.Data}
		head := store.Key{List: store.ListID(r.Number()), Band: uint8(r.Number()), Seq: uint64(r.Number())}
		if _, err := fmt.Sscanf(value.Name, "%d/%d", &list, &key); err != nil || r.Short {
			return fmt.Errorf("the stored group %q does not decode", value.Name)
		}
		found, err := c.cfg.Store.Scan(store.Query{List: head.List, Band: head.Band, After: head.Seq - 1, UpTo: head.Seq, MaxCount: 1, MaxBytes: 1, IndexOnly: true})
		if err != nil {
			return err
		}
		if b := lists[list]; b != nil && b.policy.StrictGroups && len(found) > 0 {
			g := b.newStrictGroup(key)
			g.stored = true
			g.setHead(lists[head.List], head)
		} else {
			c.disk.StageValue(store.Value{Space: holdSpace, Name: value.Name})
		}
	}
	return err
}
