package main

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/container/wiring"
	"github.com/petrel/petrel/examples/internal/demo"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/testbroker"
)

// start runs the production wiring file on a test broker.
func start(t *testing.T, payments Payments) *testbroker.Broker {
	t.Parallel()
	b := testbroker.Start(t)
	app, err := wire(payments, wiring.UseFactory(b.Factory()))
	require.NoError(t, err)
	b.Subscribe(events)
	b.Run(app)
	return b
}

// unreliable is a provider whose first calls take the money but lose the answer.
type unreliable struct {
	*sandbox
	calls    atomic.Int32
	failures int32
}

func (u *unreliable) Charge(ctx context.Context, orderID string, cents int64) error {
	err := u.sandbox.Charge(ctx, orderID, cents)
	if u.calls.Add(1) <= u.failures {
		return errors.New("gateway timeout")
	}
	return err
}

func TestOrderIsPaidOrDeclined(t *testing.T) {
	b := start(t, newSandbox())

	b.Send(placed, Order{"A-1", 19_99})
	assert.Equal(t, Event{"A-1", Paid}, testbroker.Receive[Event](b, events))

	b.Send(placed, Order{"A-2", sandboxLimit + 1})
	assert.Equal(t, Event{"A-2", Declined}, testbroker.Receive[Event](b, events))
}

func TestUncollectedOrderIsRefundedAfterTwoDays(t *testing.T) {
	b := start(t, newSandbox())
	b.Send(placed, Order{"forgotten", 5_00})
	b.Send(placed, Order{"fetched", 5_00})
	b.Advance(47 * time.Hour)
	b.Send(collected, OrderRef{"fetched"})
	assert.Len(t, b.Peek(events), 2)

	b.Advance(time.Hour)

	assert.ElementsMatch(t, []Event{{"forgotten", Paid}, {"fetched", Paid}, {"forgotten", Refunded}},
		testbroker.Peek[Event](b, events))
}

func TestRedeliveryChargesAndAnnouncesOnce(t *testing.T) {
	payments := &unreliable{sandbox: newSandbox(), failures: 2}
	b := start(t, payments)
	b.Send(placed, Order{"A-1", 19_99})

	b.Advance(2 * time.Minute)

	assert.EqualValues(t, 3, payments.calls.Load())
	assert.Equal(t, map[string]int64{"A-1": 19_99}, payments.charges)
	assert.Equal(t, []Event{{"A-1", Paid}}, testbroker.Peek[Event](b, events))
}

func TestOrderPlacedTwiceCountsOnce(t *testing.T) {
	b := start(t, newSandbox())
	b.Send(placed, Order{"A-1", 19_99})
	b.Send(placed, Order{"A-1", 19_99})

	b.WaitUntilHandled(placed)

	assert.Equal(t, []Event{{"A-1", Paid}}, testbroker.Peek[Event](b, events))
}

func TestLastingOutageDeadLettersTheOrder(t *testing.T) {
	payments := &unreliable{sandbox: newSandbox(), failures: 100}
	b := start(t, payments)
	b.Send(placed, Order{"A-1", 19_99})

	b.Advance(time.Hour)

	assert.Contains(t, b.WaitForDeadLetter(placed).DeadLetterCause(), "gateway timeout")
	assert.EqualValues(t, 5, payments.calls.Load())
	assert.Empty(t, b.Peek(events))
}

func TestReplayedOrderIsPaid(t *testing.T) {
	b := start(t, &unreliable{sandbox: newSandbox(), failures: 5})
	b.Send(placed, Order{"A-1", 19_99})
	b.Advance(time.Hour)

	conn, err := b.Factory().Connect(t.Context())
	require.NoError(t, err)
	moved, err := conn.ReplayDeadLetters(t.Context(), jms.DeadLetterQueue)
	require.NoError(t, err)

	assert.Equal(t, 1, moved)
	assert.Equal(t, Event{"A-1", Paid}, testbroker.Receive[Event](b, events))
}

func TestInvalidOrderIsNotRetried(t *testing.T) {
	b := start(t, newSandbox())
	b.Send(placed, Order{ID: "A-1"})
	assert.Contains(t, b.WaitForDeadLetter(placed).DeadLetterCause(), "positive amount")
}

func TestProgram(t *testing.T) {
	var out strings.Builder
	require.NoError(t, demo.Run(t.Context(), "", &out, run))
	assert.Contains(t, out.String(), `{"id":"A-2","status":"declined"}`)
	assert.Contains(t, out.String(), "asked about A-1: it is paid")
}
