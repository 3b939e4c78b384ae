package broker_test

import (
	"io"
	"log/slog"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/jms"
)

func TestABlockedLogStopsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unread, log := io.Pipe()
		defer unread.Close()
		config := inMemory("vm://")
		config.Logger = slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))
		b := start(t, config)
		require.NoError(t, admin(t, b).Publish(t.Context(), nil, &broker.Message{Destination: address.Queue("q")}))
		_, err := consume(t, b, jms.Queue("q")).Receive(t.Context())
		require.NoError(t, err)
		require.NoError(t, b.Close())
	})
}
