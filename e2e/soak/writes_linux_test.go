package soak

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
)

// The busy queue sends four times the backlog, so the log must copy the backlog
// forward more than once. The short form is a sixteenth of the size, with smaller
// rounds, since batches as large as its files would leave those half empty.
func TestAnIdleBacklogIsNotRewrittenForABusyQueue(t *testing.T) {
	const size = 8 << 10
	backlog, round, flags := 1<<30, 256, []string(nil)
	if !peer.Long() {
		backlog, round, flags = backlog/16, round/4, peer.Configured(t, `<persistenceAdapter><kahaDB journalMaxFileLength="2mb"/></persistenceAdapter>`)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Minute)
	defer cancel()
	broker := peer.PetrelWith(t, flags)
	factory, err := jms.NewConnectionFactory(broker.URL("tcp"))
	require.NoError(t, err)
	defer factory.Close()
	conn, err := factory.Connect(ctx)
	require.NoError(t, err)
	session, err := conn.NewSession(jms.AutoAcknowledge)
	require.NoError(t, err)

	m := jms.NewBytesMessage(make([]byte, size))
	pass := func(queue string, bytes int, consume bool) {
		producer, err := session.NewProducer(ctx, jms.Queue(queue))
		require.NoError(t, err)
		var consumer *jms.Consumer
		if consume {
			consumer, err = session.NewConsumer(ctx, jms.Queue(queue))
			require.NoError(t, err)
		}
		for range bytes / size / round {
			for range round {
				require.NoError(t, producer.SendAsync(ctx, m, func(_ jms.SendResult, err error) { assert.NoError(t, err) }))
			}
			require.NoError(t, producer.Flush(ctx))
			for i := 0; consume && i < round; i++ {
				_, err := consumer.Receive(ctx)
				require.NoError(t, err)
			}
		}
	}

	pass("idle", backlog, false)
	before, sent := broker.BytesWritten(), 4*backlog
	pass("busy", sent, true)
	ratio := float64(broker.BytesWritten()-before) / float64(sent)
	t.Logf("%.2f bytes written for each byte sent; %d MiB on disk for a backlog of %d MiB", ratio, broker.DiskUsage()/mib, backlog/mib)
	if ratio < 1 {
		peer.Missing(t, "the file system of %s does not count writes", broker.Dir)
	}
	assert.Less(t, ratio, 3.0)
	assert.Less(t, broker.DiskUsage(), int64(4*backlog), "the space of consumed messages was not reclaimed")

	kept := 0
	for _, err := range conn.Browse(ctx, jms.Queue("idle")) {
		require.NoError(t, err)
		kept++
	}
	assert.Equal(t, backlog/size, kept)
}
