package interop

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
)

func TestThreeTriesAnHourApartHoldThroughDeploymentsAndRestarts(t *testing.T) {
	overEachDriver(t, func(t *testing.T, a app) {
		if !a.can.Has(jms.DeadLetters) {
			t.Skip("the protocol has no extensions")
		}
		var tries atomic.Int32
		failing := container.Handle(func(context.Context, order) error {
			tries.Add(1)
			return errors.New("out of stock")
		})
		a.Send(a.orders, order{ID: 1})
		for _, want := range []int32{1, 1, 2, 2, 3} {
			listener := a.Listen(a.orders, failing, container.Redelivery(jms.RedeliveryPolicy{MaxRedeliveries: 2, InitialDelay: time.Hour}))
			a.Settle()
			require.Equal(t, want, tries.Load())
			require.NoError(t, listener.Stop(patient(t)))
			a.Restart()
			a.Advance(30 * time.Minute)
		}
		require.Contains(t, a.WaitForDeadLetter(a.orders).DeadLetterCause(), "out of stock")
	})
}
