package outbox_test

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/petrel/petrel/jms"
	_ "github.com/petrel/petrel/jms/amqp"
	_ "github.com/petrel/petrel/jms/mqtt"
	_ "github.com/petrel/petrel/jms/stomp"
	"github.com/petrel/petrel/outbox"
	"github.com/petrel/petrel/telemetry"
	"github.com/petrel/petrel/template"
	"github.com/petrel/petrel/testbroker"
)

func TestAMessageLeavesOnlyIfItsTransactionCommits(t *testing.T) {
	s := start(t)
	s.relay()
	tx := s.begin()
	require.NoError(t, s.Send(t.Context(), tx, orders, "rolled back"))
	require.NoError(t, tx.Rollback())
	s.commit(orders, "committed")

	s.waitForDepth(0)

	assert.Equal(t, []string{"committed"}, testbroker.Peek[string](s.broker, orders))
	assert.Error(t, s.Send(t.Context(), tx, orders, "too late"))
}

func TestAMessageArrivesAsATemplateWouldSendIt(t *testing.T) {
	s := start(t)
	s.relay()
	opts := []template.SendOption{
		template.Group("ann"), template.Type("placed"), template.CorrelationID("c-1"), template.ReplyTo(jms.Topic("answers")),
		template.Priority(0), template.Persistent(false), template.With(jms.Compress(true)),
		template.Property("small", int8(1)), template.Property("large", int64(1)<<60), template.Property("name", "Zoë\x00🐦"),
	}
	for _, v := range []any{
		Order{"A-1", "ann"}, "", []byte{0, 255}, &jms.Message{}, &jms.Message{Body: jms.Object([]byte{0xac, 0xed})},
		jms.NewMapMessage(map[string]any{"char": jms.Char('x'), "list": []any{int32(1), 2.5}}),
		&jms.Message{Body: jms.Stream("a", true, []byte{1})},
	} {
		s.broker.Send(events, v, opts...)
		s.commit(orders, v, opts...)

		want, got := s.broker.Receive(events), s.broker.Receive(orders)

		assert.Subset(t, got.Properties, want.Properties)
		describe := func(m *jms.Message) []any {
			return []any{m.Body, m.ContentType, m.GroupID, m.Type, m.CorrelationID, m.ReplyTo, m.Priority, m.Persistent, m.Expiration}
		}
		assert.Equal(t, describe(want), describe(got))
	}
}

func TestSendRefusesWhatAProducerWould(t *testing.T) {
	s := start(t)
	tx := s.begin()
	assert.ErrorIs(t, s.Send(t.Context(), tx, orders, "x", template.Priority(10)), jms.ErrInvalidOption)
	assert.ErrorIs(t, s.Send(t.Context(), tx, orders, "x", template.Property("p", struct{}{})), jms.ErrInvalidMessage)
	assert.ErrorIs(t, s.Send(t.Context(), tx, jms.Queue(""), "x"), jms.ErrInvalidDestination)
	assert.ErrorContains(t, s.Send(t.Context(), nil, orders, "x"), "transaction is nil")
	require.NoError(t, tx.Commit())
	assert.Zero(t, s.stats().Depth)
}

func TestNewRefusesBadOptions(t *testing.T) {
	s := start(t)
	other, err := template.New(s.broker.Factory(jms.Priority(1)))
	require.NoError(t, err)
	for _, opt := range []outbox.Option{
		outbox.TablePrefix("x; DROP TABLE charges"), outbox.UseDialect("oracle"), outbox.Lease(0), outbox.Retention(-1), outbox.Template(other),
	} {
		_, err := outbox.New(s.db, s.broker.Factory(), opt)
		assert.ErrorIs(t, err, jms.ErrInvalidOption)
	}
}

func TestDelayAndTimeToLiveCountFromTheSend(t *testing.T) {
	s := start(t)
	sentAt := s.broker.Now()
	s.commit(orders, "later", template.Delay(time.Hour))
	s.commit(events, "brief", template.TimeToLive(2*time.Hour))
	s.broker.Advance(40 * time.Minute)
	assert.EqualValues(t, 2, s.stats().Depth)
	assert.InDelta(t, 40, s.stats().Age.Minutes(), 1)

	s.relay()
	s.waitForDepth(0)

	assert.Zero(t, s.stats().Age)
	assert.WithinDuration(t, sentAt.Add(2*time.Hour), s.broker.Receive(events).Expiration, time.Minute)
	assert.Empty(t, s.broker.Peek(orders))
	s.broker.Advance(21 * time.Minute)
	assert.Len(t, s.broker.Peek(orders), 1)
}

func TestTheTraceGoesOn(t *testing.T) {
	t.Parallel()
	b, tracers := testbroker.Start(t), sdktrace.NewTracerProvider()
	tel, err := telemetry.New(telemetry.TracerProvider(tracers))
	require.NoError(t, err)
	tmpl, err := template.New(b.Factory(), tel.TemplateOptions()...)
	require.NoError(t, err)
	s := newService(t, openDatabase(t), b, outbox.Template(tmpl))
	ctx, span := tracers.Tracer("shop").Start(t.Context(), "place an order")
	tx := s.begin()
	require.NoError(t, s.Send(ctx, tx, orders, "x"))
	require.NoError(t, tx.Commit())

	s.relay()

	assert.Contains(t, b.Receive(orders).Properties["traceparent"], span.SpanContext().TraceID().String())
}

func TestGroupsKeepTheirOrderWithThreeRelaysAndAFailingBroker(t *testing.T) {
	s := start(t)
	want := map[string][]string{}
	tx := s.begin()
	for i := range 600 {
		o := Order{fmt.Sprint(i), fmt.Sprint("customer", i%7)}
		want[o.Customer] = append(want[o.Customer], o.ID)
		require.NoError(t, s.Send(t.Context(), tx, orders, o, template.Group(o.Customer)))
	}
	require.NoError(t, tx.Commit())
	s.broker.LoseConfirmation(orders)
	for range 3 {
		// So short a lease has them take it from each other all the time.
		newService(t, s.db, s.broker, outbox.Lease(time.Millisecond)).relay()
	}
	s.broker.WaitFor("some to be sent", func() bool { return s.stats().Depth < 600 })
	s.broker.Restart()
	s.waitForDepth(0)

	got, seen := map[string][]string{}, map[Order]bool{}
	for _, o := range testbroker.Peek[Order](s.broker, orders) {
		if !seen[o] {
			seen[o], got[o.Customer] = true, append(got[o.Customer], o.ID)
		}
	}
	assert.Equal(t, want, got)
}

func TestAStandbyTakesOver(t *testing.T) {
	first := start(t)
	_, err := first.db.Exec("UPDATE petrel_outbox_state SET relay = 'one that died'")
	require.NoError(t, err)
	stop := first.relay()
	first.broker.WaitFor("the lease to run out", func() bool { return first.stats().Relaying })
	second := newService(t, first.db, first.broker)
	second.relay()

	stop()
	first.commit(orders, "x")

	assert.Equal(t, "x", testbroker.Receive[string](first.broker, orders))
	assert.True(t, second.stats().Relaying)
	assert.False(t, first.stats().Relaying)
}

func TestAResendHasTheSameIdentityAndKey(t *testing.T) {
	s := start(t)
	s.commit(orders, "x")
	var id string
	require.NoError(t, s.db.QueryRow("SELECT id FROM petrel_outbox").Scan(&id))
	// This is what a relay leaves that dies between a send and its delete.
	_, err := s.db.Exec("INSERT INTO petrel_outbox (id, destination, created_at, message) SELECT id, destination, created_at, message FROM petrel_outbox")
	require.NoError(t, err)

	s.relay()
	s.waitForDepth(0)

	arrived := s.broker.Peek(orders)
	require.Len(t, arrived, 1)
	assert.Equal(t, id, arrived[0].OriginalID())
}

func TestARefusedMessageIsSetAsideAndReported(t *testing.T) {
	reports := make(chan outbox.Refusal, 2)
	s := start(t, outbox.OnRefused(func(r outbox.Refusal) { reports <- r }))
	lift := s.broker.RefuseSends(events)
	s.commit(events, "retried")
	s.commit(events, "discarded")
	s.commit(orders, "fine")
	s.relay()

	retried, discarded := <-reports, <-reports

	assert.Equal(t, "fine", testbroker.Receive[string](s.broker, orders))
	assert.Equal(t, "queue://events", retried.Destination)
	assert.Contains(t, retried.Cause, "told to refuse")
	listed, err := s.Refused(t.Context(), 10)
	require.NoError(t, err)
	assert.ElementsMatch(t, []outbox.Refusal{retried, discarded}, listed)
	assert.EqualValues(t, 2, s.stats().Refused)

	lift()
	require.NoError(t, s.Discard(t.Context(), discarded.ID))
	require.NoError(t, s.Retry(t.Context(), retried.ID))
	assert.Equal(t, retried.ID, s.broker.Receive(events).OriginalID())
	assert.ErrorIs(t, s.Retry(t.Context(), discarded.ID), outbox.ErrNotRefused)
	assert.Zero(t, s.stats().Refused)
}

func TestAReplyToARequesterThatHasGoneIsDropped(t *testing.T) {
	s := start(t)
	requester, err := s.broker.Factory().Connect(t.Context())
	require.NoError(t, err)
	replies, err := requester.NewTemporaryQueue(t.Context())
	require.NoError(t, err)
	s.commit(replies, "too late")
	require.NoError(t, requester.DeleteDestination(t.Context(), replies))

	s.relay()
	s.waitForDepth(0)

	assert.Zero(t, s.stats().Refused)
}

func TestOtherProtocols(t *testing.T) {
	t.Parallel()
	for _, protocol := range []testbroker.Protocol{testbroker.STOMP, testbroker.AMQP} {
		s := newService(t, openDatabase(t), testbroker.Start(t, testbroker.Over(protocol)))
		s.broker.Listen(orders, outbox.Once(s.Outbox, charge))
		s.commit(orders, Order{ID: "A-1"}, template.Group("ann"))
		var id string
		require.NoError(t, s.db.QueryRow("SELECT id FROM petrel_outbox").Scan(&id))
		s.relay()
		s.waitForDepth(0)
		s.broker.WaitUntilHandled(orders)
		assert.Equal(t, 1, s.count("charges"), protocol)

		s.broker.Send(orders, withID(id, `{"id":"A-1"}`))
		s.broker.WaitUntilHandled(orders)
		assert.Equal(t, 1, s.count("charges"), protocol)
	}
	_, err := outbox.New(openDatabase(t), testbroker.Start(t, testbroker.Over(testbroker.MQTT)).Factory())
	assert.ErrorIs(t, err, jms.ErrUnsupported)
}

func TestARowThatCannotBeReadIsSetAside(t *testing.T) {
	s := start(t)
	_, err := s.db.Exec(`INSERT INTO petrel_outbox (id, destination, created_at, message)
		VALUES ('a', 'queue://orders', 1, x'02'), ('b', 'queue://orders', 2, x'01ff'), ('c', 'queue://orders', 3, x'')`)
	require.NoError(t, err)
	s.commit(orders, "fine")
	s.relay()
	s.waitForDepth(0)

	refused, err := s.Refused(t.Context(), 10)
	require.NoError(t, err)
	require.Len(t, refused, 3)
	assert.Contains(t, refused[0].Cause, "not of format 1")
	assert.Contains(t, refused[1].Cause, "damaged")
	assert.Equal(t, []string{"fine"}, testbroker.Peek[string](s.broker, orders))
}

func TestABlockedDestinationHoldsUpNoOther(t *testing.T) {
	s := start(t)
	release := s.broker.HoldSends(events)
	tx := s.begin()
	for range 600 { // more than a batch
		require.NoError(t, s.Send(t.Context(), tx, events, "held", template.Group("one")))
	}
	require.NoError(t, s.Send(t.Context(), tx, orders, "free"))
	require.NoError(t, tx.Commit())
	s.relay()

	s.waitForDepth(600)
	release()

	s.waitForDepth(0)
	assert.Len(t, s.broker.Peek(events), 600)
}

func TestRunNamesTablesThatItCannotUse(t *testing.T) {
	s := start(t)
	missing, err := outbox.New(s.db, s.broker.Factory(), outbox.TablePrefix("other_"))
	require.NoError(t, err)
	assert.ErrorContains(t, missing.Run(t.Context()), "call CreateTables")

	_, err = s.db.Exec("UPDATE petrel_outbox_state SET version = 2")
	require.NoError(t, err)
	assert.ErrorIs(t, s.Run(t.Context()), outbox.ErrSchema)
	assert.ErrorContains(t, s.CreateTables(t.Context()), "version 2")
}

func TestAStoppingRelaySendsWhatWasJustCommitted(t *testing.T) {
	s := start(t)
	relay := newService(t, s.db, s.broker, outbox.PollInterval(time.Hour))
	s.commit(orders, "first")
	stop := relay.relay()
	s.waitForDepth(0)
	s.commit(orders, "last")

	stop()

	assert.Equal(t, []string{"first", "last"}, testbroker.Peek[string](s.broker, orders))
}

func TestRunEndsWithItsContextWhileTheBrokerIsAway(t *testing.T) {
	s := start(t)
	s.broker.Stop()
	s.commit(orders, "x")
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()

	require.NoError(t, s.Run(ctx))

	assert.EqualValues(t, 1, s.stats().Depth)
}

// The fixture is never rewritten. It holds one unsent row, and the record of a handled message.
func TestTablesOfVersion1AreStillRead(t *testing.T) {
	t.Parallel()
	dump, err := os.ReadFile("testdata/version1.sql")
	require.NoError(t, err)
	db := openDatabase(t)
	_, err = db.Exec(string(dump))
	require.NoError(t, err)
	s := newService(t, db, testbroker.Start(t), outbox.Retention(200*365*24*time.Hour))
	s.relay()

	m := s.broker.Receive(events)

	assert.Equal(t, "outbox:FIXTURE", m.OriginalID())
	assert.Equal(t, `{"id":"A-1","customer":"ann"}`, m.Body.String())
	assert.Equal(t, []any{"ann", "placed", "c-1", jms.Topic("answers"), 7, true, int64(42)},
		[]any{m.GroupID, m.Type, m.CorrelationID, m.ReplyTo, m.Priority, m.Persistent, m.Properties["cents"]})

	s.broker.Listen(orders, outbox.Once(s.Outbox, charge))
	s.broker.Send(orders, withID("outbox:HANDLED", `{"id":"A-0"}`))
	s.broker.WaitUntilHandled(orders)
	assert.Zero(t, s.count("charges"))
}
