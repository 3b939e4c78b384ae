package migrate

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/internal/wellknown"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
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
	plan = Plan{From: Broker{URL: from.URL()}, To: Broker{URL: to.URL()}, Batch: 3, Progress: func(Count) {}}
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
		cut.Batch, cut.Progress = batch, func(Count) { interrupt() }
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

func subscribe(t *testing.T, b *testbroker.Broker, name string, options ...jms.ConsumerOption) (*jms.Connection, *jms.Consumer) {
	conn, err := b.Factory(jms.ClientID(name)).Connect(t.Context())
	require.NoError(t, err)
	session, err := conn.NewSession(jms.AutoAcknowledge)
	require.NoError(t, err)
	consumer, err := session.NewConsumer(t.Context(), jms.Topic("news.>"), append(options, jms.Durable("sub"))...)
	require.NoError(t, err)
	return conn, consumer
}

func subscribeAndLeave(t *testing.T, b *testbroker.Broker, name string, options ...jms.ConsumerOption) {
	conn, _ := subscribe(t, b, name, options...)
	require.NoError(t, conn.Close())
}

// backlogOf takes all that a subscription holds.
func backlogOf(t *testing.T, b *testbroker.Broker, name string, options ...jms.ConsumerOption) (all []string) {
	conn, consumer := subscribe(t, b, name, options...)
	defer conn.Close()
	end := b.Send(jms.Topic("news.end"), "end", template.Property("n", 99))
	for {
		m, err := consumer.Receive(t.Context())
		require.NoError(t, err)
		if m.ID == end.MessageID {
			return all
		}
		if m.Destination != jms.Topic("news.end") {
			all = append(all, m.ID)
		}
	}
}

func TestEachSubscriptionGetsItsOwnBacklogOnce(t *testing.T) {
	from, to, plan, want := setUp(t)
	high := jms.Selector("n >= 5")
	subscribeAndLeave(t, to, "bystander")
	subscribeAndLeave(t, from, "all")
	subscribeAndLeave(t, from, "high", high)
	var sent []string
	for n := range 8 {
		sent = append(sent, from.Send(jms.Topic("news.eu"), "text", template.Property("n", n)).MessageID)
	}
	subscribeAndLeave(t, from, "idle")

	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	cut := plan
	cut.Progress = func(c Count) {
		if c.Name == "all:sub" && c.Messages > 0 {
			interrupt()
		}
	}
	_, err := Run(ctx, cut)
	require.ErrorIs(t, err, context.Canceled)
	require.EventuallyWithT(t, func(c *assert.CollectT) { // until the source has noticed that the subscriber's stand-in is gone
		report, err := Run(t.Context(), plan)
		require.NoError(c, err)
		require.Empty(c, report.Left)
		require.Len(c, report.Subscriptions, 3)
	}, time.Minute, time.Millisecond)
	requireFinished(t, from, to, plan, want)

	later := to.Send(jms.Topic("news.us"), "text", template.Property("n", 0)).MessageID
	require.Equal(t, append(sent[:8:8], later), backlogOf(t, to, "all"))
	require.Equal(t, sent[5:], backlogOf(t, to, "high", high))
	require.Equal(t, []string{later}, backlogOf(t, to, "idle"))
	require.Equal(t, []string{later}, backlogOf(t, to, "bystander"))
	require.Empty(t, backlogOf(t, from, "all"))
}

func TestASubscriptionThatIsInUseOrDiffersStays(t *testing.T) {
	from, to, plan, _ := setUp(t)
	subscribe(t, from, "busy")
	subscribeAndLeave(t, from, "changed")
	subscribeAndLeave(t, to, "changed", jms.Selector("n > 0"))
	old, current := from.Send(jms.Topic("news.eu"), "old"), to.Send(jms.Topic("news.eu"), "new", template.Property("n", 1))
	report, err := Run(t.Context(), plan)
	require.NoError(t, err)
	require.Len(t, report.Left, 2)
	require.Contains(t, report.Left[0].Reason, "its client is connected")
	require.Contains(t, report.Left[1].Reason, "differs")
	require.Equal(t, []string{old.MessageID}, backlogOf(t, from, "changed"))
	require.Equal(t, []string{current.MessageID}, backlogOf(t, to, "changed", jms.Selector("n > 0")))
}

func TestALinksOwnSubscriptionIsNotCopied(t *testing.T) {
	from, _, plan, _ := setUp(t)
	conn, err := from.Factory(jms.ClientID("link")).Connect(t.Context())
	require.NoError(t, err)
	session, err := conn.NewSession(jms.AutoAcknowledge)
	require.NoError(t, err)
	for _, topic := range []string{"drained", "pending"} {
		_, err = session.NewConsumer(t.Context(), jms.Topic(topic), jms.Durable("NC-DS_old_"+topic))
		require.NoError(t, err)
	}
	require.NoError(t, conn.Close())
	from.Send(jms.Topic("pending"), "text")
	report, err := Run(t.Context(), plan)
	require.NoError(t, err)
	require.Empty(t, report.Subscriptions)
	require.Len(t, report.Left, 1)
	require.Equal(t, "link:NC-DS_old_pending", report.Left[0].Name)
}

func TestLinkedBrokersAreRefused(t *testing.T) {
	t.Parallel()
	from := testbroker.Start(t, testbroker.Configure(func(c *broker.Config) { c.Name = "old" }))
	to := testbroker.Start(t, testbroker.Configure(func(c *broker.Config) {
		c.Name, c.NetworkConnectors = "new", []policy.NetworkConnector{{Name: "move", URI: "static:(" + from.URL() + ")", Duplex: true}}
	}))
	sent := from.Send(jms.Queue("q"), "text")
	plan := Plan{From: Broker{URL: from.URL()}, To: Broker{URL: to.URL()}, Batch: 3, DryRun: true}
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		report, err := Run(t.Context(), plan)
		require.NoError(c, err)
		require.Equal(c, []string{errLinked.Error()}, report.Notes)
	}, time.Minute, time.Millisecond)
	plan.DryRun = false
	_, err := Run(t.Context(), plan)
	require.ErrorIs(t, err, errLinked)
	require.Equal(t, []string{sent.MessageID}, ids(from.Peek(jms.Queue("q"))))
}

func TestALinkThatIsDownIsRefusedToo(t *testing.T) {
	t.Parallel()
	plain := testbroker.Start(t)
	dialing := testbroker.Start(t, testbroker.Configure(func(c *broker.Config) {
		c.NetworkConnectors = []policy.NetworkConnector{{Name: "move", URI: "static:(vm://unreachable)", Duplex: true}}
	}))
	for from, to := range map[*testbroker.Broker]*testbroker.Broker{plain: dialing, dialing: plain} {
		sent := from.Send(jms.Queue("q"), "text")
		_, err := Run(t.Context(), Plan{From: Broker{URL: from.URL()}, To: Broker{URL: to.URL()}, Batch: 3, Progress: func(Count) {}})
		require.ErrorIs(t, err, errLinked)
		require.ErrorContains(t, err, `link "move" has yet to connect`)
		require.Equal(t, []string{sent.MessageID}, ids(from.Peek(jms.Queue("q"))))
	}
}

func TestALinkToAThirdBrokerIsNoObstacle(t *testing.T) {
	from, _, plan, want := setUp(t)
	third := testbroker.Start(t, testbroker.Configure(func(c *broker.Config) { c.Name = "third" }))
	to := testbroker.Start(t, testbroker.Configure(func(c *broker.Config) {
		c.Name, c.NetworkConnectors = "new", []policy.NetworkConnector{{URI: "static:(" + third.URL() + ")"}}
	}))
	plan.To.URL = to.URL()
	require.EventuallyWithT(t, func(c *assert.CollectT) { // until the link has connected
		_, err := Run(t.Context(), plan)
		require.NoError(c, err)
	}, time.Minute, time.Millisecond)
	requireFinished(t, from, to, plan, want)
}

func TestTheTargetsPluginsAndRoutesDoNotApply(t *testing.T) {
	from, _, plan, _ := setUp(t)
	to := testbroker.Start(t, testbroker.Configure(func(c *broker.Config) {
		c.StampUser, c.Restamp = true, &policy.Restamp{DefaultTimeToLive: time.Second}
		c.Forwards = []policy.Forward{{From: address.Queue("q"), To: []policy.Target{{Address: address.Queue("audit")}}, KeepCopy: true}}
	}))
	plan.To = Broker{URL: to.URL(), User: "administrator"}
	want := from.Peek(jms.Queue("q"))
	requireFinished(t, from, to, plan, ids(want))
	for i, got := range to.Peek(jms.Queue("q")) {
		require.Equal(t, want[i].Clone(), got.Clone())
	}
	require.Empty(t, to.Peek(jms.Queue("audit")))
}

func jobIDs(t *testing.T, b *testbroker.Broker, from, to time.Time) (all []string) {
	conn, err := b.Factory().Connect(t.Context())
	require.NoError(t, err)
	defer conn.Close()
	for job, err := range conn.ScheduledJobsBetween(t.Context(), from, to) {
		require.NoError(t, err)
		all = append(all, job.ID)
	}
	return all
}

func TestJobsKeepTheirIDsAndTimes(t *testing.T) {
	from, to, plan, want := setUp(t)
	start := from.Now()
	for _, hours := range []time.Duration{3, 1, 1, 2} {
		from.Send(jms.Queue("later"), "job", template.Delay(hours*time.Hour))
	}
	end := from.Now().Add(2 * dueResolution * time.Millisecond)
	byHour := func(b *testbroker.Broker) (all [][]string) {
		for hours := range time.Duration(4) {
			all = append(all, jobIDs(t, b, start.Add(hours*time.Hour-time.Millisecond), end.Add(hours*time.Hour)))
		}
		return all
	}
	jobs := byHour(from)
	require.Len(t, slices.Concat(jobs...), 4)

	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	cut := plan
	cut.Progress = func(c Count) {
		if c.Name == "queue://later" {
			interrupt()
		}
	}
	_, err := Run(ctx, cut)
	require.ErrorIs(t, err, context.Canceled)
	requireFinished(t, from, to, plan, want)
	require.Equal(t, jobs, byHour(to))
	require.Empty(t, slices.Concat(byHour(from)...))
}

func TestAJobFromPetrelKeepsItsHeaders(t *testing.T) {
	from, to, plan, want := setUp(t)
	sent := from.Send(jms.Queue("later"), &jms.Message{Type: "reminder"}, template.Delay(time.Hour), template.With(jms.TimeToLive(24*time.Hour)))
	requireFinished(t, from, to, plan, want)
	to.Advance(2 * time.Hour)
	fired := to.Peek(jms.Queue("later"))
	require.Len(t, fired, 1)
	require.Equal(t, sent.MessageID, fired[0].OriginalID())
	require.Equal(t, "reminder", fired[0].Type)
	require.Equal(t, 24*time.Hour, fired[0].Expiration.Sub(fired[0].Timestamp))
	require.NotContains(t, fired[0].Properties, wellknown.ActionUnchanged)
}

func TestADryRunMovesNothing(t *testing.T) {
	from, to, plan, want := setUp(t)
	subscribeAndLeave(t, from, "away")
	subscribe(t, from, "busy")
	sent := from.Send(jms.Topic("news.eu"), "text")
	from.Send(jms.Queue("later"), "job", template.Delay(time.Hour))
	plan.DryRun = true
	report, err := Run(t.Context(), plan)
	require.NoError(t, err)
	require.Equal(t, []Moved{{"q", 10}}, report.Moved)
	require.Equal(t, []Count{{"away:sub", 0}}, report.Subscriptions)
	require.Equal(t, []Count{{"queue://later", 1}}, report.Scheduled)
	require.Equal(t, []Left{{subscriptionKind, "busy:sub", errClientConnected.Error()}}, report.Left)

	require.Equal(t, want, ids(from.Peek(jms.Queue("q"))))
	require.Equal(t, []string{sent.MessageID}, backlogOf(t, from, "away"))
	require.Len(t, jobIDs(t, from, from.Now(), from.Now().Add(2*time.Hour)), 1)
	require.Empty(t, to.Peek(jms.Queue("q")))
	require.Empty(t, jobIDs(t, to, to.Now(), to.Now().Add(2*time.Hour)))
}

func TestADryRunNoticesThatBothEndsAreOneBroker(t *testing.T) {
	_, _, plan, _ := setUp(t)
	plan.To, plan.DryRun = plan.From, true
	_, err := Run(t.Context(), plan)
	require.ErrorIs(t, err, errOneBroker)
}

// clerk may do everything with some queues, and nothing with the others.
type clerk struct{}

func (clerk) Name() string { return "clerk" }
func (clerk) May(_ broker.Operation, a address.Address) bool {
	return a == address.Queue("q") || a == address.Queue(ProgressQueue)
}

func TestOnlyAnAdministratorKeepsAnotherUsersID(t *testing.T) {
	for _, stamped := range []bool{false, true} {
		t.Run(strconv.FormatBool(stamped), func(t *testing.T) {
			from, _, plan, want := setUp(t)
			to := testbroker.Start(t, testbroker.Configure(func(c *broker.Config) {
				c.StampUser = stamped
				c.Authenticate = func(login broker.Credentials) (broker.Identity, error) {
					if login.User == "clerk" {
						return clerk{}, nil
					}
					return everybody{}, nil
				}
			}))
			plan.To = Broker{URL: to.URL(), User: "clerk"}
			if stamped {
				report, err := Run(t.Context(), plan)
				require.NoError(t, err)
				require.Len(t, report.Left, 1)
				require.Contains(t, report.Left[0].Reason, "JMSXUserID")
				plan.To.User = "administrator"
			}
			requireFinished(t, from, to, plan, want)
		})
	}
}

type everybody struct{}

func (everybody) Name() string                               { return "administrator" }
func (everybody) May(broker.Operation, address.Address) bool { return true }
