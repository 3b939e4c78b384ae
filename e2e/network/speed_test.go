package network

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
)

// BenchmarkLink times a backlog of persistent 1 KiB messages, from when a consumer
// opens on the other broker until it has them all. One backlog warms the brokers up.
func BenchmarkLink(b *testing.B) {
	const backlog = 40_000
	rates := map[product]float64{}
	for _, kind := range []product{activeMQ, petrel} {
		target := newNode(b, kind, "target").start(b, "")
		source := newNode(b, kind, "source").start(b, connectors(connector(target.url(), "", "")))
		forward(b, source, target, jms.Queue("warm"), backlog)
		rates[kind] = backlog / forward(b, source, target, jms.Queue("timed"), backlog).Seconds()
		b.ReportMetric(rates[kind], string(kind)+"-msgs/s")
		source.Kill()
		target.Kill()
	}
	b.ReportMetric(rates[petrel]/rates[activeMQ], "times")
	b.ReportMetric(0, "ns/op")
}

func forward(b *testing.B, source, target *node, queue jms.Destination, count int) time.Duration {
	ctx, cancel := context.WithTimeout(b.Context(), 10*time.Minute)
	defer cancel()
	session := peer.Session(b, source.url(), jms.Transacted)
	defer session.Connection().Close()
	producer, m := peer.Producer(b, session, queue), jms.NewBytesMessage(make([]byte, 1024))
	for n := range count {
		m.GroupSequence = n + 1
		_, err := producer.Send(ctx, m)
		require.NoError(b, err)
		if (n+1)%1000 == 0 {
			require.NoError(b, session.Commit(ctx))
		}
	}
	session = peer.Session(b, target.url(), jms.DupsOKAcknowledge)
	defer session.Connection().Close()
	start := time.Now()
	consumer := peer.Consumer(b, session, queue)
	for n := range count {
		m, err := consumer.Receive(ctx)
		if err != nil || m.GroupSequence != n+1 || !m.Persistent {
			b.Fatalf("message %d is %v: %v", n+1, m, err)
		}
	}
	return time.Since(start)
}
