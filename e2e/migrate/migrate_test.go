package migrate

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
)

type report struct {
	Total    int
	NotMoved []struct{ Kind, Name string }
}

type rig struct {
	t        *testing.T
	ctx      context.Context
	from, to string
}

func (r rig) session(url string, mode jms.AckMode, options ...jms.Option) *jms.Session {
	factory, err := jms.NewConnectionFactory(url, options...)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { factory.Close() })
	conn, err := factory.Connect(r.ctx)
	require.NoError(r.t, err)
	session, err := conn.NewSession(mode)
	require.NoError(r.t, err)
	return session
}

func (r rig) command(flags ...string) *exec.Cmd {
	cmd := exec.CommandContext(r.ctx, peer.PetrelBinary(r.t), append([]string{"migrate", "--from", r.from, "--to", r.to, "--yes", "--json"}, flags...)...)
	cmd.Stderr = os.Stderr
	return cmd
}

func (r rig) migrate(wantCode int, flags ...string) (result report) {
	cmd := r.command(flags...)
	out, _ := cmd.Output()
	require.Equal(r.t, wantCode, cmd.ProcessState.ExitCode(), "%s", out)
	require.NoError(r.t, json.Unmarshal(out, &result))
	r.t.Logf("%s", out)
	return result
}

func (r rig) browse(url string, queue jms.Destination) (all []*jms.Message) {
	for m, err := range r.session(url, jms.AutoAcknowledge).Connection().Browse(r.ctx, queue) {
		require.NoError(r.t, err)
		all = append(all, m.Clone())
	}
	return all
}

const (
	wireTap = `<destinationInterceptors><virtualDestinationInterceptor><virtualDestinations><compositeQueue name="tapped" forwardOnly="false">
<forwardTo><queue physicalName="audit"/></forwardTo></compositeQueue></virtualDestinations></virtualDestinationInterceptor></destinationInterceptors>`
	stamping = `<plugins><timeStampingBrokerPlugin zeroExpirationOverride="3600000"/></plugins>`
)

func TestMigrate(t *testing.T) {
	source := peer.ActiveMQWith(t, wireTap)
	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Minute)
	defer cancel()
	from, to := source.URL("tcp"), peer.PetrelWith(t, peer.Configured(t, wireTap+stamping)).URL("tcp")
	t.Run("killed and run again", func(t *testing.T) { killedAndRunAgain(rig{t, ctx, from, to}) })
	t.Run("headers and subscriptions", func(t *testing.T) { headersAndSubscriptions(rig{t, ctx, from, to}, source) })
	t.Run("jobs", func(t *testing.T) { jobs(rig{t, ctx, from, to}) })
}

// The target's consumer takes messages as they arrive, so only the markers can
// tell a later run what has been moved.
func killedAndRunAgain(r rig) {
	t, queue, total, batch := r.t, jms.Queue("orders"), 6000, "100"
	if peer.Long() {
		total, batch = 100_000, "1000"
	}
	filling := r.session(r.from, jms.Transacted)
	producer, err := filling.NewProducer(r.ctx, queue)
	require.NoError(t, err)
	var ids []string
	for i := range total {
		sent, err := producer.Send(r.ctx, jms.NewTextMessage(fmt.Sprintf("%06d%s", i, strings.Repeat(".", 250))))
		require.NoError(t, err)
		ids = append(ids, sent.MessageID)
		if len(ids)%1000 == 0 {
			require.NoError(t, filling.Commit(r.ctx))
		}
	}

	consumer, err := r.session(r.to, jms.DupsOKAcknowledge, jms.CheckForDuplicates(false)).NewConsumer(r.ctx, queue)
	require.NoError(t, err)
	arrived := 0
	receiveUpTo := func(n int) {
		for ; arrived < n; arrived++ {
			m, err := consumer.Receive(r.ctx)
			require.NoError(t, err)
			require.Equal(t, ids[arrived], m.ID, "message %d", arrived)
		}
	}
	// Each kill comes as a batch starts to arrive, which is between the two commits or just after them.
	for _, at := range []int{total / 6, total / 3, total / 2} {
		cmd := r.command("--batch", batch)
		require.NoError(t, cmd.Start())
		receiveUpTo(at + 1)
		require.NoError(t, cmd.Process.Kill())
		require.Error(t, cmd.Wait(), "it finished before it was killed")
	}
	began := time.Now()
	last := r.migrate(0)
	t.Logf("the last run moved %d of %d messages in %v", last.Total, total, time.Since(began))
	require.Positive(t, last.Total)
	receiveUpTo(total)

	end, err := r.session(r.to, jms.AutoAcknowledge).NewProducer(r.ctx, queue)
	require.NoError(t, err)
	sent, err := end.Send(r.ctx, jms.NewTextMessage("nothing comes between the last message and this"))
	require.NoError(t, err)
	ids = append(ids, sent.MessageID)
	receiveUpTo(total + 1)
	require.Empty(t, r.browse(r.from, queue))
	require.Zero(t, r.migrate(0).Total)
}

func headersAndSubscriptions(r rig, source *peer.Broker) {
	t, queue, dead := r.t, jms.Queue("Ünïcode <mixed>"), jms.Queue("ActiveMQ.DLQ")
	session := r.session(r.from, jms.IndividualAcknowledge, jms.ClientID("desk"))
	producer, err := session.NewProducer(r.ctx, jms.Destination{})
	require.NoError(t, err)
	send := func(to jms.Destination, m *jms.Message, options ...jms.SendOption) {
		_, err := producer.SendTo(r.ctx, to, m, options...)
		require.NoError(t, err)
	}
	send(queue, &jms.Message{
		Body: jms.Text("all headers"), CorrelationID: "c", Type: "t", ReplyTo: jms.Topic("replies"), GroupID: "g", GroupSequence: 3,
		Properties: jms.Properties{"byte": int8(1), "long": int64(1 << 60), "float": float32(1.5), "text": "é", "flag": true},
	}, jms.Priority(9), jms.TimeToLive(24*time.Hour))
	send(queue, jms.NewBytesMessage([]byte(strings.Repeat("\x00\xff", 1<<19))), jms.Compress(true))
	send(queue, jms.NewMapMessage(map[string]any{"k": int16(2)}), jms.Priority(0))
	send(queue, &jms.Message{Body: jms.Stream("a", int32(1))})
	send(queue, &jms.Message{Body: jms.Object([]byte{0xac, 0xed, 0, 5, 0x70})})
	send(queue, &jms.Message{})

	send(jms.Queue("failing"), jms.NewTextMessage("poison"))
	consumer, err := session.NewConsumer(r.ctx, jms.Queue("failing"))
	require.NoError(t, err)
	m, err := consumer.Receive(r.ctx)
	require.NoError(t, err)
	require.NoError(t, m.DeadLetter(os.ErrInvalid))

	send(jms.Queue("tapped"), jms.NewTextMessage("seen twice"))
	subscriptions := map[string][]jms.ConsumerOption{"all": nil, "eu": {jms.Selector("region = 'eu'")}, "none": {jms.Selector("region = 'none'")}}
	for name, options := range subscriptions {
		require.NoError(t, peer.Consumer(t, session, jms.Topic("prices.>"), append(options, jms.Durable(name))...).Close())
	}
	for _, region := range []string{"eu", "us", "eu"} {
		send(jms.Topic("prices."+region), &jms.Message{Properties: jms.Properties{"region": region}})
	}
	require.Len(t, r.migrate(4, "--dry-run").NotMoved, 3, "their client is connected")
	require.NoError(t, session.Connection().Close())
	// After a restart the source has all this from its store alone.
	source.Stop()
	source.Start()
	before := map[jms.Destination][]*jms.Message{}
	for d, count := range map[jms.Destination]int{queue: 6, dead: 1, jms.Queue("tapped"): 1, jms.Queue("audit"): 1} {
		before[d] = r.browse(r.from, d)
		require.Len(t, before[d], count)
	}

	require.Equal(t, 9, r.migrate(0, "--dry-run").Total)
	require.Equal(t, 9+3+2, r.migrate(0).Total)
	require.Zero(t, r.migrate(0).Total)
	for d, want := range before {
		require.Equal(t, want, r.browse(r.to, d))
	}
	session = r.session(r.to, jms.AutoAcknowledge, jms.ClientID("desk"))
	_, err = peer.Producer(t, session, jms.Topic("prices.none")).Send(r.ctx, &jms.Message{Properties: jms.Properties{"region": "none"}})
	require.NoError(t, err)
	for name, want := range map[string][]string{"all": {"eu", "eu", "us", "none"}, "eu": {"eu", "eu"}, "none": {"none"}} {
		subscriber := peer.Consumer(t, session, jms.Topic("prices.>"), append(subscriptions[name], jms.Durable(name))...)
		var got []string
		for range want {
			m := peer.Receive(t, subscriber)
			require.False(t, m.Redelivered())
			got = append(got, strings.TrimPrefix(m.Destination.Name(), "prices."))
		}
		require.ElementsMatch(t, want, got, name) // ActiveMQ keeps order only within a topic
	}
}

func jobs(r rig) {
	t, session, start := r.t, r.session(r.from, jms.AutoAcknowledge), time.Now()
	producer := peer.Producer(t, session, jms.Destination{})
	schedule := func(queue string, options ...jms.SendOption) {
		_, err := producer.SendTo(r.ctx, jms.Queue(queue), jms.NewTextMessage(queue), options...)
		require.NoError(t, err)
	}
	schedule("later", jms.Delay(time.Hour))
	schedule("later", jms.Delay(2*time.Hour))
	schedule("later", jms.Repeat(3*time.Hour, 5))
	schedule("later", jms.Cron(fmt.Sprintf("0 4 %d * *", start.AddDate(0, 0, 9).Day())))
	schedule("unseen", jms.Delay(time.Hour), jms.TimeToLive(time.Second))
	schedule("heartbeat", jms.Repeat(100*time.Millisecond, -1))
	schedule("begun", jms.Repeat(time.Second, 900))
	schedule("soon", jms.Delay(3*time.Second))
	span := time.Since(start) + time.Second
	begun := peer.Consumer(t, session, jms.Queue("begun"))
	peer.Receive(t, begun)
	byHour := func(url string) (ids [][]string) {
		conn := r.session(url, jms.AutoAcknowledge).Connection()
		for hours := time.Hour; hours <= 3*time.Hour; hours += time.Hour {
			ids = append(ids, jobsOf(t, conn, start.Add(hours-time.Millisecond), start.Add(hours+span)))
		}
		return append(ids, jobsOf(t, conn, start.AddDate(0, 0, 7), start.AddDate(0, 0, 11)))
	}
	want := byHour(r.from)
	require.Len(t, slices.Concat(want...), 4)

	left := r.migrate(4).NotMoved
	left = slices.DeleteFunc(left, func(l struct{ Kind, Name string }) bool { return l.Kind == "queue" && l.Name == "begun" })
	require.Equal(t, []struct{ Kind, Name string }{{"scheduled", "queue://begun"}, {"scheduled", "unknown"}}, left)
	require.Equal(t, want, byHour(r.to))
	require.Empty(t, slices.Concat(byHour(r.from)...))
	require.Empty(t, r.browse(r.from, jms.Queue("heartbeat")))

	session = r.session(r.to, jms.AutoAcknowledge)
	peer.Receive(t, peer.Consumer(t, session, jms.Queue("soon")))
	require.Empty(t, r.browse(r.from, jms.Queue("soon")))
	moved, beats := len(r.browse(r.to, jms.Queue("heartbeat"))), peer.Consumer(t, session, jms.Queue("heartbeat"))
	for range moved + 2 {
		peer.Receive(t, beats)
	}
}
