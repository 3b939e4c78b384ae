package core

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/petrel/petrel/broker/internal/commit"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store"
)

const (
	// maxCopies bounds one atomic step: the queues and subscriptions that the messages of one send or transaction may enter, in all.
	maxCopies = 1_000_000
	// fullWarningGap is the least time between two warnings that one destination is full.
	fullWarningGap = 30 * time.Second
)

// lackOfRoom is an ErrNoSpace that a request may wait out: for patience, or for ever if that is 0.
type lackOfRoom struct {
	error
	patience time.Duration
}

func (l lackOfRoom) Unwrap() error { return l.error }

// load is the most that one send or commit will stage. A body counts once, however many backlogs share it.
type load struct {
	// stored is the bytes for the store, and passing the bytes that may go to the temporary store.
	stored, passing int64
	// copies is the backlogs that its messages enter, and entries those of them that are in the store.
	copies, entries int
	// guarded says that one of the backlogs may hold senders back by itself.
	guarded bool
}

func (l load) cost() int64 { return commit.Cost(l.stored, l.entries) }

func (l load) plus(more load) load {
	return load{l.stored + more.stored, l.passing + more.passing, l.copies + more.copies, l.entries + more.entries, l.guarded || more.guarded}
}

func loadOfValues(values []store.Value) load {
	return load{stored: valuesSize(values), entries: len(values)}
}

func valuesSize(values []store.Value) (bytes int64) {
	for _, v := range values {
		bytes += int64(len(v.Space) + len(v.Name) + len(v.Data))
	}
	return bytes
}

func (c *Core) measure(copies []outgoing) (l load) {
	for _, out := range copies {
		m := out.msg
		if m.Job != nil {
			l = l.plus(load{stored: m.Size(), copies: 1, entries: 1})
			continue
		}
		reached, entries := c.reach(out), 0
		for _, b := range reached {
			if m.Persistent && b.durable {
				entries++
			}
			l.guarded = l.guarded || b.policy.BlockAtMemoryLimit || b.holdsTooManyMoves()
		}
		l.copies += len(reached)
		l.entries += entries
		if entries > 0 || asksToBeRetained(m) {
			l.stored += m.Size()
		}
		if entries < len(reached) {
			l.passing += m.Size()
		}
	}
	return l
}

// checkStep refuses what is too large to be one atomic step, however much room there is.
func (c *Core) checkStep(l load) error {
	if l.copies > maxCopies {
		return fmt.Errorf("%w: one send or transaction may put %d messages in queues and subscriptions, and this would put %d", ErrLimit, maxCopies, l.copies)
	}
	if most := c.disk.MaxCost(); most > 0 && l.cost() > most {
		return fmt.Errorf("%w: this store takes %d bytes in one send or transaction, and this needs %d", ErrLimit, most, l.cost())
	}
	return nil
}

// demand is what one send or commit asks of one store.
type demand struct {
	bytes int64
	slack bool
}

// checkRoom says why copies with a load must wait, if they must. A transaction that also
// consumes gets slack, or a full broker could never be drained by forwarding.
func (c *Core) checkRoom(copies []outgoing, l load, slack bool) error {
	// The backlogs are looked at only if one of them can have a reason to refuse.
	short := l.guarded || l.entries > 0 && c.roomInStore(demand{l.stored, slack}) != nil ||
		l.passing > 0 && c.spill.overLimit(c.limits.Temp, demand{l.passing, slack})
	for _, out := range copies {
		err := c.roomFor(out, demand{l.stored, slack})
		if err == nil && short && out.msg.Job == nil {
			err = c.roomInBacklogs(out, l, slack)
		}
		if err != nil {
			c.reportFull(out, err)
			return c.waitOrFail(err, c.policyFor(out.msg.Destination))
		}
		if out.destination != nil {
			out.destination.full = false
		} else if out.msg.Job != nil {
			c.scheduler.full = false
		}
	}
	return nil
}

// waitOrFail turns a lack of space into one to wait out, unless the settings say to fail.
func (c *Core) waitOrFail(err error, rules *policy.Destination) error {
	if c.limits.FailIfNoSpace || rules.FailIfNoSpace || !errors.Is(err, ErrNoSpace) {
		return err
	}
	return lackOfRoom{err, cmp.Or(rules.FailIfNoSpaceAfter, c.limits.FailIfNoSpaceAfter)}
}

func (c *Core) reportFull(out outgoing, why error) {
	if d := out.destination; d != nil && !d.full {
		d.full = true
		if c.now() >= d.nextFullWarning {
			d.nextFullWarning = c.now() + fullWarningGap.Milliseconds()
			c.log.Warn("producers must wait", "destination", d.address.String(), "why", why)
		}
		if d.policy.Advise.Full {
			c.advise(advice{topic: "FULL", subject: d.address, properties: map[string]any{"usageName": why.Error()}})
		}
	}
	if out.msg.Job != nil && !c.scheduler.full {
		c.scheduler.full = true
		c.log.Warn("producers of scheduled messages must wait", "why", why)
	}
}

// roomFor checks what a message needs besides room in backlogs: a place in the schedule, or to be retained.
func (c *Core) roomFor(out outgoing, want demand) error {
	m, d := out.msg, out.destination
	switch {
	case m.Job != nil && c.scheduler.Bytes() >= c.limits.Schedule:
		return fmt.Errorf("%w: scheduled messages are at their limit of %d bytes", ErrNoSpace, c.limits.Schedule)
	case m.Job != nil && c.ledger.Of(memory.Jobs) >= c.limits.Memory/2:
		return fmt.Errorf("%w: the times of scheduled messages fill half the memory limit of %d bytes", ErrNoSpace, c.limits.Memory)
	case m.Job != nil:
		return c.roomInStore(want)
	case d != nil && d.queue == nil && asksToBeRetained(m) && !d.canRetain(m, c.limits.Memory/2):
		return fmt.Errorf("%w: retained messages may take half the memory limit of %d bytes", ErrLimit, c.limits.Memory)
	}
	return nil
}

func (c *Core) roomInBacklogs(out outgoing, l load, slack bool) error {
	// An eviction publishes advisories, which reuses what reach returned.
	for _, b := range slices.Clone(c.reach(out)) {
		want := demand{l.passing, slack}
		if out.msg.Persistent && b.durable {
			want.bytes = l.stored
		}
		if b.destroyed {
			continue
		}
		err := b.roomFor(out.msg, want)
		if err != nil && (b.subscription == nil || !b.subscription.evictIfStalled()) {
			return err
		}
	}
	return nil
}

func (b *backlog) roomFor(m *message.Message, want demand) error {
	c := b.core
	if limit := b.policy.MemoryLimit; b.policy.BlockAtMemoryLimit && limit > 0 && !want.slack && b.bytes+b.expectedBytes >= limit {
		return fmt.Errorf("%w: %q is at its memory limit of %d bytes", ErrNoSpace, m.Destination, limit)
	}
	if b.holdsTooManyMoves() {
		return c.disk.errFull()
	}
	if m.Persistent && b.durable {
		return c.roomInStore(want)
	}
	if c.spill.overLimit(c.limits.Temp, want) && b.wouldSpill(want.bytes+message.Overhead) {
		return c.spill.errFull()
	}
	return nil
}

func (c *Core) roomInStore(want demand) error {
	if c.faults.StoreFull || c.disk.overLimit(c.limits.Store, want) {
		return c.disk.errFull()
	}
	return nil
}

func (p *pipeline) noSpace(name string, limit int64) error {
	if p.IsFull() {
		return fmt.Errorf("%w: the %s is full, at %d bytes, because its disk is", ErrNoSpace, name, p.Used())
	}
	if p.temporary && p.IsFarBehind() {
		return fmt.Errorf("%w: the %s is too slow to take more for now", ErrNoSpace, name)
	}
	if room, known := p.Room(); known && p.Used() < limit {
		return fmt.Errorf("%w: the disk of the %s has room for only %d bytes", ErrNoSpace, name, room)
	}
	return fmt.Errorf("%w: the %s is full, at %d bytes of %d", ErrNoSpace, name, p.Used(), limit)
}

func (p *pipeline) overLimit(limit int64, want demand) bool {
	if p.IsFull() || !p.Fits(want.bytes) {
		p.RefreshUsage() // room comes back between batches too
	}
	if !p.Fits(want.bytes) || p.temporary && p.IsFarBehind() {
		return true
	}
	if want.slack {
		return p.Used()-max(limit/10, 1<<20) >= limit
	}
	return p.IsFull() || p.Used() >= limit
}

// errFull is noSpace, by the store's own name and limit.
func (p *pipeline) errFull() error {
	if p.temporary {
		return p.noSpace("temporary store", p.core.limits.Temp)
	}
	return p.noSpace("store", p.core.limits.Store)
}
