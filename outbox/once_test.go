package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/outbox"
	"github.com/petrel/petrel/template"
	"github.com/petrel/petrel/testbroker"
)

// withID is what a resend looks like on a broker that does not drop duplicates.
func withID(id, text string) *jms.Message {
	return (&jms.Message{ID: id, Body: jms.Text(text)}).CloneWithID()
}

func TestOnceCommitsOnceWhenReplicasRace(t *testing.T) {
	s := start(t)
	for range 2 {
		s.broker.Listen(orders, outbox.Once(newService(t, s.db, s.broker).Outbox, charge), container.Concurrency("2-2"))
	}
	for i := range 20 {
		s.broker.Send(orders, withID(fmt.Sprint("id", i/4), `{"id":"A"}`))
	}
	s.broker.WaitUntilHandled(orders)
	assert.Equal(t, 5, s.count("charges"))
}

func TestAFailedTryLeavesNoEffectRecordOrSend(t *testing.T) {
	s := start(t)
	tmpl, err := template.New(s.broker.Factory())
	require.NoError(t, err)
	var tries atomic.Int32
	s.broker.Listen(orders, outbox.Once(s.Outbox, func(ctx context.Context, tx *sql.Tx, o Order) error {
		try := tries.Add(1)
		_, sendErr := tmpl.Send(ctx, events, fmt.Sprint("send ", try))
		_, batchErr := template.SendBatch(ctx, tmpl, events, []string{fmt.Sprint("batch ", try)})
		assert.NoError(t, errors.Join(sendErr, batchErr, charge(ctx, tx, o), container.DeliveryFrom(ctx).Reply(ctx, fmt.Sprint("reply ", try))))
		switch try {
		case 1:
			return errors.New("no")
		case 2:
			panic("no")
		}
		return nil
	}))
	s.broker.Send(orders, Order{ID: "A-1"}, template.ReplyTo(events))
	s.broker.Advance(time.Minute)
	s.broker.WaitUntilHandled(orders)
	assert.Empty(t, s.broker.Peek(events), "they wait in the outbox")

	s.relay()
	s.waitForDepth(0)

	assert.Equal(t, 1, s.count("charges"))
	assert.Equal(t, []string{"send 3", "batch 3", "reply 3"}, testbroker.Peek[string](s.broker, events))
}

func TestAReplayedDeadLetterIsChargedOnce(t *testing.T) {
	s := start(t)
	var failed atomic.Bool
	failAfterTheCommit := func(next container.Handler) container.Handler {
		return container.HandlerFunc(func(ctx context.Context, d *container.Delivery) error {
			if err := next.Handle(ctx, d); err != nil || failed.Swap(true) {
				return err
			}
			return container.Permanent(errors.New("the commit's answer was lost"))
		})
	}
	s.broker.Listen(orders, outbox.Once(s.Outbox, charge), container.Use(failAfterTheCommit))
	s.relay()
	s.commit(orders, Order{ID: "A-1"})
	s.broker.WaitFor("a dead letter", func() bool { return len(s.broker.Peek(jms.DeadLetterQueue)) == 1 })
	conn, err := s.broker.Factory().Connect(t.Context())
	require.NoError(t, err)

	moved, err := conn.ReplayDeadLetters(t.Context(), jms.DeadLetterQueue)

	require.NoError(t, err)
	s.broker.WaitUntilHandled(orders)
	assert.Equal(t, 1, moved)
	assert.Equal(t, 1, s.count("charges"))
}

func TestAKeyReplacesTheID(t *testing.T) {
	s := start(t)
	byNumber := func(o Order) string { return o.ID }
	s.broker.Listen(orders, outbox.Once(s.Outbox, charge, outbox.Key("charge", byNumber)))
	s.broker.Listen(events, outbox.Once(s.Outbox, charge, outbox.Key("ship", byNumber)))
	for _, id := range []string{"A-1", "A-1", "a-1", "", ""} {
		s.broker.Send(orders, Order{ID: id})
	}
	s.broker.Send(events, Order{ID: "A-1"})
	s.broker.WaitUntilHandled(orders, events)
	assert.Equal(t, 5, s.count("charges"))
}

func TestEachQueueAndSubscriptionHasItsOwnEffect(t *testing.T) {
	s := start(t)
	topic := jms.VirtualTopic("placed")
	s.broker.Listen(jms.VirtualTopicQueue("billing", "placed"), outbox.Once(s.Outbox, charge))
	s.broker.Listen(jms.VirtualTopicQueue("shipping", "placed"), outbox.Once(s.Outbox, charge))
	s.broker.Listen(topic, outbox.Once(s.Outbox, charge), container.ClientID("a"), container.Durable("audit"))
	s.broker.Listen(topic, outbox.Once(s.Outbox, charge), container.ClientID("b"), container.Durable("audit"))
	s.broker.Listen(topic, outbox.Once(s.Outbox, charge))
	s.broker.Listen(topic, outbox.Once(s.Outbox, func(ctx context.Context, tx *sql.Tx, o Order) error { return charge(ctx, tx, o) }))
	for range 2 {
		s.broker.Send(topic, withID("one", `{"id":"A-1"}`))
	}
	s.broker.Settle()
	assert.Equal(t, 6, s.count("charges"))
}

func TestASeriesIsRefusedBeforeItIsWritten(t *testing.T) {
	s := start(t)
	tx := s.begin()
	for _, series := range []template.SendOption{
		template.With(jms.Repeat(time.Hour, 2)), template.With(jms.Repeat(time.Hour, 0)), template.With(jms.Cron("0 4 * * *")),
		template.Property("AMQ_SCHEDULED_REPEAT", 2), template.Property("AMQ_SCHEDULED_CRON", "0 4 * * *"),
	} {
		require.ErrorIs(t, s.Send(t.Context(), tx, orders, Order{ID: "rent"}, series), jms.ErrUnsupported)
	}
	require.NoError(t, tx.Commit())
	assert.Zero(t, s.stats().Depth)
}

func TestEachDeliveryOfARepeatingMessageIsHandled(t *testing.T) {
	s := start(t)
	s.broker.Listen(orders, outbox.Once(s.Outbox, charge))
	s.broker.Send(orders, Order{ID: "rent"}, template.With(jms.Repeat(time.Hour, 2)))
	s.broker.Advance(4 * time.Hour)
	assert.Equal(t, 3, s.count("charges"))
}

func TestOldRecordsAreDeleted(t *testing.T) {
	s := start(t, outbox.Retention(time.Hour))
	s.broker.Listen(orders, outbox.Once(s.Outbox, charge))
	s.broker.Send(orders, Order{ID: "old"})
	s.broker.Advance(40 * time.Minute)
	s.broker.Send(orders, Order{ID: "young"})
	s.broker.Advance(40 * time.Minute)
	s.broker.Send(orders, Order{ID: "new"})
	s.broker.WaitUntilHandled(orders)
	assert.Equal(t, 2, s.count("petrel_inbox"), "a handler cleans up")

	_, err := s.db.Exec("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1200) INSERT INTO petrel_inbox SELECT randomblob(32), i FROM n")
	require.NoError(t, err)
	s.broker.Advance(2 * time.Minute)
	s.relay()
	s.broker.WaitFor("the relay to clean up", func() bool { return s.count("petrel_inbox") == 2 })
}

func TestAnOutageOfTheDatabaseUsesUpNoRetries(t *testing.T) {
	s := start(t)
	var begins atomic.Int32
	begin := func(ctx context.Context) (pgxLike, error) {
		if begins.Add(1) < 4 {
			return pgxLike{}, errors.New("connection refused")
		}
		tx, err := s.db.BeginTx(ctx, nil)
		return pgxLike{tx}, err
	}
	handler := outbox.OncePgx(s.Outbox, begin, func(ctx context.Context, tx pgxLike, o Order) error { return charge(ctx, tx.tx, o) })
	s.broker.Listen(orders, handler, container.Redelivery(jms.RedeliveryPolicy{}))
	s.broker.Send(orders, Order{ID: "A-1"})
	s.broker.WaitUntilHandled(orders)
	assert.Equal(t, 1, s.count("charges"))
}

// pgxLike gives a SQLite transaction the methods of a pgx.Tx.
type pgxLike struct{ tx *sql.Tx }

type rowCount int64

func (n rowCount) RowsAffected() int64 { return int64(n) }

func (p pgxLike) Commit(context.Context) error   { return p.tx.Commit() }
func (p pgxLike) Rollback(context.Context) error { return p.tx.Rollback() }

func (p pgxLike) Exec(ctx context.Context, statement string, args ...any) (rowCount, error) {
	result, err := p.tx.ExecContext(ctx, statement, args...)
	if err != nil {
		return 0, err
	}
	n, err := result.RowsAffected()
	return rowCount(n), err
}

func TestOnceWithNoFunctionIsRefusedAtOnce(t *testing.T) {
	s := start(t)
	_, err := container.New(s.broker.Factory(), orders, outbox.Once[Order](s.Outbox, nil))
	assert.ErrorContains(t, err, "the handler is nil")
}
