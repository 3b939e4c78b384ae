package sqlstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/petrel/petrel/broker/store"
)

// retryEvery is the pause between attempts on a busy lock or an absent database.
const retryEvery = 250 * time.Millisecond

// lateAnswer is how long a question about the lock may take before the database counts as away.
const lateAnswer = 3 * time.Second

// Config describes a store. Only Database is required. The names in brackets
// are those of activemq.xml.
type Config struct {
	Database Database
	// SkipCreateTables [createTablesOnStartup="false"] makes a missing table an
	// error that gives its DDL.
	SkipCreateTables bool
	// Lease [lockAcquireSleepInterval of lease-database-locker] makes the lock a
	// lease of this length. With 0 it is a lock that one connection holds.
	Lease time.Duration
	// KeepAlive [lockKeepAlivePeriod] is how often the lock is renewed: 1 s. It is
	// shortened to a third of the lease, so that one late renewal does no harm.
	// Without a lease, a master that misses ten renewals loses the lock.
	KeepAlive time.Duration
	// BrokerName is shown as the lease's holder: the host's name.
	BrokerName string
	// Standby makes Acquire wait for a lock that another broker holds, and for a
	// database that is away, instead of failing.
	Standby bool
	// OutageLimit is how long a master waits for its database before the term
	// ends: 1 minute.
	OutageLimit time.Duration
	// Logger hears of outages: slog.Default().
	Logger *slog.Logger
}

// silence is how long the server keeps the session of a broker that says nothing.
func (c Config) silence() time.Duration {
	return max(time.Second, cmp.Or(c.Lease, 10*c.KeepAlive))
}

// Engine is a database. It implements store.Engine.
type Engine struct {
	config Config

	mu      sync.Mutex
	role    store.Role
	waiting string
	// reached says that the database has answered, so that its absence is an outage.
	reached bool
	// heard is when it last answered about the lock, and outage why it has not since.
	heard  time.Time
	outage error
}

// New returns the engine for a database, to which it first connects in Acquire.
func New(config Config) *Engine {
	config.Database = config.Database.withDefaults()
	config.KeepAlive = cmp.Or(config.KeepAlive, time.Second)
	if config.Lease > 0 {
		config.KeepAlive = min(config.KeepAlive, config.Lease/3)
	}
	host, _ := os.Hostname()
	config.BrokerName = cmp.Or(config.BrokerName, host, "petrel")
	config.OutageLimit = cmp.Or(config.OutageLimit, time.Minute)
	config.Logger = cmp.Or(config.Logger, slog.Default())
	return &Engine{config: config, role: store.Standby}
}

// Validate reports a setting that Acquire would refuse.
func (c Config) Validate() error {
	_, err := DDL(c.Database.Dialect)
	switch mode := c.Database.TLS; {
	case err != nil:
		return err
	case c.Database.Name == "":
		return errors.New("no database is named")
	case mode != "" && tlsModes[string(mode)] != mode:
		return fmt.Errorf("unknown TLS mode %q", mode)
	case c.Lease < 0 || c.KeepAlive < 0 || c.OutageLimit < 0 || c.Lease > 0 && c.Lease < 100*time.Millisecond:
		return errors.New("the periods cannot be negative, and a lease must be at least 100 ms")
	}
	return nil
}

// Acquire checks the tables, takes the lock and fences off earlier masters.
func (e *Engine) Acquire(ctx context.Context) (store.Store, error) {
	if err := e.config.Validate(); err != nil {
		return nil, fmt.Errorf("SQL store: %w", err)
	}
	s, err := newSession(e)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", e.config.Database, err)
	}
	if err := e.await(ctx, s); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", e.config.Database, err), s.Close())
	}
	if s.traits.unsafe != "" {
		e.config.Logger.Warn("the database does not sync its commits, so a power cut there can lose confirmed messages", "setting", s.traits.unsafe)
	}
	e.setStatus(store.Master, "")
	s.keeper.Go(s.keepLock)
	s.keeper.Go(s.reclaimDropped)
	return s, nil
}

func (e *Engine) await(ctx context.Context, s *session) error {
	for prepared := false; ; {
		var err error
		if !prepared {
			err = s.prepare(ctx)
			prepared = err == nil
		}
		if prepared {
			err = s.becomeMaster(ctx)
		}
		e.mu.Lock()
		e.reached = e.reached || prepared
		patient := e.config.Standby || e.reached && !errors.Is(err, store.ErrInUse)
		e.mu.Unlock()
		if ctx.Err() != nil {
			return ctx.Err()
		}
		e.noteAnswer(err)
		if !patient || !errors.Is(err, store.ErrInUse) && !s.mayPass(err) {
			return err
		}
		if e.setStatus(store.Standby, err.Error()) {
			e.config.Logger.Info("waiting to become master", "database", e.config.Database.String(), "reason", err)
		}
		pause(ctx)
	}
}

func pause(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(retryEvery):
	}
}

// setStatus reports whether a wait has begun.
func (e *Engine) setStatus(role store.Role, waiting string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	begun := e.waiting == "" && waiting != ""
	e.role, e.waiting = role, waiting
	return begun
}

// noteAnswer takes the result of taking or renewing the lock.
func (e *Engine) noteAnswer(err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err == nil || errors.Is(err, store.ErrInUse) {
		e.heard, e.outage = time.Now(), nil
		return
	}
	e.outage = err
}

// Status implements store.Engine.
func (e *Engine) Status() store.Status {
	e.mu.Lock()
	defer e.mu.Unlock()
	status := store.Status{Kind: "sql", Location: e.config.Database.String(), Role: e.role, Waiting: e.waiting}
	asking := e.role == store.Master || e.waiting != ""
	if e.outage != nil {
		status.Trouble = "the database cannot be used: " + e.outage.Error()
	} else if silent := time.Since(e.heard); asking && silent > e.config.KeepAlive+lateAnswer {
		status.Trouble = fmt.Sprintf("the database has not answered for %s", silent.Round(time.Second))
	}
	return status
}

// Close does nothing: each term has its own connections.
func (e *Engine) Close() error { return nil }
