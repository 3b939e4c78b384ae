package transport

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// The HTTP tunnel carries a byte stream in POST requests of bounded size and
// duration, so that a proxy which buffers whole bodies passes it. Requests say
// where in the stream they belong, so repeating one does no harm.
const (
	// TunnelAction is the request header that holds one of the four actions.
	TunnelAction = "Petrel-Tunnel"
	// TunnelSession is the header that holds the secret name of a connection.
	TunnelSession = "Petrel-Session"
	// TunnelOffset is the header that holds a position in the stream.
	TunnelOffset = "Petrel-Offset"

	// TunnelOpen is answered with a session.
	TunnelOpen = "open/1"
	// TunnelSend has bytes from the offset on, and is answered with the offset reached.
	TunnelSend = "send"
	// TunnelReceive confirms all before the offset and waits for what follows.
	TunnelReceive = "receive"
	// TunnelClose ends the session. Later requests get 410 Gone.
	TunnelClose = "close"

	// TunnelChunk is the largest body, under nginx's default limit of 1 MiB.
	TunnelChunk = 256 << 10
	// TunnelWait is the longest that the server holds a request.
	TunnelWait = 20 * time.Second
)

// tunnel is the client's side. It moves bytes between a pipe and the server.
type tunnel struct {
	client  *http.Client
	url     string
	session string
	pipe    *PipeEnd
}

type tunnelAddr string

func (tunnelAddr) Network() string  { return string(HTTP) }
func (a tunnelAddr) String() string { return string(a) }

func (d *Dialer) httpURL() string {
	u := url.URL{Scheme: "http", Host: d.uri.Address(), Path: d.uri.Path}
	if d.tls != nil {
		u.Scheme = "https"
	}
	return u.String()
}

func refuseRedirect(request *http.Request, _ []*http.Request) error {
	return fmt.Errorf("the server redirects to %s", request.URL.Redacted())
}

func refusal(response *http.Response, body []byte) error {
	return fmt.Errorf("the server answered %s: %.200q", response.Status, bytes.TrimSpace(body))
}

func (d *Dialer) dialTunnel(ctx context.Context) (net.Conn, error) {
	roundTripper := &http.Transport{Proxy: http.ProxyFromEnvironment, DialContext: d.dialTCP, DisableCompression: true}
	if d.tls != nil {
		roundTripper.TLSClientConfig = d.tls.config()
	}
	t := &tunnel{
		url:    d.httpURL(),
		client: &http.Client{Transport: roundTripper, CheckRedirect: refuseRedirect, Timeout: 3 * TunnelWait},
	}
	header, _, err := t.call(ctx, TunnelOpen, 0, nil)
	t.session = header.Get(TunnelSession)
	if err == nil && t.session == "" {
		err = errors.New("the server is not a Petrel broker's http:// port")
	}
	if err != nil {
		roundTripper.CloseIdleConnections()
		return nil, explainHandshake(err)
	}
	var conn net.Conn
	conn, t.pipe = Pipe(tunnelAddr("client"), tunnelAddr(d.uri.Address()))
	go t.run()
	return conn, nil
}

func (t *tunnel) run() {
	defer t.client.CloseIdleConnections()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	received := make(chan struct{})
	go func() {
		defer close(received)
		// A closed pipe is left to send, which has the last bytes to deliver.
		if err := t.receive(ctx); !errors.Is(err, io.ErrClosedPipe) {
			t.pipe.closeWithError(err)
			cancel()
		}
		select {
		case <-ctx.Done():
		case <-time.After(TunnelWait): // the broker is not taking them
			cancel()
		}
	}()
	err := t.send(ctx)
	if errors.Is(err, errTunnelGone) {
		<-received // the server's last words are still to be read
	}
	t.pipe.closeWithError(err)
	cancel()
	<-received
	farewell, cancelFarewell := context.WithTimeout(context.Background(), time.Second)
	defer cancelFarewell()
	_, _, _ = t.call(farewell, TunnelClose, 0, nil) // an abandoned session expires anyway
}

func (t *tunnel) send(ctx context.Context) error {
	buf := make([]byte, TunnelChunk)
	for offset := int64(0); ; {
		n, err := t.pipe.Read(buf)
		if err != nil {
			return err
		}
		for rest := buf[:n]; len(rest) > 0; {
			header, _, err := t.call(ctx, TunnelSend, offset, rest)
			if err != nil {
				return err
			}
			reached, err := strconv.ParseInt(header.Get(TunnelOffset), 10, 64)
			if err != nil || reached < offset || reached > offset+int64(len(rest)) {
				return errors.New("the HTTP tunnel is out of step")
			}
			rest, offset = rest[reached-offset:], reached
		}
	}
}

func (t *tunnel) receive(ctx context.Context) error {
	for offset := int64(0); ; {
		header, data, err := t.call(ctx, TunnelReceive, offset, nil)
		if errors.Is(err, errTunnelGone) {
			return io.EOF
		} else if err != nil {
			return err
		}
		offset += int64(len(data))
		if header.Get(TunnelOffset) != strconv.FormatInt(offset, 10) {
			return errors.New("the HTTP tunnel is out of step")
		}
		if _, err := t.pipe.Write(data); err != nil {
			return err
		}
	}
}

var errTunnelGone = errors.New("the broker has closed the HTTP tunnel")

func (t *tunnel) call(ctx context.Context, action string, offset int64, body []byte) (http.Header, []byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, t.url, bytes.NewReader(body))
	if err != nil {
		return nil, nil, err
	}
	request.Header = http.Header{
		TunnelAction:   {action},
		TunnelSession:  {t.session},
		TunnelOffset:   {strconv.FormatInt(offset, 10)},
		"Content-Type": {"application/octet-stream"},
		// Not sent; it lets net/http retry when a proxy has closed an idle connection.
		"Idempotency-Key": nil,
	}
	response, err := t.client.Do(request)
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, TunnelChunk+1))
	switch response.StatusCode {
	case http.StatusOK:
		return response.Header, data, err
	case http.StatusGone:
		return nil, nil, errTunnelGone
	default:
		return nil, nil, refusal(response, data)
	}
}
