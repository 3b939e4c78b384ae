package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/petrel/petrel/internal/uri"
)

const defaultConnectionTimeout = 30 * time.Second

// Dialer connects to one address, any number of times. Goroutines may share it.
type Dialer struct {
	Scheme Scheme

	uri     uri.URI
	timeout time.Duration
	socket  socketOptions
	tls     *clientTLS
}

// NewDialer takes the transport's options from options, which must be u's; the
// caller checks options.Err once every layer has read its own. tlsConfig may be
// nil, and is the base to which the URI's TLS options are applied.
func NewDialer(u uri.URI, options *uri.Options, tlsConfig *tls.Config) (*Dialer, error) {
	scheme, err := ParseScheme(u.Scheme)
	if err != nil {
		return nil, err
	}
	if u.Host == "" {
		return nil, fmt.Errorf("%s names no host", u)
	}
	if scheme.Protocol == Auto {
		scheme.Protocol = OpenWire
	}
	d := &Dialer{Scheme: scheme, uri: u.Bare(), timeout: defaultConnectionTimeout}
	if scheme.Carrier == VM {
		options.Ignore("vm:// reaches a broker that the program has started", "create", "async", "marshal", "waitForStart")
		return d, nil
	}
	if tlsConfig != nil && !scheme.TLS {
		return nil, fmt.Errorf("TLS settings were given, but %s is not encrypted; use ssl://, wss://, https:// or a +ssl scheme", d.uri)
	}
	d.uri.Port = cmp.Or(u.Port, scheme.DefaultPort())
	options.Duration("connectionTimeout", &d.timeout)
	if scheme.Carrier != UDP {
		d.socket = readSocketOptions(options, "socket.")
	}
	if scheme.TLS {
		d.tls, err = newClientTLS(u.Host, options, tlsConfig)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", d.uri, err)
		}
	}
	return d, nil
}

// Dial connects, TLS handshake included. ctx governs only the connecting. If it
// ends first, the error wraps its error.
func (d *Dialer) Dial(ctx context.Context) (net.Conn, error) {
	conn, err := d.dial(ctx)
	if err == nil {
		return conn, nil
	}
	// Package net copies the deadline to the socket, whose timer may fire before the context's.
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		<-ctx.Done()
	}
	if ended := ctx.Err(); ended != nil && !errors.Is(err, ended) {
		return nil, fmt.Errorf("%w: %w", ended, err)
	}
	return nil, err
}

func (d *Dialer) dial(ctx context.Context) (net.Conn, error) {
	if d.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, d.timeout)
		defer cancel()
	}
	switch d.Scheme.Carrier {
	case VM:
		return dialVM(ctx, d.uri.Host)
	case WebSocket:
		return d.dialWebSocket(ctx)
	case HTTP:
		return d.dialTunnel(ctx)
	case UDP:
		return dialUDP(ctx, d.uri.Address())
	default:
		return d.dialStream(ctx)
	}
}

func (d *Dialer) dialStream(ctx context.Context) (net.Conn, error) {
	conn, err := d.dialTCP(ctx, "tcp", d.uri.Address())
	if err != nil || d.tls == nil {
		return conn, err
	}
	secure := tls.Client(conn, d.tls.config())
	if err := secure.HandshakeContext(ctx); err != nil {
		conn.Close()
		return nil, explainHandshake(err)
	}
	return secure, nil
}

func (d *Dialer) dialTCP(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{KeepAlive: d.socket.keepAlivePeriod()}
	conn, err := dialer.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	if err := d.socket.apply(conn.(*net.TCPConn)); err != nil {
		conn.Close()
		return nil, err
	}
	if d.socket.writeTimeout > 0 {
		conn = timedWrites{conn, d.socket.writeTimeout}
	}
	return conn, nil
}

// Dial connects to an address whose options are all the transport's own.
func Dial(ctx context.Context, address string) (net.Conn, error) {
	d, err := fromAddress(address, NewDialer)
	if err != nil {
		return nil, err
	}
	return d.Dial(ctx)
}

func fromAddress[T, C any](address string, build func(uri.URI, *uri.Options, *C) (*T, error)) (*T, error) {
	u, err := uri.Parse(address)
	if err != nil {
		return nil, err
	}
	options := u.Options()
	built, err := build(u, options, nil)
	if err != nil {
		return nil, err
	}
	return built, options.Err()
}
