package broker_test

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/store/memory"
)

func TestURLFindsAConnectorByItsNameOrElseItsScheme(t *testing.T) {
	b, err := broker.Start(t.Context(), broker.Config{Store: memory.New(), Logger: slog.New(slog.DiscardHandler), Connectors: []broker.Connector{
		{URI: "tcp://127.0.0.1:0"},
		{URI: "stomp://127.0.0.1:0", Name: "tills"},
		{URI: "mqtt://127.0.0.1:0", Name: "sensors"},
		{URI: "auto://127.0.0.1:0", Name: "mqtt"},
	}})
	require.NoError(t, err)
	defer b.Close()
	all := b.Connectors()

	for name, i := range map[string]int{"openwire": 0, "tcp": 0, "nio": 0, "tills": 1, "stomp": 1, "mqtt": 3} {
		assert.Equal(t, all[i].URI, b.URL(name), name)
	}
	assert.Empty(t, b.URL("amqp"))
}
