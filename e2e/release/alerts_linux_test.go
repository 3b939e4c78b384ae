package release

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/internal/keystore/keystoretest"
	"github.com/petrel/petrel/jms"
)

const prometheusConfig = `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs:
  - job_name: petrel
    static_configs: [{targets: [%q]}]
`

// A rule that names a metric or a label wrongly is silent for ever, and nothing else would tell.
// Prometheus scrapes a real broker through a relay, which later makes the figures bad.
func TestPrometheusRaisesEachAlertOnlyWhenItShould(t *testing.T) {
	t.Parallel()
	program := installed(t, "PETREL_PROMETHEUS", "prometheus-2/bin/prometheus")
	ports, key := peer.FreePorts(t, 3), keystoretest.New(t, "expires tomorrow")
	console, node, server := peer.Address(ports[0]), peer.Address(ports[1]), peer.Address(ports[2])
	broker := peer.PetrelWith(t, []string{
		"--console", console, "--tls-cert", key.CertPEM, "--tls-key", key.KeyPEM, "--store=replicated", "--cluster-bind", node, "--peers", node,
	}, "tcp", "ssl")
	makeWork(t, broker.URL("tcp"))
	var ailing atomic.Bool
	relay := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, metrics := get(url.URL{Scheme: "http", Host: console, Path: "/metrics"}, "")
		if ailing.Load() {
			metrics = worsen(metrics)
		}
		fmt.Fprint(w, metrics)
	}))
	defer relay.Close()
	path, config := filepath.Join(checkout(t), "packaging/alerts.yml"), filepath.Join(t.TempDir(), "prometheus.yml")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, prometheusConfig, path, relay.Listener.Addr()), 0o600))
	peer.Start(t, []string{server}, program, "--config.file="+config, "--storage.tsdb.path="+t.TempDir(), "--web.listen-address="+server)

	await := func(check func(t *assert.CollectT, raised, quiet []string)) {
		t.Helper()
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			raised, quiet := alertsOf(t, server)
			check(t, raised, quiet)
		}, patience, 100*time.Millisecond)
	}
	await(func(t *assert.CollectT, raised, _ []string) {
		// The machine decides these.
		raised = slices.DeleteFunc(raised, func(name string) bool { return name == "PetrelDiskFilling" || name == "PetrelStoreSlow" })
		assert.ElementsMatch(t, []string{"PetrelCertificateExpiring", "PetrelDeadLetters"}, raised)
	})
	_, metrics := get(url.URL{Scheme: "http", Host: console, Path: "/metrics"}, "")
	for _, name := range regexp.MustCompile(`petrel_\w+`).FindAllString(readFile(t, path), -1) {
		require.Regexp(t, `(?m)^`+name+`[ {]`, metrics)
	}
	ailing.Store(true)
	await(func(t *assert.CollectT, _, quiet []string) { assert.Equal(t, []string{"PetrelDown"}, quiet) })
	relay.Close()
	await(func(t *assert.CollectT, raised, _ []string) { assert.Contains(t, raised, "PetrelDown") })
}

// worsen changes values only, so the names and the labels stay the broker's own.
func worsen(metrics string) string {
	for series, value := range map[string]int64{
		`(serving|store_healthy|in_sync|member_reachable|disk_free_bytes)\b.*`: 0,
		`(parked_sends|usage_bytes|\w+_age_seconds)\b.*`:                       1 << 50,
		`store_sync_duration_seconds_bucket\{le="\+Inf"\}`:                     time.Now().UnixNano(),
	} {
		metrics = regexp.MustCompile(`(?m)^(petrel_`+series+`) \S+$`).ReplaceAllString(metrics, fmt.Sprint("$1 ", value))
	}
	return metrics
}

// alertsOf counts an alert as raised while it still waits out its "for".
func alertsOf(t *assert.CollectT, server string) (raised, quiet []string) {
	var answer struct {
		Data struct {
			Groups []struct {
				Rules []struct{ Name, State, Health string }
			}
		}
	}
	_, body := get(url.URL{Scheme: "http", Host: server, Path: "/api/v1/rules"}, "")
	require.NoError(t, json.Unmarshal([]byte(body), &answer))
	for _, group := range answer.Data.Groups {
		for _, rule := range group.Rules {
			assert.Equal(t, "ok", rule.Health, rule.Name)
			if rule.State == "inactive" {
				quiet = append(quiet, rule.Name)
			} else {
				raised = append(raised, rule.Name)
			}
		}
	}
	return raised, quiet
}

// makeWork leaves a message in a queue, a dead letter, and a durable subscriber that holds a message.
func makeWork(t *testing.T, address string) {
	factory, err := jms.NewConnectionFactory(address, jms.ClientID("desk"))
	require.NoError(t, err)
	t.Cleanup(func() { factory.Close() })
	conn, err := factory.Connect(t.Context())
	require.NoError(t, err)
	session, err := conn.NewSession(jms.IndividualAcknowledge)
	require.NoError(t, err)
	consumer, err := session.NewConsumer(t.Context(), jms.Topic("prices"), jms.Durable("all"))
	require.NoError(t, err)
	producer, err := session.NewProducer(t.Context(), jms.Topic("prices"))
	require.NoError(t, err)
	for range 2 {
		_, err = producer.Send(t.Context(), jms.NewTextMessage("7"))
		require.NoError(t, err)
	}
	producer, err = session.NewProducer(t.Context(), jms.Queue("orders"))
	require.NoError(t, err)
	_, err = producer.Send(t.Context(), jms.NewTextMessage("7"))
	require.NoError(t, err)
	m, err := consumer.Receive(t.Context())
	require.NoError(t, err)
	require.NoError(t, m.DeadLetter(os.ErrInvalid))
}
