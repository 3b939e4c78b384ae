package core

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/memory"
)

// slowStore takes 4 ms of fake time for each sync.
type slowStore struct {
	store.Store
	syncs atomic.Int64
}

func (s *slowStore) Submit(b *store.Batch, done func(error)) {
	if !b.Lazy {
		s.syncs.Add(1)
		<-time.After(4 * time.Millisecond)
	}
	s.Store.Submit(b, done)
}

func TestWaitingSendersShareOneCommitOnASlowStore(t *testing.T) {
	const rounds, pause = 50, 100 * time.Microsecond
	for _, senders := range []int{1, 8} {
		synctest.Test(t, func(t *testing.T) {
			inner, err := memory.New().Acquire(context.Background())
			require.NoError(t, err)
			defer inner.Close()
			slow := &slowStore{Store: inner}
			c, err := New(Config{Store: slow, Spill: memory.New(), Log: slog.New(slog.DiscardHandler)})
			require.NoError(t, err)
			defer c.Close()

			began := time.Now()
			var sending sync.WaitGroup
			for i := range senders {
				sending.Go(func() {
					for range rounds {
						<-time.After(time.Duration(i+1) * pause)
						assert.NoError(t, c.Publish(t.Context(), nil, &Message{Destination: orders, Persistent: true}))
					}
				})
			}
			sending.Wait()
			require.Less(t, slow.syncs.Load(), int64(rounds+5))
			if senders == 1 {
				require.Equal(t, rounds*(4*time.Millisecond+pause), time.Since(began), "a lone sender is never held")
			}
		})
	}
}
