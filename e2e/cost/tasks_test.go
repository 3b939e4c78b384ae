package cost

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

// Each task sets itself up for so many items, and returns the part that is timed.
var tasks = []struct {
	name    string
	items   int
	prepare func(p *program, items int) (timed func())
}{
	{"browse", 10_000, browse},
	{"dead-letter", 2_000, deadLetter},
	{"replay-dead-letters", 2_000, replayDeadLetters},
	{"list-jobs", 2_000, listJobs},
	{"catch-up-durable", 10_000, catchUpDurable},
	{"start-and-stop-listeners", 50, startAndStopListeners},
	{"concurrent-requests", 1_000, concurrentRequests},
	{"concurrent-transactions", 200, concurrentTransactions},
	{"new-queues", 200, newQueues},
	{"compressed-sends", 1_000, compressedSends},
	{"connect-send-close", 50, connectSendClose},
}

func BenchmarkTasks(b *testing.B) {
	for _, task := range tasks {
		for _, items := range []int{task.items, 10 * task.items} {
			b.Run(fmt.Sprintf("%s/%d", task.name, items), func(b *testing.B) {
				for range b.N {
					b.StopTimer()
					broker := peer.Petrel(b)
					p := newProgram(b, broker.URL("tcp"))
					timed := task.prepare(p, items)
					b.StartTimer()
					timed()
					b.StopTimer()
					require.NoError(b, p.Factory().Close())
					broker.Kill()
				}
				b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*items), "µs/item")
			})
		}
	}
}

const bodySize = 1024

var (
	work = jms.Queue("work")
	text = strings.Repeat("a line of an order, ", bodySize/20)
)

// program is a template, and the test that its failures go to.
type program struct {
	*template.Template
	t   testing.TB
	ctx context.Context
	url string
}

func newProgram(t testing.TB, url string) *program {
	factory, err := jms.NewConnectionFactory(url, jms.Logger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	tmpl, err := template.New(factory)
	require.NoError(t, err)
	return &program{tmpl, t, t.Context(), url}
}

func (p *program) fill(to jms.Destination, items int, opts ...template.SendOption) {
	for range items {
		require.NoError(p.t, p.SendAsync(p.ctx, to, text, func(_ jms.SendResult, err error) { assert.NoError(p.t, err) }, opts...))
	}
	require.NoError(p.t, p.Flush(p.ctx))
}

func (p *program) connect() *jms.Connection {
	conn, err := p.Factory().Connect(p.ctx)
	require.NoError(p.t, err)
	return conn
}

// listen returns once the listener has subscribed.
func (p *program) listen(from jms.Destination, h container.Handler, opts ...container.Option) (stop func()) {
	ctx, cancel := context.WithCancel(p.ctx)
	listener, err := container.New(p.Factory(), from, h, append(opts, container.Logger(slog.New(slog.DiscardHandler)))...)
	require.NoError(p.t, err)
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(p.t, listener.Run(ctx)) })
	require.NoError(p.t, listener.Declare(ctx))
	return func() {
		cancel()
		running.Wait()
	}
}

// handle runs a listener until it has had so many messages, and gives each the same result.
func (p *program) handle(from jms.Destination, items int, result error, opts ...container.Option) {
	var left sync.WaitGroup
	left.Add(items)
	defer p.listen(from, container.Handle(func(context.Context, string) error {
		left.Done()
		return result
	}), opts...)()
	left.Wait()
}

// share has 64 goroutines do so many items between them.
func (p *program) share(items int, do func() error) {
	var callers sync.WaitGroup
	var taken atomic.Int64
	for range 64 {
		callers.Go(func() {
			for taken.Add(1) <= int64(items) {
				assert.NoError(p.t, do())
			}
		})
	}
	callers.Wait()
}

func browse(p *program, items int) func() {
	p.fill(work, items)
	return func() {
		seen := 0
		for _, err := range template.Browse[string](p.ctx, p.Template, work) {
			require.NoError(p.t, err)
			seen++
		}
		require.Equal(p.t, items, seen)
	}
}

func deadLetter(p *program, items int) func() {
	p.fill(work, items)
	return func() { p.handle(work, items, container.Permanent(errors.New("no such account"))) }
}

func replayDeadLetters(p *program, items int) func() {
	deadLetter(p, items)()
	conn := p.connect()
	return func() {
		moved, err := conn.ReplayDeadLetters(p.ctx, jms.Queue("ActiveMQ.DLQ"))
		require.NoError(p.t, err)
		require.Equal(p.t, items, moved)
	}
}

func listJobs(p *program, items int) func() {
	p.fill(work, items, template.Delay(time.Hour))
	conn := p.connect()
	return func() {
		seen := 0
		for _, err := range conn.ScheduledJobs(p.ctx) {
			require.NoError(p.t, err)
			seen++
		}
		require.Equal(p.t, items, seen)
	}
}

func catchUpDurable(p *program, items int) func() {
	events, durable := jms.Topic("events"), []container.Option{container.ClientID("audit"), container.Durable("all")}
	p.handle(events, 0, nil, durable...)
	p.fill(events, items)
	return func() { p.handle(events, items, nil, durable...) }
}

func startAndStopListeners(p *program, items int) func() {
	return func() {
		for i := range items {
			defer p.listen(jms.Queue(fmt.Sprint("work.", i)), container.Handle(func(context.Context, string) error { return nil }))()
		}
	}
}

func concurrentRequests(p *program, items int) func() {
	stop := p.listen(work, container.Reply(func(_ context.Context, s string) (string, error) { return s, nil }))
	return func() {
		defer stop()
		p.share(items, func() error {
			_, err := template.Request[string](p.ctx, p.Template, work, text)
			return err
		})
	}
}

func concurrentTransactions(p *program, items int) func() {
	send := func(ctx context.Context) error {
		_, err := p.Send(ctx, work, text)
		return err
	}
	return func() { p.share(items, func() error { return p.Transact(p.ctx, send) }) }
}

func newQueues(p *program, items int) func() {
	return func() {
		for i := range items {
			_, err := p.Send(p.ctx, jms.Queue(fmt.Sprint("work.", i)), text)
			require.NoError(p.t, err)
		}
	}
}

func compressedSends(p *program, items int) func() {
	return func() {
		p.fill(work, items, template.With(jms.Compress(true)))
		p.handle(work, items, nil)
	}
}

func connectSendClose(p *program, items int) func() {
	return func() {
		for range items {
			brief := newProgram(p.t, p.url)
			_, err := brief.Send(p.ctx, work, text)
			require.NoError(p.t, errors.Join(err, brief.Factory().Close()))
		}
	}
}
