// Package crash checks what a real broker process keeps when it is killed, and
// how much memory and disk it takes under a backlog.
package crash

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/jms"
)

const (
	producers = 16
	batch     = 5
	patience  = 3 * time.Minute
)

var (
	queue   = jms.Queue("crash")
	padding = strings.Repeat(" ", 1000)
)

// Broker is a *peer.Broker, or several that act as one.
type Broker interface {
	URL(scheme string) string
	Kill()
	Start()
}

// KillUnderLoad kills and restarts the broker while 16 producers and a consumer
// work on it. No confirmed message may be lost, no uncommitted one delivered, no
// transaction torn, and no message delivered after its consumption was committed.
func KillUnderLoad(t *testing.T, broker Broker, kills int) {
	random, book := rand.New(rand.NewPCG(1, 2)), newLedger()

	for round := range kills {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		var clients sync.WaitGroup
		stopped := make(chan error, producers+1)
		enough := book.after(200 + random.IntN(2000))
		for i := range producers {
			p := &producer{book: book, name: fmt.Sprintf("%d.%d", round, i)}
			work := []func(context.Context, *jms.Connection) error{p.sendEach, p.sendAsync, p.transact}[i%3]
			conn := connect(t, broker)
			clients.Go(func() { stopped <- errors.Join(work(ctx, conn), conn.Close()) })
		}
		conn := connect(t, broker)
		clients.Go(func() { stopped <- errors.Join(consume(ctx, conn, book, ""), conn.Close()) })

		var err error
		select {
		case <-enough:
			broker.Kill()
		case err = <-stopped:
			cancel()
		}
		clients.Wait()
		require.NoError(t, err, "a client failed before the kill")
		require.NoError(t, ctx.Err(), "the clients did not notice the kill")
		cancel()
		broker.Start()
	}

	ctx, cancel := book.whileProgressing(t.Context(), patience)
	defer cancel()
	conn := connect(t, broker)
	last, err := newProducer(ctx, conn, jms.AutoAcknowledge)
	require.NoError(t, err)
	_, err = last.Send(ctx, jms.NewTextMessage("end"))
	require.NoError(t, err)
	require.NoError(t, errors.Join(consume(ctx, conn, book, "end"), context.Cause(ctx)))
	// A message that was in flight at many kills may be set aside, which is no loss.
	for m, err := range conn.Browse(ctx, jms.DeadLetterQueue) {
		require.NoError(t, err)
		book.consumed([]string{nameOf(m)}, true)
	}
	book.check(t)
}

func connect(t *testing.T, broker Broker) *jms.Connection {
	factory, err := jms.NewConnectionFactory(broker.URL("tcp"), jms.Reconnect(false), jms.Logger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	t.Cleanup(func() { factory.Close() })
	conn, err := factory.Connect(t.Context())
	require.NoError(t, err)
	return conn
}

func nameOf(m *jms.Message) string { return strings.TrimSpace(m.Body.String()) }

// consume commits a batch at a time, until it fails or meets the message named end.
func consume(ctx context.Context, conn *jms.Connection, book *ledger, end string) error {
	session, err := conn.NewSession(jms.Transacted)
	if err != nil {
		return err
	}
	consumer, err := session.NewConsumer(ctx, queue)
	if err != nil {
		return err
	}
	for done := false; !done; {
		var names []string
		for len(names) < batch && !done {
			m, err := consumer.Receive(ctx)
			if err != nil {
				return err
			}
			done = nameOf(m) == end
			if !done {
				book.delivered(nameOf(m))
				names = append(names, nameOf(m))
			}
		}
		err := session.Commit(ctx)
		book.consumed(names, err == nil)
		if err != nil {
			return err
		}
	}
	return nil
}

// A producer sends, in one of three ways, until it fails.
type producer struct {
	book *ledger
	name string
	sent int
}

type sender struct {
	*jms.Producer
	session *jms.Session
}

func newProducer(ctx context.Context, conn *jms.Connection, mode jms.AckMode) (s sender, err error) {
	s.session, err = conn.NewSession(mode)
	if err == nil {
		s.Producer, err = s.session.NewProducer(ctx, queue, jms.MaxInFlight(50, 1<<20))
	}
	return s, err
}

func (p *producer) next() (name string, m *jms.Message) {
	p.sent++
	name = fmt.Sprintf("%s.%d", p.name, p.sent)
	return name, jms.NewTextMessage(name + padding)
}

func (p *producer) sendEach(ctx context.Context, conn *jms.Connection) error {
	s, err := newProducer(ctx, conn, jms.AutoAcknowledge)
	for err == nil {
		name, m := p.next()
		p.book.offered(name)
		_, err = s.Send(ctx, m)
		if err == nil {
			p.book.confirmed(name)
		}
	}
	return err
}

func (p *producer) sendAsync(ctx context.Context, conn *jms.Connection) error {
	s, err := newProducer(ctx, conn, jms.AutoAcknowledge)
	for err == nil {
		name, m := p.next()
		p.book.offered(name)
		err = s.SendAsync(ctx, m, func(_ jms.SendResult, err error) {
			if err == nil {
				p.book.confirmed(name)
			}
		})
	}
	return err
}

// transact rolls every third transaction back.
func (p *producer) transact(ctx context.Context, conn *jms.Connection) error {
	s, err := newProducer(ctx, conn, jms.Transacted)
	for n := 1; err == nil; n++ {
		var names []string
		for range batch {
			name, m := p.next()
			if _, err := s.Send(ctx, m); err != nil {
				return err
			}
			names = append(names, name)
		}
		if n%3 == 0 {
			err = s.session.Rollback(ctx)
			continue
		}
		p.book.offered(names...)
		err = s.session.Commit(ctx)
		if err == nil {
			p.book.confirmed(names...)
		}
	}
	return err
}
