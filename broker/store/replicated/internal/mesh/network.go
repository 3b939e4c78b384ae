package mesh

import (
	"bufio"
	"context"
	"crypto/ed25519"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"
	"time"
)

// Kind says what a connection is for.
type Kind byte

// The dialler starts with the greeting, the version and the kind. The listener
// answers with the greeting and its own version.
const (
	greeting = "PETRELRAFT"
	version  = 1
)

// ErrRefused means that the other side answered, but is not a peer to talk to.
var ErrRefused = errors.New("refused")

// Network dials and accepts for one node or tool. Goroutines may share it.
type Network struct {
	// Source is the address to dial from, if it matters.
	Source net.IP
	// Timeout is each new connection's.
	Timeout time.Duration

	tls *tls.Config
}

// New returns a network. With a token, connections are TLS, and each side proves
// that it holds a key derived from the token, or the peer from other if that is not empty.
// Without a token, only loopback is dialled.
func New(token, other string, timeout time.Duration) (*Network, error) {
	network := &Network{Timeout: timeout}
	if token == "" {
		return network, nil
	}
	key, err := deriveKey(token)
	otherKey := key
	if err == nil && other != "" {
		otherKey, err = deriveKey(other)
	}
	if err != nil {
		return nil, err
	}
	public, otherPublic := key.Public().(ed25519.PublicKey), otherKey.Public().(ed25519.PublicKey)
	template := &x509.Certificate{}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, key)
	if err != nil {
		return nil, err
	}
	network.tls = &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		InsecureSkipVerify:     true, // there is no chain: VerifyConnection pins the key
		VerifyConnection: func(state tls.ConnectionState) error {
			if theirs := state.PeerCertificates[0].PublicKey; !public.Equal(theirs) && !otherPublic.Equal(theirs) {
				return errors.New("the keys differ")
			}
			return nil
		},
	}
	return network, nil
}

// deriveKey makes each guess at the token costly, since anyone who connects sees the public key.
func deriveKey(token string) (ed25519.PrivateKey, error) {
	seed, err := pbkdf2.Key(sha256.New, token, []byte("petrel cluster key 1"), 200_000, ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	return ed25519.NewKeyFromSeed(seed), nil
}

// Dial opens a connection, which is closed when ctx ends.
func (n *Network) Dial(ctx context.Context, address string, kind Kind) (*Conn, error) {
	dialer := net.Dialer{Timeout: n.Timeout, Control: n.checkTarget}
	if n.Source != nil {
		dialer.LocalAddr = &net.TCPAddr{IP: n.Source}
	}
	socket, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	c, err := n.wrap(ctx, socket, tls.Client)
	if err == nil {
		err = c.greet(version, byte(kind))
	}
	if err == nil {
		_, err = c.readGreeting(1)
	}
	if err != nil {
		c.Close()
		return nil, fmt.Errorf("%s: %w", address, err)
	}
	return c, nil
}

func (n *Network) checkTarget(_, address string, _ syscall.RawConn) error {
	target, err := netip.ParseAddrPort(address)
	if err == nil && n.tls == nil && !target.Addr().IsLoopback() {
		return fmt.Errorf("%w: a peer that is not on loopback needs a security token", ErrRefused)
	}
	return err
}

// Accept greets a connection that came in, and closes it when ctx ends.
func (n *Network) Accept(ctx context.Context, socket net.Conn) (*Conn, Kind, error) {
	c, err := n.wrap(ctx, socket, tls.Server)
	var fields []byte
	if err == nil {
		// The answer goes even to a stranger, who can then tell what is wrong.
		fields, err = c.readGreeting(2)
		err = errors.Join(err, c.greet(version))
	}
	if err != nil {
		c.Close()
		return nil, 0, err
	}
	return c, Kind(fields[1]), nil
}

// wrap returns a connection even with an error, for the caller to close.
func (n *Network) wrap(ctx context.Context, raw net.Conn, secure func(net.Conn, *tls.Config) *tls.Conn) (c *Conn, err error) {
	stop := context.AfterFunc(ctx, func() { raw.Close() })
	socket := &timedSocket{raw, n.Timeout}
	if n.tls != nil {
		secured := secure(raw, n.tls)
		socket.Conn = secured
		err = errors.Join(raw.SetDeadline(socket.deadline()), secured.Handshake())
		if err != nil {
			err = refusal(err)
		}
	}
	return &Conn{
		socket: socket, in: bufio.NewReaderSize(socket, 32<<10), out: bufio.NewWriterSize(socket, 32<<10),
		close: func() { stop(); raw.Close() },
	}, err
}

// refusal explains a failed handshake, unless the peer was merely slow. The
// socket's own words are left out: they differ at each attempt, and say no more.
func refusal(err error) error {
	if cause, ok := errors.AsType[net.Error](err); ok && cause.Timeout() {
		return err
	}
	return fmt.Errorf("%w: it is not a running Petrel node with the same security token", ErrRefused)
}

func (c *Conn) greet(fields ...byte) error {
	_, err := c.socket.Write(append([]byte(greeting), fields...))
	return err
}

// readGreeting returns the fields after the greeting, of which the first is the version.
func (c *Conn) readGreeting(fields int) ([]byte, error) {
	data := make([]byte, len(greeting)+fields)
	if _, err := io.ReadFull(c.in, data); err != nil {
		return nil, refusal(err)
	}
	if string(data[:len(greeting)]) != greeting {
		return nil, refusal(errors.New("wrong greeting"))
	}
	if found := data[len(greeting)]; found != version {
		return nil, fmt.Errorf("%w: it speaks version %d of the cluster protocol, and this Petrel %d", ErrRefused, found, version)
	}
	return data[len(greeting):], nil
}
