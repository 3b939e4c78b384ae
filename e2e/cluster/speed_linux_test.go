package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/petrel/petrel/e2e/peer"
)

const (
	producers = 16
	consumers = 4
)

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// BenchmarkFailover times a master's end until another has confirmed a new
// client's message. A killed master's connections close, and a frozen one just
// falls silent, as when its machine dies. Run it with -benchtime 11x.
func BenchmarkFailover(b *testing.B) {
	for name, signal := range map[string]syscall.Signal{"killed": syscall.SIGKILL, "frozen": syscall.SIGSTOP} {
		b.Run(name, func(b *testing.B) {
			c := planCluster(b, 3).start()
			var seconds []float64
			for b.Loop() {
				old := c.master()
				others := &cluster{t: b, nodes: slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return n == old })}
				start := time.Now()
				require.NoError(b, syscall.Kill(old.PID(), signal))
				send(b, others.failoverURL(), "order")
				seconds = append(seconds, time.Since(start).Seconds())
				old.Restart()
				c.awaitHealthy()
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(seconds), "median-s")
			b.ReportMetric(slices.Max(seconds), "max-s")
			require.Less(b, median(seconds), 2.0)
		})
	}
}

const natsConfig = `server_name: %q
listen: %q
jetstream { store_dir: %q, sync_interval: always }
cluster { name: bench, listen: %q, routes: [%s] }
`

// jetStream is three nats-server processes with a work queue on all of them.
type jetStream struct {
	b     *testing.B
	nodes *cluster
	// leader is the address of the server that leads the stream.
	leader string
}

func startJetStream(b *testing.B) *jetStream {
	program, err := exec.Command("go", "tool", "-n", "nats-server").Output()
	require.NoError(b, err)
	c := planCluster(b, 3)
	routes := c.join(func(n *node) string { return `"nats://` + n.bind + `"` })
	for _, n := range c.nodes {
		config := filepath.Join(n.dir, "nats.conf")
		name := strings.ReplaceAll(n.client, ".", "_")
		require.NoError(b, os.WriteFile(config, fmt.Appendf(nil, natsConfig, name, n.client, n.dir, n.bind, routes), 0o600))
		n.Process = peer.Start(b, []string{n.client}, strings.TrimSpace(string(program)), "-c", config)
	}
	s := &jetStream{b, c, c.nodes[0].client}
	js := s.connect()
	c.await("the stream", func() bool {
		ctx, cancel := context.WithTimeout(b.Context(), 2*time.Second)
		defer cancel()
		stream, err := js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{Name: "bench", Replicas: 3, Retention: jetstream.WorkQueuePolicy})
		if err != nil || stream.CachedInfo().Cluster.Leader == "" {
			return false
		}
		s.leader = strings.ReplaceAll(stream.CachedInfo().Cluster.Leader, "_", ".")
		_, err = stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{Durable: "bench", AckPolicy: jetstream.AckExplicitPolicy})
		return err == nil
	})
	return s
}

func (s *jetStream) connect() jetstream.JetStream {
	conn, err := nats.Connect(s.leader)
	require.NoError(s.b, err)
	s.b.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	require.NoError(s.b, err)
	return js
}

// rate counts confirmed sends, and lets the consumers finish off the clock.
func (s *jetStream) rate(duration time.Duration) float64 {
	var sent, received atomic.Int64
	for range consumers {
		consumer, err := s.connect().Consumer(s.b.Context(), "bench", "bench")
		require.NoError(s.b, err)
		running, err := consumer.Consume(func(m jetstream.Msg) {
			if m.Ack() == nil {
				received.Add(1)
			}
		})
		require.NoError(s.b, err)
		defer running.Stop()
	}
	var connections []jetstream.JetStream
	for range producers {
		connections = append(connections, s.connect())
	}
	var senders errgroup.Group
	start, body := time.Now(), make([]byte, 1024)
	for _, js := range connections {
		senders.Go(func() error {
			for ; time.Since(start) < duration; sent.Add(1) {
				if _, err := js.Publish(s.b.Context(), "bench", body); err != nil {
					return err
				}
			}
			return nil
		})
	}
	require.NoError(s.b, senders.Wait())
	rate := float64(sent.Load()) / time.Since(start).Seconds()
	s.nodes.await("the consumers", func() bool { return received.Load() >= sent.Load() })
	return rate
}

func petrelRate(b *testing.B, url string, duration time.Duration) float64 {
	cmd := exec.CommandContext(b.Context(), peer.PetrelBinary(b), "bench", "--json", "--url", url, "--duration", duration.String(),
		"--mode", "sync", "--producers", fmt.Sprint(producers), "--consumers", fmt.Sprint(consumers))
	cmd.Stderr = b.Output()
	output, err := cmd.Output()
	require.NoError(b, err)
	var result struct {
		PerSecond float64 `json:"per_second"`
	}
	require.NoError(b, json.Unmarshal(output, &result))
	return result.PerSecond
}

// BenchmarkAgainstJetStream has three nodes of each sync every message before
// they confirm it, in turns: 16 synchronous producers of 1 KiB messages at the
// leader, and live consumers. Run it with -benchtime 5x.
func BenchmarkAgainstJetStream(b *testing.B) {
	turn := 2 * time.Second
	if peer.Long() {
		turn = 5 * time.Second
	}
	stream, url := startJetStream(b), planCluster(b, 3).start().URL("tcp")
	var theirs, ours []float64
	for b.Loop() {
		theirs, ours = append(theirs, stream.rate(turn)), append(ours, petrelRate(b, url, turn))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(theirs), "jetstream-msg/s")
	b.ReportMetric(median(ours), "petrel-msg/s")
	b.ReportMetric(median(ours)/median(theirs), "times")
	require.GreaterOrEqual(b, median(ours), median(theirs), "Petrel ran at %.0f msg/s and JetStream at %.0f", ours, theirs)
}
