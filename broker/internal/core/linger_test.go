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

	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
	memstore "github.com/petrel/petrel/broker/store/memory"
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

func startOnSlowStore(t *testing.T) (*Core, *slowStore) {
	inner, err := memstore.New().Acquire(context.Background())
	require.NoError(t, err)
	t.Cleanup(func() { inner.Close() })
	slow := &slowStore{Store: inner}
	c, err := New(Config{Store: slow, Spill: memstore.New(), Log: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c, slow
}

func TestWaitingSendersShareOneCommitOnASlowStore(t *testing.T) {
	const rounds, pause = 50, 100 * time.Microsecond
	for _, senders := range []int{1, 8} {
		synctest.Test(t, func(t *testing.T) {
			c, slow := startOnSlowStore(t)
			began := time.Now()
			var sending sync.WaitGroup
			for i := range senders {
				sending.Go(func() {
					for range rounds {
						<-time.After(time.Duration(i+1) * pause)
						assert.NoError(t, c.Publish(t.Context(), nil, &message.Message{Destination: orders, Persistent: true}))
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

func TestSendersThatKeepTheirOwnTimeAreSeldomHeld(t *testing.T) {
	const sends = 400
	synctest.Test(t, func(t *testing.T) {
		c, _ := startOnSlowStore(t)
		var sending sync.WaitGroup
		var waited atomic.Int64
		for range sends {
			<-time.After(900 * time.Microsecond)
			sending.Go(func() {
				began := time.Now()
				assert.NoError(t, c.Publish(t.Context(), nil, &message.Message{Destination: orders, Persistent: true}))
				waited.Add(int64(time.Since(began)))
			})
		}
		sending.Wait()
		// With no holding at all, a send waits for half a sync and then its own: 6 ms.
		require.Less(t, time.Duration(waited.Load())/sends, 6500*time.Microsecond)
	})
}

func TestStragglerDoesNotSplitTheSenders(t *testing.T) {
	const rounds = 100
	synctest.Test(t, func(t *testing.T) {
		c, slow := startOnSlowStore(t)
		var sending sync.WaitGroup
		for i := range 8 {
			sending.Go(func() {
				for round := range rounds {
					pause := time.Duration(i+1) * 100 * time.Microsecond
					if i == 0 && round%10 == 9 {
						pause = 6 * time.Millisecond
					}
					<-time.After(pause)
					assert.NoError(t, c.Publish(t.Context(), nil, &message.Message{Destination: orders, Persistent: true}))
				}
			})
		}
		sending.Wait()
		require.Less(t, slow.syncs.Load(), int64(rounds+20))
	})
}
