package soak

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
	_ "github.com/petrel/petrel/jms/amqp"
	_ "github.com/petrel/petrel/jms/mqtt"
	_ "github.com/petrel/petrel/jms/stomp"
)

// patience bounds one connection's work, so that a hang is reported.
const patience = time.Minute

var schemes = []string{"tcp", "amqp", "stomp", "mqtt"}

// A flow is one producer and one consumer. A topic's consumer is durable.
type flow struct {
	name, from, to string
	topic          bool
	// transacted sends in threes, and rolls every third transaction back.
	transacted bool
	// relayed has a transacted session move each message to a second queue.
	relayed  bool
	options  []jms.SendOption
	interval time.Duration
}

func (f flow) destination(suffix string) jms.Destination {
	if f.topic {
		return jms.Topic("soak." + f.name)
	}
	return jms.Queue("soak." + f.name + suffix)
}

type clients struct {
	book      *ledger
	factories map[string]*jms.ConnectionFactory
}

func newClients(t *testing.T, broker *peer.Broker) *clients {
	c := &clients{book: newLedger(), factories: map[string]*jms.ConnectionFactory{}}
	for _, scheme := range schemes {
		factory, err := jms.NewConnectionFactory(broker.URL(scheme), jms.Reconnect(false), jms.Logger(slog.New(slog.DiscardHandler)))
		require.NoError(t, err)
		t.Cleanup(func() { factory.Close() })
		c.factories[scheme] = factory
	}
	return c
}

// work is what a client does on one connection, until life ends.
type work func(ctx, life context.Context, conn *jms.Connection) error

// churn does the work on one short-lived connection after another.
func (c *clients) churn(stop context.Context, name, scheme string, do work) {
	for stop.Err() == nil {
		epoch := c.book.currentEpoch()
		life, cancel := context.WithTimeout(stop, time.Second+rand.N(3*time.Second))
		if err := c.once(life, name, scheme, do); err != nil {
			c.book.failed(name, epoch, err)
			pause(life, 200*time.Millisecond)
		}
		cancel()
	}
}

func (c *clients) once(life context.Context, name, scheme string, do work) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := c.factories[scheme].Connect(ctx, jms.ClientID(name))
	if err != nil {
		return err
	}
	return errors.Join(do(ctx, life, conn), conn.Close())
}

// pause reports whether life outlasted the wait.
func pause(life context.Context, wait time.Duration) bool {
	select {
	case <-life.Done():
		return false
	case <-time.After(wait):
		return true
	}
}

func (c *clients) produce(f flow) work {
	return func(ctx, life context.Context, conn *jms.Connection) error {
		mode := jms.AutoAcknowledge
		if f.transacted {
			mode = jms.Transacted
		}
		session, err := conn.NewSession(mode)
		if err != nil {
			return err
		}
		producer, err := session.NewProducer(ctx, f.destination(""))
		for n := 1; err == nil; n++ {
			if f.transacted {
				err = c.transact(ctx, f, session, producer, n%3 != 0)
			} else {
				m := c.book.draft(f.name)
				err = c.book.offer(func() error { _, err := producer.Send(ctx, m, f.options...); return err }, m)
			}
			if !pause(life, f.interval) {
				break
			}
		}
		return err
	}
}

func (c *clients) transact(ctx context.Context, f flow, session *jms.Session, producer *jms.Producer, commit bool) error {
	batch := []*jms.Message{c.book.draft(f.name), c.book.draft(f.name), c.book.draft(f.name)}
	for _, m := range batch {
		if _, err := producer.Send(ctx, m, f.options...); err != nil {
			return err
		}
	}
	if !commit {
		return session.Rollback(ctx)
	}
	return c.book.offer(func() error { return session.Commit(ctx) }, batch...)
}

func (c *clients) consume(f flow) work {
	return func(ctx, life context.Context, conn *jms.Connection) error {
		session, err := conn.NewSession(jms.IndividualAcknowledge)
		if err != nil {
			return err
		}
		source, options := f.destination(""), []jms.ConsumerOption{}
		if f.relayed {
			source = f.destination(".relayed")
		}
		if f.topic {
			options = append(options, jms.Durable("soak"))
		}
		consumer, err := session.NewConsumer(ctx, source, options...)
		if err != nil {
			return err
		}
		return each(life, consumer, func(m *jms.Message) error {
			c.book.receive(f.name, m)
			return m.Acknowledge()
		})
	}
}

func relay(f flow) work {
	return func(ctx, life context.Context, conn *jms.Connection) error {
		session, err := conn.NewSession(jms.Transacted)
		if err != nil {
			return err
		}
		consumer, err := session.NewConsumer(ctx, f.destination(""), jms.Selector("JMSPriority = 4"))
		if err != nil {
			return err
		}
		producer, err := session.NewProducer(ctx, f.destination(".relayed"))
		if err != nil {
			return err
		}
		return each(life, consumer, func(m *jms.Message) error {
			if _, err := producer.Send(ctx, m); err != nil {
				return err
			}
			return session.Commit(ctx)
		})
	}
}

func each(life context.Context, consumer *jms.Consumer, handle func(*jms.Message) error) error {
	for life.Err() == nil {
		m, err := consumer.Receive(life)
		if err == nil {
			err = handle(m)
		} else if life.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// litter leaves behind what the broker must clear away by itself: a temporary
// queue with messages in it, an open transaction and messages that will expire.
func litter(ctx, life context.Context, conn *jms.Connection) error {
	temporary, err := conn.NewTemporaryQueue(ctx)
	if err != nil {
		return err
	}
	for _, mode := range []jms.AckMode{jms.AutoAcknowledge, jms.Transacted} {
		session, err := conn.NewSession(mode)
		if err != nil {
			return err
		}
		for _, to := range []jms.Destination{temporary, jms.Queue("soak.expiring")} {
			producer, err := session.NewProducer(ctx, to, jms.Persistent(false), jms.TimeToLive(time.Second))
			for i := 0; i < 10 && err == nil; i++ {
				_, err = producer.Send(ctx, jms.NewTextMessage(padding))
			}
			if err != nil {
				return err
			}
		}
	}
	pause(life, 250*time.Millisecond)
	return nil
}
