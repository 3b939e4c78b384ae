package core

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
	memstore "github.com/petrel/petrel/broker/store/memory"
)

const heavyStoreMemory = 10 << 20

type heavyEngine struct{ store.Engine }

func (e heavyEngine) Acquire(ctx context.Context) (store.Store, error) {
	s, err := e.Engine.Acquire(ctx)
	return heavyStore{s}, err
}

type heavyStore struct{ store.Store }

func (heavyStore) Memory() int64 { return heavyStoreMemory }

func TestAStoresMemoryIsReportedAndTakesNoneOfTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRigOn(t, heavyEngine{memstore.New()}, Config{Messaging: smallMemory})
		defer r.stop()
		c := r.client()
		c.put(c.bulky(orders, "a", true))
		require.InDelta(t, heavyStoreMemory, r.Stats().Memory.Used, float64(smallMemory.Limits.Memory))
		r.disk.Locked(func() { require.Equal(t, smallMemory.Limits.Memory/2, r.ledger.CacheLimit()) })
	})
}

func TestAMessageInTheCacheAndAnOutboxIsReportedOnce(t *testing.T) {
	withReads(t, 0, func(t *testing.T, r *rig, _ *reads) {
		const size = 1 << 20
		r.client().consume(orders)
		r.client().flood(orders, 1, func(_ int, m *message.Message) { m.Body = make([]byte, size) })
		require.Greater(t, r.charged(memory.Cache, memory.Outboxes), int64(2*size))
		require.InEpsilon(t, size, r.Stats().Memory.Used, 0.1)
	})
}

// A consumer that acknowledges late looks like one that has stalled, so neither can be held back.
func TestAConsumerFillsItsPrefetchWhileOthersHoldAllTheMemory(t *testing.T) {
	const limit, prefetch = 1 << 20, 2000
	withReads(t, limit, func(t *testing.T, r *rig, _ *reads) {
		for i := range 8 {
			c := r.client()
			c.flood(queueNumber(i), prefetch+1, nil)
			c.subscribe(ConsumerOptions{Destination: queueNumber(i), Prefetch: prefetch})
			require.Len(t, c.received(), prefetch)
		}
		require.Greater(t, r.charged(memory.Entries), int64(2*limit))
	})
}
