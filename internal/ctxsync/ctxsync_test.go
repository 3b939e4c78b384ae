package ctxsync

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyAWaitForTheLockIsGivenUp(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	var m Mutex
	require.NoError(t, m.Lock(ended), "a free lock is taken")
	assert.ErrorIs(t, m.Lock(ended), context.Canceled)
	assert.ErrorIs(t, m.LockOrQuit(t.Context(), ended.Done()), ErrQuit)
	go m.Unlock()
	assert.NoError(t, m.Lock(t.Context()))
}

func TestWaitEndsWithABroadcastOrTheContext(t *testing.T) {
	var mu sync.Mutex
	var c Cond
	mu.Lock()
	go func() {
		mu.Lock()
		defer mu.Unlock()
		c.Broadcast()
	}()
	require.NoError(t, c.Wait(t.Context(), &mu))
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	assert.ErrorIs(t, c.Wait(ended, &mu), context.Canceled)
	assert.False(t, mu.TryLock(), "Wait returns with the mutex locked")
}
