// Package broker is a message broker that ActiveMQ's clients can use unchanged,
// to run as a server or inside a program. It joins a store, the messaging core
// and the ports on which OpenWire, STOMP, MQTT and AMQP 1.0 are spoken.
package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/protocol/network"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/journal"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/internal/backoff"
	"github.com/petrel/petrel/internal/logqueue"
)

// storePauses come before a lost store is acquired again.
var storePauses = backoff.Policy{First: 50 * time.Millisecond, Longest: 10 * time.Second}

// Broker is one broker. Goroutines may share it.
//
// It serves in terms. A term starts when the store has been acquired and
// recovered, and only then do the ports open. If the store is lost, to another
// master or a failing disk, the ports close and the broker acquires it again.
type Broker struct {
	config Config
	log    *slog.Logger
	// logs is the queue behind log. The core logs under its lock, and must not wait there.
	logs  *logqueue.Handler
	spill store.Engine
	// owned are the engines that the broker made, and so closes.
	owned []store.Engine

	networkConnectors []*network.Connector

	stopped  chan struct{}
	watchdog watchdog

	// opening is held while ports open or close, and while settings change. It comes before mu.
	opening sync.Mutex

	// mu is never held while calling the core, which calls describe.
	mu         sync.Mutex
	connectors []*connector
	// messaging is the config's, as Reconfigure has changed it.
	messaging policy.Messaging
	term      *term
	// changed is closed and replaced when a term starts.
	changed chan struct{}
	stop    context.CancelFunc
	closed  bool
	err     error
}

// New checks the configuration, and reports all that is wrong with it. It reads
// the TLS files, but opens no port and leaves the store alone.
func New(config Config) (*Broker, error) {
	logs := logqueue.New(cmp.Or(config.Logger, slog.Default()).Handler())
	config.Logger = slog.New(logs)
	b := &Broker{log: config.Logger, logs: logs, stopped: make(chan struct{}), changed: make(chan struct{})}
	b.config, b.messaging = b.withStores(config), config.Messaging
	problems := []error{core.Check(config.Messaging), b.newNetworkConnectors()}
	for _, given := range config.Connectors {
		c, err := b.newConnector(given)
		b.connectors, problems = append(b.connectors, c), append(problems, err)
	}
	if err := errors.Join(problems...); err != nil {
		return nil, err
	}
	return b, nil
}

func (b *Broker) withStores(config Config) Config {
	if _, inMemory := config.Store.(*memory.Engine); inMemory && config.DataDir == "" {
		b.spill = memory.New()
	} else {
		config.DataDir = cmp.Or(config.DataDir, DefaultDataDir)
		b.spill = journal.New(journal.Config{Dir: filepath.Join(config.DataDir, "tmp"), Volatile: true, Logger: b.log})
	}
	b.owned = append(b.owned, b.spill)
	if config.Store == nil {
		config.Store = journal.New(journal.Config{Dir: filepath.Join(config.DataDir, "journal"), Logger: b.log})
		b.owned = append(b.owned, config.Store)
	}
	return config
}

// Start makes a broker, runs it in the background and returns once it serves.
// ctx limits only that wait; Close stops the broker.
func Start(ctx context.Context, config Config) (*Broker, error) {
	b, err := New(config)
	if err != nil {
		return nil, err
	}
	go b.Run(context.WithoutCancel(ctx)) //nolint:errcheck // Ready and Close return it
	if err := b.Ready(ctx); err != nil {
		_ = b.Close()
		return nil, err
	}
	return b, nil
}

// Run serves until ctx ends or Close is called, and returns nil once the clients
// are disconnected and the store is closed. It fails if the store cannot be
// acquired and recovered at the start, or a port cannot be opened. A Broker runs
// only once.
func (b *Broker) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	b.mu.Lock()
	again := b.stop != nil
	if !again {
		b.stop = stop
	}
	if b.closed {
		stop()
	}
	b.mu.Unlock()
	if again {
		return errors.New("the broker has been run before; make a new one")
	}

	for _, note := range b.Notes() {
		b.log.Warn(note)
	}
	b.err = b.runTerms(ctx)
	for _, engine := range b.owned {
		b.err = errors.Join(b.err, engine.Close())
	}
	b.logs.Flush()
	close(b.stopped)
	return b.err
}

func (b *Broker) runTerms(ctx context.Context) error {
	pauses := 1
	for first := true; ctx.Err() == nil; first = false {
		t, err := b.recover(ctx)
		switch {
		case err == nil:
			b.watchdog.unusable.Store(nil)
			began := time.Now()
			if err := b.serve(ctx, t); err != nil {
				return err
			}
			if time.Since(began) > storePauses.Longest {
				pauses = 1
			}
		case ctx.Err() != nil:
		case first:
			return err
		default:
			b.watchdog.unusable.Store(&err)
			b.log.Error("cannot use the store; trying again", "error", err, "in", storePauses.Delay(pauses))
		}
		storePauses.Wait(ctx, pauses)
		pauses++
	}
	return nil
}

// Ready waits until the broker serves. If it stops first, Ready says why.
func (b *Broker) Ready(ctx context.Context) error {
	for {
		b.mu.Lock()
		t, changed := b.term, b.changed
		b.mu.Unlock()
		if t != nil && !t.ended() {
			return nil
		}
		select {
		case <-changed:
		case <-b.stopped:
			return cmp.Or(b.err, ErrNotServing)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Close stops the broker, waits for Run and returns what that returns.
func (b *Broker) Close() error {
	b.mu.Lock()
	stop := b.stop
	b.closed = true
	b.mu.Unlock()
	if stop == nil {
		return nil
	}
	stop()
	<-b.stopped
	return b.err
}

// Listen opens one more port on a broker that is serving, for this term and
// those after it, and returns the address for its clients.
func (b *Broker) Listen(given Connector) (string, error) {
	c, err := b.newConnector(given)
	if err != nil {
		return "", err
	}
	b.opening.Lock()
	defer b.opening.Unlock()
	t, err := b.serving()
	if err != nil {
		return "", err
	}
	if err := t.open(c); err != nil {
		return "", err
	}
	for _, note := range c.notes {
		b.log.Warn(note)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.connectors = append(b.connectors, c)
	return c.url(), nil
}

// Connectors returns the ports in the order given, without their options. Once
// the broker has served, each URI holds the port that was really bound.
func (b *Broker) Connectors() []Connector {
	b.mu.Lock()
	defer b.mu.Unlock()
	all := make([]Connector, len(b.connectors))
	for i, c := range b.connectors {
		all[i] = Connector{Name: c.name, URI: c.url()}
	}
	return all
}

// URL returns the URI of the first of Connectors with a name or, if none has it,
// of the first with that scheme. "tcp", "nio" and "openwire" are one scheme.
// With no such connector it returns "".
func (b *Broker) URL(name string) string {
	all := b.Connectors()
	if i := slices.IndexFunc(all, func(c Connector) bool { return c.Name == name }); i >= 0 {
		return all[i].URI
	}
	for _, c := range all {
		if scheme, _, _ := strings.Cut(c.URI, "://"); defaultName(scheme) == defaultName(name) {
			return c.URI
		}
	}
	return ""
}

// Notes lists the connectors' options that were accepted but do not have their
// full effect. Run logs them.
func (b *Broker) Notes() (notes []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, c := range b.connectors {
		notes = append(notes, c.notes...)
	}
	for _, c := range b.networkConnectors {
		for _, note := range c.Notes {
			notes = append(notes, "network connector: "+note)
		}
	}
	return notes
}

// Config returns the configuration that the broker runs with, its store and its
// logger filled in. It shares the broker's slices, so it is only for reading.
func (b *Broker) Config() Config {
	b.mu.Lock()
	defer b.mu.Unlock()
	config := b.config
	config.Messaging = b.messaging
	return config
}

// StoreStatus describes the store, on a standby too.
func (b *Broker) StoreStatus() store.Status { return b.config.Store.Status() }

func (b *Broker) serving() (*term, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.term == nil || b.term.ended() {
		return nil, ErrNotServing
	}
	return b.term, nil
}

// describe gives the core what advisories and statistics say of the broker.
func (b *Broker) describe() map[string]string {
	facts := map[string]string{"dataDirectory": b.config.DataDir}
	for _, c := range slices.Backward(b.Connectors()) {
		facts["url"], facts[c.Name] = c.URI, c.URI
	}
	return facts
}

func (b *Broker) recover(ctx context.Context) (*term, error) {
	acquired, err := b.config.Store.Acquire(ctx)
	if err != nil {
		return nil, fmt.Errorf("acquire the store: %w", err)
	}
	c, err := core.New(core.Config{
		Messaging: b.Config().Messaging, Store: acquired, Spill: b.spill, Name: b.config.Name,
		Describe: b.describe, Authenticate: authenticateForCore(b.config.Authenticate), Clock: b.config.Clock, Log: b.log,
	})
	if err != nil {
		return nil, errors.Join(err, acquired.Close())
	}
	t := newTerm(c, acquired, b.log)
	t.network, err = network.New(&t.Term, b.config.ID, b.log)
	if err != nil {
		return nil, errors.Join(err, t.close())
	}
	t.Network = t.network
	return t, nil
}

// serve runs one term. Losing the store ends it, but is no error.
func (b *Broker) serve(ctx context.Context, t *term) error {
	if err := b.begin(t); err != nil {
		return errors.Join(err, t.close())
	}
	var lost error
	select {
	case <-ctx.Done():
	case <-t.store.Lost():
		lost = t.store.Err()
	case <-t.Core.Done():
		lost = t.Core.Err()
	}
	b.opening.Lock()
	defer b.opening.Unlock()
	b.mu.Lock()
	b.term = nil
	b.mu.Unlock()
	if lost == nil {
		return t.close()
	}
	if errors.Is(lost, core.ErrPanic) {
		b.log.Error("a panic ended the term; the ports are closed until the broker has recovered from its store", "cause", lost)
	} else {
		b.log.Error("lost the store; the ports are closed until it is back", "cause", lost)
	}
	b.watchdog.termEnded.Store(new(time.Now()))
	defer b.watchdog.termEnded.Store(nil)
	if err := t.close(); err != nil && !errors.Is(err, lost) {
		b.log.Warn("closing the lost store failed", "error", err)
	}
	return nil
}

func (b *Broker) begin(t *term) error {
	b.opening.Lock()
	defer b.opening.Unlock()
	// The settings may have changed while the store was recovered. A core that fails here ends its term at once.
	_ = t.Core.Reconfigure(b.Config().Messaging)
	for _, c := range b.connectors {
		if err := t.open(c); err != nil {
			return err
		}
	}
	t.network.Start(b.networkConnectors)
	status := b.StoreStatus()
	b.mu.Lock()
	b.term = t
	close(b.changed)
	b.changed = make(chan struct{})
	b.mu.Unlock()
	// Scripts act on this line, so it follows all that makes it true.
	b.log.Info("broker ready", "name", t.Core.Name(), "store", status.Kind, "location", status.Location)
	return nil
}
