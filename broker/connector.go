package broker

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/protocol"
	"github.com/petrel/petrel/broker/internal/protocol/amqp"
	"github.com/petrel/petrel/broker/internal/protocol/mqtt"
	"github.com/petrel/petrel/broker/internal/protocol/openwire"
	"github.com/petrel/petrel/broker/internal/protocol/rest"
	"github.com/petrel/petrel/broker/internal/protocol/stomp"
	"github.com/petrel/petrel/internal/transport"
	"github.com/petrel/petrel/internal/transport/web"
	"github.com/petrel/petrel/internal/uri"
)

// ErrAnonymous is the refusal of a port that anyone on the network could use.
var ErrAnonymous = errors.New("the address is not loopback and the broker has no users: " +
	"add users, listen on 127.0.0.1, or let anyone in with --allow-anonymous (Config.AllowAnonymous)")

var adapters = map[transport.Protocol]protocol.NewAdapter{
	transport.OpenWire: openwire.New,
	transport.STOMP:    stomp.New,
	transport.MQTT:     mqtt.New,
	transport.AMQP:     amqp.New,
}

// defaultMaxConnections is for the carriers whose connections hold no socket,
// so that the system's limit on open files does not bound them.
var defaultMaxConnections = map[transport.Carrier]int64{transport.UDP: 1000, transport.HTTP: 10_000}

// connector is a checked Connector, which each term opens anew.
type connector struct {
	name     string
	endpoint *transport.Endpoint
	// port is the pattern for each term's.
	port    protocol.Port
	origins web.Origins
	notes   []string
	bound   atomic.Pointer[string]

	maxConnections int64
	connections    atomic.Int64
	warnings       rate.Sometimes
}

func (b *Broker) newConnector(given Connector) (*connector, error) {
	u, err := uri.Parse(given.URI)
	if err != nil {
		return nil, err
	}
	options := u.Options()
	options.TolerateCase()
	endpoint, err := transport.NewEndpoint(u, options, b.config.TLS.forPorts(b.log))
	if err != nil {
		return nil, err
	}
	c := &connector{name: cmp.Or(given.Name, defaultName(u.Scheme)), endpoint: endpoint, warnings: rate.Sometimes{Interval: 10 * time.Second}}
	c.bound.Store(new(endpoint.URI.String()))
	c.port = protocol.Port{Name: c.name, Carrier: endpoint.Scheme.Carrier, Log: b.log, WriteTimeout: endpoint.WriteTimeout()}
	c.readLimits(options)
	c.readProtocols(options)
	if carrier := endpoint.Scheme.Carrier; carrier == transport.WebSocket || carrier == transport.HTTP {
		options.List("allowedOrigins", (*[]string)(&c.origins))
		options.Ignore("wireFormat.maxFrameSize is the limit", "websocket.maxTextMessageSize", "websocket.maxBinaryMessageSize")
		options.Ignore("heart-beats detect a silent peer", "websocket.maxIdleTime", "transport.maxIdleTime")
	}
	for _, note := range options.Notes() {
		c.notes = append(c.notes, c.url()+": "+note)
	}

	var exposed error
	if b.config.Authenticate == nil && !b.config.AllowAnonymous && !isLocal(endpoint) {
		exposed = fmt.Errorf("%s: %w", c.url(), ErrAnonymous)
	}
	return c, errors.Join(options.Err(), exposed)
}

func defaultName(scheme string) string {
	if scheme == "tcp" || scheme == "nio" {
		return string(transport.OpenWire)
	}
	return scheme
}

// isLocal trusts no name but localhost, since what a name resolves to can change.
func isLocal(e *transport.Endpoint) bool {
	ip, _ := netip.ParseAddr(e.URI.Host)
	return e.Scheme.Carrier == transport.VM || ip.IsLoopback() || strings.EqualFold(e.URI.Host, "localhost")
}

func (c *connector) readLimits(options *uri.Options) {
	c.maxConnections = cmp.Or(defaultMaxConnections[c.port.Carrier], math.MaxInt64)
	var maxFrameSize int64
	options.Int64("wireFormat.maxFrameSize", &maxFrameSize, 1)
	c.port.MaxFrameSize = int(min(maxFrameSize, math.MaxInt32))
	for _, prefix := range []string{"", "transport."} {
		options.Int64(prefix+"maximumConnections", &c.maxConnections, 1)
		var on bool
		if options.Bool(prefix+"allowLinkStealing", &on) {
			c.port.LinkStealing = new(on)
		}
		if options.Bool(prefix+"useInactivityMonitor", &on) {
			c.port.KeepsSilentClients = !on
		}
		options.Ignore("heart-beats are sent whenever the client expects them", prefix+"useKeepAlive")
		for _, name := range []string{"protocolDetectionTimeOut", "connectAttemptTimeout"} {
			if options.Duration(prefix+name, &c.port.HandshakeTimeout) && c.port.HandshakeTimeout == 0 {
				c.port.HandshakeTimeout = -1
			}
		}
	}
	options.Ignore("it tunes the Java implementation", "maxConnectionThreadPoolSize")
}

// served is the protocol of the port. A bare ws:// or vm:// serves them all.
func (c *connector) served() transport.Protocol {
	scheme := c.endpoint.Scheme
	if !scheme.Named && (scheme.Carrier == transport.WebSocket || scheme.Carrier == transport.VM) {
		return transport.Auto
	}
	return scheme.Protocol
}

func (c *connector) readProtocols(options *uri.Options) {
	names := []string{string(c.served())}
	if c.served() == transport.Auto && !options.List("auto.protocols", &names) {
		names = nil
		for name := range adapters {
			names = append(names, string(name))
		}
	}
	c.port.Adapters = map[transport.Protocol]protocol.Adapter{}
	for _, name := range names {
		p := transport.Protocol(strings.ToLower(name))
		if p == "default" { // ActiveMQ's word
			p = transport.OpenWire
		}
		if newAdapter := adapters[p]; newAdapter != nil {
			c.port.Adapters[p] = newAdapter(options)
		} else {
			options.Reject("auto.protocols", fmt.Sprintf("%q is not one of openwire, stomp, mqtt and amqp", name))
		}
	}
}

func (c *connector) url() string { return *c.bound.Load() }

// listen opens the port. One that was picked at random is kept for later terms,
// so that clients find the broker again.
func (c *connector) listen(messaging *core.Core) (net.Listener, error) {
	listener, err := c.endpoint.Listen()
	if err != nil {
		return nil, err
	}
	scheme := c.endpoint.Scheme
	if scheme.Carrier != transport.VM {
		_, c.endpoint.URI.Port, _ = net.SplitHostPort(listener.Addr().String())
		c.bound.Store(new(c.endpoint.URI.String()))
	}
	log := c.port.Log.With("connector", c.name)
	guard := func(speaks string) net.Listener {
		if scheme.TLS {
			return listener
		}
		return protocol.GuardHTTP(listener, speaks, log)
	}
	switch scheme.Carrier {
	case transport.WebSocket:
		return web.WebSocket(guard("WebSocket"), c.served(), c.origins, log), nil
	case transport.HTTP:
		return web.Tunnel(guard("HTTP"), c.messageAPI(messaging), c.origins, log), nil
	}
	return listener, nil
}

// messageAPI counts each request as a connection while it lasts.
func (c *connector) messageAPI(messaging *core.Core) http.Handler {
	api := rest.New(messaging, c.origins, cmp.Or(c.port.MaxFrameSize, protocol.DefaultMaxFrameSize))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !c.admit() {
			http.Error(w, "the port is at its maximumConnections", http.StatusServiceUnavailable)
			return
		}
		defer c.release()
		api.ServeHTTP(w, r)
	})
}

// admit takes one of the port's places, if there is one, until release.
func (c *connector) admit() bool {
	if c.connections.Add(1) <= c.maxConnections {
		return true
	}
	c.release()
	c.warn("connection refused: the port is at its maximumConnections", "limit", c.maxConnections)
	return false
}

func (c *connector) release() { c.connections.Add(-1) }

// warn logs now and then, since its causes come in floods.
func (c *connector) warn(message, key string, value any) {
	c.warnings.Do(func() { c.port.Log.Warn(message, "connector", c.name, key, value) })
}
