package replicated

import (
	"cmp"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
)

// Heartbeats and their answers wait behind an entry while it is copied and synced,
// so a large one would look like a dead node. The leader therefore stops Raft's
// clock for it, and its card, which has a connection of its own, stops the others'.
// Raft's safety does not rest on the clock. A node that dies or hangs sends no
// cards, and a disk that hangs uses up the allowance.

// largeEntrySize is how many bytes earn one election timeout of allowance.
const largeEntrySize = 4 << 20

// allowFor starts or extends the allowance if a large entry is among those being sent.
func (n *node) allowFor(entries []*pb.Entry) {
	for _, entry := range entries {
		timeouts := len(entry.Data) / cmp.Or(n.config.largeEntry, largeEntrySize)
		if timeouts == 0 || entry.GetIndex() <= n.largeEntry {
			continue
		}
		from := time.Now()
		if until := n.peers.busyUntil.Load(); until != nil && until.After(from) {
			from = *until
		}
		n.largeEntry = entry.GetIndex()
		n.peers.busyUntil.Store(new(from.Add(time.Duration(timeouts) * n.config.ElectionTimeout)))
	}
}

// waitsForLargeEntry reports whether Raft's clock stands still. A leader ends the
// allowance once a majority is past the entry, or is out of reach.
func (n *node) waitsForLargeEntry() bool {
	if !n.leads() {
		n.largeEntry = 0
		n.peers.busyUntil.Store(nil)
		leader, _ := n.peers.find(n.leader)
		return leader.Busy
	}
	if !n.peers.busy() {
		return false
	}
	passed := n.roster.hasQuorum(func(id uint64) bool {
		peer, _ := n.peers.find(id)
		return id == n.id || peer.Commit >= n.largeEntry
	})
	if passed || !n.roster.hasQuorum(n.reachable) {
		n.peers.busyUntil.Store(nil)
	}
	return n.peers.busy()
}

func (p *peers) busy() bool {
	until := p.busyUntil.Load()
	return until != nil && time.Now().Before(*until)
}

// ownCard is up to date on Busy even while the node's goroutine waits for its disk.
func (p *peers) ownCard() card {
	own := *p.own.Load()
	own.Busy = p.busy()
	return own
}
