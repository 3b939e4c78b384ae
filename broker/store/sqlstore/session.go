package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"maps"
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

	// heldLock belongs to the keeper while that runs.
	heldLock *transaction
	keeper   sync.WaitGroup

	writeMu sync.Mutex
	fence   int64
	ledger  *ledger.Ledger
	live    atomic.Int64
	// dropping is a copy of the ledger's, for scans. dropped wakes reclaimDropped.
	dropping atomic.Pointer[map[store.ListID]bool]
	dropped  chan struct{}
	// recent has the entries of the latest messages that need no entry row, so
	// that acknowledging one while it is fresh takes no query.
	recent map[uint64]aloneEntry
	busy   busyValues
}

func newSession(e *Engine) (*session, error) {
	s := &session{
		Term: term.New(), engine: e, config: e.config, dialect: dialects[e.config.Database.Dialect],
		scans: make(chan struct{}, maxScans), ledger: ledger.New(), recent: map[uint64]aloneEntry{},
		busy: busyValues{}, dropped: make(chan struct{}, 1),
	}
	var err error
	s.db, err = s.dialect.open(s.config.Database, s.config.silence())
	if err != nil {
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
			s.ledger, s.busy = t.loadLedger()
			return nil
		})
	}
	if err != nil {
		s.dropLock()
	}
	s.publish()
	return err
}

func (s *session) Submit(batch *store.Batch, done func(error)) { done(s.submit(batch)) }

func (s *session) submit(batch *store.Batch) error {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	if err := s.Usable(); err != nil || len(batch.Ops) == 0 && batch.Lazy {
		return err
	}
	if len(batch.Ops) > 0 {
		return s.write(func(t *transaction) error { return s.ledger.Apply(t, batch.Ops) })
	}
	if err := s.persist(func(bool) error { return s.checkTerm(s.ctx) }); err != nil {
		return s.fail(err)
	}
	return nil
}

// write commits a change, for the holder of writeMu. A failure ends the term.
func (s *session) write(change func(*transaction) error) error {
	// A commit whose answer was lost may have happened. Changes can be repeated,
	// so it is enough to learn what the database holds now.
	err := s.persist(func(again bool) error {
		return s.transact(s.ctx, s.dialect.beginWrite, func(t *transaction) error {
			if again {
				if err := t.fenceOffAttempts(); err != nil {
					return err
				}
				s.ledger, s.busy = t.loadLedger()
				clear(s.recent)
			}
			return change(t)
		})
	})
	if s.dialect.classify(err) == overflow {
		err = errDeposed
	}
	if err != nil && s.ctx.Err() != nil {
		return cmp.Or(s.Usable(), err) // the term is over already, and may merely be closed
	} else if err != nil {
		return s.fail(err)
	}
	s.publish()
	return nil
}

// publish shows readers what the ledger has come to.
func (s *session) publish() {
	s.live.Store(s.ledger.Live)
	if shown := s.dropping.Load(); shown == nil || len(*shown)+len(s.ledger.Dropping) > 0 {
		s.dropping.Store(new(maps.Clone(s.ledger.Dropping)))
		select {
		case s.dropped <- struct{}{}:
		default:
		}
	}
}

// reclaimDropped removes the entries of dropped lists. Each slice wakes it for the next.
func (s *session) reclaimDropped() {
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-s.dropped:
		}
		s.writeMu.Lock()
		if len(s.ledger.Dropping) > 0 {
			_ = s.write(func(t *transaction) error { return s.ledger.Reclaim(t) }) // a failure ends the term
		}
		s.writeMu.Unlock()
	}
}

func (s *session) read(run func(*transaction) error) error {
	s.scans <- struct{}{}
	defer func() { <-s.scans }()
	return s.persist(func(bool) error {
		return s.transact(s.ctx, s.dialect.beginRead, run)
	})
}

func (s *session) Scan(query store.Query) ([]store.Entry, error) {
	entries, err := s.scan(query)
	if s.dialect.classify(err) == corrupt && query.PastDamage {
		entries, err = s.scanFirst(query)
	}
	// This comes last, because a list's rows start to go only once it is shown as dropped.
	if (*s.dropping.Load())[query.List] {
		return nil, err
	}
	return entries, err
}

func (s *session) scan(query store.Query) (entries []store.Entry, err error) {
	err = s.read(func(t *transaction) (err error) {
		entries, err = t.Scan(query)
		return err
	})
	return entries, err
}

// scanFirst reads only a query's first entry, to tell whether the server's damage is in that.
func (s *session) scanFirst(query store.Query) ([]store.Entry, error) {
	query.MaxCount = 1
	entries, damage := s.scan(query)
	if s.dialect.classify(damage) != corrupt {
		return entries, damage
	}
	var sizes []int
	err := s.read(func(t *transaction) error { entries, sizes = t.scanIndex(query); return nil })
	if err != nil || len(entries) == 0 {
		return nil, err
	}
	entries[0].Damage, entries[0].Size = damage, int64(sizes[0])
	return entries, nil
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
	var found valueSet
	if err := s.withLedger(func(l *ledger.Ledger) { found = findValues(l, s.busy, space) }); err != nil {
		return err
	}
	return found.each(s.read, visit)
}

func (s *session) Usage() store.Usage { return store.Usage{Live: s.live.Load()} }

func (s *session) Close() error {
	if !s.End() {
		return nil
	}
	s.cancel()
	s.keeper.Wait()
	s.dropLock()
	if s.config.Lease > 0 && s.firstFence > 0 {
		s.releaseLease()
	}
	s.engine.setStatus(store.Standby, "")
	return s.db.Close()
}
