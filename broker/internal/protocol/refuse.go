package protocol

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"net"
	"time"

	"github.com/petrel/petrel/internal/transport"
	"github.com/petrel/petrel/internal/wire/amqp"
	"github.com/petrel/petrel/internal/wire/mqtt"
	"github.com/petrel/petrel/internal/wire/openwire"
	"github.com/petrel/petrel/internal/wire/stomp"
)

const (
	refusalTimeout = 10 * time.Second
	// refusalInput bounds what is read from a client that is being turned away.
	refusalInput = 64 << 10

	mqttUnacceptableProtocol = 1
)

// wrongPort is the error for a client that speaks what the port does not.
type wrongPort struct {
	port   string
	client transport.Protocol
}

func (e wrongPort) Error() string {
	if e.client == speaksUnknown {
		return fmt.Sprintf("this port speaks %s, and the client does not", e.port)
	}
	return fmt.Sprintf("this port speaks %s, not %s", e.port, title(e.client))
}

// tell explains the mistake in the client's own protocol, so that its library
// shows the text, and then closes the socket. first is what the client opened
// with, and rest continues at the start of a frame.
func (e wrongPort) tell(socket net.Conn, first []byte, rest io.Reader) {
	defer transport.Abort(socket)
	_ = socket.SetDeadline(time.Now().Add(refusalTimeout))
	text := e.Error()
	var answer []byte
	switch e.client {
	case transport.OpenWire:
		answer = refuseOpenWire(socket, io.LimitReader(rest, refusalInput), text)
	case transport.STOMP:
		frame := stomp.Encode(nil, stomp.V10, stomp.Error)
		frame.Header(stomp.HeaderMessage, text)
		answer = frame.End([]byte(text))
	case transport.AMQP:
		answer = refuseAMQP(first, text)
	case transport.MQTT: // it has no place for a text, which follows for whoever looks
		answer = append(mqtt.AppendConnack(nil, false, mqttUnacceptableProtocol), text...)
	case speaksHTTP:
		answer = fmt.Appendf(nil, "HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s\n", len(text)+1, text)
	default:
		answer = []byte(text + "\n")
	}
	if _, err := socket.Write(answer); err == nil {
		_ = socket.SetDeadline(time.Now().Add(hangUpTimeout))
		_, _ = io.CopyN(io.Discard, rest, refusalInput)
	}
}

// refuseOpenWire negotiates, and returns the failure of the first request.
func refuseOpenWire(socket net.Conn, input io.Reader, text string) []byte {
	format := openwire.Format{Version: openwire.DefaultFormat().Version}
	if _, err := socket.Write(format.AppendOffer(nil)); err != nil {
		return nil
	}
	reader := openwire.NewReader(input)
	reader.SetFormat(format)
	for {
		command, err := reader.Next()
		if err != nil {
			return nil
		}
		if head := command.Head(); head.ResponseRequired {
			answer, _ := openwire.NewEncoder(format).Append(nil, &openwire.ExceptionResponse{
				CorrelationID: head.CommandID,
				Exception:     &openwire.Throwable{Class: "javax.jms.JMSException", Message: text},
			})
			return answer
		}
	}
}

// refuseAMQP sends the broker's whole side of an opening, up to the first frame
// that can carry a text.
func refuseAMQP(first []byte, text string) (answer []byte) {
	if bytes.HasPrefix(first, []byte(amqp.SASLHeader[:5])) {
		answer = append(answer, amqp.SASLHeader...)
		answer = amqp.AppendFrame(answer, amqp.FrameSASL, 0, amqp.SASLMechanisms{Mechanisms: []amqp.Symbol{"ANONYMOUS", "PLAIN"}})
		answer = amqp.AppendFrame(answer, amqp.FrameSASL, 0, amqp.SASLOutcome{Code: amqp.SASLOK})
	}
	answer = append(answer, amqp.ProtocolHeader...)
	answer = amqp.AppendFrame(answer, amqp.FrameAMQP, 0, amqp.Open{ContainerID: "petrel", MaxFrameSize: refusalInput, ChannelMax: 1})
	return amqp.AppendFrame(answer, amqp.FrameAMQP, 0, amqp.Close{Error: amqp.Errorf(amqp.NotImplemented, "%s", text)})
}

// GuardHTTP makes a plain listener for an HTTP server explain itself to clients
// of the messaging protocols. speaks names what the port is for.
func GuardHTTP(listener net.Listener, speaks string, log *slog.Logger) net.Listener {
	return httpGuard{listener, speaks, log}
}

type httpGuard struct {
	net.Listener
	speaks string
	log    *slog.Logger
}

func (g httpGuard) Accept() (net.Conn, error) {
	socket, err := g.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &guardedConn{Conn: socket, guard: g}, nil
}

type guardedConn struct {
	net.Conn
	guard   httpGuard
	checked bool
}

func (c *guardedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.checked {
		return n, err
	}
	c.checked = true
	client := detect(p[:n])
	if client == "" || client == speaksHTTP || client == speaksUnknown {
		return n, err
	}
	mistake := wrongPort{c.guard.speaks, client}
	c.guard.log.Warn("connection closed", "remote", c.RemoteAddr().String(), "cause", mistake)
	mistake.tell(c.Conn, p[:n], io.MultiReader(bytes.NewReader(p[:n]), c.Conn))
	return 0, io.EOF
}
