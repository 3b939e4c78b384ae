package replicated

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"
)

// caughtUpWithin is how many batches behind a new member may be when it gets its vote.
const caughtUpWithin = 32

// obstacleToFounding says why a node with no cluster must not start one, or "".
// Every node must be present and new: one that is away may hold the data of a
// cluster whose other disks were lost.
func (n *node) obstacleToFounding() string {
	if len(n.damaged) > 0 {
		return "its data was damaged, and it needs a majority of the other nodes to be rebuilt"
	}
	others := n.peers.all()
	for _, c := range others {
		if c.Members != nil && n.config.ZooKeeper.Address == "" {
			return fmt.Sprintf("to be admitted by the master, %s; a node at a new address needs `petrel cluster add %s`", c.Address, n.engine.address)
		} else if c.Members != nil {
			return "to be admitted by the master, " + c.Address + ", when a member is missing"
		}
	}
	for _, c := range others {
		if c.Cluster != 0 || c.Rebuilding {
			return "it has no data, and needs a majority of the cluster that " + c.Address + " belongs to"
		}
	}
	var ids []uint64
	var silent []string
	for _, address := range n.engine.listing.Load().addresses {
		if id := n.peers.at(address).ID; id == 0 {
			silent = append(silent, address)
		} else if !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	switch count := fmt.Sprintf("a new cluster starts once all %d nodes are up, and it sees %d", n.config.Replicas, len(ids)); {
	case len(silent) > 0:
		return count + "; no answer from " + strings.Join(silent, ", ")
	case len(ids) < n.config.Replicas:
		return count
	case !slices.Contains(ids, n.id):
		return "its own address, " + n.engine.address + ", is not among the peers"
	case slices.Min(ids) != n.id:
		return "another node is founding the cluster"
	}
	return ""
}

func (n *node) considerFounding() error {
	if n.obstacleToFounding() != "" {
		return nil
	}
	// Nothing that the workers owe to this Raft may reach the next.
	if err := n.drain(); err != nil {
		return err
	}
	n.finished.take()
	if err := n.replica.found(n.engine.address); err != nil {
		return err
	}
	n.log.Info("founded a cluster", "replicas", n.config.Replicas)
	return n.startRaft()
}

func (n *node) reachable(id uint64) bool {
	_, found := n.peers.find(id)
	return found || id == n.id
}

func (n *node) noteAttendance() {
	seen := make(map[uint64]sighting, len(n.roster.Members))
	for _, m := range n.roster.Members {
		peer, present := n.peers.find(m.ID)
		seen[m.ID] = n.seen[m.ID]
		if present || m.ID == n.id || seen[m.ID].at.IsZero() {
			seen[m.ID] = sighting{time.Now(), peer.Commit}
		}
	}
	n.seen = seen
}

// change proposes a roster that differs from the present one in a single member.
// Raft ignores it while another change is under way; the next review tries again.
func (n *node) change(how pb.ConfChangeType, id uint64, next roster) bool {
	members, err := json.Marshal(next)
	if err == nil {
		err = n.raft.ProposeConfChange(&pb.ConfChange{Type: &how, NodeId: &id, Context: members})
	}
	return err == nil
}

// reconcile has the master take one step towards a full set of voters.
func (n *node) reconcile() {
	status := n.raft.Status()
	for _, m := range n.roster.Members {
		if n.advanceMember(m, status.Progress[m.ID], status.GetCommit()) {
			return
		}
	}
	if n.roster.Size == 0 && len(n.roster.voters()) >= n.config.Replicas {
		formed := n.roster
		formed.Size = len(formed.Members)
		n.change(pb.ConfChangeUpdateNode, n.id, formed)
		return
	}
	for _, c := range n.peers.all() {
		if n.mayJoin(c) && n.admit(c) {
			return
		}
	}
}

// advanceMember proposes the next change that a member needs, if there is one.
func (n *node) advanceMember(m member, progress tracker.Progress, commit uint64) bool {
	peer, present := n.peers.find(m.ID)
	if m.ID == n.id {
		peer.Address, present = n.engine.address, true
	}
	switch {
	case !present:
		return false
	case peer.Address != m.Address:
		m.Address = peer.Address
		return n.change(pb.ConfChangeUpdateNode, m.ID, n.roster.with(m))
	case m.Voter || progress.State != tracker.StateReplicate || progress.Match+caughtUpWithin < commit:
		return false
	case m.Replaces == n.id:
		return n.change(pb.ConfChangeRemoveNode, m.ID, n.roster.without(m.ID))
	case n.roster.has(m.Replaces):
		return n.canSpare(m.Replaces) && n.change(pb.ConfChangeRemoveNode, m.Replaces, n.roster.without(m.Replaces))
	}
	m.Voter, m.Replaces = true, 0
	return n.change(pb.ConfChangeAddNode, m.ID, n.roster.with(m))
}

// canSpare reports whether a majority of the others would be there without a member.
func (n *node) canSpare(id uint64) bool { return n.roster.without(id).hasQuorum(n.reachable) }

func (n *node) mayJoin(c card) bool {
	return !n.roster.has(c.ID) && (c.Cluster == 0 || c.Cluster == n.roster.Cluster)
}

// admit lets a node in if there is a vacancy, or a member for it to replace.
func (n *node) admit(c card) bool {
	joiner := member{ID: c.ID, Address: c.Address}
	old, found := n.predecessor(c)
	switch {
	case found && !old.Voter:
		return n.change(pb.ConfChangeRemoveNode, old.ID, n.roster.without(old.ID))
	case found:
		joiner.Replaces = old.ID
	case len(n.roster.Members) >= cmp.Or(n.roster.Size, n.config.Replicas):
		return false
	}
	return n.change(pb.ConfChangeAddLearnerNode, c.ID, n.roster.with(joiner))
}

// predecessor returns the member whose address a node has taken. With ZooKeeper
// addresses come and go, so any member will do that has been away for a while.
func (n *node) predecessor(c card) (member, bool) {
	replaceable := func(m member) bool {
		_, taken := n.roster.find(func(other member) bool { return other.Replaces == m.ID })
		return !taken && !n.reachable(m.ID)
	}
	if m, found := n.roster.find(func(m member) bool { return m.Address == c.Address && replaceable(m) }); found {
		return m, true
	}
	return n.roster.find(func(m member) bool {
		return n.config.ZooKeeper.Address != "" && replaceable(m) && time.Since(n.seen[m.ID].at) > n.config.patience()
	})
}
