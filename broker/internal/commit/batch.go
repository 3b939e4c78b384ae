package commit

import (
	"errors"
	"slices"
	"time"

	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
)

// What the parts of a batch take in memory, besides messages and values.
const (
	opMemory       = 56
	addMemory      = 176
	listMemory     = 8
	followUpMemory = 56
)

// A batch with over smallRoom bytes of room is not reused once it has gone for spareTime
// without needing a quarter of that. Or a trickle would keep the memory of a burst for good.
const (
	smallRoom = 64 << 10
	spareTime = 200 * time.Millisecond
)

// batch is one store.Batch and what waits for it.
type batch[A, S any] struct {
	number   uint64
	batch    store.Batch
	adds     []add
	arrivals []A
	steps    []S
	// early says for each step whether it may pass a batch that has no room.
	early []bool
	// standalone is the runs of removals that no other operation goes with.
	standalone []span

	// cost is the work that it makes, memory what is charged for it, and payload what it adds to the store.
	cost, memory, payload int64
	urgent, sync          bool
	// pinned is the last message that was charged, since a fan-out stages one many times.
	pinned *message.Message

	// left is when it stopped gathering, and submitted when the store was last given it.
	left, submitted time.Time
	done            func(error)
	// needed is when it last needed its room.
	needed time.Time

	// The operations point into these.
	lists    []store.ListID
	messages []store.Message
	heads    []byte
}

// add is an AddMessage that is not encoded yet.
type add struct {
	op, firstList, endList int
	msg                    *message.Message
	deadline               int64
}

type span struct{ from, to int }

func (p *Pipeline[A, S]) newBatch(number uint64) *batch[A, S] {
	b, reused := p.spare.Get().(*batch[A, S])
	if !reused {
		b = new(batch[A, S])
		b.done = func(err error) {
			if errors.Is(err, store.ErrFull) {
				p.refused = true
				return
			}
			p.complete(b, err)
		}
	}
	b.number = number
	return b
}

func (b *batch[A, S]) isEmpty() bool { return !b.sync && b.cost == 0 }

// pin returns the memory that the batch newly keeps by referring to m.
func (b *batch[A, S]) pin(m *message.Message) int64 {
	if b.pinned == m {
		return 0
	}
	b.pinned = m
	return m.Weight()
}

// joinLastAdd gives the newest of b.lists to the last add, if that is the same message.
func (b *batch[A, S]) joinLastAdd(key store.Key) bool {
	if len(b.adds) == 0 {
		return false
	}
	last := &b.adds[len(b.adds)-1]
	ops := b.batch.Ops[last.op:]
	op := ops[0]
	if op.Key.Seq != key.Seq || op.Key.Band != key.Band {
		return false
	}
	if len(ops) > 1 {
		// A fan-out stages descriptions and values between its lists, so the add moves behind those.
		if slices.ContainsFunc(ops[1:], changesEntries) {
			return false
		}
		copy(ops, ops[1:])
		ops[len(ops)-1], last.op = op, len(b.batch.Ops)-1
	}
	last.endList++
	return true
}

func changesEntries(op store.Op) bool {
	return op.Kind == store.AddMessage || op.Kind == store.RemoveEntry || op.Kind == store.DropList
}

// encode runs without the lock, since messages do not change.
func (b *batch[A, S]) encode() {
	b.batch.Lazy = !b.sync
	b.messages = append(b.messages[:0], make([]store.Message, len(b.adds))...)
	var producer message.ProducerID
	var producerText string
	for i, add := range b.adds {
		if add.msg.ID.Producer != producer {
			producer, producerText = add.msg.ID.Producer, add.msg.ID.Producer.String()
		}
		start := len(b.heads)
		b.heads = add.msg.AppendHead(b.heads)
		b.messages[i] = store.Message{
			Lists: b.lists[add.firstList:add.endList], Head: b.heads[start:], Body: add.msg.Body,
			Deadline: add.deadline, Producer: producerText, ProducerSeq: add.msg.ID.Sequence,
		}
		b.batch.Ops[add.op].Message = &b.messages[i]
	}
}

// room is the memory of the batch's slices, used or not.
func (b *batch[A, S]) room() int64 {
	return int64(cap(b.batch.Ops)*opMemory + cap(b.adds)*addMemory + cap(b.lists)*listMemory +
		(cap(b.arrivals)+cap(b.steps))*followUpMemory + cap(b.heads))
}

// recycle keeps a batch that is done for reuse, if its size still fits the traffic.
func (p *Pipeline[A, S]) recycle(b *batch[A, S]) {
	if room := b.room(); room <= smallRoom || b.memory >= room/4 {
		b.needed = b.left
	}
	if b.left.Sub(b.needed) < spareTime {
		b.reset()
		p.spare.Put(b)
	}
}

// reset empties the batch for reuse.
func (b *batch[A, S]) reset() {
	if cap(b.heads) > maxLimit {
		b.heads = nil
	}
	*b = batch[A, S]{
		done:       b.done,
		needed:     b.needed,
		batch:      store.Batch{Ops: emptied(b.batch.Ops)},
		adds:       emptied(b.adds),
		arrivals:   emptied(b.arrivals),
		steps:      emptied(b.steps),
		early:      emptied(b.early),
		standalone: emptied(b.standalone),
		messages:   emptied(b.messages),
		lists:      emptied(b.lists),
		heads:      b.heads[:0],
	}
}

// emptied returns s for reuse, without its references, unless it has grown large.
func emptied[T any](s []T) []T {
	if cap(s) > 1<<15 {
		return nil
	}
	clear(s)
	return s[:0]
}
