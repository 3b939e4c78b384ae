package testbroker_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/template"
	"github.com/petrel/petrel/testbroker"
)

// A test broker needs a *testing.T, which an Example function lacks, so these are tests.

func TestExampleOfAListener(t *testing.T) {
	b := testbroker.Start(t)
	requests, replies := b.Queue("requests"), b.Queue("replies")
	b.Listen(requests, container.Reply(func(_ context.Context, s string) (string, error) {
		return strings.ToUpper(s), nil
	}), container.SendTo(replies))

	b.Send(requests, "hello")

	assert.Equal(t, "HELLO", testbroker.Receive[string](b, replies))
}

func TestExampleOfAMovedClock(t *testing.T) {
	b := testbroker.Start(t)
	reminders := b.Queue("reminders")
	b.Send(reminders, "renew", template.Delay(24*time.Hour))
	assert.Empty(t, b.Peek(reminders))

	b.Advance(24 * time.Hour)

	assert.Len(t, b.Peek(reminders), 1)
}

func TestExampleOfALostConfirmation(t *testing.T) {
	b := testbroker.Start(t, testbroker.Failover())
	orders := b.Queue("orders")
	tmpl, err := template.New(b.Factory())
	assert.NoError(t, err)
	b.LoseConfirmation(orders)

	_, err = tmpl.Send(t.Context(), orders, "one") // resent after the reconnect

	assert.NoError(t, err)
	assert.Len(t, b.Peek(orders), 1) // and the broker dropped the duplicate
}
