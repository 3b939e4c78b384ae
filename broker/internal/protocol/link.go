package protocol

import (
	"errors"

	"github.com/petrel/petrel/broker/internal/core"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

// Network is the broker's links to other brokers.
type Network interface {
	// BrokerID is how other brokers know this one.
	BrokerID() string
	// Accept serves an OpenWire connection from the moment that its peer has greeted as a broker.
	Accept(conn *Conn, frames *wire.Reader, format wire.Format, peer *wire.BrokerInfo) error
	// CheckUnlinked fails if a link, whether up or down, may lead to the broker of that name.
	CheckUnlinked(peer string) error
}

// BrokerID is the id that the broker greets with.
func (t *Term) BrokerID() string {
	if t.Network == nil {
		return t.Core.ID()
	}
	return t.Network.BrokerID()
}

// Reopen is Open for a connection that may have been opened before, but has not
// logged in. The earlier encoder is not called again.
func (c *Conn) Reopen(encoder Encoder) *core.Conn {
	c.writer.turn.Lock()
	defer c.writer.turn.Unlock()
	encoder.Anywhere = false
	return c.Open(encoder)
}

// ServeDialed is Serve for a socket that the broker has opened itself, and so
// need not be asked for its protocol.
func (c *Conn) ServeDialed(serve func(*Conn) error) {
	c.abortAfter(DefaultHandshakeTimeout, errNoGreeting)
	c.finish(func() (err error) {
		defer c.contain(&err)
		return serve(c)
	}())
}

// Cause returns the first reason that the connection was given to close, if any.
func (c *Conn) Cause() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.cause
}

var errNoGreeting = errors.New("the peer did not answer in OpenWire")
