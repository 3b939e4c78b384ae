package core

import (
	"cmp"
	"container/heap"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/petrel/petrel/broker/internal/groups"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
)

const retrySpace = "core-retry"

// RetryMode says where a message waits for its next try. The numbers are part of the stored format.
type RetryMode uint8

// The modes.
const (
	// RetryKeep leaves the message with its consumer. If that closes, the message
	// is delivered again in its place, with what is left of the delay.
	RetryKeep RetryMode = 0
	// RetryWithGroup takes the message back until it is due, and with it the later
	// messages of its group that the consumer holds. The group waits behind it.
	RetryWithGroup RetryMode = 1
	// RetryAlone takes the message back until it is due, and holds up no other.
	RetryAlone RetryMode = 2
)

// Retry is what a consumer says of a message that it has failed to handle.
type Retry struct {
	// Failures is how many tries have failed in all.
	Failures int32
	Delay    time.Duration
	Mode     RetryMode
}

// retryState is an entry's last Retry, and its place among those that wait.
type retryState struct {
	failures int32
	mode     RetryMode
	due      int64
	// recorded says that the store has these.
	recorded bool
	// While it waits: when that ends, its index in the heap plus 1, and the group that waits behind it.
	wakes  int64
	index  int
	blocks groups.Key
}

func (e *entry) isWaitingForRetry() bool { return e.trouble != nil && e.trouble.index > 0 }

// Retry stores a message's failures and due time, and answers with a Receipt after
// the sync. The deliveries that it takes back come before that Receipt, and are
// returned by their Seq; the message and its group come again only after it.
func (consumer *Consumer) Retry(ref Ref, retry Retry, token Token) (takenBack []uint64) {
	conn := consumer.conn
	c := conn.core
	_ = conn.change(func() error { // a connection that has ended takes no answer
		e, err := consumer.holding(ref)
		if err == nil && (retry.Mode > RetryAlone || retry.Failures < 0) {
			err = fmt.Errorf("%w: a retry has mode %d and %d failures", ErrMessage, retry.Mode, retry.Failures)
		}
		if err != nil {
			conn.receipt(token, err, false)
			return nil
		}
		t := e.troubled()
		// Rounded up, since no try may come early.
		t.failures, t.mode, t.due = retry.Failures, retry.Mode, c.now()
		if retry.Delay > 0 {
			t.due = c.Now().Add(min(retry.Delay, longestWait) + time.Millisecond - 1).UnixMilli()
		}
		e.recordRetry()
		if retry.Mode == RetryKeep {
			conn.receipt(token, nil, t.recorded)
			return nil
		}
		takenBack = consumer.takeBack(e)
		conn.receipt(token, nil, t.recorded)
		c.disk.afterBatch(func() {
			if e.isWaitingForRetry() && t.wakes == never {
				c.retries.reschedule(e, t.due)
			}
		})
		return nil
	})
	return takenBack
}

// takeBack has an entry wait, for the receipt at first, and returns the Seqs of the deliveries that went with it.
func (consumer *Consumer) takeBack(e *entry) (seqs []uint64) {
	b, t := e.lane.backlog, e.trouble
	var behind []*entry
	if t.mode == RetryWithGroup && e.group != groups.None {
		for other := range consumer.unacked.from(e.slot + 1) {
			if other.group == e.group && other.lane.backlog == b && other.tx == nil {
				behind, seqs = append(behind, other), append(seqs, consumer.unacked.seqOf(other))
			}
		}
	}
	for _, other := range behind {
		consumer.release(other)
		other.makeReady()
	}
	consumer.release(e)
	consumer.touch()
	if b.destroyed {
		e.finish()
		return seqs
	}
	if t.failures > e.redeliveries {
		e.setRedeliveries(t.failures)
	}
	if t.due-b.core.now() > time.Second.Milliseconds() && e.place != nowhere {
		e.unload()
	}
	b.core.retries.add(e, never, t.mode == RetryWithGroup)
	return seqs
}

func (e *entry) retryValue() store.Value {
	key := e.key()
	return store.Value{Space: retrySpace, Name: fmt.Sprintf("%d/%d/%d", key.List, key.Band, key.Seq)}
}

// recordRetry stores the entry's Retry, with what a restart needs in order to make the entry without reading its message.
func (e *entry) recordRetry() {
	t, b := e.trouble, e.lane.backlog
	if e.place != stored || b.destroyed {
		return
	}
	value := e.retryValue()
	value.Data = appendNumbers(nil, int64(t.failures), int64(t.mode), t.due, int64(e.group), e.size, e.expiration)
	b.core.disk.StageValue(value)
	t.recorded = true
}

func (e *entry) forgetRetry() {
	if t := e.trouble; t.recorded {
		t.recorded = false
		e.lane.backlog.core.disk.StageValue(e.retryValue())
	}
}

// retries is the entries of the whole broker that wait for a time, as a heap.
type retries struct {
	entries []*entry
	alarm   alarm
}

func (r *retries) Len() int { return len(r.entries) }

func (r *retries) Less(i, j int) bool {
	a, b := r.entries[i], r.entries[j]
	return cmp.Or(cmp.Compare(a.trouble.wakes, b.trouble.wakes), cmp.Compare(a.seq, b.seq)) < 0
}

func (r *retries) Swap(i, j int) {
	r.entries[i], r.entries[j] = r.entries[j], r.entries[i]
	r.entries[i].trouble.index, r.entries[j].trouble.index = i+1, j+1
}

func (r *retries) Push(x any) {
	r.entries = append(r.entries, x.(*entry))
	x.(*entry).trouble.index = len(r.entries)
}

func (r *retries) Pop() any {
	e := r.entries[len(r.entries)-1]
	r.entries, e.trouble.index = removeUnordered(r.entries, len(r.entries)-1), 0
	return e
}

// add has an entry that is in no state wait, and its group too if asked.
func (r *retries) add(e *entry, wakes int64, withGroup bool) {
	b, t := e.lane.backlog, e.trouble
	t.wakes, t.blocks = wakes, groups.None
	if withGroup && e.group != groups.None {
		t.blocks = e.group
		b.blockGroup(e.group)
	}
	heap.Push(r, e)
	b.waiting++
	b.core.changed = true
	e.lane.noteDeadline(e.seq, e.expiration)
	r.arm(b.core)
}

func (r *retries) reschedule(e *entry, wakes int64) {
	c := e.lane.backlog.core
	if wakes <= c.now() {
		r.cancel(e)
		e.makeReady()
		return
	}
	e.trouble.wakes = wakes
	heap.Fix(r, e.trouble.index-1)
	r.arm(c)
}

// cancel ends an entry's wait, and leaves it in no state.
func (r *retries) cancel(e *entry) {
	b, t := e.lane.backlog, e.trouble
	heap.Remove(r, t.index-1)
	b.waiting--
	if t.blocks != groups.None {
		b.unblockGroup(t.blocks)
	}
	if len(r.entries) == 0 {
		r.entries = nil
		r.alarm.cancel()
	}
}

func (r *retries) arm(c *Core) {
	if len(r.entries) == 0 {
		return
	}
	if at := r.entries[0].trouble.wakes; at != never && (!r.alarm.isSet() || at < r.alarm.at) {
		c.setAlarm(&r.alarm, at, func() { r.unlockAndWakeDue(c) })
	}
}

func (r *retries) unlockAndWakeDue(c *Core) {
	for n := 1; len(r.entries) > 0 && r.entries[0].trouble.wakes <= c.now() && c.err == nil; n++ {
		e := r.entries[0]
		r.cancel(e)
		e.makeReady()
		if n%turnSteps == 0 {
			c.yieldLock()
		}
	}
	r.arm(c)
}

// recoverRetries makes the entries of the messages that have a stored Retry.
func (c *Core) recoverRetries(lists map[store.ListID]*backlog) error {
	values, err := c.readValues(retrySpace)
	if err != nil {
		return err
	}
	byLane := map[*lane]map[uint64]store.Value{}
	for _, value := range values {
		var key store.Key
		if _, err := fmt.Sscanf(value.Name, "%d/%d/%d", &key.List, &key.Band, &key.Seq); err != nil {
			return fmt.Errorf("the stored retry %q does not decode", value.Name)
		}
		l := storedLane(lists, key)
		if byLane[l] == nil {
			byLane[l] = map[uint64]store.Value{}
		}
		if l == nil {
			c.disk.StageValue(store.Value{Space: retrySpace, Name: value.Name})
		} else {
			byLane[l][key.Seq] = value
		}
	}
	for l, values := range byLane {
		if err := l.recoverRetries(values); err != nil {
			return err
		}
	}
	return nil
}

func (l *lane) recoverRetries(values map[uint64]store.Value) error {
	var index []store.Entry
	for _, seq := range slices.Sorted(maps.Keys(values)) {
		c, value := l.backlog.core, values[seq]
		for len(index) > 0 && index[0].Seq < seq {
			index = index[1:]
		}
		if len(index) == 0 {
			var err error
			query := store.Query{List: l.backlog.list, Band: l.band, After: seq - 1, UpTo: store.MaxSeq, MaxCount: pageCount, MaxBytes: 1, IndexOnly: true}
			index, err = c.cfg.Store.Scan(query)
			if err != nil {
				return err
			}
		}
		if len(index) == 0 || index[0].Seq != seq { // a repair has removed the message
			c.disk.StageValue(store.Value{Space: retrySpace, Name: value.Name})
			continue
		}
		r := message.Reader{Rest: value.Data}
		state := retryState{failures: int32(r.Number()), mode: RetryMode(r.Number()), due: r.Number(), recorded: true}
		group, size, expiration := groups.Key(r.Number()), r.Number(), r.Number()
		if r.Short {
			return fmt.Errorf("the stored retry %q is cut short", value.Name)
		}
		e := l.adopt(pageItem{seq: seq, size: size, deadline: expiration, place: stored})
		e.group, e.redeliveries, e.troubled().retryState = group, max(e.redeliveries, state.failures), state
		if state.mode != RetryKeep && state.due > c.now() {
			c.retries.add(e, state.due, state.mode == RetryWithGroup)
		} else {
			l.ready.add(e)
		}
		l.noteLoadedTo(0)
	}
	return nil
}
