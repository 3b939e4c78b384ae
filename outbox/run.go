package outbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/petrel/petrel/internal/backoff"
	"github.com/petrel/petrel/jms"
)

const (
	// stopTimeout is the longest that Run takes to return once its context has ended.
	stopTimeout = 2 * time.Second
	// reportAfter is when a slow stop reports what is unsent, since the process may not wait for its end.
	reportAfter = 20 * time.Millisecond
)

var errLeaseLost = errors.New("another relay has taken over")

// Run is the relay: it sends committed messages until ctx ends. Every replica
// may run one. One of them sends at a time, and another takes over when that one
// stops, dies or loses the broker.
//
// It outlasts any outage of the database or the broker, and logs it. It fails
// only for what waiting cannot cure, such as [ErrSchema] or a refused login.
// Once ctx ends it sends for up to a second more, and returns nil within two.
// What it has not sent stays in the table, and is counted in the log.
func (b *Outbox) Run(ctx context.Context) error {
	grace, cancel := graceAfter(ctx, stopTimeout)
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- b.takeTurns(ctx, grace) }()
	select {
	case err := <-result:
		if err != nil {
			b.log.Error("the relay cannot go on", "error", err)
			return fmt.Errorf("outbox: %w", err)
		}
		b.reportUnsent(grace)
		return nil
	case <-ctx.Done():
	}
	select {
	case <-result:
		b.reportUnsent(grace)
	case <-time.After(reportAfter):
		b.reportUnsent(grace)
		<-result
	}
	return nil
}

// takeTurns returns nil once ctx has ended, or else an error that waiting cannot cure.
func (b *Outbox) takeTurns(ctx, grace context.Context) error {
	ours := &lease{box: b, self: rand.Text()}
	for failures := 1; ctx.Err() == nil; failures++ {
		began := time.Now()
		err := b.takeTurn(ctx, grace, ours)
		if ctx.Err() != nil {
			break
		}
		if errors.Is(err, ErrSchema) || errors.Is(err, jms.ErrLoginRefused) || errors.Is(err, jms.ErrClosed) {
			return err
		}
		if time.Since(began) > pauses.Longest {
			failures = 1
		}
		pause := pauses.Delay(failures)
		b.log.Warn("the relay is waiting", "error", err, "retryIn", pause)
		backoff.Sleep(ctx, pause)
	}
	return nil
}

func (b *Outbox) reportUnsent(ctx context.Context) {
	const report = "the relay is stopping; messages that it has not sent stay in the outbox"
	if stats, err := b.Stats(ctx); err != nil {
		b.log.Warn(report, "error", err)
	} else if stats.Depth > 0 {
		b.log.Warn(report, "depth", stats.Depth, "age", stats.Age)
	}
}

// graceAfter returns a context that ends d after ctx does.
func graceAfter(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	grace, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(d, cancel) })
	return grace, func() {
		stop()
		cancel()
	}
}

// takeTurn waits for the lease, and relays until something goes wrong or ctx
// ends. It may use grace to finish what it has begun.
func (b *Outbox) takeTurn(ctx, grace context.Context, ours *lease) error {
	conn, err := b.standBy(ctx, ours)
	if err != nil {
		return err
	}
	b.relaying.Store(true)
	defer b.relaying.Store(false)

	turn, end := context.WithCancelCause(ctx)
	var helpers sync.WaitGroup
	helpers.Go(func() { end(keep(turn, ours, conn)) })
	if b.notify {
		helpers.Go(func() { b.listen(turn) })
	}
	end(newRelay(b, conn, ours).run(turn, grace))
	helpers.Wait()

	bounded, cancel := context.WithTimeout(grace, stopTimeout)
	defer cancel()
	if err := ours.release(bounded); err != nil {
		b.log.Debug("the relay's lease is left to run out", "error", err)
	}
	return context.Cause(turn)
}

// standBy returns once this relay has both the broker and the lease.
func (b *Outbox) standBy(ctx context.Context, ours *lease) (*jms.Connection, error) {
	bounded, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	version, err := b.storedVersion(bounded)
	if err != nil {
		return nil, err
	}
	if err := b.checkVersion(version); err != nil {
		return nil, err
	}
	for {
		conn, err := b.factory.Shared(ctx, jms.ForSending)
		if err != nil {
			return nil, err
		}
		if conn.State() == jms.Connected {
			bounded, cancel := context.WithTimeout(ctx, statementTimeout)
			taken, err := ours.take(bounded)
			cancel()
			if taken || err != nil {
				return conn, err
			}
		}
		if !backoff.Sleep(ctx, ours.interval()) {
			return nil, ctx.Err()
		}
	}
}

// keep renews the lease until it is lost. While the broker is away it lets the
// lease run out, since another replica may still reach the broker.
func keep(ctx context.Context, ours *lease, conn *jms.Connection) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-conn.Done():
			// The cause is not wrapped: only the next attempt to connect can tell whether it is final.
			return errors.New("the connection to the broker has ended: " + fmt.Sprint(conn.Err()))
		case <-time.After(ours.interval()):
		}
		if conn.State() != jms.Connected {
			continue
		}
		bounded, cancel := context.WithTimeout(ctx, statementTimeout)
		kept, err := ours.renew(bounded)
		cancel()
		// The relay's own statements report a database that is away.
		if err == nil && !kept {
			return errLeaseLost
		}
	}
}
