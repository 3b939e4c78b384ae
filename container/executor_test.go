package container

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestExecutorServesContainersInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := NewExecutor(1)
		shares := map[string]*share{"many": {}, "few": {}}
		require.True(t, e.acquire(t.Context(), shares["many"]))

		var order []string
		for _, name := range []string{"many", "many", "many", "many", "few", "few"} {
			go func() {
				e.acquire(t.Context(), shares[name])
				order = append(order, name)
				e.release()
			}()
			synctest.Wait()
		}
		e.release()
		synctest.Wait()
		assert.Equal(t, []string{"many", "few", "many", "few", "many", "many"}, order)
	})
}

func TestExecutorKeepsItsSlotWhenAWaiterLeaves(t *testing.T) {
	e, s := NewExecutor(1), &share{}
	require.True(t, e.acquire(t.Context(), s))
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	assert.False(t, e.acquire(ended, s))
	e.release()
	assert.True(t, e.acquire(ended, s), "the slot is free, so there is no wait")
}
