package broker_test

import (
	"bufio"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/internal/transport"
)

func TestAStalledLargeFrameGivesWayOnlyWhenOthersNeedItsMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := broker.Config{Store: memory.New(), Logger: slog.New(slog.DiscardHandler), Connectors: []broker.Connector{{URI: "vm://"}}}
		config.Limits.Memory = 4 << 20
		b, err := broker.Start(t.Context(), config)
		require.NoError(t, err)
		defer b.Close()
		next := func(frames *bufio.Reader) string {
			frame, _ := frames.ReadString(0)
			command, _, _ := strings.Cut(strings.TrimSpace(frame), "\n")
			return command
		}
		send := func(size int, end string) (net.Conn, *bufio.Reader) {
			socket, err := transport.Dial(t.Context(), b.Connectors()[0].URI)
			require.NoError(t, err)
			t.Cleanup(func() { socket.Close() })
			frames := bufio.NewReader(socket)
			_, err = io.WriteString(socket, "CONNECT\n\n\x00")
			require.NoError(t, err)
			require.Equal(t, "CONNECTED", next(frames))
			_, err = fmt.Fprintf(socket, "SEND\ndestination:/topic/t\nreceipt:1\ncontent-length:%d\n\n%s%s", size, make([]byte, size), end)
			require.NoError(t, err)
			return socket, frames
		}

		patient, frames := send(2<<20, "")
		time.Sleep(time.Hour)
		_, err = patient.Write([]byte{0})
		require.NoError(t, err)
		require.Equal(t, "RECEIPT", next(frames), "nobody else wanted the memory")

		_, stalled := send(2<<20, "")
		start := time.Now()
		_, frames = send(100<<10, "\x00")
		require.Equal(t, "RECEIPT", next(frames))
		require.Zero(t, time.Since(start), "a small frame never waits")
		_, frames = send(2<<20, "\x00")
		require.Equal(t, "RECEIPT", next(frames))
		require.InDelta(t, 13, time.Since(start).Seconds(), 2)
		require.Empty(t, next(stalled), "it was closed")
	})
}
