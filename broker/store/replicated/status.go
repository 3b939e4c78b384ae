package replicated

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/petrel/petrel/broker/store"
)

// publish renews the engine's status and the card that the peers see.
func (n *node) publish() {
	own := &card{
		ID: n.id, Cluster: n.roster.Cluster, Address: n.engine.address, Started: n.started.UnixNano(),
		Rebuilding: len(n.damaged) > 0, Full: n.diskFull, Commit: n.raft.BasicStatus().GetCommit(),
	}
	status := &store.Status{Kind: kind, Location: n.config.Dir, Role: store.Standby, Members: n.members(), DiskFree: n.diskFree}
	if n.leads() {
		own.Members = status.Members
	}
	if n.leads() && n.roster.Size > 0 {
		status.Role = store.Master
	} else {
		status.Waiting = n.waitingFor()
	}
	n.judge(status)
	n.peers.own.Store(own)
	previous := n.engine.status.Swap(status)
	// A reason that passes within moments is not worth a line.
	if n.ticks%choreTicks == heartbeatTicks*2 && status.Waiting != n.reported {
		n.reported = status.Waiting
		if n.reported != "" {
			n.log.Info("waiting to become master", "reason", n.reported)
		}
	}
	if now := describe(status.Members); n.leads() && now != describe(previous.Members) {
		n.log.Info("the cluster has changed", "members", now)
	}
}

func describe(members []store.Member) string {
	parts := make([]string, len(members))
	for i, m := range members {
		parts[i] = m.Address + " " + string(m.Role)
		if !m.Reachable {
			parts[i] += " (unreachable)"
		}
	}
	return strings.Join(parts, ", ")
}

// master returns the card of another node that leads this one's cluster.
func (n *node) master() (card, bool) {
	if c, found := n.peers.find(n.leader); found && c.Members != nil {
		return c.card, true
	}
	for _, c := range n.peers.all() {
		if c.Members != nil && c.ID != n.id && (c.Cluster == n.roster.Cluster || n.roster.Cluster == 0) {
			return c, true
		}
	}
	return card{}, false
}

func (n *node) members() (members []store.Member) {
	if master, found := n.master(); found && !n.leads() {
		return master.Members
	}
	status := n.raft.Status()
	for _, m := range n.roster.Members {
		shown := store.Member{ID: formatID(m.ID), Address: m.Address, Role: store.Standby, Reachable: n.reachable(m.ID)}
		if m.ID == n.leader {
			shown.Role = store.Master
		} else if !m.Voter {
			shown.Role = Joining
		}
		if progress, known := status.Progress[m.ID]; known {
			shown.Lag = status.GetCommit() - min(max(progress.Match, n.seen[m.ID].commit), status.GetCommit())
		}
		members = append(members, shown)
	}
	slices.SortFunc(members, func(a, b store.Member) int { return cmp.Or(cmp.Compare(a.Address, b.Address), cmp.Compare(a.ID, b.ID)) })
	return members
}

func (n *node) waitingFor() string {
	reason := n.placeInCluster()
	if trouble := cmp.Or(n.engine.listing.Load().trouble, n.peers.refusal()); trouble != nil {
		return fmt.Sprintf("%s; %v", reason, trouble)
	}
	for _, c := range n.peers.all() {
		if c.Cluster != 0 && n.roster.Cluster != 0 && c.Cluster != n.roster.Cluster {
			return reason + "; " + c.Address + " belongs to another cluster"
		}
	}
	return reason
}

func (n *node) placeInCluster() string {
	master, hasMaster := n.master()
	self, _ := n.roster.member(n.id)
	listed := slices.ContainsFunc(master.Members, func(m store.Member) bool { return m.ID == formatID(n.id) })
	switch {
	case listed && !self.Voter:
		return "it is catching up with the master, " + master.Address
	case n.roster.Cluster == 0:
		return cmp.Or(n.obstacleToFounding(), "it is founding the cluster")
	case n.roster.Size == 0:
		return fmt.Sprintf("the cluster is forming, and %d of its %d nodes vote", len(n.roster.voters()), n.config.Replicas)
	case hasMaster && !listed:
		return "it was removed from the cluster, whose master is " + master.Address
	case hasMaster:
		return master.Address + " is the master"
	}
	voters := n.roster.voters()
	total := len(voters)
	present := slices.DeleteFunc(voters, func(id uint64) bool { return !n.reachable(id) })
	if len(present) > total/2 { // a node that has just gone silent still counts as reachable
		return "an election is under way"
	}
	return fmt.Sprintf("an election needs %d of the %d nodes, and it sees %d", total/2+1, total, len(present))
}
