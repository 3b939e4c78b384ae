package console_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/console"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/clock"
	"github.com/petrel/petrel/internal/keystore/keystoretest"
	"github.com/petrel/petrel/jms"
)

// reporting is an engine with a given status.
type reporting struct {
	store.Engine
	status store.Status
}

func (e reporting) Status() store.Status { return e.status }

func TestEachProbeAnswersItsOwnQuestion(t *testing.T) {
	const cause = "db.internal does not answer"
	for name, c := range map[string]struct {
		serving bool
		status  store.Status
		pass    string
	}{
		"a master":                    {true, store.Status{Role: store.Master}, "/healthz /readyz /syncz"},
		"a master without its store":  {true, store.Status{Role: store.Master, Trouble: cause}, "/healthz"},
		"a recovery":                  {false, store.Status{Role: store.Master}, "/healthz"},
		"a standby":                   {false, store.Status{Waiting: "another is master"}, "/healthz /syncz"},
		"a standby that is behind":    {false, store.Status{Waiting: cause, Behind: true}, "/healthz"},
		"a standby without its store": {false, store.Status{Waiting: cause, Trouble: cause}, "/healthz"},
		"a node that has given up":    {false, store.Status{Waiting: cause, Trouble: cause, Failed: true}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			settings := brokerConfig(t)
			settings.Store = reporting{settings.Store, c.status}
			var s site
			if c.serving {
				s = start(t, settings, console.Config{})
			} else {
				b, err := broker.New(settings)
				require.NoError(t, err)
				s = serve(t, b, console.Config{})
			}
			for _, path := range []string{"/healthz", "/readyz", "/syncz"} {
				got, want := s.do("GET "+path), http.StatusServiceUnavailable
				if strings.Contains(c.pass, path) {
					want = http.StatusOK
				}
				require.Equal(t, want, got.status, path)
				require.NotContains(t, got.body, cause, "a probe needs no login")
			}
			require.Equal(t, c.status.Trouble == "", s.gauges()["petrel_store_healthy"] == 1)
		})
	}
}

// gauges returns the first series of each metric. A histogram's is its count.
func (s site) gauges() map[string]float64 {
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(s.ok("GET /metrics")))
	require.NoError(s.t, err)
	values := map[string]float64{}
	for name, family := range families {
		series := family.GetMetric()[0]
		values[name] = series.GetGauge().GetValue() + float64(series.GetHistogram().GetSampleCount())
	}
	return values
}

func TestMetricsShowOldMessagesStuckConsumersAndTheStore(t *testing.T) {
	moved, key := clock.NewMovable(), keystoretest.New(t, "localhost")
	settings := brokerConfig(t)
	settings.Clock, settings.Store = moved, nil
	settings.TLS = broker.TLS{KeyStore: key.CertPEM, KeyFile: key.KeyPEM}
	settings.Connectors = append(settings.Connectors, broker.Connector{URI: "ssl://127.0.0.1:0"})
	s := start(t, settings, console.Config{})
	s.publish(text("work", "1", nil))
	consumer, err := s.session().NewConsumer(t.Context(), jms.Queue("work"), jms.Prefetch(1000))
	require.NoError(t, err)
	_, err = consumer.Receive(t.Context())
	require.NoError(t, err)
	moved.Advance(time.Hour, func() {})

	values := s.gauges()
	require.InDelta(t, 3600, values["petrel_destination_oldest_message_age_seconds"], 300)
	require.InDelta(t, 3600, values["petrel_consumer_last_ack_age_seconds"], 300)
	require.EqualValues(t, 1, values["petrel_stuck_consumers"])
	require.Positive(t, values["petrel_disk_free_bytes"])
	require.Positive(t, values["petrel_store_sync_duration_seconds"])
	require.InDelta(t, time.Now().Add(24*time.Hour).Unix(), values["petrel_certificate_expiry_timestamp_seconds"], 300)
}
