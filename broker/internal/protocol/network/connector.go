package network

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"time"

	"github.com/petrel/petrel/broker/internal/protocol"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/internal/backoff"
	"github.com/petrel/petrel/internal/transport"
	"github.com/petrel/petrel/internal/uri"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

// steadyAfter is how long a link must last for the pause before the next to be the shortest again.
const steadyAfter = 5 * time.Second

var errDiscovery = errors.New("brokers are not discovered, since any host that answered would be sent messages and the login; " +
	"list the addresses, as in static:(tcp://a:61616,tcp://b:61616)")

// Connector is a checked policy.NetworkConnector, which each term runs anew.
type Connector struct {
	settings *settings
	// peers has the addresses of each broker to link to, in the order of trying.
	peers  [][]endpoint
	pauses backoff.Policy
	// Notes lists the options that were accepted but do not have their full effect.
	Notes []string
}

type endpoint struct {
	uri    string
	dialer *transport.Dialer
	offer  wire.Format
}

// NewConnector checks the settings. It calls clientTLS only for an address that needs TLS.
func NewConnector(given policy.NetworkConnector, clientTLS func() (*tls.Config, error)) (*Connector, error) {
	c := &Connector{pauses: backoff.Policy{First: 100 * time.Millisecond, Longest: 5 * time.Second, Jitter: 0.1}}
	var err error
	c.settings, err = newSettings(given)
	if err == nil {
		err = c.readURI(given.URI, clientTLS)
	}
	if err != nil {
		return nil, fmt.Errorf("network connector %s: %w", uri.Redact(given.URI), err)
	}
	return c, nil
}

func (c *Connector) readURI(text string, clientTLS func() (*tls.Config, error)) error {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(text), ":")
	scheme = strings.ToLower(scheme)
	switch scheme {
	case "static", "masterslave":
	case "multicast", "zeroconf", "rendezvous", "discovery":
		return errDiscovery
	default:
		return errors.New("it must be static:(tcp://host:61616) or masterslave:(tcp://a:61616,tcp://b:61616)")
	}
	if strings.HasPrefix(strings.TrimPrefix(rest, "//"), "failover:") {
		text = scheme + ":(" + strings.TrimPrefix(rest, "//") + ")"
	}
	u, err := uri.Parse(text)
	if err != nil {
		return err
	}
	if !u.Composite() {
		return fmt.Errorf("it lists no address; write %s:(tcp://host:61616)", scheme)
	}
	for _, member := range u.Components {
		addresses := []uri.URI{member}
		if member.Scheme == "failover" {
			addresses = member.Components
			if len(member.Options().Prefixed("")) > 0 {
				c.Notes = append(c.Notes, "the options of failover: have no effect; its addresses are tried in order, for as long as it takes")
			}
		}
		var peer []endpoint
		for _, a := range addresses {
			e, err := c.newEndpoint(a, clientTLS)
			if err != nil {
				return err
			}
			peer = append(peer, e)
		}
		if scheme == "masterslave" && c.peers != nil {
			c.peers[0] = append(c.peers[0], peer...)
		} else {
			c.peers = append(c.peers, peer)
		}
	}
	return c.readPauses(u.Options())
}

func (c *Connector) readPauses(options *uri.Options) error {
	options.Duration("initialReconnectDelay", &c.pauses.First)
	options.Duration("maxReconnectDelay", &c.pauses.Longest)
	options.Float("backOffMultiplier", &c.pauses.Factor, 1)
	var grows bool
	if options.Bool("useExponentialBackOff", &grows) && !grows {
		c.pauses.Factor = 1
	}
	c.pauses.First = max(c.pauses.First, 10*time.Millisecond)
	c.pauses.Longest = max(c.pauses.Longest, c.pauses.First)
	options.Ignore("a link is tried for as long as it takes", "maxReconnectAttempts", "minConnectTime")
	options.Ignore("the addresses are tried in order", "randomize")
	c.Notes = append(c.Notes, options.Notes()...)
	return options.Err()
}

func (c *Connector) newEndpoint(u uri.URI, clientTLS func() (*tls.Config, error)) (endpoint, error) {
	e := endpoint{uri: u.Bare().String(), offer: wire.DefaultFormat()}
	scheme, err := transport.ParseScheme(u.Scheme)
	if err != nil {
		return e, err
	}
	if u.User != nil {
		return e, fmt.Errorf("%s: the login belongs in userName and password", e.uri)
	}
	var secure *tls.Config
	if scheme.TLS {
		secure, err = clientTLS()
		if err != nil {
			return e, err
		}
	}
	options := u.Options()
	e.dialer, err = transport.NewDialer(u, options, secure)
	if err != nil {
		return e, err
	}
	if e.dialer.Scheme.Protocol != transport.OpenWire {
		return e, fmt.Errorf("%s: a link speaks OpenWire", e.uri)
	}
	e.offer.Extended = true
	e.offer.ReadOptions(options)
	options.Int64("wireFormat.maxFrameSize", &e.offer.MaxFrameSize, 1)
	e.offer.MaxFrameSize = min(e.offer.MaxFrameSize, math.MaxInt32)
	options.Ignore("keep-alives are sent whenever the other broker expects them", "useKeepAlive", "keepAliveResponseRequired")
	c.Notes = append(c.Notes, options.Notes()...)
	return e, options.Err()
}

// maintain keeps up one link until ctx ends.
func (n *Network) maintain(ctx context.Context, c *Connector, peer []endpoint, state *state) {
	for tries := 1; ; tries++ {
		var failures []error
		for _, e := range peer {
			err := n.dial(ctx, c.settings, e, state)
			if ctx.Err() != nil {
				return
			}
			lasted, wasUp := state.upFor()
			if wasUp {
				failures = []error{err}
				if lasted > steadyAfter {
					tries = 1
				}
				break
			}
			failures = append(failures, err)
		}
		state.down(errors.Join(failures...))
		if !c.pauses.Wait(ctx, tries) {
			return
		}
	}
}

// dial runs a link for as long as it lasts, and returns why it ended.
func (n *Network) dial(ctx context.Context, s *settings, e endpoint, state *state) error {
	socket, err := e.dialer.Dial(ctx)
	if err != nil {
		return err
	}
	conn := protocol.NewConn(&protocol.Port{
		Name: s.Name, Carrier: e.dialer.Scheme.Carrier, Term: n.term, MaxFrameSize: int(e.offer.MaxFrameSize),
		Log: slog.New(errorsOnly{n.log.Handler()}),
	}, socket)
	defer context.AfterFunc(ctx, func() { conn.Close(nil) })()
	conn.ServeDialed(func(conn *protocol.Conn) error {
		conn.Send(e.offer.AppendOffer(nil))
		frames := wire.NewReader(conn.Input())
		format, err := frames.Negotiate(e.offer)
		if err != nil {
			return err
		}
		l := n.newLink(conn, frames, format, s, state)
		l.dialed, l.forwards, l.receives = true, true, s.Duplex
		return l.run(l.greet)
	})
	return explainEnd(conn.Cause())
}

// errorsOnly keeps a socket from logging its end, which the link's state does once for a whole outage.
type errorsOnly struct{ slog.Handler }

func (errorsOnly) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelError }

func (h errorsOnly) WithAttrs(attrs []slog.Attr) slog.Handler {
	return errorsOnly{h.Handler.WithAttrs(attrs)}
}
