package core

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"log/slog"
	"time"

	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/clock"
)

// Config is what a Core is made from.
type Config struct {
	policy.Messaging

	// Store holds what must survive. The caller closes it, after the Core.
	Store store.Store
	// Spill holds non-persistent messages that do not fit in memory. It must be
	// empty. The Core acquires it at first need, and closes that Store.
	Spill store.Engine

	// Name is the broker's name. Default "localhost".
	Name string
	// Describe gives the facts about the broker that only its assembly knows,
	// for advisories and statistics: "url", "dataDirectory", and a connector's
	// URI under "openwire", "stomp" and so on. It must not call the Core.
	Describe func() map[string]string
	// Authenticate checks a login. Nil lets everybody in and do everything.
	Authenticate func(Credentials) (Identity, error)
	Clock        clock.Clock
	Log          *slog.Logger
}

// Core is one term of a broker.
type Core struct {
	cfg     Config
	limits  policy.Limits
	log     *slog.Logger
	id      string
	started time.Time

	guard
	registry
	intake
	dispatcher
	upkeep
	crowd
	offLedger
	logins logins

	ledger *memory.Ledger
	totals Totals

	lastSeq   uint64
	lastList  store.ListID
	lastOwnID int64
}

// upkeep is the part of a Core that serves all its backlogs in the background.
type upkeep struct {
	// paging reads for consumers, and housekeeping sweeps and moves dead letters.
	paging, housekeeping pool
	retries              retries
	expired              expiredSet
	recentReads          recentReads
	// marked is the lanes that have a stored mark.
	marked map[*lane]struct{}
	// readingOldest is set while ReadOldest is at work, and closed when it is done.
	readingOldest chan struct{}
}

// New recovers a Core from its store and starts it.
func New(cfg Config) (*Core, error) {
	cfg.Name = cmp.Or(cfg.Name, "localhost")
	if cfg.Clock == nil {
		cfg.Clock = clock.System{}
	}
	c := &Core{
		cfg:     cfg,
		limits:  cfg.Limits.WithDefaults(),
		log:     cmp.Or(cfg.Log, slog.Default()),
		id:      "ID:petrel-" + rand.Text()[:16],
		started: cfg.Clock.Now(),
	}
	c.ledger = memory.NewLedger(c.limits.Memory)
	c.startGuard()
	c.losing, c.gate = make(chan struct{}, 1), make(chan struct{}, 1)
	err := c.startRegistry()
	if err != nil {
		return nil, err
	}
	c.startIntake()

	if err := c.locked(c.recover); err != nil {
		c.Close()
		return nil, fmt.Errorf("recover from the store: %w", err)
	}
	return c, nil
}

// ID names this term of this broker, unlike any other.
func (c *Core) ID() string { return c.id }

// Name is the broker's name.
func (c *Core) Name() string { return c.cfg.Name }

// MemoryLimit is Limits.Memory, with its default.
func (c *Core) MemoryLimit() int64 { return c.limits.Memory }

// Schedules reports whether delayed messages are held back.
func (c *Core) Schedules() bool { return !c.cfg.NoScheduler }

// Now is the time on the broker's clock.
func (c *Core) Now() time.Time { return c.cfg.Clock.Now() }

// Done is closed once the Core has stopped, by Close or because a store failed.
func (c *Core) Done() <-chan struct{} { return c.stopped }

// Err says why the Core stopped: ErrClosed after Close, or the store's error.
func (c *Core) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// Close ends every connection, hands the store what is still gathered, and waits
// for the Core's goroutines.
func (c *Core) Close() {
	c.lock()
	c.stop(fmt.Errorf("%w: the broker is stopping", ErrClosed))
	c.dispatchAndUnlock()
	c.workers.Wait()
}

func (c *Core) stop(cause error) {
	if c.err != nil {
		return
	}
	c.err = cause
	close(c.stopped)
	c.stopIntake(cause)
	c.stopRegistry()
	c.retries.alarm.cancel()
	for l := range c.marked {
		l.makeMarkExact()
	}
	c.changed = true
	c.progress.Broadcast()
}

func (c *Core) nextSeq() uint64 {
	c.lastSeq++
	return c.lastSeq
}

func (c *Core) nextList() store.ListID {
	c.lastList++
	return c.lastList
}

// newMessageID names a message that the broker itself makes.
func (c *Core) newMessageID() message.ID {
	c.lastOwnID++
	return message.ID{Producer: message.ProducerID{Connection: c.id, Session: 1, Value: 1}, Sequence: c.lastOwnID}
}

func (c *Core) describe() map[string]string {
	if c.cfg.Describe == nil {
		return nil
	}
	return c.cfg.Describe()
}
