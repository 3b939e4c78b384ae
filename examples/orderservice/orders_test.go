package main

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"path/filepath"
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

func newPayments(t *testing.T) *Payments {
	db, err := open(filepath.Join(t.TempDir(), "orders.db"))
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	return &Payments{db: db, approve: approve}
}

// start runs the production wiring file on a test broker.
func start(t *testing.T, payments *Payments) *testbroker.Broker {
	t.Parallel()
	b := testbroker.Start(t)
	app, err := wire(payments, wiring.UseFactory(b.Factory()))
	require.NoError(t, err)
	b.Subscribe(events)
	b.Run(app)
	return b
}

// charged lists the orders in the order of their charges.
func charged(t *testing.T, p *Payments) (ids string) {
	require.NoError(t, p.db.QueryRow("SELECT coalesce(group_concat(order_id, ' ' ORDER BY rowid), '') FROM charges").Scan(&ids))
	return ids
}

func TestOrdersAreChargedOnceAndInOrderWhateverFails(t *testing.T) {
	t.Parallel()
	testbroker.Explore(t, func(t *testing.T, b *testbroker.Broker) {
		payments := newPayments(t)
		app, err := wire(payments, wiring.UseFactory(b.Factory()))
		require.NoError(t, err)
		require.NoError(t, payments.Place(t.Context(), Order{ID: "A-1", Customer: "ann", Cents: 5_00}))
		require.NoError(t, payments.Place(t.Context(), Order{ID: "A-2", Customer: "ann", Cents: 7_00}))

		b.Run(app)
		b.WaitUntilHandled(placed)

		assert.Equal(t, "A-1 A-2", charged(t, payments))
	})
}

func TestPostedOrderIsPaidOrDeclined(t *testing.T) {
	payments := newPayments(t)
	b := start(t, payments)
	post := func(body string) int {
		w := httptest.NewRecorder()
		payments.postOrder(w, httptest.NewRequest(http.MethodPost, "/orders", strings.NewReader(body)))
		return w.Code
	}

	assert.Equal(t, http.StatusBadRequest, post(`{"id":"A-0"}`))
	assert.Equal(t, http.StatusAccepted, post(`{"id":"A-1","customer":"ann","cents":1999}`))
	assert.Equal(t, http.StatusAccepted, post(`{"id":"A-1","customer":"ann","cents":1999}`), "the button was pressed twice")
	assert.Equal(t, http.StatusAccepted, post(`{"id":"A-2","customer":"ann","cents":250000}`))

	assert.Equal(t, Order{"A-1", "ann", 19_99, "paid"}, testbroker.Receive[Order](b, events))
	assert.Equal(t, Order{"A-2", "ann", 2500_00, "declined"}, testbroker.Receive[Order](b, events))
	assert.Equal(t, "A-1", charged(t, payments))
}

func TestLastingOutageDeadLettersTheOrderUntilItIsReplayed(t *testing.T) {
	payments := newPayments(t)
	var calls atomic.Int32
	payments.approve = func(context.Context, Order) (bool, error) {
		if calls.Add(1) <= 5 {
			return false, errors.New("gateway timeout")
		}
		return true, nil
	}
	b := start(t, payments)
	require.NoError(t, payments.Place(t.Context(), Order{ID: "A-1", Customer: "ann", Cents: 19_99}))

	b.Advance(time.Hour)

	dead := b.Peek(jms.DeadLetterQueue)
	require.Len(t, dead, 1)
	assert.Contains(t, dead[0].DeadLetterCause(), "gateway timeout")
	assert.Empty(t, charged(t, payments))

	conn, err := b.Factory().Connect(t.Context())
	require.NoError(t, err)
	_, err = conn.ReplayDeadLetters(t.Context(), jms.DeadLetterQueue)
	require.NoError(t, err)
	assert.Equal(t, "paid", testbroker.Receive[Order](b, events).Status)
}

func TestProgram(t *testing.T) {
	var out strings.Builder
	require.NoError(t, demo.Run(t.Context(), "", &out, run))
	assert.Equal(t, "placed order A-1: it is paid\n", out.String())
}
