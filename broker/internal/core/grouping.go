package core

import (
	"github.com/petrel/petrel/broker/internal/groups"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/store"
)

// loadedReserve is how many bytes of the messages that are reserved for one consumer stay loaded.
const loadedReserve = 4 << 20

// grouping is what a backlog knows of message groups. A message that only one
// consumer may have, or that must wait behind a retry, leaves the ready line, so
// that it holds up no other.
type grouping struct {
	owners groups.Table[*reader]
	// reserved counts each group's entries in its owner's reserved lines.
	reserved map[groups.Key]int32
	blocked  map[groups.Key]*blockedGroup
}

// blockedGroup is a group that waits behind the retries of some of its messages.
type blockedGroup struct {
	retries int
	behind  waitLine
}

const blockedGroupWeight = 96

// leaveToGroup moves an entry that the reader may not have now to where it waits, and reports whether it did.
func (r *reader) leaveToGroup(e *entry) bool {
	b := r.backlog
	if blocked := b.groups.blocked[e.group]; blocked != nil {
		e.withdraw()
		blocked.behind.add(e)
		if e.place != nowhere {
			e.unload()
		}
		return true
	}
	if b.policy.StrictGroups && b.destination != nil && b.waitsInStrictGroup(e) {
		return true
	}
	owner := b.groups.owners.OwnerOf(e.group)
	if owner == nil || owner == &r.owner {
		return false
	}
	owner.Consumer.reserve(e)
	return true
}

func (r *reader) reserve(e *entry) {
	b, l := r.backlog, e.lane
	g, p := &b.groups, r.position(l)
	e.withdraw()
	p.reserved.add(e)
	if p.reserved.weight > min(loadedReserve, max(b.window(), e.weight())) {
		e.unload()
	}
	if g.reserved == nil {
		g.reserved = map[groups.Key]int32{}
	}
	g.reserved[e.group]++
	r.reserved++
	if r.consumer.filters {
		r.lookAgain(l, e.seq)
	}
	if r.state == hasTurn {
		r.owe()
	}
}

// noteLeaving keeps the counts true for an entry that is about to leave its line.
func (g *grouping) noteLeaving(e *entry) {
	r := e.line.reserver
	if r == nil {
		return
	}
	r.reserved--
	g.reserved[e.group]--
	if g.reserved[e.group] == 0 {
		delete(g.reserved, e.group)
	}
}

// takeGroup records that the reader has been given a message of a group, and reports whether that starts the group there.
func (r *reader) takeGroup(e *entry) (first bool) {
	g, ledger := &r.backlog.groups, e.ledger()
	first = g.owners.OwnerOf(e.group) == nil
	switch {
	case e.msg.GroupSequence < 0 && !first:
		r.unreserve(e.group)
		g.owners.Close(ledger, e.group)
	case e.msg.GroupSequence >= 0 && first:
		g.owners.Assign(ledger, e.group, &r.owner)
	}
	return first || e.msg.GroupSequence == 1
}

// unreserve makes the reader's reserved entries of one group ready for anybody.
func (r *reader) unreserve(group groups.Key) {
	b := r.backlog
	for _, l := range b.lanes {
		if b.groups.reserved[group] == 0 {
			return
		}
		for e := range r.position(l).reserved.between(0, store.MaxSeq) {
			if e.group == group {
				e.withdraw()
				e.makeReady()
			}
			if b.groups.reserved[group] == 0 {
				return
			}
		}
	}
}

func (r *reader) giveUpGroups() {
	b := r.backlog
	for _, l := range b.lanes {
		if r.reserved > 0 {
			b.returnLine(&r.position(l).reserved)
		}
	}
	b.groups.owners.Leave(b.core.ledger, &r.owner)
}

// freeIdleGroups takes from their owners the groups that have no message in flight or reserved.
func (b *backlog) freeIdleGroups() {
	for _, r := range b.readers {
		busy := map[groups.Key]bool{}
		for e := range r.consumer.unacked.from(0) {
			busy[e.group] = true
		}
		b.groups.owners.CloseIf(b.core.ledger, &r.owner, func(group groups.Key) bool { return !busy[group] && b.groups.reserved[group] == 0 })
	}
}

// blockGroup has a group's messages wait until unblockGroup has been called as often.
func (b *backlog) blockGroup(group groups.Key) {
	g := &b.groups
	if g.blocked == nil {
		g.blocked = map[groups.Key]*blockedGroup{}
	}
	if g.blocked[group] == nil {
		g.blocked[group] = new(blockedGroup)
		b.core.ledger.Charge(memory.Entries, blockedGroupWeight)
	}
	g.blocked[group].retries++
}

func (b *backlog) unblockGroup(group groups.Key) {
	g := &b.groups
	blocked := g.blocked[group]
	blocked.retries--
	if blocked.retries > 0 {
		return
	}
	delete(g.blocked, group)
	if len(g.blocked) == 0 {
		g.blocked = nil
	}
	b.core.ledger.Release(memory.Entries, blockedGroupWeight)
	b.returnLine(&blocked.behind)
}
