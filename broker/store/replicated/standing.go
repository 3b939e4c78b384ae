package replicated

import "fmt"

// Standing implements snapshot.Replica. A stopped node cannot know how far its
// cluster went on without it, so there is always a doubt.
func (s *stoppedStore) Standing() (position, doubt string) {
	r := s.replica
	hard := r.HardState()
	position = fmt.Sprintf("log entry %d of term %d", r.Last(), hard.GetTerm())
	const advice = "; export the master with --console, or the node whose term and then log entry are the highest"
	switch {
	case s.tail == nil:
		return position, "this node is in no cluster, and has none of its data"
	case hard.GetVote() != r.Node():
		return position, "this node was a standby, so it is behind if the master confirmed anything that had not reached it" + advice
	}
	return position, "this is one node's copy, so it is behind if the cluster went on without it" + advice
}
