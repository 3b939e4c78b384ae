package replicated

import (
	"errors"
	"os"
	"slices"
	"time"

	"github.com/petrel/petrel/broker/store"
)

// The log keeps some files beyond what the state needs, so that a node which was
// away briefly needs no snapshot, and more for one that is catching up.
const (
	keptFiles    = 4
	maxKeptFiles = 256
)

var errCopied = errors.New("another running node has the same id, so this directory is a copy of its own: start this node with an empty directory")

// upkeep is what a node remembers from one review to the next.
type upkeep struct {
	started time.Time
	// damaged lists this node's earlier copies, until it votes again.
	damaged []string
	// flushed is an index up to which the state is durable.
	flushed  uint64
	flushing bool
	// compacted is the index up to which the log was last asked to go.
	compacted uint64
	// inspecting says that a look at the disk is under way.
	inspecting bool
	// transfers has the latest snapshot on its way to each node.
	transfers map[uint64]*transfer
	seen      map[uint64]sighting
	diskFull  bool
	diskFree  *int64
	// reported is the last reason for waiting that was logged.
	reported string
}

// sighting is when a member last answered, and how far it had come.
type sighting struct {
	at     time.Time
	commit uint64
}

// review is all that a node does by the clock, apart from Raft's own timeouts.
func (n *node) review() error {
	n.publish()
	addresses := slices.Clone(n.engine.listing.Load().addresses)
	for _, m := range n.roster.Members {
		if m.ID != n.id {
			addresses = append(addresses, m.Address)
		}
	}
	n.peers.keep(addresses)
	for _, c := range n.peers.all() {
		if c.ID == n.id && c.Started < n.started.UnixNano() {
			return errCopied
		}
	}
	if n.replica.state == nil {
		return n.considerFounding()
	}
	if err := n.replica.state.damaged(); err != nil {
		return err
	}
	n.stopTransfers(!n.leads())
	n.noteAttendance()
	if n.leads() {
		n.reconcile()
		n.yieldIfStuck()
	}
	if n.ticks%choreTicks == 0 && !n.inspecting {
		n.startInspection()
	}
	n.compact()
	return nil
}

// startInspection does the chores that touch the disk, in the background.
func (n *node) startInspection() {
	s := n.replica.state
	var obsolete []string
	if self, _ := n.roster.member(n.id); self.Voter {
		obsolete, n.damaged = n.damaged, nil
	}
	n.writes.put(write{task: n.replica.Settle})
	n.inspecting = true
	n.spawn(func() error {
		free, err := n.engine.medium.log.Free()
		for _, path := range obsolete {
			n.log.Info("this node is rebuilt, so its damaged files are removed", "dir", path)
			err = errors.Join(err, os.RemoveAll(path))
		}
		if err := errors.Join(err, n.engine.lock.Check(), n.measure(s)); err != nil {
			return err
		}
		n.do(func() error { n.noteFreeSpace(free); n.inspecting = false; return nil })
		return nil
	})
}

func (n *node) measure(s *state) error {
	err := s.whileOpen(func() error {
		n.onDisk.Store(n.replica.Size() + int64(s.db.Metrics().DiskSpaceUsage()))
		return nil
	})
	if errors.Is(err, store.ErrClosed) {
		return nil
	}
	return err
}

func (n *node) noteFreeSpace(free int64) {
	n.diskFree, n.diskFull = &free, free < n.config.Reserve
	n.full.Store(n.diskFull || !n.roster.hasQuorum(func(id uint64) bool {
		peer, _ := n.peers.find(id)
		return !peer.Full
	}))
}

// compact drops old files of the log, once a flush has made their entries
// durable in the state.
func (n *node) compact() {
	index := n.replica.Surplus(keptFiles)
	for id, progress := range n.raft.Status().Progress {
		if n.reachable(id) {
			index = min(index, max(progress.Match, progress.PendingSnapshot, progress.Next-1, n.replica.Surplus(maxKeptFiles)))
		}
	}
	if index <= n.replica.Base() {
		return
	}
	if n.flushed < index && !n.flushing {
		n.startFlush()
	}
	index = min(index, n.flushed)
	if index > n.compacted {
		n.compacted = index
		n.writes.put(write{task: func() error { return n.replica.Compact(index) }})
	}
}

// startFlush makes what has been applied durable, in the background.
func (n *node) startFlush() {
	s := n.replica.state
	applied := n.raft.BasicStatus().Applied
	n.flushing = true
	n.spawn(func() error {
		done, err := s.startFlush()
		if err != nil {
			return err
		}
		select {
		case <-done:
		case <-s.closed:
		case <-n.ctx.Done():
			return nil
		}
		// A state is closed only for one that is durably further along.
		n.do(func() error { n.flushed, n.flushing = applied, false; return nil })
		return nil
	})
}
