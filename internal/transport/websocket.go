package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/coder/websocket"
)

// Subprotocols returns the names by which WebSocket clients ask for a
// protocol, the preferred one first.
func (p Protocol) Subprotocols() []string {
	switch p {
	case STOMP:
		return []string{"v12.stomp", "v11.stomp", "v10.stomp", "stomp"}
	case MQTT:
		return []string{"mqtt", "mqttv3.1"}
	case Auto:
		return slices.Concat(STOMP.Subprotocols(), MQTT.Subprotocols(), AMQP.Subprotocols(), OpenWire.Subprotocols())
	default:
		return []string{string(p)}
	}
}

// webSocketConn reads messages as one stream. Addresses and
// deadlines are those of the socket beneath, and a missed deadline is final.
type webSocketConn struct {
	net.Conn
	ws *websocket.Conn
	// stomp is also true with no sub-protocol, as in ActiveMQ.
	stomp   bool
	message io.Reader
}

// WebSocketConn returns the byte stream carried by ws, which runs over socket.
func WebSocketConn(ws *websocket.Conn, socket net.Conn) net.Conn {
	ws.SetReadLimit(-1) // messages are streamed, and each protocol limits its frames
	name := strings.ToLower(ws.Subprotocol())
	return &webSocketConn{Conn: socket, ws: ws, stomp: name == "" || strings.HasSuffix(name, "stomp")}
}

// FramePerWrite reports whether each Write on conn must hold exactly one frame,
// as STOMP's WebSocket peers expect.
func FramePerWrite(conn net.Conn) bool {
	ws, ok := conn.(*webSocketConn)
	return ok && ws.stomp
}

func (c *webSocketConn) Read(p []byte) (n int, err error) {
	for n == 0 && err == nil && len(p) > 0 {
		if c.message == nil {
			var kind websocket.MessageType
			kind, c.message, err = c.ws.Reader(context.Background())
			if err != nil {
				break
			}
			if kind == websocket.MessageText && !c.stomp {
				c.message = nil
				return 0, errors.New("the " + c.ws.Subprotocol() + " sub-protocol needs binary WebSocket messages, not text")
			}
		}
		n, err = c.message.Read(p)
		if err == io.EOF { //nolint:errorlint // a wrapped EOF is the socket's, not the message's
			c.message, err = nil, nil
		}
	}
	if err != nil && websocket.CloseStatus(err) >= 0 {
		err = io.EOF
	}
	return n, err
}

func (c *webSocketConn) Write(p []byte) (int, error) {
	kind := websocket.MessageBinary
	if c.stomp && utf8.Valid(p) {
		kind = websocket.MessageText
	}
	if err := c.ws.Write(context.Background(), kind, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// CloseWrite runs the closing handshake, so that a browser sees a clean close.
func (c *webSocketConn) CloseWrite() error { return c.ws.Close(websocket.StatusNormalClosure, "") }

func (c *webSocketConn) Close() error {
	Abort(c.Conn)
	_ = c.ws.CloseNow() // it can only report that the socket is closed
	return nil
}

func (c *webSocketConn) ConnectionState() tls.ConnectionState {
	if secure, ok := c.Conn.(*tls.Conn); ok {
		return secure.ConnectionState()
	}
	return tls.ConnectionState{}
}

func (d *Dialer) dialWebSocket(ctx context.Context) (net.Conn, error) {
	socket, err := d.dialStream(ctx)
	if err != nil {
		return nil, err
	}
	dialled := func(context.Context, string, string) (net.Conn, error) { return socket, nil }
	client := &http.Client{
		Transport:     &http.Transport{DialContext: dialled, DialTLSContext: dialled},
		CheckRedirect: refuseRedirect,
	}
	ws, response, err := websocket.Dial(ctx, d.httpURL(), //nolint:bodyclose // the library owns the body
		&websocket.DialOptions{HTTPClient: client, Subprotocols: d.Scheme.Protocol.Subprotocols()})
	if err != nil {
		Abort(socket)
		if response != nil && response.StatusCode != http.StatusSwitchingProtocols {
			body, _ := io.ReadAll(response.Body)
			return nil, refusal(response, body)
		}
		return nil, err
	}
	if ws.Subprotocol() == "" && d.Scheme.Protocol != STOMP {
		_ = ws.CloseNow()
		return nil, errors.New("the server does not offer " + string(d.Scheme.Protocol) + " over WebSocket")
	}
	return WebSocketConn(ws, socket), nil
}
