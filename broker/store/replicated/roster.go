package replicated

import (
	"fmt"
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"
)

// roster is who belongs to a cluster. Each change of Raft's configuration
// carries the whole roster that results. It is never changed in place.
type roster struct {
	// Cluster is drawn by the founder. It is 0 on a node that is in none yet.
	Cluster uint64 `json:"cluster"`
	// Size is how many members there should be. It is 0 until all the founding
	// nodes vote, and till then nothing is served.
	Size    int      `json:"size"`
	Members []member `json:"members"`
}

type member struct {
	ID      uint64 `json:"id"`
	Address string `json:"address"`
	// Voter is false until the node has caught up.
	Voter bool `json:"voter"`
	// Replaces is the member that leaves when this one has caught up.
	Replaces uint64 `json:"replaces,omitempty"`
}

func formatID(id uint64) string { return fmt.Sprintf("%016x", id) }

func (r roster) find(match func(member) bool) (member, bool) {
	if i := slices.IndexFunc(r.Members, match); i >= 0 {
		return r.Members[i], true
	}
	return member{}, false
}

func (r roster) member(id uint64) (member, bool) {
	return r.find(func(m member) bool { return m.ID == id })
}

func (r roster) has(id uint64) bool {
	_, found := r.member(id)
	return found
}

// with adds a member, or replaces the one with its id.
func (r roster) with(m member) roster {
	r = r.without(m.ID)
	r.Members = append(r.Members, m)
	return r
}

func (r roster) without(id uint64) roster {
	r.Members = slices.DeleteFunc(slices.Clone(r.Members), func(m member) bool { return m.ID == id })
	return r
}

func (r roster) voters() []uint64 { return r.confState().Voters }

func (r roster) confState() *pb.ConfState {
	state := &pb.ConfState{AutoLeave: new(false)}
	for _, m := range r.Members {
		if m.Voter {
			state.Voters = append(state.Voters, m.ID)
		} else {
			state.Learners = append(state.Learners, m.ID)
		}
	}
	return state
}

// hasQuorum reports whether something holds for a majority of the voters.
func (r roster) hasQuorum(holds func(id uint64) bool) bool {
	voters := r.voters()
	total := len(voters)
	return 2*len(slices.DeleteFunc(voters, func(id uint64) bool { return !holds(id) })) > total
}
