// Package protocoltest helps to fuzz the protocol adapters.
package protocoltest

import (
	"bytes"
	"io"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/internal/transport"
)

// Feed gives input to a new broker on two connections in turn, so that the
// second meets what the first left behind. It fails if the broker panics, which
// an adapter survives and logs.
func Feed(t *testing.T, protocol string, input []byte) {
	var failures bytes.Buffer
	b, err := broker.Start(t.Context(), broker.Config{
		Store:      memory.New(),
		Connectors: []broker.Connector{{Name: protocol, URI: protocol + "+vm://"}},
		Logger:     slog.New(slog.NewTextHandler(&failures, &slog.HandlerOptions{Level: slog.LevelError})),
	})
	require.NoError(t, err)
	for range 2 {
		socket, err := transport.Dial(t.Context(), b.URL(protocol))
		require.NoError(t, err)
		// The broker may hang up at any point, so neither direction's error counts.
		go func() { _, _ = io.Copy(io.Discard, socket) }()
		_, _ = socket.Write(input)
		require.NoError(t, b.Settle(t.Context()))
		socket.Close()
	}
	require.NoError(t, b.Close())
	require.Empty(t, failures.String())
}
