package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/petrel/petrel/broker/store"
)

// takeLock takes the lock or the lease, or returns store.ErrInUse.
func (s *session) takeLock(ctx context.Context) error {
	t := s.begin(ctx, s.dialect.beginWrite)
	t.exec(s.statement(s.dialect.lock))
	t.send()
	if s.dialect.classify(t.err) == busy {
		t.err = store.ErrInUse
	}
	if s.dialect.heldElsewhere != "" {
		t.query(s.statement(s.dialect.heldElsewhere), func() error { return store.ErrInUse }, new(int))
	}
	var holder sql.NullString
	t.query(s.statement("SELECT BROKER_NAME FROM ACTIVEMQ_LOCK WHERE ID = 1 AND TIME > ", s.dialect.now, s.dialect.withoutSnapshot),
		func() error { return fmt.Errorf("%w: %q has the lease", store.ErrInUse, holder.String) }, &holder)
	if s.config.Lease == 0 && s.dialect.hold != "" {
		t.exec(s.statement(s.dialect.hold))
		t.send()
	}
	if s.config.Lease > 0 || t.err != nil {
		t.exec(s.extendLease())
		return t.end("COMMIT")
	}
	s.heldLock = t
	return nil
}

func (s *session) extendLease() *statement {
	return s.statement("UPDATE ACTIVEMQ_LOCK SET TIME = ", s.dialect.now, " + ", s.config.Lease.Milliseconds(), ", BROKER_NAME = ").
		text(s.config.BrokerName).add(" WHERE ID = 1")
}

func (s *session) dropLock() {
	if s.heldLock == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), s.config.silence())
	defer cancel()
	s.heldLock.ctx = ctx
	_ = s.heldLock.end(s.dialect.unlock) // if it fails, the session is gone and the lock with it
	s.heldLock = nil
}

// releaseLease lets a standby take over at once. If it fails, the lease runs out.
func (s *session) releaseLease() {
	ctx, cancel := context.WithTimeout(context.Background(), s.config.Lease)
	defer cancel()
	release := s.statement("UPDATE ACTIVEMQ_LOCK SET TIME = NULL, BROKER_NAME = NULL WHERE ID = 1 AND BROKER_NAME = ").text(s.config.BrokerName).
		add(" AND ", s.firstFence, " = (", termOfFence, ")")
	if _, err := s.db.ExecContext(ctx, release.String(), release.args...); err != nil {
		s.config.Logger.Warn("cannot give up the database lease", "error", err)
	}
}

// keepLock renews the lock, and takes it again after the database was away.
func (s *session) keepLock() {
	tick := time.NewTicker(s.config.KeepAlive)
	defer tick.Stop()
	for lastHeld, failing := time.Now(), false; ; {
		select {
		case <-s.ctx.Done():
			return
		case <-tick.C:
		}
		err := s.renewLock()
		s.engine.noteAnswer(err)
		switch {
		case s.ctx.Err() != nil:
			return
		case err == nil && failing:
			s.config.Logger.Info("the database is back", "database", s.config.Database.String())
		case err == nil:
		case errors.Is(err, store.ErrLockLost):
			_ = s.fail(err)
		case time.Since(lastHeld) > s.config.OutageLimit:
			_ = s.fail(fmt.Errorf("%w: it could not be renewed for %s: %w", store.ErrLockLost, s.config.OutageLimit, err))
		case !failing:
			s.config.Logger.Warn("the database is away: sends wait for it", "database", s.config.Database.String(), "error", err)
		}
		failing = err != nil
		if !failing {
			lastHeld = time.Now()
		}
	}
}

func (s *session) renewLock() error {
	// Not the term's context: cutting a statement short closes its connection, and
	// the lock would then outlast Close until the server noticed.
	ctx, cancel := context.WithTimeout(context.Background(), s.config.silence())
	defer cancel()
	if err := s.checkTerm(ctx); err != nil {
		return err
	}
	if s.config.Lease > 0 {
		extend := s.extendLease().add(" AND BROKER_NAME = ").text(s.config.BrokerName)
		result, err := s.db.ExecContext(ctx, extend.String(), extend.args...)
		if err != nil {
			return err
		}
		if rows, err := result.RowsAffected(); err != nil || rows > 0 {
			return err
		}
		return errDeposed
	}
	if t := s.heldLock; t != nil {
		t.ctx = ctx
		t.exec(s.statement("SELECT 1"))
		t.send()
		if t.err == nil {
			return nil
		}
		s.dropLock()
	}
	return s.takeLock(ctx)
}
