package replicated

import (
	"slices"

	"github.com/petrel/petrel/broker/store"
)

// margin is how many more of the voters could fail and leave a majority. It is negative without a quorum.
func margin(members []store.Member) int {
	voters, reachable := 0, 0
	for _, m := range members {
		if m.Role != Joining {
			voters++
		}
		if m.Role != Joining && m.Reachable {
			reachable++
		}
	}
	return reachable - (voters/2 + 1)
}

// EndsTolerance reports whether removing the voter with an id or address would leave a
// cluster that cannot survive one more failure. A status with Trouble may be out of date.
func EndsTolerance(status store.Status, name string) bool {
	address, _ := parseAddress(name, defaultPort)
	i := slices.IndexFunc(status.Members, func(m store.Member) bool { return m.ID == name || m.Address == address })
	return i >= 0 && status.Members[i].Role != Joining && margin(slices.Delete(slices.Clone(status.Members), i, i+1)) <= 0
}

// judge fills in whether the cluster can confirm a batch, and whether this node could take over.
func (n *node) judge(status *store.Status) {
	master, hasMaster := n.master()
	switch {
	case status.Role == store.Master && margin(status.Members) < 0:
		status.Trouble = "the cluster has no quorum: the master cannot reach a majority"
	case status.Role == store.Master:
	case !hasMaster || margin(status.Members) < 0:
		status.Trouble = "the cluster has no quorum: " + status.Waiting
	default:
		self, _ := n.roster.member(n.id)
		listed := slices.ContainsFunc(master.Members, func(m store.Member) bool {
			return m.ID == formatID(n.id) && m.Role != Joining && m.Reachable
		})
		status.Behind = !listed || !self.Voter || n.roster.Size == 0 || n.leader != master.ID ||
			n.raft.BasicStatus().Applied+caughtUpWithin < master.Commit
	}
}
