package replicated

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/replicated/internal/raftlog"
)

const (
	heartbeatTicks = 2
	// choreTicks is how often a node looks at its disk, and logs what it waits for.
	choreTicks = 20
	// messageSize is how many bytes of entries go to a peer at a time.
	messageSize = 1 << 20
	// inflightSize is how many bytes of entries a peer, or the state, may be behind with.
	inflightSize = 16 * messageSize
	queueLength  = 256
)

// node is one run of an Engine, from opening its files until it stops or fails.
// One goroutine drives Raft and owns the fields, except where they say otherwise.
// It leaves the disk to two others, one for the log and one for the state, so that
// no heartbeat waits for a sync or for a batch to be applied.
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
	// writes go to the log's goroutine, and applications to the state's. Both answer through finished.
	writes       *mailbox[write]
	applications *mailbox[application]
	finished     *mailbox[*pb.Message]
	// writeDue, if set, is when the write under way counts as stuck.
	writeDue atomic.Pointer[time.Time]

	replica *replica
	raft    *raft.RawNode
	roster  roster
	// leader and raftTerm are as of the last Ready.
	leader, raftTerm uint64
	claim            *claim
	term             *term
	// received is the state that came with the snapshot that Raft is looking at.
	received string
	// withheld is the data of the entry just proposed, if Raft was given only its start.
	withheld []byte
	ticks    int
	// leaderless counts the ticks since the leader was known to be gone, or is -1.
	leaderless int
	upkeep
}

// envelope is a Raft message from a node of some cluster.
type envelope struct {
	cluster uint64
	*pb.Message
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
		tasks: make(chan func() error), writes: newMailbox[write](), applications: newMailbox[application](), finished: newMailbox[*pb.Message](),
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
		MaxSizePerMsg: messageSize, MaxInflightMsgs: queueLength / 4, MaxInflightBytes: inflightSize,
		CheckQuorum: true, PreVote: true, DisableProposalForwarding: true, StepDownOnRemoval: true,
		AsyncStorageWrites: true, MaxCommittedSizePerReady: inflightSize,
	})
	n.raftTerm = n.replica.HardState().GetTerm()
	return err
}

// run returns nil when the engine has ended.
func (n *node) run() error {
	n.log.Info("cluster node started", "address", n.engine.address, "dir", n.config.Dir)
	n.spawn(n.writeLog)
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
			err = n.propose(p)
		case m := <-n.inbox:
			err = n.step(m)
		case <-n.finished.ready:
			err = n.stepFinished()
		}
		// Whatever else has come shares the next sync.
		for range len(n.inbox) {
			if err == nil {
				err = n.step(<-n.inbox)
			}
		}
		for range len(n.proposals) {
			if err == nil {
				err = n.propose(<-n.proposals)
			}
		}
		if err == nil {
			err = n.advance()
		}
		n.answerClaim()
	}
	return err
}

func (n *node) tick() error {
	n.raft.Tick()
	n.hurryElection()
	n.ticks++
	if n.ticks%heartbeatTicks != 0 {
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

// propose gives Raft only the start of a large batch, since Raft copies what it is
// given, and heartbeats would wait for that. advance completes the entry, which
// Raft's log and messages share, before it goes anywhere.
func (n *node) propose(p proposal) error {
	if p.term != n.term || p.term.Err() != nil {
		return nil
	}
	data, large := p.data, len(p.data) > inflightSize
	if large {
		data = data[:submitterSize]
	}
	if n.raft.BasicStatus().GetTerm() != p.term.raftTerm || n.raft.Propose(data) != nil {
		n.endTerm(errDeposed)
	} else if large {
		n.withheld = p.data
		return n.advance()
	}
	return nil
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
		var completed *pb.Entry
		if n.withheld != nil {
			completed = ready.Entries[len(ready.Entries)-1]
			completed.Data, n.withheld = n.withheld, nil
		}
		for _, m := range ready.Messages {
			switch m.GetType() {
			case pb.MsgStorageAppend:
				if err := n.store(m); err != nil {
					return err
				}
			case pb.MsgStorageApply:
				n.applications.put(application{Message: m, state: n.replica.state, term: n.term})
			case pb.MsgSnap:
				n.startSnapshot(m)
			case pb.MsgApp:
				n.sendEntries(m, completed)
			default:
				n.peers.send(m)
			}
		}
	}
	return nil
}

// sendEntries keeps large entries from piling up on the way to a peer. Where it leaves
// entries out, Raft finds that they are missing and sends them again.
func (n *node) sendEntries(m *pb.Message, completed *pb.Entry) {
	n.raft.WithProgress(func(id uint64, _ raft.ProgressType, progress tracker.Progress) {
		// Raft repeats a probe at each heartbeat, and has not counted a completed entry against inflightSize.
		behind := progress.Match+pipelineDepth < m.GetIndex()
		if id == m.GetTo() && (progress.State == tracker.StateProbe || behind && slices.Contains(m.Entries, completed)) {
			m.Entries = nil
		}
	})
	n.peers.send(m)
}

func (n *node) noteLeader(ready raft.Ready) {
	if ready.HardState != nil && ready.GetTerm() > n.raftTerm {
		n.raftTerm, n.leaderless = ready.GetTerm(), -1
	}
	if ready.SoftState != nil {
		n.leader = ready.Lead
		if n.leader != raft.None {
			n.leaderless = -1
		}
	}
	if n.term != nil && (!n.leads() || n.term.raftTerm != n.raftTerm) {
		n.endTerm(errDeposed)
		n.publish()
	}
}
