// Package outbox joins messages to a SQL database's transactions, without XA.
//
// [Outbox.Send] writes a message to a table in the caller's transaction, and the
// relay, [Outbox.Run], sends it once that has committed. [Once] runs a handler in
// a transaction that also records the message, so its effect commits once
// however often the message comes.
//
//	box, err := outbox.New(db, factory)
//	err = box.CreateTables(ctx) // safe to repeat
//	go box.Run(ctx)             // every replica may run one
//
//	err = box.Send(ctx, tx, jms.Queue("orders"), order) // leaves if, and only if, tx commits
//
//	listener, err := container.New(factory, jms.Queue("orders"),
//		outbox.Once(box, func(ctx context.Context, tx *sql.Tx, o Order) error { return charge(ctx, tx, o) }))
//
// It works with PostgreSQL, MySQL, MariaDB and SQLite, and links no driver. SQLite
// needs a busy timeout and immediate transactions. With modernc.org/sqlite, open
// "shop.db?_busy_timeout=10000&_journal_mode=WAL&_txlock=immediate".
package outbox

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"sync/atomic"
	"time"

	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

// ErrSchema means that the tables are missing, or are of another version.
var ErrSchema = errors.New("the outbox's tables cannot be used")

// Outbox joins one database to one broker. Goroutines may share it.
type Outbox struct {
	settings
	db      *sql.DB
	factory *jms.ConnectionFactory
	sql     statements
	log     *slog.Logger

	// wake tells this process's relay that there may be new rows.
	wake chan struct{}
	// listening is set while PostgreSQL tells the relay of each commit.
	listening atomic.Bool
	relaying  atomic.Bool
	// nextCleanUp is in Unix milliseconds.
	nextCleanUp atomic.Int64
}

type settings struct {
	dialect   Dialect
	prefix    string
	template  *template.Template
	poll      time.Duration
	lease     time.Duration
	retention time.Duration
	notify    bool
	onRefused func(Refusal)
}

// Option adjusts an [Outbox].
type Option func(*settings)

// UseDialect names the kind of database. [New] needs it only for a driver that
// it does not know, such as one wrapped for tracing.
func UseDialect(d Dialect) Option { return func(s *settings) { s.dialect = d } }

// TablePrefix begins the tables' names, in place of "petrel_". Outboxes that
// share a database but send to different brokers need different ones.
func TablePrefix(prefix string) Option { return func(s *settings) { s.prefix = prefix } }

// Template gives sends its codec, defaults and interceptors, tracing included.
// It must be of the outbox's factory.
func Template(t *template.Template) Option { return func(s *settings) { s.template = t } }

// PollInterval is the longest that the relay waits between looks at the table, 100 ms by default.
func PollInterval(d time.Duration) Option { return func(s *settings) { s.poll = d } }

// Lease is how long a relay may be silent before another takes over, 5 seconds by default.
func Lease(d time.Duration) Option { return func(s *settings) { s.lease = d } }

// Retention is how long [Once] remembers a message, 7 days by default.
func Retention(d time.Duration) Option { return func(s *settings) { s.retention = d } }

// Notify, on by default, has PostgreSQL wake the relay at each commit. Commits
// that notify take turns and cannot be prepared, so a program may prefer polling.
func Notify(on bool) Option { return func(s *settings) { s.notify = on } }

// OnRefused is told of each message that the relay sets aside, as the log is.
// The relay waits for it.
func OnRefused(f func(Refusal)) Option { return func(s *settings) { s.onRefused = f } }

// The longest name made from a prefix must fit PostgreSQL's 63 bytes.
var validPrefix = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,39}$`)

// New checks the options. It uses neither the database nor the broker.
func New(db *sql.DB, factory *jms.ConnectionFactory, opts ...Option) (*Outbox, error) {
	if db == nil || factory == nil {
		return nil, fmt.Errorf("outbox: %w: the database or the factory is nil", jms.ErrInvalidOption)
	}
	s := settings{prefix: "petrel_", poll: 100 * time.Millisecond, lease: 5 * time.Second, retention: 7 * 24 * time.Hour, notify: true}
	for _, opt := range opts {
		opt(&s)
	}
	s.dialect = cmp.Or(s.dialect, dialectOf(db.Driver()))
	s.notify = s.notify && s.dialect == PostgreSQL
	if err := s.check(db, factory); err != nil {
		return nil, fmt.Errorf("outbox: %w: %w", jms.ErrInvalidOption, err)
	}
	if err := framework.Require(factory, jms.MessageProperties); err != nil {
		return nil, fmt.Errorf("outbox: a message's identity travels as a property: %w", err)
	}
	if s.template == nil {
		var err error
		s.template, err = template.New(factory)
		if err != nil {
			return nil, err
		}
	}
	return &Outbox{
		settings: s, db: db, factory: factory, sql: newStatements(&s),
		log: factory.Logger().With("outbox", s.prefix+"outbox"), wake: make(chan struct{}, 1),
	}, nil
}

func (s *settings) check(db *sql.DB, factory *jms.ConnectionFactory) error {
	_, known := columnTypes[s.dialect]
	switch {
	case !known:
		return fmt.Errorf("give UseDialect one of PostgreSQL, MySQL and SQLite for the driver %T", db.Driver())
	case !validPrefix.MatchString(s.prefix):
		return fmt.Errorf("the table prefix %q must be 1 to 40 small letters, digits and underscores, with no digit first", s.prefix)
	case min(s.poll, s.lease, s.retention) < time.Millisecond:
		return errors.New("PollInterval, Lease and Retention must each be a millisecond or more")
	case s.template != nil && s.template.Factory() != factory:
		return errors.New("the template is of another factory")
	}
	return nil
}

func (b *Outbox) now() time.Time { return b.factory.Clock().Now() }

func (b *Outbox) wakeRelay() {
	select {
	case b.wake <- struct{}{}:
	default:
	}
}
