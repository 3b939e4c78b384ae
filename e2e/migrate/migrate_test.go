package migrate

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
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

func (r rig) migrate(wantCode int) (result report) {
	cmd := r.command()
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

func TestMigrate(t *testing.T) {
	source := peer.ActiveMQ(t)
	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Minute)
	defer cancel()
	from, to := source.URL("tcp"), peer.Petrel(t).URL("tcp")
	t.Run("killed and run again", func(t *testing.T) { killedAndRunAgain(rig{t, ctx, from, to}) })
	t.Run("headers, and what is left", func(t *testing.T) { headersAndLeftovers(rig{t, ctx, from, to}, source) })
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
		if ids = append(ids, sent.MessageID); len(ids)%1000 == 0 {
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

func headersAndLeftovers(r rig, source *peer.Broker) {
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

	send(jms.Queue("later"), jms.NewTextMessage("job"), jms.Delay(time.Hour))
	_, err = session.NewConsumer(r.ctx, jms.Topic("prices"), jms.Durable("sub"))
	require.NoError(t, err)
	send(jms.Topic("prices"), jms.NewTextMessage("backlog"))
	require.NoError(t, session.Connection().Close())
	// After a restart the source has all this from its store alone.
	source.Stop()
	source.Start()
	mixed, letters := r.browse(r.from, queue), r.browse(r.from, dead)
	require.Len(t, mixed, 6)
	require.Len(t, letters, 1)

	result := r.migrate(4)
	require.Equal(t, 7, result.Total)
	require.Equal(t, []struct{ Kind, Name string }{{"scheduled", "queue://later"}, {"subscription", "desk:sub"}}, result.NotMoved)
	require.Equal(t, mixed, r.browse(r.to, queue))
	require.Equal(t, letters, r.browse(r.to, dead))
}
