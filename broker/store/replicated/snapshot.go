package replicated

import (
	"context"
	"errors"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/petrel/petrel/broker/store/replicated/internal/mesh"
	"github.com/petrel/petrel/broker/store/replicated/internal/raftlog"
)

// snapshotTimeout is how long a transfer may stall, as when the receiver syncs.
const snapshotTimeout = 30 * time.Second

// snapshotOffer opens a transfer. Pebble batches follow, then an empty frame,
// and the receiver answers once the state is on its disk.
type snapshotOffer struct {
	From uint64 `json:"from"`
	To   uint64 `json:"to"`
	Term uint64 `json:"term"`
}

type transfer struct{ stop context.CancelFunc }

var errTooEarly = errors.New("the state does not list the receiver yet, or is of a later term")

func (n *node) startSnapshot(m *pb.Message) {
	offer, s := snapshotOffer{n.id, m.GetTo(), m.GetTerm()}, n.replica.state
	ctx, cancel := context.WithCancel(n.ctx)
	if earlier := n.transfers[offer.To]; earlier != nil {
		earlier.stop()
	}
	this := &transfer{cancel}
	n.transfers[offer.To] = this
	n.spawn(func() error {
		defer cancel()
		outcome := raft.SnapshotFinish
		if err := s.read(func(from pebble.Reader) error { return n.sendSnapshot(ctx, offer, from) }); err != nil {
			outcome = raft.SnapshotFailure
			if !errors.Is(err, errTooEarly) && ctx.Err() == nil {
				n.log.Warn("sending a snapshot failed", "to", formatID(offer.To), "error", err)
				sleep(ctx, n.config.ElectionTimeout)
			}
		}
		n.do(func() error {
			// The outcome of an earlier transfer must not pass for a later one's.
			if n.transfers[offer.To] == this {
				delete(n.transfers, offer.To)
				n.raft.ReportSnapshot(offer.To, outcome)
			}
			return nil
		})
		return nil
	})
}

// stopTransfers ends the snapshots that can no longer be of use.
func (n *node) stopTransfers(all bool) {
	for to, t := range n.transfers {
		if all || !n.reachable(to) {
			t.stop()
		}
	}
}

// sendSnapshot streams the state as it is now, which may be later than Raft asked for.
func (n *node) sendSnapshot(ctx context.Context, offer snapshotOffer, from pebble.Reader) error {
	at, err := readProgress(from)
	if err != nil {
		return err
	}
	receiver, found := n.peers.find(offer.To)
	if !found || !at.roster.has(offer.To) || at.Term > offer.Term {
		return errTooEarly
	}
	conn, err := n.engine.network.Dial(ctx, receiver.via, snapshotConn)
	if err != nil {
		return err
	}
	defer conn.Close()
	conn.SetTimeout(snapshotTimeout)
	if err := conn.Send(offer); err != nil {
		return err
	}
	var chunk pebble.Batch
	err = eachPair(from, func(key, value []byte) error {
		if chunk.Len() >= messageSize {
			if err := conn.Write(chunk.Repr()); err != nil {
				return err
			}
			chunk.Reset()
		}
		return chunk.Set(key, value, nil)
	})
	if err != nil {
		return err
	}
	if err := errors.Join(conn.Write(chunk.Repr()), conn.Write(nil), conn.Flush()); err != nil {
		return err
	}
	return conn.Receive(new(bool))
}

func (n *node) receiveSnapshot(conn *mesh.Conn) error {
	var offer snapshotOffer
	if err := conn.Receive(&offer); err != nil {
		return err
	}
	if offer.To != n.id {
		return errors.New("a snapshot for another node")
	}
	conn.SetTimeout(snapshotTimeout)
	var at progress
	name, err := n.replica.buildState(func(db *pebble.DB) (err error) {
		err = receiveChunks(conn, db)
		if err == nil {
			at, err = readProgress(db)
		}
		return err
	})
	if err != nil {
		n.log.Warn("receiving a snapshot failed", "from", formatID(offer.From), "error", err)
		return err
	}
	m := &pb.Message{Type: new(pb.MsgSnap), From: &offer.From, To: &offer.To, Term: &offer.Term, Snapshot: at.snapshot()}
	n.do(func() error {
		n.received = name
		if err := errors.Join(n.step(envelope{at.roster.Cluster, m}), n.advance()); err != nil || n.replica.State() == name {
			return err
		}
		return n.replica.removeState(name)
	})
	return conn.Send(true)
}

func receiveChunks(conn *mesh.Conn, db *pebble.DB) error {
	for {
		frame, err := conn.Read()
		if err != nil || len(frame) == 0 {
			return err
		}
		chunk := db.NewBatch()
		if err := chunk.SetRepr(frame); err != nil {
			return err
		}
		if err := errors.Join(chunk.Commit(pebble.NoSync), chunk.Close()); err != nil {
			return err
		}
	}
}

// installSnapshot switches to the received state, which Raft has accepted.
func (n *node) installSnapshot(m *pb.Message) error {
	n.stopTransfers(true)
	if err := n.drain(); err != nil {
		return err
	}
	n.noteHardState(m)
	at := m.GetSnapshot().GetMetadata()
	if err := n.replica.install(n.received, raftlog.Position{Index: at.GetIndex(), Term: at.GetTerm()}); err != nil {
		return err
	}
	n.roster = n.replica.start.roster
	n.log.Info("caught up from a snapshot", "entry", at.GetIndex())
	n.publish()
	return nil
}
