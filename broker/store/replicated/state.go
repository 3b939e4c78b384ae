package replicated

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/batchcodec"
	"github.com/petrel/petrel/broker/store/internal/ledger"
	"github.com/petrel/petrel/broker/store/internal/pebblekv"
	"github.com/petrel/petrel/broker/store/replicated/internal/raftlog"
)

const cacheSize = 32 << 20

// The keys beside those of pebblekv.
var (
	appliedKey = []byte("a")  // index and term of the last entry applied
	rosterKey  = []byte("ar") // the roster as of that entry, in JSON
)

// state is what the log's entries add up to, in Pebble. It has no write-ahead
// log of its own: after a crash, the Raft log replays what was not yet flushed.
type state struct {
	db *pebble.DB
	// damage is set when Pebble meets a wrong checksum.
	damage   atomic.Pointer[error]
	progress atomic.Pointer[progress]
	live     atomic.Int64

	// openMu is shared while db is used, and held to close it.
	openMu sync.RWMutex
	closed chan struct{}

	ledgerMu sync.Mutex
	ledger   *ledger.Ledger
	// buffer has what is applied and not yet in db. Whoever reads or flushes db commits it first.
	buffer *pebblekv.Buffer
	failed error
}

// progress is how far a state has come.
type progress struct {
	raftlog.Position
	roster roster
}

func (p progress) snapshot() *pb.Snapshot {
	return &pb.Snapshot{Metadata: &pb.SnapshotMetadata{Index: new(p.Index), Term: new(p.Term), ConfState: p.roster.confState()}}
}

func openState(files vfs.FS, path string, log *slog.Logger, mustExist bool) (*state, error) {
	s := &state{ledger: ledger.New(), closed: make(chan struct{})}
	options := pebblekv.Options(files, cacheSize, log)
	options.DisableWAL, options.ErrorIfNotExists = true, mustExist
	options.EventListener.DataCorruption = func(info pebble.DataCorruptionInfo) {
		s.damage.Store(new(fmt.Errorf("%w: %s: %w", raftlog.ErrDamaged, info.Path, info.Details)))
	}
	var err error
	s.db, err = pebble.Open(path, options)
	s.buffer = pebblekv.NewBuffer(s.db, s.ledger)
	return s, err
}

// asDamage marks an error from reading a state, unless it is the machine's
// trouble, such as a full disk or a lack of rights.
func asDamage(err error) error {
	errno, isSystem := errors.AsType[syscall.Errno](err)
	if isSystem && errno != syscall.EIO && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return fmt.Errorf("%w: %w", raftlog.ErrDamaged, err)
}

// load reads what is kept in memory.
func (s *state) load() (at progress, err error) {
	stored, err := pebblekv.Load(s.db)
	if err != nil {
		return at, err
	}
	*s.ledger = *stored // in place, since the buffer refers to it
	at, err = readProgress(s.db)
	s.progress.Store(new(at))
	s.live.Store(s.ledger.Live)
	return at, err
}

func readProgress(from pebble.Reader) (at progress, err error) {
	found, err := pebblekv.Get(from, appliedKey, func(data []byte) error {
		r := batchcodec.NewReader(data)
		at.Index, at.Term = r.Uvarint(), r.Uvarint()
		return r.Err()
	})
	if err == nil && found {
		found, err = pebblekv.Get(from, rosterKey, func(data []byte) error { return json.Unmarshal(data, &at.roster) })
	}
	if err == nil && !found {
		err = errors.New("the state does not say how far it has come")
	}
	return at, err
}

func encodePosition(at raftlog.Position) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(nil, at.Index), at.Term)
}

// eachPair lends visit every key and value, which checks their checksums.
func eachPair(from pebble.Reader, visit func(key, value []byte) error) error {
	iter, err := from.NewIter(nil)
	if err != nil {
		return err
	}
	for more := iter.First(); more && err == nil; more = err == nil && iter.Next() {
		var value []byte
		value, err = iter.ValueAndErr()
		if err == nil {
			err = visit(iter.Key(), value)
		}
	}
	return errors.Join(err, iter.Close())
}

// An entry's data is the id of the term that submitted it, then the batch.
const submitterSize = 8

func encodeBatch(submitter uint64, batch *store.Batch) []byte {
	size := int64(submitterSize + 1)
	for i := range batch.Ops {
		op := &batch.Ops[i]
		head, body, _ := batchcodec.Payload(op)
		size += int64(32 + len(head) + len(body))
		if op.Kind == store.AddMessage {
			size += int64(3 * len(op.Message.Lists))
		}
	}
	return batchcodec.Marshal(binary.BigEndian.AppendUint64(make([]byte, 0, size), submitter), batch)
}

// submitter returns 0 for an entry that is not a batch.
func submitter(entry *pb.Entry) uint64 {
	if entry.GetType() != pb.EntryNormal || len(entry.Data) < submitterSize {
		return 0
	}
	return binary.BigEndian.Uint64(entry.Data)
}

// apply makes committed entries visible, all at once.
func (s *state) apply(entries []*pb.Entry) error {
	return s.change(func() error {
		if err := stage(s.buffer, entries); err != nil {
			return err
		}
		return s.noteProgress(entries)
	})
}

var errInterrupted = errors.New("a change to the state did not finish")

// change runs a step on the ledger and the buffer. After one has failed or
// panicked they may hold half a batch, which must never reach Pebble.
func (s *state) change(step func() error) error {
	s.ledgerMu.Lock()
	defer s.ledgerMu.Unlock()
	if s.failed == nil {
		s.failed = errInterrupted
		s.failed = step()
		s.live.Store(s.ledger.Live)
	}
	return s.failed
}

// commit brings Pebble up to the last entry applied.
func (s *state) commit() error {
	return guarded(func() error { return s.change(s.buffer.Commit) })
}

func (s *state) commitIfFull() error {
	return s.change(func() error {
		if !s.buffer.IsFull() {
			return nil
		}
		return s.buffer.Commit()
	})
}

func (s *state) noteProgress(entries []*pb.Entry) (err error) {
	at, last := *s.progress.Load(), entries[len(entries)-1]
	at.Position = raftlog.Position{Index: last.GetIndex(), Term: last.GetTerm()}
	if slices.ContainsFunc(entries, isConfChange) {
		if err := s.buffer.Commit(); err != nil {
			return err
		}
		at, err = readProgress(s.db)
	}
	s.progress.Store(&at)
	return err
}

// reclaim removes a slice of a dropped list, and reports whether there was one.
func (s *state) reclaim() (found bool, err error) {
	err = s.whileOpen(func() error {
		return s.change(func() error {
			found = len(s.ledger.Dropping) > 0
			if !found {
				return nil
			}
			if err := s.buffer.Commit(); err != nil {
				return err
			}
			return pebblekv.Reclaim(s.db, s.ledger)
		})
	})
	if errors.Is(err, store.ErrClosed) {
		return false, nil
	}
	return found, err
}

func stage(changes *pebblekv.Buffer, entries []*pb.Entry) error {
	for _, entry := range entries {
		if err := stageEntry(changes, entry); err != nil {
			return fmt.Errorf("apply entry %d: %w", entry.GetIndex(), err)
		}
	}
	last := entries[len(entries)-1]
	return changes.Set(appliedKey, encodePosition(raftlog.Position{Index: last.GetIndex(), Term: last.GetTerm()}))
}

func stageEntry(changes *pebblekv.Buffer, entry *pb.Entry) error {
	if entry.GetType() == pb.EntryConfChange {
		var change pb.ConfChange
		if err := proto.Unmarshal(entry.Data, &change); err != nil {
			return err
		}
		return changes.Set(rosterKey, change.Context)
	}
	if submitter(entry) == 0 {
		return nil
	}
	batch, err := batchcodec.Unmarshal(entry.Data[submitterSize:])
	if err != nil {
		return err
	}
	return changes.Apply(batch.Ops)
}

// read gives an action a view that does not change, unless the state is closed.
func (s *state) read(action func(pebble.Reader) error) error {
	return s.whileOpen(func() error {
		if err := s.commit(); err != nil {
			return err
		}
		snapshot := s.db.NewSnapshot()
		defer snapshot.Close()
		return action(snapshot)
	})
}

func (s *state) whileOpen(action func() error) error {
	s.openMu.RLock()
	defer s.openMu.RUnlock()
	select {
	case <-s.closed:
		return store.ErrClosed
	default:
	}
	return action()
}

// startFlush returns a channel that is closed when all that is applied is
// durable, or nil if the state is closed.
func (s *state) startFlush() (done <-chan struct{}, err error) {
	err = s.whileOpen(func() error {
		if err := s.commit(); err != nil {
			return err
		}
		done, err = s.db.AsyncFlush()
		return err
	})
	if errors.Is(err, store.ErrClosed) {
		return nil, nil
	}
	return done, err
}

func (s *state) damaged() error {
	if cause := s.damage.Load(); cause != nil {
		return *cause
	}
	return nil
}

func (s *state) close() error {
	s.openMu.Lock()
	defer s.openMu.Unlock()
	close(s.closed)
	return s.db.Close()
}
