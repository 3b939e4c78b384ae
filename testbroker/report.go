package testbroker

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/petrel/petrel/jms"
)

const (
	reportedMessages = 5
	reportTimeout    = 5 * time.Second
)

// report describes what each destination holds.
func (b *Broker) report() string {
	if b.tmpl == nil {
		return "testbroker: the broker did not start"
	}
	ctx, cancel := context.WithTimeout(context.Background(), reportTimeout)
	defer cancel()
	var out strings.Builder
	out.WriteString("testbroker: the broker when the test ended")
	if b.server == nil {
		for d := range b.made {
			fmt.Fprintf(&out, "\n%s", d)
			b.reportMessages(ctx, &out, d)
		}
		return out.String()
	}
	running := b.server.running()
	if running == nil {
		return out.String() + ": stopped"
	}
	b.topics.collect()
	fmt.Fprintf(&out, "\nscheduled for later: %d", running.Stats().Scheduled)
	for _, d := range running.Destinations() {
		fmt.Fprintf(&out, "\n%s holds %d (%d with its %d consumers); %d sent, %d acknowledged, %d expired, %d dead-lettered",
			d.Address, d.Messages, d.InFlight, d.Consumers, d.Enqueued, d.Dequeued, d.Expired, d.DeadLettered)
		if destination, err := jms.ParseDestination(d.Address.String()); err == nil && !destination.IsTemporary() {
			b.reportMessages(ctx, &out, destination)
		}
	}
	return out.String()
}

func (b *Broker) reportMessages(ctx context.Context, out io.Writer, d jms.Destination) {
	var messages []*jms.Message
	if recording := b.topics.recordings[d]; recording != nil {
		messages = recording.messages
	} else if d.IsQueue() {
		var err error
		messages, err = b.browse(ctx, d, reportedMessages+1)
		if err != nil {
			fmt.Fprintf(out, "\n    cannot be read: %v", err)
		}
	}
	for i, m := range messages {
		if i == reportedMessages {
			fmt.Fprint(out, "\n    ...")
			break
		}
		body, err := m.Body.Text()
		if err != nil {
			body = m.Body.String()
		}
		fmt.Fprintf(out, "\n    %s %#.200q", m.ID, body)
		if !m.OriginalDestination.IsZero() {
			fmt.Fprintf(out, " from %s", m.OriginalDestination)
		}
		if len(m.Properties) > 0 {
			fmt.Fprintf(out, " %.300s", fmt.Sprint(map[string]any(m.Properties)))
		}
	}
}

// testOutput is a test's output that goes quiet at its end, after which a write would panic.
type testOutput struct {
	mu sync.Mutex
	to io.Writer
}

func newLogger(t testing.TB, level slog.Level) *slog.Logger {
	out := &testOutput{to: t.Output()}
	t.Cleanup(func() {
		out.mu.Lock()
		defer out.mu.Unlock()
		out.to = io.Discard
	})
	return slog.New(slog.NewTextHandler(out, &slog.HandlerOptions{Level: level}))
}

func (o *testOutput) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.to.Write(p)
}
