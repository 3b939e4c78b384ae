package jms_test

import (
	"fmt"
	"log/slog"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/internal/transport"
	wire "github.com/petrel/petrel/internal/wire/openwire"
	"github.com/petrel/petrel/jms"
)

// scripted is a broker for behaviour that no real one would show. It accepts
// every request unless its script takes the command.
type scripted struct {
	url     string
	sockets chan *scriptedSocket
}

type scriptedSocket struct {
	net.Conn
	writer  *transport.Writer
	encoder *wire.Encoder
	// commands has all that the client sent but messages and keep-alives.
	commands chan wire.Command
}

// script reports whether it has dealt with a command.
type script func(*scriptedSocket, wire.Command) bool

func startScripted(t *testing.T, handle script) *scripted {
	listener, err := transport.Listen("vm://")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	b := &scripted{url: "vm://" + strings.TrimPrefix(listener.Addr().String(), "vm://"), sockets: make(chan *scriptedSocket, 100)}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go b.serve(conn, handle)
		}
	}()
	return b
}

func (b *scripted) serve(conn net.Conn, handle script) {
	s := &scriptedSocket{Conn: conn, writer: transport.NewWriter(conn, func(error) {}), commands: make(chan wire.Command, 1000)}
	defer s.writer.Close()
	_, _ = conn.Write(wire.DefaultFormat().AppendOffer(nil))
	reader := wire.NewReader(conn)
	format, err := reader.Negotiate(wire.DefaultFormat())
	if err != nil {
		return
	}
	s.encoder = wire.NewEncoder(format)
	b.sockets <- s
	for {
		cmd, err := reader.Next()
		if err != nil {
			return
		}
		switch c := cmd.(type) {
		case *wire.Message, *wire.KeepAliveInfo:
		case *wire.MessageAck:
			s.commands <- new(*c)
		default:
			s.commands <- cmd
		}
		if (handle == nil || !handle(s, cmd)) && cmd.Head().ResponseRequired {
			s.send(&wire.Response{CorrelationID: cmd.Head().CommandID})
		}
	}
}

func (s *scriptedSocket) send(cmd wire.Command) {
	_ = s.writer.AppendNow(func(frames []byte) ([]byte, error) { return s.encoder.Append(frames, cmd) })
}

// dispatch sends m, with the number n, to a consumer of orders.
func (s *scriptedSocket) dispatch(to wire.ConsumerID, n int64, m wire.Message) {
	m.Destination = wire.Destination{Kind: wire.CodeQueue, Name: "orders"}
	m.MessageID = wire.MessageID{ProducerID: wire.ProducerID{ConnectionID: "ID:p"}, ProducerSequenceID: n, BrokerSequenceID: n}
	if m.Kind == 0 {
		m.Kind, m.Content = wire.CodeBytesMessage, fmt.Append(nil, n)
	}
	s.send(&wire.MessageDispatch{ConsumerID: to, Destination: m.Destination, Message: &m})
}

// next returns the client's next command of a type.
func next[T wire.Command](s *scriptedSocket) T {
	for {
		if cmd, ok := (<-s.commands).(T); ok {
			return cmd
		}
	}
}

var quiet = slog.New(slog.DiscardHandler)

func newFactory(t testing.TB, url string, opts ...jms.Option) *jms.ConnectionFactory {
	t.Helper()
	factory, err := jms.NewConnectionFactory(url, append([]jms.Option{jms.Logger(quiet)}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(func() { factory.Close() })
	return factory
}
