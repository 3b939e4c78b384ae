package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"time"

	"github.com/petrel/petrel/internal/keystore"
	"github.com/petrel/petrel/internal/uri"
)

// Endpoint is an address to listen on, any number of times in turn.
type Endpoint struct {
	Scheme Scheme
	// URI has no options, and always a port unless the carrier is VM.
	URI uri.URI

	socket socketOptions
	tls    *tls.Config
	keys   *serverKeys
}

// NewEndpoint is to a listener what NewDialer is to a client. A vm:// URI with
// no name gets a new one, as port 0 gets a free port.
func NewEndpoint(u uri.URI, options *uri.Options, secure *ServerTLS) (*Endpoint, error) {
	scheme, err := ParseScheme(u.Scheme)
	if err != nil {
		return nil, err
	}
	e := &Endpoint{Scheme: scheme, URI: u.Bare()}
	if scheme.Carrier == VM {
		if u.Host == "" {
			e.URI.Host = newVMName()
		}
		return e, nil
	}
	e.URI.Port = cmp.Or(u.Port, scheme.DefaultPort())
	if scheme.Carrier != UDP {
		e.socket = readSocketOptions(options, "transport.")
	}
	if scheme.TLS {
		e.keys, err = newServerKeys(options, secure)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", e.URI, err)
		}
		e.tls = e.keys.forListener()
	}
	return e, nil
}

// WriteTimeout is the soWriteTimeout option, or 0.
func (e *Endpoint) WriteTimeout() time.Duration { return e.socket.writeTimeout }

// CertificateExpiry returns when the chain that a client would be shown now expires. It is
// zero without TLS, and if a function of the tls.Config chooses the certificate.
func (e *Endpoint) CertificateExpiry() time.Time {
	if e.keys == nil {
		return time.Time{}
	}
	return keystore.Expiry(e.keys.config().Certificates)
}

// Listen opens the port. With TLS, the connections it accepts are *tls.Conn
// whose handshake is yet to run. For WebSocket and HTTP they carry HTTP, and the
// listener is one to give to package web.
func (e *Endpoint) Listen() (net.Listener, error) {
	switch e.Scheme.Carrier {
	case VM:
		return listenVM(e.URI.Host)
	case UDP:
		return listenUDP(e.URI.Address())
	}
	config := net.ListenConfig{KeepAlive: e.socket.keepAlivePeriod()}
	listener, err := config.Listen(context.Background(), "tcp", e.URI.Address())
	if err != nil {
		return nil, err
	}
	listener = tunedListener{listener, e.socket}
	if e.tls != nil {
		listener = tls.NewListener(listener, e.tls)
	}
	return listener, nil
}

type tunedListener struct {
	net.Listener
	socket socketOptions
}

func (l tunedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if l.socket.apply(conn.(*net.TCPConn)) == nil {
			return conn, nil
		}
		conn.Close() // the peer has gone already
	}
}

// Listen opens an address whose options are all the transport's own.
func Listen(address string) (net.Listener, error) {
	e, err := fromAddress(address, NewEndpoint)
	if err != nil {
		return nil, err
	}
	return e.Listen()
}
