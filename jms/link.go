package jms

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/petrel/petrel/internal/uri"
	"github.com/petrel/petrel/jms/driver"
	"github.com/petrel/petrel/jms/internal/drivers"
)

// maxEndpoints bounds the list of brokers that a broker can make a client keep.
const maxEndpoints = 64

// link is one driver connection: one epoch in a Connection's life. It is that
// connection's [driver.Events].
type link struct {
	owner    *Connection
	endpoint *endpoint
	conn     driver.Conn
	// scheduler is nil unless the broker is one whose scheduler may be off.
	scheduler *schedulerCheck

	once sync.Once
	// err is set before lost, and lost before done is closed.
	err  error
	lost atomic.Bool
	done chan struct{}
}

func (l *link) isLost() bool { return l.lost.Load() }

func (l *link) Failed(err error) { l.owner.report(err) }

func (l *link) Closed(err error) {
	l.once.Do(func() {
		l.err = fmt.Errorf("%s: %w", l.endpoint.name(), drivers.Lost(err))
		l.lost.Store(true)
		close(l.done)
	})
}

// close is called once, by the goroutine that made the link or by the supervisor.
func (l *link) close(ctx context.Context) error {
	wasLost := l.isLost()
	err := l.conn.Close(ctx)
	l.Closed(errConnectionClosed)
	if wasLost || err == nil {
		return nil
	}
	return fmt.Errorf("close %s: %w", l.endpoint.name(), err)
}

// abandon closes a link whose goodbye nobody waits for.
func (l *link) abandon(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, l.owner.settings.closeTimeout)
	defer cancel()
	if err := l.close(ctx); err != nil {
		l.owner.log.Debug("left a broker without its answer", "error", err)
	}
}

var errRedirected = errors.New("the broker asked its client to move")

// Redirected takes only a host and port from the broker. The scheme and options
// stay the program's, so a broker cannot turn off TLS or name a local file.
func (l *link) Redirected(urls []string, move bool) {
	c := l.owner
	policy := c.settings.reconnect
	if move && !policy.acceptMoves || !move && !policy.acceptURLs {
		return
	}
	c.mu.Lock()
	var named []*endpoint
	for _, url := range urls[:min(len(urls), maxEndpoints)] {
		if e := l.learnLocked(url); e != nil {
			named = append(named, e)
		}
	}
	// A client that left a preferred broker would come straight back.
	stays := policy.returnToPreferred && l.endpoint.preferred
	move = move && !stays && len(named) > 0 && named[0] != l.endpoint
	if move {
		c.moveTo = named
	}
	c.mu.Unlock()
	if move {
		l.Closed(errRedirected)
	}
}

// learnLocked returns the endpoint for a broker's URL, adding it if it is new.
func (l *link) learnLocked(url string) *endpoint {
	c := l.owner
	given, err := uri.Parse(url)
	if err != nil || given.Composite() {
		c.log.Warn("ignored an address from the broker", "address", uri.Redact(url))
		return nil
	}
	u := l.endpoint.uri
	u.Host, u.Port = given.Host, given.Port
	if i := slices.IndexFunc(c.endpoints, func(e *endpoint) bool { return e.uri.Address() == u.Address() }); i >= 0 {
		return c.endpoints[i]
	}
	if len(c.endpoints) >= maxEndpoints {
		return nil
	}
	e, err := c.settings.openEndpoint(u, u.Options())
	if err != nil {
		c.log.Warn("ignored an address from the broker", "error", err)
		return nil
	}
	c.endpoints = append(slices.Clip(c.endpoints), e)
	return e
}
