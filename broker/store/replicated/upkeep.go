package replicated

import (
	"errors"
	"os"
	"slices"
	"time"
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
	// transfers has the latest snapshot on its way to each node.
	transfers map[uint64]*transfer
	seen      map[uint64]sighting
	diskFull  bool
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
	}
	if n.ticks%choreTicks == 0 {
		if err := errors.Join(n.engine.lock.Check(), n.replica.Settle(), n.measure(), n.discardDamaged()); err != nil {
			return err
		}
	}
	return n.compact()
}

func (n *node) measure() error {
	n.onDisk.Store(n.replica.Size() + int64(n.replica.state.db.Metrics().DiskSpaceUsage()))
	free, err := n.engine.medium.log.Free()
	n.diskFull = free < n.config.Reserve
	n.full.Store(n.diskFull || !n.roster.hasQuorum(func(id uint64) bool {
		peer, _ := n.peers.find(id)
		return !peer.Full
	}))
	return err
}

func (n *node) discardDamaged() (err error) {
	if self, _ := n.roster.member(n.id); self.Voter {
		for _, path := range n.damaged {
			n.log.Info("this node is rebuilt, so its damaged files are removed", "dir", path)
			err = errors.Join(err, os.RemoveAll(path))
		}
		n.damaged = nil
	}
	return err
}

// compact drops old files of the log, once a flush has made their entries
// durable in the state.
func (n *node) compact() error {
	index := n.replica.Surplus(keptFiles)
	for id, progress := range n.raft.Status().Progress {
		if n.reachable(id) {
			index = min(index, max(progress.Match, progress.PendingSnapshot, progress.Next-1, n.replica.Surplus(maxKeptFiles)))
		}
	}
	if index <= n.replica.Base() {
		return nil
	}
	if n.flushed < index && !n.flushing {
		n.startFlush()
	}
	return n.replica.Compact(min(index, n.flushed))
}

// startFlush makes what has been applied durable, in the background.
func (n *node) startFlush() {
	s := n.replica.state
	applied := s.applied.Load()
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
