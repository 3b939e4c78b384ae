package core

import (
	"hash/maphash"
	"slices"

	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
)

const (
	// A consumer keeps the bodies of its unacknowledged messages in memory up to
	// heldWeight bytes, or tightHeldWeight when the cache is full.
	heldWeight      = 16 << 20
	tightHeldWeight = 256 << 10
	// maxGroups is how many message groups a queue remembers. Past it, the
	// groups with nothing in flight lose their owners.
	maxGroups = 100_000
)

// reader is one consumer's place in one backlog.
type reader struct {
	consumer *Consumer
	backlog  *backlog
	// For each band: it has refused every ready entry up to skipped, and its
	// selector has been tried on every message on disk up to scanned.
	skipped, scanned [store.Bands]uint64
	// waiting is the lane whose next page it needs.
	waiting *lane
	// passedGroups says that it has refused an entry only for its group.
	passedGroups bool
}

func (b *backlog) priorityOf(r *reader) int {
	if b.policy.IgnoreConsumerPriority {
		return 0
	}
	return r.consumer.options.Priority
}

func (consumer *Consumer) attach(b *backlog) {
	r := &reader{consumer: consumer, backlog: b}
	consumer.readers = append(consumer.readers, r)
	consumer.countQueues(1)
	i := len(b.readers)
	for i > 0 && b.priorityOf(b.readers[i-1]) < b.priorityOf(r) {
		i--
	}
	b.readers = slices.Insert(b.readers, i, r)
	b.offerExclusive(r)
	b.touch()
}

// offerExclusive makes r the exclusive consumer if it outranks the present one.
func (b *backlog) offerExclusive(r *reader) {
	if !r.consumer.options.Exclusive && !b.policy.AllConsumersExclusive {
		return
	}
	now := b.exclusive
	if now == nil || b.priorityOf(r) > b.priorityOf(now) || b.priorityOf(r) == b.priorityOf(now) && r.consumer.number < now.consumer.number {
		b.exclusive = r
	}
}

func (r *reader) detach() {
	b := r.backlog
	isThis := func(other *reader) bool { return other == r }
	b.readers = slices.DeleteFunc(b.readers, isThis)
	r.consumer.readers = slices.DeleteFunc(r.consumer.readers, isThis)
	r.waiting = nil
	r.consumer.countQueues(-1)
	if b.exclusive == r {
		b.exclusive = nil
		for _, other := range b.readers {
			b.offerExclusive(other)
		}
	}
	for group, owner := range b.groups {
		if owner == r {
			delete(b.groups, group)
		}
	}
	if b.destination != nil {
		b.destination.noteUse()
	}
	b.reconsiderGroups()
}

// reconsiderGroups has the readers that passed over other readers' groups look afresh.
func (b *backlog) reconsiderGroups() {
	for _, r := range b.readers {
		if r.passedGroups {
			r.skipped, r.passedGroups = [store.Bands]uint64{}, false
		}
	}
	b.touch()
}

// rewind takes the reader back to the first of a lane's returned entries, which
// are sorted, that it wants. What its selector refused before, it still would.
func (r *reader) rewind(returned []*entry) {
	for _, e := range returned {
		skipped := &r.skipped[e.lane.band]
		if e.seq > *skipped {
			return
		}
		if e.lane.backlog.destination == nil || r.consumer.selectsEntry(e) {
			*skipped = e.seq - 1
		}
	}
}

// dispatch hands ready messages to the consumers that have credit, and starts
// paging if one needs more. It does no I/O.
func (b *backlog) dispatch() {
	if b.destroyed || b.core.err != nil {
		return
	}
	for i := 0; i < len(b.readers) && !b.paused && (b.readyWeight > 0 || b.onDisk > 0); {
		r := b.readers[i]
		r.waiting = nil
		if b.exclusive != nil && b.exclusive != r || !r.consumer.hasCredit() {
			i++
			continue
		}
		e := r.next()
		if e == nil {
			i++
			continue
		}
		r.deliver(e)
		// It goes behind its equals. The readers before i found nothing, and still would.
		for j := i; j+1 < len(b.readers) && b.priorityOf(b.readers[j+1]) == b.priorityOf(r); j++ {
			b.readers[j], b.readers[j+1] = b.readers[j+1], r
		}
	}
	if b.subscription != nil {
		b.subscription.shedExcess()
	}
	if b.policy.Advise.SlowConsumers {
		b.reportSlowConsumers()
	}
	if b.browsing && b.readyWeight == 0 {
		b.wakeFeeder()
	} else if b.onDisk > 0 || len(b.fills) > 0 {
		b.startPaging()
	}
}

// next takes the reader's next entry out of the ready list, if there is one yet.
func (r *reader) next() *entry {
	b := r.backlog
	for _, l := range b.lanes {
		horizon := max(l.loadedTo, r.scanned[l.band])
		for i := l.ready.after(r.skipped[l.band]); i < l.ready.len(); {
			e := l.ready.all()[i]
			switch {
			case e.seq > horizon:
				i = l.ready.len()
			case e.msg.Expiration > 0 && e.msg.ExpiredAt(b.core.now()):
				b.expire(l.takeReady(i))
			case r.consumer.guarded && r.isForbidden(e):
				b.discard(l.takeReady(i), "its subscriber may not read it")
			case !r.accepts(e):
				r.skipped[l.band] = e.seq
				i++
			case e.hollow:
				b.fillFrom(l, i)
				r.waiting = l
				return nil
			case r.consumer.mustWaitFor(e):
				return nil
			default:
				return l.takeReady(i)
			}
		}
		if l.onDisk > 0 && horizon < l.lastSeq {
			r.waiting = l
			return nil
		}
	}
	return nil
}

// isForbidden reports whether a durable subscription took, while offline, a message that its owner may not read.
func (r *reader) isForbidden(e *entry) bool {
	b, who := r.backlog, r.consumer.who
	return b.subscription != nil && b.extra.Owner == who.Name() && !may(who, Read, e.msg.Destination)
}

func (r *reader) accepts(e *entry) bool {
	if r.consumer.filters && !r.consumer.selectsEntry(e) {
		return false
	}
	if b := r.backlog; e.msg.GroupID != "" && b.exclusive == nil {
		if owner := b.groups[groupOf(e.msg)]; owner != nil && owner != r {
			r.passedGroups = true
			return false
		}
	}
	return true
}

func (r *reader) deliver(e *entry) {
	b, consumer, m := r.backlog, r.consumer, e.msg
	c := b.core
	e.consumer = consumer
	e.alone = b.isSuspect(e) && consumer.held.len() == 0
	consumer.held.push(e)
	consumer.heldWeight += e.weight()
	consumer.delivered++
	b.inFlight++
	b.counts.Dispatched++
	c.changed = true

	conn := consumer.conn
	conn.emitDelivery(Event{
		Kind: Delivery, Consumer: consumer, Message: b.addressed(m), Seq: e.seq, Redeliveries: e.redeliveries,
		FirstInGroup: m.GroupID != "" && b.destination != nil && r.assignGroup(m),
	})
	if consumer.pull.isSet() {
		consumer.pull.cancel()
	}
	if consumer.heldWeight > heldWeight || consumer.heldWeight > tightHeldWeight && c.ledger.Of(memory.Cache) > c.ledger.CacheLimit() {
		e.hollowOut()
	}
	if b.policy.AbortSilentAfter > 0 && !consumer.silence.isSet() && !isAdvisory(m.Destination) {
		consumer.watchSilence(b.policy)
	}
	if b.policy.Advise.Delivered {
		c.adviseOfMessage("MessageDelivered", m)
	}
}

// groupKey stands for a group's id, which may be long. Two groups with one key would only share a consumer.
type groupKey uint64

var groupSeed = maphash.MakeSeed()

func groupOf(m *message.Message) groupKey { return groupKey(maphash.String(groupSeed, m.GroupID)) }

// assignGroup records that r has m's group, and reports whether m is its first there.
func (r *reader) assignGroup(m *message.Message) bool {
	b, group := r.backlog, groupOf(m)
	owner := b.groups[group]
	switch {
	case m.GroupSequence < 0:
		delete(b.groups, group)
		b.reconsiderGroups()
	case owner != r:
		if b.groups == nil || len(b.groups) >= maxGroups+2*int(b.inFlight) {
			b.keepBusyGroups()
		}
		b.groups[group] = r
	}
	return owner != r || m.GroupSequence == 1
}

func (b *backlog) keepBusyGroups() {
	busy := map[groupKey]*reader{}
	for _, r := range b.readers {
		for _, e := range r.consumer.held.all() {
			if group := groupOf(e.msg); b.groups[group] == r {
				busy[group] = r
			}
		}
	}
	b.groups = busy
	b.reconsiderGroups()
}

func (b *backlog) reportSlowConsumers() {
	for _, r := range b.readers {
		consumer := r.consumer
		slow := consumer.isSlow()
		if slow && !consumer.reportedSlow {
			b.core.advise(consumer.slowAdvisory())
		}
		// It stays reported until it has caught up, or every ack would report it again.
		consumer.reportedSlow = slow || consumer.reportedSlow && b.count > b.inFlight
	}
}

// shedExcess drops the oldest messages of a non-durable subscriber that has a pending limit.
func (s *subscription) shedExcess() {
	b := s.backlog
	if b.durable || s.consumer == nil {
		return
	}
	limit := b.policy.PendingLimit
	if own := s.consumer.options.PendingLimit; own > 0 && (limit <= 0 || own < limit) {
		limit = own
	}
	if limit <= 0 {
		return
	}
	excess := b.count - b.inFlight - int64(limit+max(s.consumer.window(), 0))
	for _, l := range slices.Backward(b.lanes) {
		for ; excess > 0 && l.ready.len() > 0; excess-- {
			e := l.takeReady(0)
			b.counts.Dropped++
			b.core.totals.Dropped++
			if b.policy.Advise.Discarded {
				b.core.adviseOfMessage("MessageDiscarded", e.msg)
			}
			e.finish()
		}
	}
}
