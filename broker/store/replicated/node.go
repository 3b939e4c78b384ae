package replicated

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/replicated/internal/raftlog"
)

const (
	heartbeatTicks = 2
	// choreTicks is how often a node looks at its disk, and logs what it waits for.
	choreTicks = 20
	// messageSize is how many bytes of entries go to a peer, or to the state, at a time.
	messageSize = 1 << 20
	queueLength = 256
)

// node is one run of an Engine, from opening its files until it stops or fails.
// One goroutine drives Raft and owns the fields, except where they say otherwise.
type node struct {
	// Any goroutine may use these.
	engine    *Engine
	config    *Config
	log       *slog.Logger
	id        uint64
	ctx       context.Context
	stop      context.CancelCauseFunc
	workers   sync.WaitGroup
	peers     *peers
	proposals chan proposal
	inbox     chan envelope
	tasks     chan func() error
	onDisk    atomic.Int64
	full      atomic.Bool

	replica *replica
	raft    *raft.RawNode
	roster  roster
	// leader and raftTerm are as of the last Ready.
	leader, raftTerm uint64
	applier          chan application
	claim            *claim
	term             *term
	// received is the state that came with the snapshot that Raft is looking at.
	received string
	ticks    int
	// leaderless counts the ticks since the leader was known to be gone, or is -1.
	leaderless int
	// largeEntry is the index of the last large entry that this node sent as leader.
	largeEntry uint64
	upkeep
}

// envelope is a Raft message from a node of some cluster.
type envelope struct {
	cluster uint64
	*pb.Message
}

// application is committed entries on their way to the state.
type application struct {
	state   *state
	entries []*pb.Entry
	term    *term
	// reached, if set, is closed once all before it is applied.
	reached chan struct{}
}

func newNode(e *Engine) (*node, error) {
	damaged, err := damagedCopies(e.config.Dir)
	if err != nil {
		return nil, err
	}
	r, err := openReplica(e.config, e.medium)
	if err != nil {
		return nil, err
	}
	n := &node{
		engine: e, config: &e.config, log: e.config.Logger.With("node", formatID(r.Node())), id: r.Node(), replica: r,
		proposals: make(chan proposal, pipelineDepth), inbox: make(chan envelope, queueLength),
		tasks: make(chan func() error), applier: make(chan application, 64),
		upkeep: upkeep{started: time.Now(), damaged: damaged, transfers: map[uint64]*transfer{}},
	}
	n.ctx, n.stop = context.WithCancelCause(context.Background())
	n.peers = newPeers(n)
	return n, nil
}

func (n *node) startRaft() (err error) {
	n.roster, n.leaderless = n.replica.start.roster, 0
	n.raft, err = raft.NewRawNode(&raft.Config{
		ID: n.id, Storage: n.replica, Applied: n.replica.start.Index, Logger: raftLogger{n.log},
		ElectionTick: n.config.electionTicks(), HeartbeatTick: heartbeatTicks,
		MaxSizePerMsg: messageSize, MaxInflightMsgs: queueLength / 4, MaxInflightBytes: 16 * messageSize,
		CheckQuorum: true, PreVote: true, DisableProposalForwarding: true, StepDownOnRemoval: true,
	})
	n.raftTerm = n.replica.HardState().GetTerm()
	return err
}

// run returns nil when the engine has ended.
func (n *node) run() error {
	n.log.Info("cluster node started", "address", n.engine.address, "dir", n.config.Dir)
	n.spawn(n.applyCommitted)
	n.spawn(n.acceptPeers)
	err := guarded(n.drive)
	n.stop(err)
	if err != nil {
		n.endTerm(err)
	} else {
		n.endTerm(store.ErrClosed)
	}
	if n.claim != nil {
		n.claim.granted <- nil
	}
	n.workers.Wait()
	if s := n.replica.state; s != nil && err != nil {
		err = errors.Join(err, s.damaged())
	}
	return errors.Join(err, n.replica.close())
}

// spawn runs a worker, whose failure is the node's.
func (n *node) spawn(work func() error) {
	n.workers.Go(func() {
		if err := guarded(work); err != nil {
			n.stop(err)
		}
	})
}

// guarded returns a panic as an error: that is how Raft and Pebble report a failed disk.
func guarded(work func() error) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case error:
			err = cause
		default:
			err = fmt.Errorf("%v", cause)
		}
	}()
	return work()
}

// do has the node's goroutine run a task, and reports whether it took it.
func (n *node) do(task func() error) bool {
	select {
	case n.tasks <- task:
		return true
	case <-n.ctx.Done():
		return false
	}
}

func (n *node) drive() error {
	if err := n.startRaft(); err != nil {
		return err
	}
	if err := n.review(); err != nil {
		return err
	}
	ticker := time.NewTicker(n.config.tick())
	defer ticker.Stop()
	if err := n.loop(ticker.C, n.engine.life.Done(), func() bool { return false }); err != nil {
		return err
	}
	successor := n.handOver()
	if successor == raft.None {
		return nil
	}
	if err := n.advance(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(n.ctx, n.config.ElectionTimeout/2)
	defer cancel()
	return n.loop(ticker.C, ctx.Done(), func() bool { return n.leader != n.id && n.leader != raft.None || !n.reachable(successor) })
}

func (n *node) loop(ticks <-chan time.Time, end <-chan struct{}, finished func() bool) (err error) {
	for err == nil && !finished() {
		claims := n.engine.claims
		if n.claim != nil {
			claims = nil
		}
		select {
		case <-end:
			return nil
		case <-n.ctx.Done():
			return context.Cause(n.ctx)
		case <-ticks:
			err = n.tick()
		case n.claim = <-claims:
		case task := <-n.tasks:
			err = task()
		case p := <-n.proposals:
			n.propose(p)
		case m := <-n.inbox:
			err = n.step(m)
		}
		// Whatever else has come shares the next sync.
		for range len(n.inbox) {
			if err == nil {
				err = n.step(<-n.inbox)
			}
		}
		for range len(n.proposals) {
			n.propose(<-n.proposals)
		}
		if err == nil {
			err = n.advance()
		}
		n.answerClaim()
	}
	return err
}

func (n *node) tick() error {
	if !n.waitsForLargeEntry() {
		n.raft.Tick()
	}
	n.hurryElection()
	if n.ticks++; n.ticks%heartbeatTicks != 0 {
		return nil
	}
	// A change of members must start from all that Raft counts as applied.
	if err := n.advance(); err != nil {
		return err
	}
	return n.review()
}

// hurryElection spares the wait for a timeout when the leader is known to be
// gone: the voters stand in turns. A leader that is in fact alive is not
// disturbed, since the others refuse the pre-vote.
func (n *node) hurryElection() {
	if n.leaderless < 0 || n.leaderless > n.config.electionTicks() {
		return
	}
	voters := slices.Sorted(slices.Values(n.roster.voters()))
	if turn := slices.Index(voters, n.id); turn >= 0 && n.leaderless%(2*len(voters)) == 2*turn {
		_ = n.raft.Campaign() // It reports nothing that matters to a node that may lose anyway.
	}
	n.leaderless++
}

// lostStream follows the end of a peer's connection, as when its process dies.
func (n *node) lostStream(from uint64) error {
	if from != n.leader {
		return nil
	}
	n.leaderless = 0
	return n.raft.ForgetLeader()
}

func (n *node) step(m envelope) error {
	if m.GetTo() != n.id || n.roster.Cluster != 0 && m.cluster != n.roster.Cluster {
		return nil
	}
	// A heartbeat commits no more than this node has acknowledged.
	if m.GetType() == pb.MsgHeartbeat && m.GetTerm() >= n.raftTerm && m.GetCommit() > n.replica.Last() {
		return fmt.Errorf("%w: the log ends at entry %d, but once held %d", raftlog.ErrDamaged, n.replica.Last(), m.GetCommit())
	}
	if err := n.raft.Step(m.Message); err != nil {
		n.log.Debug("dropped a Raft message", "from", formatID(m.GetFrom()), "reason", err)
	}
	return nil
}

func (n *node) propose(p proposal) {
	if p.term != n.term || p.term.Err() != nil {
		return
	}
	if n.raft.BasicStatus().GetTerm() != p.term.raftTerm || n.raft.Propose(p.data) != nil {
		n.endTerm(errDeposed)
	}
}

func (n *node) leads() bool { return n.leader == n.id }

func (n *node) answerClaim() {
	switch {
	case n.claim == nil:
		return
	case n.claim.ctx.Err() != nil:
		n.claim.granted <- nil
	case n.leads() && n.roster.Size > 0 && (n.term == nil || n.term.Usable() != nil) && n.raft.BasicStatus().LeadTransferee == raft.None:
		n.endTerm(store.ErrClosed)
		n.term = newTerm(n, n.raftTerm)
		n.publish()
		n.claim.granted <- n.term
	default:
		return
	}
	n.claim = nil
}

// endTerm leaves the callbacks to a worker, so that the broker cannot hold up Raft.
func (n *node) endTerm(cause error) {
	if t := n.term; t != nil {
		n.term, cause = nil, t.Fail(cause)
		n.workers.Go(func() { t.abort(cause) })
	}
}

// handOver asks the voter that is furthest along to lead, and returns it, or raft.None.
func (n *node) handOver() uint64 {
	var best, match uint64
	for id, progress := range n.raft.Status().Progress {
		if id != n.id && !progress.IsLearner && n.reachable(id) && progress.Match >= match {
			best, match = id, progress.Match
		}
	}
	if best != raft.None {
		n.raft.TransferLeader(best)
	}
	return best
}

// advance does all that Raft has ready.
func (n *node) advance() error {
	for n.raft.HasReady() {
		ready := n.raft.Ready()
		n.noteLeader(ready)
		// A leader's entries travel while it syncs them. Answers wait for the sync.
		answers := slices.DeleteFunc(ready.Messages, func(m *pb.Message) bool {
			early := m.GetType() == pb.MsgApp || m.GetType() == pb.MsgHeartbeat
			if early {
				n.allowFor(m.Entries)
				n.send(m)
			}
			return early
		})
		if err := n.persist(ready); err != nil {
			return err
		}
		for _, m := range answers {
			n.send(m)
		}
		if err := n.commit(ready.CommittedEntries); err != nil {
			return err
		}
		n.raft.Advance(ready)
	}
	return nil
}

func (n *node) noteLeader(ready raft.Ready) {
	if ready.HardState != nil && ready.GetTerm() > n.raftTerm {
		n.raftTerm, n.leaderless = ready.GetTerm(), -1
	}
	if ready.SoftState != nil {
		if n.leader = ready.Lead; n.leader != raft.None {
			n.leaderless = -1
		}
	}
	if n.term != nil && (!n.leads() || n.term.raftTerm != n.raftTerm) {
		n.endTerm(errDeposed)
		n.publish()
	}
}

func isConfChange(entry *pb.Entry) bool { return entry.GetType() == pb.EntryConfChange }

func (n *node) persist(ready raft.Ready) error {
	if !raft.IsEmptyHardState(ready.HardState) {
		n.replica.SetHardState(ready.HardState)
	}
	if !raft.IsEmptySnap(ready.Snapshot) {
		if err := n.installSnapshot(ready.Snapshot.GetMetadata()); err != nil {
			return err
		}
	}
	// The commit index is worth a sync only when it changes who votes.
	if ready.MustSync || slices.ContainsFunc(ready.CommittedEntries, isConfChange) {
		return n.replica.Append(ready.Entries)
	}
	return nil
}

func (n *node) send(m *pb.Message) {
	if m.GetType() == pb.MsgSnap {
		n.startSnapshot(m)
	} else {
		n.peers.send(m)
	}
}

func (n *node) commit(entries []*pb.Entry) error {
	if len(entries) == 0 {
		return nil
	}
	for _, entry := range entries {
		if !isConfChange(entry) {
			continue
		}
		var change pb.ConfChange
		var next roster
		if err := errors.Join(proto.Unmarshal(entry.Data, &change), json.Unmarshal(change.Context, &next)); err != nil {
			return err
		}
		n.roster = next
		n.raft.ApplyConfChange(&change)
	}
	return n.queue(application{state: n.replica.state, entries: entries, term: n.term})
}

func (n *node) queue(a application) error {
	select {
	case n.applier <- a:
		return nil
	case <-n.ctx.Done():
		return context.Cause(n.ctx)
	}
}

// applyCommitted runs apart from Raft, so that a large batch delays no heartbeat.
func (n *node) applyCommitted() error {
	for {
		var a application
		select {
		case <-n.ctx.Done():
			return nil
		case a = <-n.applier:
		}
		if a.reached != nil {
			close(a.reached)
			continue
		}
		if err := a.state.apply(a.entries); err != nil {
			return err
		}
		for _, entry := range a.entries {
			if a.term != nil && submitter(entry) == a.term.id {
				a.term.confirm()
			}
		}
		// Dropped lists get a slice after each application, and all the idle time.
		for more := true; more; more = more && len(n.applier) == 0 && n.ctx.Err() == nil {
			var err error
			if more, err = a.state.reclaim(); err != nil {
				return err
			}
		}
	}
}
