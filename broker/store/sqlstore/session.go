package sqlstore

import (
	"bytes"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/ledger"
	"github.com/petrel/petrel/broker/store/internal/term"
)

// maxScans is how many reads run at once. The pool has three more connections:
// for the writer, the lock and its keeper.
const maxScans = 4

// session is one term.
type session struct {
	*term.Term
	engine  *Engine
	config  Config
	dialect *dialect
	traits  traits
	db      *sql.DB
	scans   chan struct{}
	// ctx ends with the term.
	ctx    context.Context
	cancel context.CancelFunc
	// firstFence names the term.
	firstFence int64

	// rowLock belongs to the keeper while that runs.
	rowLock *transaction
	keeper  sync.WaitGroup

	writeMu sync.Mutex
	fence   int64
	ledger  *ledger.Ledger
	live    atomic.Int64
	// recent has the entries of the latest messages that need no entry row, so
	// that acknowledging one while it is fresh takes no query.
	recent map[uint64]aloneEntry
	busy   map[ledger.ValueKey]*busyValue
}

func newSession(e *Engine) (*session, error) {
	s := &session{
		Term: term.New(), engine: e, config: e.config, dialect: dialects[e.config.Database.Dialect],
		scans: make(chan struct{}, maxScans), ledger: ledger.New(), recent: map[uint64]aloneEntry{},
		busy: map[ledger.ValueKey]*busyValue{},
	}
	var err error
	if s.db, err = s.dialect.open(s.config.Database, s.config.silence()); err != nil {
		return nil, err
	}
	s.db.SetMaxIdleConns(maxScans + 3)
	s.db.SetConnMaxIdleTime(s.config.silence() / 2)
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s, nil
}

func (s *session) fail(cause error) error {
	defer s.cancel()
	return s.Fail(fmt.Errorf("%s: %w", s.config.Database, cause))
}

// mayPass reports whether an error is worth waiting out.
func (s *session) mayPass(err error) bool {
	if kind := s.dialect.classify(err); kind != unknownFault {
		return kind == transient || kind == busy
	}
	_, isNetwork := errors.AsType[net.Error](err)
	return isNetwork || slices.ContainsFunc([]error{driver.ErrBadConn, sql.ErrConnDone, io.EOF, io.ErrUnexpectedEOF},
		func(target error) bool { return errors.Is(err, target) })
}

// persist repeats an attempt for as long as an outage may last.
func (s *session) persist(attempt func(again bool) error) error {
	var deadline time.Time
	for again := false; ; again = true {
		if err := s.Usable(); err != nil {
			return err
		}
		err := attempt(again)
		if !again {
			deadline = time.Now().Add(s.config.OutageLimit)
		}
		if err == nil || s.ctx.Err() == nil && (!s.mayPass(err) || time.Now().After(deadline)) {
			return err
		}
		if again { // the first failure is most often one stale connection
			pause(s.ctx)
		}
	}
}

func (s *session) becomeMaster(ctx context.Context) error {
	if err := s.takeLock(ctx); err != nil {
		return err
	}
	// An ActiveMQ may have been master while this broker waited.
	err := errors.Join(s.refuseForeign(ctx, "ACTIVEMQ_MSGS"), s.refuseForeign(ctx, "ACTIVEMQ_ACKS"))
	if err == nil {
		err = s.transact(ctx, s.dialect.beginWrite, func(t *transaction) error {
			t.fenceOffMasters()
			s.ledger = t.loadLedger()
			return nil
		})
	}
	if err != nil {
		s.dropRowLock()
	}
	s.live.Store(s.ledger.Live)
	return err
}

func (s *session) Submit(batch *store.Batch, done func(error)) { done(s.submit(batch)) }

func (s *session) submit(batch *store.Batch) error {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	if err := s.Usable(); err != nil || len(batch.Ops) == 0 && batch.Lazy {
		return err
	}
	// A commit whose answer was lost may have happened. Batches can be repeated,
	// so it is enough to learn what the database holds now.
	err := s.persist(func(again bool) error {
		if len(batch.Ops) == 0 {
			return s.checkTerm(s.ctx)
		}
		return s.transact(s.ctx, s.dialect.beginWrite, func(t *transaction) error {
			if again {
				if err := t.fenceOffAttempts(); err != nil {
					return err
				}
				s.ledger = t.loadLedger()
				clear(s.recent)
			}
			return s.ledger.Apply(t, batch.Ops)
		})
	})
	if s.dialect.classify(err) == overflow {
		err = errDeposed
	}
	if err != nil {
		return s.fail(err)
	}
	s.live.Store(s.ledger.Live)
	return nil
}

func (s *session) read(run func(*transaction) error) error {
	s.scans <- struct{}{}
	defer func() { <-s.scans }()
	return s.persist(func(bool) error {
		return s.transact(s.ctx, s.dialect.beginRead, run)
	})
}

func (s *session) Scan(query store.Query) (entries []store.Entry, err error) {
	err = s.read(func(t *transaction) (err error) {
		entries, err = t.Scan(query)
		return err
	})
	return entries, err
}

// withLedger waits for any batch that is under way.
func (s *session) withLedger(view func(*ledger.Ledger)) error {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	err := s.Usable()
	if err == nil {
		view(s.ledger)
	}
	return err
}

func (s *session) Catalog() (catalog store.Catalog, err error) {
	err = s.withLedger(func(l *ledger.Ledger) { catalog = l.Catalog() })
	return catalog, err
}

func (s *session) Spaces() (spaces []string, err error) {
	err = s.withLedger(func(l *ledger.Ledger) { spaces = l.Spaces() })
	return spaces, err
}

func (s *session) Values(space string, visit func(name string, value []byte) error) error {
	var ids []uint64
	busy := map[string][]byte{}
	err := s.withLedger(func(l *ledger.Ledger) {
		for key, value := range l.Values {
			switch {
			case key.Space != space:
			case s.busy[key] != nil:
				busy[key.Name] = bytes.Clone(s.busy[key].data)
			default:
				ids = append(ids, uint64(value.ID))
			}
		}
	})
	for name, data := range busy {
		if err := visit(name, data); err != nil {
			return err
		}
	}
	for page := range slices.Chunk(ids, 100) {
		var found map[uint64][]byte
		if err := s.read(func(t *transaction) error { found = t.values(page); return nil }); err != nil {
			return err
		}
		for _, encoded := range found {
			key, data, err := decodeValue(encoded)
			if err == nil && key.Space == space {
				err = visit(key.Name, data)
			}
			if err != nil {
				return err
			}
		}
	}
	return err
}

func (s *session) Usage() store.Usage { return store.Usage{Live: s.live.Load()} }

func (s *session) Close() error {
	if !s.End() {
		return nil
	}
	s.cancel()
	s.keeper.Wait()
	s.dropRowLock()
	if s.config.Lease > 0 && s.firstFence > 0 {
		s.releaseLease()
	}
	s.engine.setStatus(store.Standby, "")
	return s.db.Close()
}
