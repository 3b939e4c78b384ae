package console_test

import (
	"context"
	"log/slog"
	"math"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/console"
	"github.com/petrel/petrel/broker/store"
)

// acquiredOnce makes a broker wait for its second term for ever.
type acquiredOnce struct {
	store.Engine
	acquired atomic.Bool
}

func (e *acquiredOnce) Acquire(ctx context.Context) (store.Store, error) {
	if e.acquired.Swap(true) {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return e.Engine.Acquire(ctx)
}

func TestAPanicUnderTheLockIsLoudAndFailsReadiness(t *testing.T) {
	var log strings.Builder
	settings := brokerConfig(t)
	settings.Store, settings.Logger = &acquiredOnce{Engine: settings.Store}, slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelError}))
	s := start(t, settings, console.Config{})
	s.ok("GET /readyz")

	s.admin.SetFaults(broker.Faults{Published: func(*broker.Message) { panic("a sample bug") }})
	require.Error(t, s.admin.Publish(t.Context(), nil, text("q", "x", nil)))
	<-s.admin.Done()
	require.Equal(t, http.StatusServiceUnavailable, s.do("GET /readyz").status)
	require.NoError(t, s.broker.Close())
	require.Regexp(t, `level=ERROR .*a sample bug.*trouble_test.go`, log.String())
}

func TestMetricsParseWhateverTheNames(t *testing.T) {
	const name = "a\"b\\c\nd"
	s := open(t)
	s.subscribe("prices")
	s.publish(text(name, "x", nil), deadLetter("orders", "y", "failed"))
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(s.ok("GET /metrics")))
	require.NoError(t, err)
	byDestination := func(family string) map[string]float64 {
		values := map[string]float64{}
		for _, series := range families[family].GetMetric() {
			values[series.GetLabel()[0].GetValue()] = series.GetGauge().GetValue()
		}
		return values
	}
	require.EqualValues(t, 1, byDestination("petrel_destination_messages")[name])
	require.Equal(t, map[string]float64{"ActiveMQ.DLQ": 1}, byDestination("petrel_destination_dead_letters"))
	require.Contains(t, families, "go_goroutines")
}

func TestManyDestinationsCostTheConsoleLittle(t *testing.T) {
	const queues = 12_000
	s := open(t)
	for n := range queues {
		require.NoError(t, s.admin.CreateDestination(address.Queue("q"+strconv.Itoa(n))))
	}
	// The lowest of three, since the sampler allocates too.
	allocations := func(line string) uint64 {
		fewest := uint64(math.MaxUint64)
		for range 3 {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			s.ok(line)
			runtime.ReadMemStats(&after)
			fewest = min(fewest, after.Mallocs-before.Mallocs)
		}
		return fewest
	}
	require.Less(t, allocations("GET /metrics"), uint64(10*queues), "fewer than one for each series")
	require.Less(t, allocations(readPath+queueBean+"q7/QueueSize"), uint64(queues), "one queue is read without listing the others")
}

// BenchmarkManyDestinations times the console's requests at 100,000 destinations,
// and reports the longest that another call waited for the broker meanwhile.
func BenchmarkManyDestinations(b *testing.B) {
	s := open(b)
	for n := range 99_000 {
		require.NoError(b, s.admin.CreateDestination(address.Queue("q"+strconv.Itoa(n))))
	}
	for _, path := range []string{"broker", "destinations?sort=messages", "dead-letters", "/metrics", "/admin/xml/queues.jsp",
		"/api/jolokia/read/" + queueBean + "q7/QueueSize", "/api/jolokia/read/" + queueBean + "*/QueueSize,ConsumerCount"} {
		b.Run(path, func(b *testing.B) {
			ctx, stop := context.WithCancel(b.Context())
			longest := make(chan time.Duration)
			go func() {
				var waited time.Duration
				for pace := time.Tick(time.Millisecond); ctx.Err() == nil; <-pace {
					began := time.Now()
					s.admin.Stats()
					waited = max(waited, time.Since(began))
				}
				longest <- waited
			}()
			for b.Loop() {
				s.ok("GET " + path)
			}
			stop()
			b.ReportMetric((<-longest).Seconds()*1000, "ms-stalled")
		})
	}
}

func TestRetryLeavesATopicsDeadLetterAndSaysSo(t *testing.T) {
	s := open(t)
	s.subscribe("prices")
	fromTopic := deadLetter("", "price", "failed")
	fromTopic.OriginalDestination = address.Topic("prices")
	s.publish(fromTopic, deadLetter("orders", "order", "failed"))
	require.Equal(t, console.Changed{Count: 1, Left: 1}, fetch[console.Changed](s, `POST retry {"queue": "ActiveMQ.DLQ", "all": true}`))
	require.Equal(t, []string{"price"}, s.bodies("queue=ActiveMQ.DLQ"))
}
