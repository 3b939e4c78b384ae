package memory_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/broker/store/storetest"
)

func TestContract(t *testing.T) {
	storetest.Run(t, func(*testing.T) store.Engine { return memory.New() })
}

func TestSecondBrokerWaitsForTheFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		engine := memory.New()
		first := storetest.Acquire(t, engine)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		_, err := engine.Acquire(ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded)

		time.AfterFunc(time.Minute, func() { first.Close() })
		require.NoError(t, store.Apply(storetest.Acquire(t, engine), storetest.PutQueue(1)))
	})
}
