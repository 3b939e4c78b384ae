package migrate

import (
	"context"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/testbroker"
)

func ids(messages []*jms.Message) (all []string) {
	for _, m := range messages {
		all = append(all, m.ID)
	}
	return all
}

func setUp(t *testing.T) (from, to *testbroker.Broker, plan Plan, want []string) {
	t.Parallel()
	from, to = testbroker.Start(t), testbroker.Start(t)
	for i := range 10 {
		from.Send(jms.Queue("q"), strconv.Itoa(i))
	}
	plan = Plan{From: Broker{URL: from.URL()}, To: Broker{URL: to.URL()}, Batch: 3, Progress: func(Moved) {}}
	return from, to, plan, ids(from.Peek(jms.Queue("q")))
}

func requireFinished(t *testing.T, from, to *testbroker.Broker, plan Plan, want []string) {
	report, err := Run(t.Context(), plan)
	require.NoError(t, err)
	require.Empty(t, report.Left)
	require.Equal(t, want, ids(to.Peek(jms.Queue("q"))))
	require.Empty(t, from.Peek(jms.Queue("q")))
	require.Empty(t, to.Peek(jms.Queue(ProgressQueue)))
}

// Progress is told of a batch just when both brokers have it.
func TestInterruptionBetweenTheTwoCommits(t *testing.T) {
	from, to, plan, want := setUp(t)
	for _, batch := range []int{3, 2, 4} {
		ctx, interrupt := context.WithCancel(t.Context())
		cut := plan
		cut.Batch, cut.Progress = batch, func(Moved) { interrupt() }
		_, err := Run(ctx, cut)
		interrupt()
		require.ErrorIs(t, err, context.Canceled)
		require.Len(t, from.Peek(jms.Queue("q")), len(want))
		require.NotEmpty(t, to.Peek(jms.Queue("q")))
	}
	requireFinished(t, from, to, plan, want)
}

func TestRefusalAtTheTargetLosesNothing(t *testing.T) {
	from, to, plan, want := setUp(t)
	lift := to.RefuseSends(jms.Queue("q"))
	report, err := Run(t.Context(), plan)
	require.NoError(t, err)
	require.Len(t, report.Left, 1)
	require.Contains(t, report.Left[0].Reason, "at the target")
	require.Equal(t, want, ids(from.Peek(jms.Queue("q"))))
	lift()
	requireFinished(t, from, to, plan, want)
}

func TestUnknownMarkerStopsTheRun(t *testing.T) {
	from, to, plan, want := setUp(t)
	to.Send(jms.Queue(ProgressQueue), `{"version":2}`)
	_, err := Run(t.Context(), plan)
	require.ErrorContains(t, err, "not a marker of version 1")
	require.Equal(t, want, ids(from.Peek(jms.Queue("q"))))
}

func TestAReplayedMessageKeepsItsIdentity(t *testing.T) {
	from, to, plan, want := setUp(t)
	conn, err := from.Factory().Connect(t.Context())
	require.NoError(t, err)
	session, err := conn.NewSession(jms.AutoAcknowledge)
	require.NoError(t, err)
	producer, err := session.NewProducer(t.Context(), jms.Queue("replayed"))
	require.NoError(t, err)
	_, err = producer.Send(t.Context(), from.Peek(jms.Queue("q"))[0].CloneWithID())
	require.NoError(t, err)

	requireFinished(t, from, to, plan, want)
	require.Equal(t, want[0], to.Peek(jms.Queue("q"))[0].OriginalID())
	require.Equal(t, want[0], to.Peek(jms.Queue("replayed"))[0].OriginalID())
}
