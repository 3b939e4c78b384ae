package replicated

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

// A write to the log is stuck after stuckTimeouts election timeouts, and one more
// for each bytesPerTimeout that it holds.
const (
	stuckTimeouts   = 5
	bytesPerTimeout = 4 << 20
)

// write is work for the log's goroutine: Raft's MsgStorageAppend, or a task.
type write struct {
	*pb.Message
	task func() error
}

// application is work for the state's goroutine: Raft's MsgStorageApply, or a
// channel to close once all before it is applied.
type application struct {
	*pb.Message
	state   *state
	term    *term
	reached chan struct{}
}

func isConfChange(entry *pb.Entry) bool { return entry.GetType() == pb.EntryConfChange }

// store passes a MsgStorageAppend to the log's goroutine. A snapshot replaces both the log
// and the state, so the node's goroutine installs it while the other two are idle.
func (n *node) store(m *pb.Message) error {
	if !raft.IsEmptySnap(m.GetSnapshot()) {
		if err := n.installSnapshot(m); err != nil {
			return err
		}
	}
	n.writes.put(write{Message: m})
	return nil
}

// drain waits until the log's and the state's goroutines have done all that they were given.
// They then stay idle, since all their work starts in the node's goroutine.
func (n *node) drain() error {
	reached := make(chan struct{})
	n.applications.put(application{reached: reached})
	if err := n.await(reached); err != nil {
		return err
	}
	return n.afterWrites(func() error { return nil })
}

// afterWrites has the log's goroutine run a task, and waits for it.
func (n *node) afterWrites(task func() error) error {
	done := make(chan struct{})
	n.writes.put(write{task: func() error {
		err := task()
		if err == nil {
			close(done)
		}
		return err
	}})
	return n.await(done)
}

func (n *node) await(event <-chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-n.ctx.Done():
		return context.Cause(n.ctx)
	}
}

func (n *node) writeLog() error {
	for n.await(n.writes.ready) == nil {
		for writes := n.writes.take(); len(writes) > 0; {
			done, err := n.writeSome(writes)
			if err != nil {
				return err
			}
			writes = writes[done:]
		}
	}
	return nil
}

// writeSome runs a task, or stores with one sync the messages whose entries follow on each other.
func (n *node) writeSome(writes []write) (done int, err error) {
	defer n.writeDue.Store(nil)
	if task := writes[0].task; task != nil {
		n.expectWrite(nil)
		return 1, task()
	}
	var entries []*pb.Entry
	for _, w := range writes {
		if w.task != nil || len(entries) > 0 && len(w.Entries) > 0 && w.Entries[0].GetIndex() != entries[len(entries)-1].GetIndex()+1 {
			break
		}
		n.noteHardState(w.Message)
		entries = append(entries, w.Entries...)
		done++
	}
	if len(entries) > 0 || n.replica.VotePending() {
		n.expectWrite(entries)
		if err := n.replica.Append(entries); err != nil {
			return 0, err
		}
	}
	for _, w := range writes[:done] {
		n.respond(w.Message)
	}
	return done, nil
}

func (n *node) noteHardState(m *pb.Message) {
	if hard := (&pb.HardState{Term: m.Term, Vote: m.Vote, Commit: m.Commit}); !raft.IsEmptyHardState(hard) {
		n.replica.SetHardState(hard)
	}
}

func (n *node) expectWrite(entries []*pb.Entry) {
	timeouts := cmp.Or(n.config.stuckTimeouts, stuckTimeouts) + dataSize(entries)/bytesPerTimeout
	n.writeDue.Store(new(time.Now().Add(time.Duration(timeouts) * n.config.ElectionTimeout)))
}

func dataSize(entries []*pb.Entry) (size int) {
	for _, entry := range entries {
		size += len(entry.Data)
	}
	return size
}

// yieldIfStuck has a master whose disk hangs make way for a node that has synced
// more. Its heartbeats go on, so the others would never replace it.
func (n *node) yieldIfStuck() {
	if due := n.writeDue.Load(); due == nil || time.Now().Before(*due) {
		return
	}
	status := n.raft.Status()
	ahead := func(id uint64) bool { return status.Progress[id].Match > status.Progress[n.id].Match }
	if status.LeadTransferee == raft.None && n.roster.hasQuorum(ahead) {
		n.log.Warn("this node's disk does not answer, so another node takes over as master")
		n.handOver()
	}
}

// respond delivers the messages that waited for a write or an application.
func (n *node) respond(m *pb.Message) {
	for _, response := range m.Responses {
		if response.GetTo() == n.id {
			n.finished.put(response)
		} else {
			n.peers.send(response)
		}
	}
}

// stepFinished tells Raft what has been synced and applied.
func (n *node) stepFinished() error {
	for _, m := range n.finished.take() {
		for _, entry := range m.Entries {
			// A snapshot that came meanwhile has later members.
			if isConfChange(entry) && entry.GetIndex() > n.replica.start.Index {
				if err := n.changeMembers(entry); err != nil {
					return err
				}
			}
		}
		// A node that has been removed is no longer known to its own Raft.
		if err := n.raft.Step(m); err != nil && !errors.Is(err, raft.ErrStepPeerNotFound) {
			return err
		}
	}
	return nil
}

func (n *node) changeMembers(entry *pb.Entry) error {
	var change pb.ConfChange
	var next roster
	if err := errors.Join(proto.Unmarshal(entry.Data, &change), json.Unmarshal(change.Context, &next)); err != nil {
		return err
	}
	n.roster = next
	n.raft.ApplyConfChange(&change)
	return nil
}

func (n *node) applyCommitted() error {
	for n.await(n.applications.ready) == nil {
		var s *state
		for _, a := range n.applications.take() {
			if a.reached != nil {
				close(a.reached)
				continue
			}
			if err := n.apply(a); err != nil || n.ctx.Err() != nil {
				return err
			}
			s = a.state
		}
		// Dropped lists get a slice after each round, and all the idle time.
		for more := s != nil; more; more = more && len(n.applications.ready) == 0 && n.ctx.Err() == nil {
			var err error
			more, err = s.reclaim()
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (n *node) apply(a application) error {
	// The commit index is worth a sync only when it changes who votes.
	if slices.ContainsFunc(a.Entries, isConfChange) {
		if err := n.afterWrites(func() error { return n.replica.Append(nil) }); err != nil {
			return err
		}
	}
	entries, err := n.replica.Fill(a.Entries)
	if err != nil {
		return err
	}
	if err := a.state.apply(entries); err != nil {
		return err
	}
	n.replica.SetApplied(entries[len(entries)-1].GetIndex())
	for _, entry := range entries {
		if a.term != nil && submitter(entry) == a.term.id {
			a.term.confirm()
		}
	}
	n.respond(a.Message)
	return a.state.commitIfFull()
}
