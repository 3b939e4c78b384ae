package broker_test

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
)

var quiet = slog.New(slog.DiscardHandler)

func admin(t *testing.T, b *broker.Broker) broker.Admin {
	t.Helper()
	a, err := b.Admin()
	require.NoError(t, err)
	return a
}

func TestTheDefaultStoreSurvivesARestart(t *testing.T) {
	config := broker.Config{DataDir: t.TempDir(), Logger: quiet, Connectors: []broker.Connector{{URI: "vm://"}}}
	orders := address.Queue("orders")
	first, err := broker.Start(t.Context(), config)
	require.NoError(t, err)
	require.NoError(t, admin(t, first).Publish(t.Context(), nil, &broker.Message{Destination: orders, Persistent: true}))
	_, err = broker.Start(t.Context(), config)
	require.ErrorContains(t, err, "in use")
	require.NoError(t, first.Close())
	_, err = first.Admin()
	require.ErrorIs(t, err, broker.ErrNotServing)

	second, err := broker.Start(t.Context(), config)
	require.NoError(t, err)
	defer second.Close()
	stats, _ := admin(t, second).Destination(orders)
	assert.EqualValues(t, 1, stats.Messages)
}
