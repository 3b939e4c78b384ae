package jms

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/petrel/petrel/internal/backoff"
	"github.com/petrel/petrel/jms/driver"
)

const (
	// steadyAfter is how long a link must last for the back-off to start afresh.
	steadyAfter = time.Second
	// probeInterval is how often a preferred broker is looked for.
	probeInterval = time.Second
)

// backOff spaces a connection's attempts out, with jitter so that clients do not return together.
type backOff struct {
	policy backoff.Policy
	// waits counts those that ran their course.
	waits int
}

// wait reports whether it ran its course, rather than being hurried or cancelled.
func (b *backOff) wait(ctx context.Context, hurry <-chan struct{}) bool {
	delay := b.policy.Delay(b.waits + 1)
	select {
	case <-time.After(delay - rand.N(delay/4+1)): // only ever shorter, since maxReconnectDelay is a promise
		b.waits++
		return true
	case <-hurry:
	case <-ctx.Done():
	}
	return false
}

func (c *Connection) dialFirst(ctx context.Context) (*link, error) {
	policy := &c.settings.reconnect
	limit := policy.startupAttempts
	if limit < 0 {
		limit = policy.maxAttempts
	}
	pause := backOff{policy: policy.delays}
	for attempts := 1; ; attempts++ {
		l, err := c.dialAny(ctx, nil)
		if err == nil {
			return l, nil
		}
		if ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
			err = fmt.Errorf("%w: %w", ctx.Err(), err)
		}
		// Whoever holds the client id is alive, and the caller may want to stand by.
		hopeless := !Retryable(err) || errors.Is(err, ErrClientIDInUse)
		if !policy.failover || hopeless || limit >= 0 && attempts >= limit || ctx.Err() != nil {
			return nil, err
		}
		c.logAttempt(attempts, err)
		if !pause.wait(ctx, nil) {
			return nil, fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}
}

func (c *Connection) logAttempt(attempts int, err error) {
	if every := c.settings.reconnect.warnAfter; every > 0 && attempts%every == 0 {
		c.log.Warn("still no broker", "attempts", attempts, "error", err)
	}
}

// dialAny tries each broker once. previous is the link that was lost, if any.
func (c *Connection) dialAny(ctx context.Context, previous *link) (*link, error) {
	login := driver.Login{ConnectionID: c.id, ClientID: c.settings.clientID, Reconnect: previous != nil}
	var failures, hopeful []error
	for _, e := range c.candidates(previous) {
		l, err := c.dial(ctx, e, login)
		if err == nil || isAny(err, ErrLoginRefused, ErrClientIDInUse) || ctx.Err() != nil {
			return l, err
		}
		failures = append(failures, err)
		if Retryable(err) {
			hopeful = append(hopeful, err)
		}
	}
	if len(hopeful) == 0 || len(hopeful) == len(failures) {
		return nil, errors.Join(failures...)
	}
	// One wrong address must not make the whole list look hopeless.
	c.log.Warn("a broker's address seems wrong", "error", errors.Join(failures...))
	return nil, errors.Join(hopeful...)
}

// candidates orders the brokers: those asked for, preferred ones, the rest, and
// last the one that has just failed.
func (c *Connection) candidates(previous *link) []*endpoint {
	policy := &c.settings.reconnect
	c.mu.Lock()
	endpoints, moveTo := slices.Clone(c.endpoints), c.moveTo
	c.moveTo = nil
	c.mu.Unlock()
	if policy.randomize {
		rand.Shuffle(len(endpoints), func(i, j int) { endpoints[i], endpoints[j] = endpoints[j], endpoints[i] })
	}
	rank := func(e *endpoint) int {
		switch {
		case slices.Contains(moveTo, e):
			return slices.Index(moveTo, e) - len(moveTo)
		case policy.returnToPreferred && e.preferred:
			return 0
		case previous != nil && e == previous.endpoint:
			return 2
		}
		return 1
	}
	slices.SortStableFunc(endpoints, func(a, b *endpoint) int { return cmp.Compare(rank(a), rank(b)) })
	return endpoints
}

func (c *Connection) dial(ctx context.Context, e *endpoint, login driver.Login) (*link, error) {
	ctx, cancel := context.WithTimeout(ctx, c.settings.connectTimeout)
	defer cancel()
	l := &link{owner: c, endpoint: e, done: make(chan struct{})}
	var err error
	if credentials := c.settings.credentials; credentials != nil {
		login.User, login.Password, err = credentials(ctx)
		if err != nil {
			return nil, fmt.Errorf("%w to %s: get the credentials: %w", ErrUnreachable, e.name(), err)
		}
	}
	l.conn, err = e.Connect(ctx, login, l)
	if err != nil {
		return nil, fmt.Errorf("%w to %s: %w", ErrUnreachable, e.name(), err)
	}
	c.factory.recognize(l)
	return l, nil
}

// supervise owns the connection's links, from the first to the goodbye.
func (c *Connection) supervise() {
	policy := &c.settings.reconnect
	pause := backOff{policy: policy.delays}
	l := c.link.Load()
	for {
		since := time.Now()
		c.watch(l)
		if c.life.Err() != nil {
			c.finish(l, errConnectionClosed)
			return
		}
		if !policy.enabled || policy.maxAttempts == 0 {
			c.finish(l, l.err)
			return
		}
		c.log.Warn("reconnecting", "error", l.err)
		c.enter(Reconnecting, nil, l.err)
		c.detach(l)
		if time.Since(since) >= steadyAfter {
			pause.waits = 0
		} else {
			pause.wait(c.life, c.hurry)
		}
		var err error
		l, err = c.reconnect(l, &pause)
		if err != nil {
			c.finish(nil, err)
			return
		}
		c.reconnects.Add(1)
		c.log.Info("reconnected", "broker", l.endpoint.name())
		c.enter(Connected, l, nil)
	}
}

var errPreferredIsBack = errors.New("a preferred broker is back")

// watch returns once l is lost or the connection is closing.
func (c *Connection) watch(l *link) {
	if c.settings.reconnect.returnToPreferred && !l.endpoint.preferred {
		ctx, cancel := context.WithCancel(c.life)
		defer cancel()
		go c.probePreferred(ctx, l)
	}
	select {
	case <-l.done:
	case <-c.life.Done():
	}
}

// probePreferred ends l once a preferred broker accepts a login.
func (c *Connection) probePreferred(ctx context.Context, l *link) {
	ticker := time.NewTicker(probeInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		for _, e := range c.factory.endpoints {
			if !e.preferred {
				continue
			}
			login := driver.Login{ConnectionID: fmt.Sprintf("%s-%d", c.id, c.serial.Add(1))}
			if probe, err := c.dial(ctx, e, login); err == nil {
				probe.abandon(ctx)
				l.Closed(errPreferredIsBack)
				return
			}
		}
	}
}

// detach lets go of a lost link. Consumers go first, since a link that was
// given up by choice can still carry their last acknowledgements.
func (c *Connection) detach(l *link) {
	producers, consumers := c.children()
	for _, consumer := range consumers {
		consumer.detach(l)
	}
	l.abandon(c.life)
	for _, p := range producers {
		p.detach(l)
	}
}

func (c *Connection) reconnect(previous *link, pause *backOff) (*link, error) {
	limit := c.settings.reconnect.maxAttempts
	for attempts := 1; ; {
		l, err := c.dialAny(c.life, previous)
		if err == nil {
			err = c.restore(l)
			if err == nil {
				return l, nil
			}
			l.Closed(err)
			c.detach(l)
		}
		switch {
		case c.life.Err() != nil:
			return nil, errConnectionClosed
		case errors.Is(err, ErrLoginRefused):
			return nil, err
		case limit >= 0 && attempts >= limit:
			return nil, fmt.Errorf("%w: gave up after %d attempts: %w", ErrConnectionLost, attempts, err)
		}
		c.mu.Lock()
		c.err = err
		c.failures++
		c.changed.Broadcast()
		c.mu.Unlock()
		if pause.wait(c.life, c.hurry) {
			c.logAttempt(attempts, err)
			attempts++
		}
	}
}

// restore rebuilds on l all that the program had, before anything new is sent.
func (c *Connection) restore(l *link) error {
	c.mu.Lock()
	temporaries := slices.Collect(maps.Keys(c.temporaries))
	c.mu.Unlock()
	for _, d := range temporaries {
		if err := l.conn.CreateTemporary(c.life, d.toDriver()); err != nil {
			return fmt.Errorf("restore %s: %w", d, err)
		}
	}
	producers, consumers := c.children()
	for _, consumer := range consumers {
		if err := consumer.restore(c.life, l); err != nil {
			return err
		}
	}
	return replay(c.life, l, producers)
}

// finish ends the connection for good. l is nil if there is no link to leave.
func (c *Connection) finish(l *link, cause error) {
	c.cancel()
	c.enter(Closed, nil, cause)
	c.mu.Lock()
	ctx := c.closing
	c.mu.Unlock()
	if ctx == nil {
		c.report(cause)
		ctx = c.life
	}
	producers, consumers := c.children()
	for _, consumer := range consumers {
		consumer.stop(cause)
	}
	for _, consumer := range consumers {
		c.closeErr = cmp.Or(c.closeErr, consumer.leave(ctx))
	}
	if l != nil {
		c.closeErr = cmp.Or(c.closeErr, l.close(ctx))
	}
	for _, p := range producers {
		p.tracker.close(cause)
	}
	c.factory.forget(c)
	close(c.done)
}
