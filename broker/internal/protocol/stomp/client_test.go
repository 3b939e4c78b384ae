package stomp_test

import (
	"context"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/internal/transport"
	wire "github.com/petrel/petrel/internal/wire/stomp"
	"github.com/petrel/petrel/testbroker"
)

const patience = 30 * time.Second

func start(t *testing.T, options ...testbroker.Option) *testbroker.Broker {
	return testbroker.Start(t, append(options, testbroker.LogLevel(slog.LevelError))...)
}

// client speaks STOMP a frame at a time.
type client struct {
	t      *testing.T
	socket net.Conn
	frames chan *wire.Frame
}

func dial(t *testing.T, url string) *client {
	t.Helper()
	socket, err := transport.Dial(context.Background(), url)
	require.NoError(t, err)
	c := &client{t, socket, make(chan *wire.Frame, 1000)}
	t.Cleanup(func() { socket.Close() })
	go func() {
		defer close(c.frames)
		reader := wire.NewReader(socket, 100<<20)
		for {
			frame, err := reader.Read()
			if err != nil {
				return
			}
			if frame.Command == wire.Connected {
				reader.Version, _ = wire.Negotiate(frame.Get("version"))
			}
			c.frames <- &wire.Frame{Command: frame.Command, Headers: slices.Clone(frame.Headers), Body: slices.Clone(frame.Body)}
		}
	}()
	return c
}

// connect speaks 1.2 unless a header says otherwise.
func connect(t *testing.T, b *testbroker.Broker, headers ...string) *client {
	t.Helper()
	c := dial(t, b.InProcessURL())
	c.send("CONNECT", "", append(headers, "accept-version:1.2")...)
	c.expect(wire.Connected)
	return c
}

func (c *client) send(command, body string, headers ...string) {
	c.t.Helper()
	_, err := io.WriteString(c.socket, strings.Join(append([]string{command}, headers...), "\n")+"\n\n"+body+"\x00")
	require.NoError(c.t, err)
}

// do sends a frame and waits for its receipt.
func (c *client) do(command, body string, headers ...string) {
	c.t.Helper()
	c.send(command, body, append(headers, "receipt:r")...)
	require.Equal(c.t, "r", c.expect(wire.Receipt).Get("receipt-id"))
}

// next returns nil once the broker has closed the connection.
func (c *client) next() *wire.Frame {
	c.t.Helper()
	select {
	case frame := <-c.frames:
		return frame
	case <-time.After(patience):
		c.t.Fatal("the broker sent nothing")
		return nil
	}
}

func (c *client) expect(command wire.Command) *wire.Frame {
	c.t.Helper()
	frame := c.next()
	require.NotNil(c.t, frame, "the connection closed before %s", command)
	require.Equal(c.t, command, frame.Command, "%v", frame.Headers)
	return frame
}

func (c *client) receive(body string) *wire.Frame {
	c.t.Helper()
	frame := c.expect(wire.Message)
	require.Equal(c.t, body, string(frame.Body))
	return frame
}

// refused expects an ERROR.
func (c *client) refused(words string) *wire.Frame {
	c.t.Helper()
	frame := c.expect(wire.Error)
	require.Contains(c.t, frame.Get("message"), words)
	return frame
}

// dropped expects an ERROR, and then the end of the connection.
func (c *client) dropped(words string) *wire.Frame {
	c.t.Helper()
	frame := c.refused(words)
	require.Nil(c.t, c.next())
	return frame
}

// expectNothing shows that no frame comes before the answer to a request.
func (c *client) expectNothing(b *testbroker.Broker) {
	c.t.Helper()
	b.Settle()
	c.send("BEGIN", "", "transaction:quiet")
	c.do("ABORT", "", "transaction:quiet")
}
