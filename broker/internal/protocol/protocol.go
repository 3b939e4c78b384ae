// Package protocol is what the server sides of all protocols share: detection,
// the connection's writer, heart-beats, timeouts and closing. Each sub-package
// is one Adapter, which translates between its frames and the core.
//
// An adapter's Serve has this shape:
//
//	session := conn.Open(protocol.Encoder{Event: s.encode})
//	frames := newReader(conn.Input(), conn.MaxFrameSize())
//	// read the first frame, session.Login(conn.Login(user, password)), then:
//	conn.Established(protocol.Heartbeats{...})
//	for { /* read a frame, call session */ }
package protocol

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/internal/transport"
	"github.com/petrel/petrel/internal/uri"
)

// The limits of a port that sets none.
const (
	DefaultMaxFrameSize     = 100 << 20
	DefaultHandshakeTimeout = 30 * time.Second
	// DefaultWriteTimeout is long, since TCP shows no progress until a slow but
	// healthy consumer has worked through megabytes.
	DefaultWriteTimeout = 15 * time.Minute
)

// offerWait is how long an OpenWire port looks for a client of another protocol
// before it makes its offer, which an OpenWire client may be waiting for.
const offerWait = 250 * time.Millisecond

// Adapter is one protocol's server side on one connector.
type Adapter interface {
	// Serve reads a connection from its first byte until it ends, and returns
	// why: nil or a read error for an ordinary end, else an error to be logged.
	// The caller then calls Lost on the core's connection, sends all that was
	// posted and the receipts still due, and closes the socket.
	Serve(conn *Conn) error
}

// NewAdapter makes an Adapter from a connector's options, taking those of its
// protocol. It runs before there is a core.
type NewAdapter func(options *uri.Options) Adapter

// Term is one core, with the state that adapters keep beside it.
type Term struct {
	Core *core.Core
	// Network is nil if the broker takes no links.
	Network Network

	shared sync.Map
	intake intake
	// largeOutputs counts the writers that have a large buffer.
	largeOutputs atomic.Int32
}

// Shared returns the term's one value of type T, for state that all of a
// protocol's connectors have in common. The first caller builds it.
func Shared[T any](conn *Conn, build func(*core.Core) (T, error)) (T, error) {
	term := conn.port.Term
	once, _ := term.shared.LoadOrStore(reflect.TypeFor[T](), sync.OnceValues(func() (T, error) { return build(term.Core) }))
	return once.(func() (T, error))()
}

// Port is an open connector. Its fields do not change.
type Port struct {
	Name string
	// URI is the bound address, without options.
	URI      string
	Carrier  transport.Carrier
	Adapters map[transport.Protocol]Adapter
	Term     *Term
	Log      *slog.Logger

	// LinkStealing says whether a client takes its id from a connection that has it.
	// Without it, only an MQTT client does.
	LinkStealing *bool
	// KeepsSilentClients closes no connection for missing heart-beats. The broker still sends its own.
	KeepsSilentClients bool

	// A zero limit is the default. A negative timeout is none.
	MaxFrameSize     int
	HandshakeTimeout time.Duration
	WriteTimeout     time.Duration
}

// speaks lists the port's protocols for a person.
func (p *Port) speaks() string {
	var titles []string
	for _, protocol := range slices.Sorted(maps.Keys(p.Adapters)) {
		titles = append(titles, title(protocol))
	}
	return strings.Join(titles, " or ")
}

// Serve runs the connection to its end, and has closed the socket on return.
func (c *Conn) Serve() {
	if timeout := cmp.Or(c.port.HandshakeTimeout, DefaultHandshakeTimeout); timeout > 0 {
		c.abortAfter(timeout, handshakeTimeout(timeout))
	}
	c.finish(c.serve())
}

type handshakeTimeout time.Duration

func (t handshakeTimeout) Error() string {
	return fmt.Sprintf("the client did not log in within %v", time.Duration(t))
}

func (c *Conn) serve() (err error) {
	defer c.contain(&err)
	if err := c.shakeHands(); err != nil {
		return err
	}
	c.speaks, err = c.sniff()
	if err != nil {
		return err
	}
	adapter := c.port.Adapters[c.speaks]
	if adapter == nil {
		mistake := wrongPort{c.port.speaks(), c.speaks}
		mistake.tell(c.socket, c.unread, c)
		return mistake
	}
	return adapter.Serve(c)
}

func (c *Conn) shakeHands() error {
	secure, ok := c.socket.(*tls.Conn)
	if !ok {
		return nil
	}
	c.beginRead()
	defer c.endRead()
	// The handshake needs a deep stack, which the reader would keep while it idles.
	var err error
	var handshake sync.WaitGroup
	handshake.Go(func() {
		defer c.contain(&err)
		err = secure.Handshake()
	})
	handshake.Wait()
	if plain, ok := errors.AsType[tls.RecordHeaderError](err); ok && plain.Conn != nil {
		first := plain.RecordHeader[:]
		mistake := wrongPort{c.port.speaks() + " over TLS", cmp.Or(detect(first), speaksUnknown)}
		mistake.tell(plain.Conn, first, plain.Conn)
		return mistake
	}
	if err != nil {
		return fmt.Errorf("TLS handshake: %w", err)
	}
	return nil
}

// sniff reads until it knows the client's protocol, and keeps those bytes for
// Read. A port of one protocol leaves what it does not recognise to its adapter,
// which can say what is wrong with it.
func (c *Conn) sniff() (transport.Protocol, error) {
	fallback := speaksUnknown
	if len(c.port.Adapters) == 1 {
		for fallback = range c.port.Adapters {
		}
	}
	if fallback == transport.OpenWire && c.survivesTimeouts() {
		_ = c.socket.SetReadDeadline(time.Now().Add(offerWait))
		defer c.socket.SetReadDeadline(time.Time{}) //nolint:errcheck // the next read fails too
	}
	buf := make([]byte, detectLimit)
	for {
		c.beginRead()
		n, err := c.socket.Read(buf[len(c.unread):])
		c.endRead()
		c.unread = buf[:len(c.unread)+n]
		found := detect(c.unread)
		switch {
		case found == speaksUnknown, found == "" && errors.Is(err, os.ErrDeadlineExceeded):
			return fallback, nil
		case found != "":
			return found, nil
		case err != nil:
			return "", err
		}
	}
}
