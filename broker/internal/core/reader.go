package core

import (
	"cmp"
	"iter"
	"slices"
	"sync/atomic"

	"github.com/petrel/petrel/broker/internal/groups"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
)

// readerWeight is the memory of a reader, with its slots in three lists.
const readerWeight = 256

// reader is one consumer's place in one backlog. It is in one state: it has a turn,
// it waits for credit, it waits for the disk, or its selector waits for a match.
type reader struct {
	consumer *Consumer
	backlog  *backlog
	// Its indexes in backlog.readers and in consumer.readers.
	inBacklog, inConsumer int
	state                 readerState
	// prev and next link the readers that have a turn.
	prev, next *reader
	// positions is made at first need, by band.
	positions *[store.Bands]*position
	// run is how many messages it has delivered in this turn among its consumer's queues.
	run int
	// waitsIn is the lane that it needs the disk for.
	waitsIn *lane
	// field and keys, if set, say which messages its selector can match.
	field string
	keys  []uint64

	owner groups.Owner[*reader]
	// reserved counts the entries in its positions' reserved lines. It is owed if it is in backlog.owed.
	reserved int
	owed     bool
	// leads says that it has just joined others that own groups, so its first turn is before theirs.
	leads bool
	// replays says that it may take messages back to a broker that they have come from.
	replays atomic.Bool
}

type readerState uint8

const (
	awaitsMatch readerState = iota
	awaitsCredit
	awaitsDisk
	hasTurn
	detached
)

// position is how far a reader has come in one lane.
type position struct {
	// Its selector has refused every ready message up to passed, on disk or not.
	passed uint64
	// Every message up to searched that it selects has an entry, unless the lane has forgotten some since generation.
	searched, generation uint64
	// reserved is the messages of its groups that other readers have come across.
	reserved waitLine
}

// readership is a backlog's readers.
type readership struct {
	readers   []*reader
	exclusive *reader
	// first and last link the readers that have a turn: by priority, then round robin.
	first, last *reader
	// atDisk is those that wait for the disk, and owed those that have been reserved a message.
	atDisk []*reader
	owed   fifo[*reader]
	// rejectionPause ends when rejected dead letters are offered again.
	rejectionPause alarm
	// remoteReaders counts those of network links.
	remoteReaders int32
	replaying     *replaying
}

// consumers yields those that read the backlog.
func (b *backlog) consumers() iter.Seq[*Consumer] {
	return func(yield func(*Consumer) bool) {
		for _, r := range b.readers {
			if !yield(r.consumer) {
				return
			}
		}
	}
}

// selects reports whether any consumer would take the message.
func (b *backlog) selects(m *message.Message) bool {
	return slices.ContainsFunc(b.readers, func(r *reader) bool { return r.consumer.selects(m) })
}

// isAwaited reports whether a consumer may well take a message now.
func (b *backlog) isAwaited() bool { return !b.paused && (b.first != nil || len(b.atDisk) > 0) }

func (r *reader) priority() int {
	if r.backlog.policy.IgnoreConsumerPriority {
		return 0
	}
	return r.consumer.options.Priority
}

func (r *reader) position(l *lane) *position {
	if r.positions == nil {
		r.positions = new([store.Bands]*position)
	}
	if r.positions[l.band] == nil {
		r.positions[l.band] = &position{reserved: waitLine{reserver: r}}
	}
	return r.positions[l.band]
}

// horizon is the seq up to which all the messages that the reader may want have entries.
func (p *position) horizon(l *lane) uint64 {
	if p.generation != l.reads.generation {
		return max(l.loadedTo, p.passed)
	}
	return max(l.loadedTo, p.passed, p.searched)
}

func (p *position) noteSearched(l *lane, seq uint64) {
	p.searched, p.generation = max(p.horizon(l), seq), l.reads.generation
}

// rewind has the reader look at a seq again, without searching the disk again.
func (p *position) rewind(l *lane, seq uint64) {
	p.noteSearched(l, p.passed)
	p.passed = min(p.passed, seq-1)
}

func (consumer *Consumer) attach(b *backlog) {
	r := &reader{consumer: consumer, backlog: b, inBacklog: len(b.readers), inConsumer: len(consumer.readers)}
	r.owner.Consumer = r
	b.readers, consumer.readers = append(b.readers, r), append(consumer.readers, r)
	b.core.ledger.Charge(memory.Clients, readerWeight)
	consumer.countQueues(1)
	r.countRemote(1)
	r.leads = b.groups.owners.Len() > 0
	if b.policy.RebalanceGroups {
		b.freeIdleGroups()
	}
	b.filters.add(r)
	b.offerExclusive(r)
	b.offerRejected()
	if b.count == 0 {
		r.takeTurns()
	} else {
		r.awaitCredit()
		consumer.touch()
	}
}

func (r *reader) detach() {
	b, consumer := r.backlog, r.consumer
	r.become(detached)
	b.readers[len(b.readers)-1].inBacklog = r.inBacklog
	b.readers = removeUnordered(b.readers, r.inBacklog)
	consumer.readers[len(consumer.readers)-1].inConsumer = r.inConsumer
	consumer.readers = removeUnordered(consumer.readers, r.inConsumer)
	b.core.ledger.Release(memory.Clients, readerWeight)
	consumer.countQueues(-1)
	r.countRemote(-1)
	b.filters.remove(r)
	r.giveUpGroups()
	if b.exclusive == r {
		b.exclusive = nil
		for _, other := range b.readers {
			b.offerExclusive(other)
		}
	}
	if b.destination != nil {
		b.destination.noteUse()
	}
	b.touch()
}

// removeUnordered removes an element by putting the last in its place.
func removeUnordered[T any](all []*T, i int) []*T {
	last := len(all) - 1
	all[i] = all[last]
	all[last] = nil
	return all[:last]
}

// offerExclusive makes r the exclusive consumer if it outranks the present one.
func (b *backlog) offerExclusive(r *reader) {
	if !r.consumer.options.Exclusive && !b.policy.AllConsumersExclusive {
		return
	}
	now := b.exclusive
	if now != nil && cmp.Or(cmp.Compare(r.priority(), now.priority()), cmp.Compare(now.consumer.number, r.consumer.number)) < 0 {
		return
	}
	b.exclusive = r
	if now != nil {
		now.giveUpGroups()
	} else if b.groups.owners.Len() > 0 {
		for _, other := range b.readers {
			other.giveUpGroups()
		}
	}
}

// become takes the reader out of its state. It stays in the lists of readers that
// wait for credit or for the disk, which pass over one that no longer does.
func (r *reader) become(state readerState) {
	b := r.backlog
	switch r.state {
	case awaitsDisk:
		r.waitsIn = nil
		r.consumer.atDisk--
		r.consumer.touch()
	case hasTurn:
		*b.linkAfter(r.prev), *b.linkBefore(r.next) = r.next, r.prev
		r.prev, r.next = nil, nil
	}
	r.state = state
}

func (a *readership) linkAfter(r *reader) **reader {
	if r == nil {
		return &a.first
	}
	return &r.next
}

func (a *readership) linkBefore(r *reader) **reader {
	if r == nil {
		return &a.last
	}
	return &r.prev
}

// takeTurns puts the reader behind those of its priority.
func (r *reader) takeTurns() {
	b := r.backlog
	r.become(hasTurn)
	r.prev = b.last
	for r.prev != nil && (r.prev.priority() < r.priority() || r.leads && r.prev.priority() == r.priority()) {
		r.prev = r.prev.prev
	}
	r.leads = false
	r.next = *b.linkAfter(r.prev)
	*b.linkAfter(r.prev), *b.linkBefore(r.next) = r, r
	if r.reserved > 0 {
		r.owe()
	}
}

func (r *reader) owe() {
	if !r.owed {
		r.owed = true
		r.backlog.owed.push(r)
	}
}

func (r *reader) awaitCredit() {
	r.become(awaitsCredit)
	if waiting := &r.consumer.atCredit; r.run > 0 && r.run < min(waiting.len(), longestRun) {
		waiting.pushFront(r)
	} else {
		r.run = 0
		waiting.push(r)
	}
}

func (r *reader) awaitDisk(l *lane) {
	r.become(awaitsDisk)
	r.run = max(r.run, 1) // so that it keeps its turn for what is read
	r.waitsIn = l
	r.consumer.atDisk++
	r.backlog.atDisk = append(r.backlog.atDisk, r)
}

// resumeReaders gives those that wait for the disk their turns back.
func (b *backlog) resumeReaders() {
	for _, r := range b.atDisk {
		if r.state == awaitsDisk {
			r.takeTurns()
		}
	}
	b.atDisk = emptied(b.atDisk)
	b.touch()
}
