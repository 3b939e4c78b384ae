package replicated

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/petrel/petrel/broker/store/internal/disk"
	"github.com/petrel/petrel/broker/store/replicated/internal/raftlog"
)

// The names in Config.Dir, and in its node directory.
const (
	nodeDir       = "node"
	damagedPrefix = "damaged-"
	statePrefix   = "state-"
)

// medium is the file system, as the log and as Pebble see it.
type medium struct {
	log   disk.Dir
	state vfs.FS
}

func osMedium(dir string) medium {
	return medium{disk.OS{Path: filepath.Join(dir, nodeDir)}, vfs.Default}
}

// replica is a node's copy of the data: the log, and the state that it leads to.
// It implements raft.Storage.
type replica struct {
	*raftlog.Log
	path   string
	files  vfs.FS
	logger *slog.Logger
	// state is nil until the node is in a cluster.
	state *state
	// start is how far the state had come when it was opened.
	start progress
}

// openReplica reads everything once, so that a damaged node knows before it votes.
func openReplica(config Config, on medium) (*replica, error) {
	r := &replica{path: filepath.Join(config.Dir, nodeDir), files: on.state, logger: config.Logger}
	err := disk.MakeDir(r.path)
	if err != nil {
		return nil, err
	}
	r.Log, err = raftlog.Open(on.log, config.LogFileSize)
	if err != nil {
		return nil, err
	}
	if r.State() != "" {
		err = r.openState()
		if err == nil {
			err = r.verify()
		}
		if err != nil {
			err = asDamage(fmt.Errorf("%s: %w", r.State(), err))
		}
	}
	if err == nil {
		err = r.removeStaleStates()
	}
	if err != nil {
		return nil, errors.Join(err, r.close())
	}
	return r, nil
}

func (r *replica) openState() error {
	s, err := openState(r.files, filepath.Join(r.path, r.State()), r.logger, true)
	if err != nil {
		return err
	}
	r.state = s
	r.start, err = s.load()
	return err
}

func (r *replica) verify() error {
	if term, err := r.Term(r.start.Index); err != nil || term != r.start.Term {
		return fmt.Errorf("it ends at entry %d, which the log from %d to %d does not have", r.start.Index, r.Base(), r.Last())
	}
	return eachPair(r.state.db, func(_, _ []byte) error { return nil })
}

func (r *replica) removeStaleStates() error {
	names, err := r.files.List(r.path)
	for _, name := range names {
		if strings.HasPrefix(name, statePrefix) && name != r.State() {
			err = errors.Join(err, r.removeState(name))
		}
	}
	return err
}

func (r *replica) removeState(name string) error {
	return r.files.RemoveAll(filepath.Join(r.path, name))
}

// buildState durably makes a state beside the one in use. Any goroutine may call it.
func (r *replica) buildState(fill func(*pebble.DB) error) (name string, err error) {
	name = statePrefix + formatID(rand.Uint64())
	s, err := openState(r.files, filepath.Join(r.path, name), r.logger, false)
	if err == nil {
		err = fill(s.db)
		if err == nil {
			err = s.db.Flush()
		}
		err = errors.Join(err, s.close())
	}
	if err != nil {
		return "", errors.Join(err, r.removeState(name))
	}
	return name, nil
}

// install puts a built state in place of the log and the state so far.
func (r *replica) install(name string, at raftlog.Position) error {
	old, oldName := r.state, r.State()
	if err := r.Reset(name, at); err != nil {
		return err
	}
	if old != nil {
		r.state = nil
		if err := errors.Join(old.close(), r.removeState(oldName)); err != nil {
			return err
		}
	}
	return r.openState()
}

// found starts a cluster whose only member is this node.
func (r *replica) found(address string) error {
	var first raftlog.Position
	name, err := r.buildState(func(db *pebble.DB) (err error) {
		first, err = r.writeFounding(db, address)
		return err
	})
	if err != nil {
		return err
	}
	return r.install(name, first)
}

// writeFounding makes a state count as a new cluster's first entry. No log holds
// that entry, so every other node begins with a snapshot.
func (r *replica) writeFounding(db *pebble.DB, address string) (raftlog.Position, error) {
	first := raftlog.Position{Index: 1, Term: r.HardState().GetTerm() + 1}
	members, err := json.Marshal(roster{Cluster: newID(), Members: []member{{ID: r.Node(), Address: address, Voter: true}}})
	return first, errors.Join(err, db.Set(appliedKey, encodePosition(first), pebble.NoSync), db.Set(rosterKey, members, pebble.NoSync))
}

func newID() uint64 { return 1 + rand.Uint64N(1<<63) }

// InitialState is raft.Storage's. Whatever was applied was committed, though
// the log learns so only with its next write.
func (r *replica) InitialState() (*pb.HardState, *pb.ConfState, error) {
	hard := r.HardState()
	hard.Commit = new(min(max(hard.GetCommit(), r.start.Index), r.Last()))
	return hard, r.start.roster.confState(), nil
}

// Entries is raft.Storage's. It reads no file: whoever sends or applies the entries calls Fill.
func (r *replica) Entries(from, to, maxSize uint64) ([]*pb.Entry, error) {
	return r.Outline(from, to, maxSize)
}

// Snapshot is raft.Storage's. It only describes the state; sendSnapshot reads it.
func (r *replica) Snapshot() (*pb.Snapshot, error) {
	return r.state.progress.Load().snapshot(), nil
}

func (r *replica) close() error {
	err := r.Close()
	if r.state != nil {
		err = errors.Join(err, r.state.close())
	}
	return err
}

// setAside keeps a damaged node's files out of use. The node starts again with
// a new id, since the old one has made promises that it can no longer keep.
func setAside(dir string) (string, error) {
	kept := filepath.Join(dir, damagedPrefix+time.Now().UTC().Format("20060102T150405.000000"))
	if err := os.Rename(filepath.Join(dir, nodeDir), kept); err != nil {
		return "", err
	}
	return kept, disk.OS{Path: dir}.Sync()
}

// damagedCopies lists what setAside has kept, and refuses another store's directory.
func damagedCopies(dir string) (paths []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		name := entry.Name()
		if strings.HasPrefix(name, damagedPrefix) {
			paths = append(paths, filepath.Join(dir, name))
		} else if slices.Contains([]string{"store-version.txt", "nodeid.txt", "db.data", "pebble"}, name) || strings.HasSuffix(name, ".index") {
			return nil, fmt.Errorf("%s belongs to ActiveMQ or to another kind of store: use an empty directory, "+
				"and move the messages with `petrel migrate` or `petrel export`", filepath.Join(dir, name))
		}
	}
	return paths, err
}
