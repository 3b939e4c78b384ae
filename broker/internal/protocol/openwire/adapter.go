// Package openwire is the broker's side of ActiveMQ's native protocol. It keeps
// track of a client's sessions and ids, and leaves all messaging to the core.
package openwire

import (
	"errors"
	"time"

	"github.com/petrel/petrel/broker/internal/protocol"
	"github.com/petrel/petrel/internal/uri"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

type adapter struct{ offer wire.Format }

// New makes the adapter for a connector, from its wireFormat options.
func New(options *uri.Options) protocol.Adapter {
	a := adapter{offer: wire.DefaultFormat()}
	a.offer.ReadOptions(options)
	a.offer.Extended = true
	options.Ignore("keep-alives are sent whenever the client expects them",
		"useKeepAlive", "transport.useKeepAlive", "keepAliveResponseRequired", "transport.keepAliveResponseRequired")
	return a
}

func (a adapter) Serve(socket *protocol.Conn) error {
	offer := a.offer
	offer.MaxFrameSize = int64(socket.MaxFrameSize())
	socket.Send(offer.AppendOffer(nil))
	frames := wire.NewReader(socket.Input())
	format, err := frames.Negotiate(offer)
	if err != nil {
		return err
	}
	// Java logs in at first use, which for a pooled connection may be much later.
	socket.Established(Heartbeats(format))

	c := &connection{socket: socket, frames: frames, format: format, version: format.Version, extended: format.Extended}
	// A dispatch is a little larger than the send that was accepted, so whether it
	// is too large is left to the client.
	format.MaxFrameSize = 0
	out := &writer{socket: socket, frames: wire.NewEncoder(format), jakarta: usesJakarta(format.PeerVersion)}
	c.core = socket.Open(protocol.Encoder{Event: out.encode, EndBatch: out.endBatch, Anywhere: true})
	c.core.ShowsQueues()
	c.post(&wire.BrokerInfo{BrokerID: wire.BrokerID(socket.Port().Term.BrokerID()), BrokerName: socket.Core().Name(), BrokerURL: socket.Port().URI})

	err = c.serve()
	if errors.Is(err, wire.ErrMalformed) || errors.Is(err, wire.ErrFrameTooLarge) || errors.Is(err, errNetwork) {
		c.post(&wire.ConnectionError{Exception: exception(err, false)})
	}
	return err
}

// Heartbeats is what an agreed format asks for.
func Heartbeats(format wire.Format) protocol.Heartbeats {
	if format.MaxInactivity == 0 {
		return protocol.Heartbeats{}
	}
	// A keep-alive has no cached field, so it needs no place in the encoder's order.
	frame, _ := wire.NewEncoder(format).Append(nil, &wire.KeepAliveInfo{})
	// Java starts its keep-alives after the delay, and ActiveMQ notices silence
	// only after one to two periods.
	slack := max(format.InitialDelay, format.MaxInactivity/2, time.Second)
	return protocol.Heartbeats{Silence: format.MaxInactivity + slack, Interval: format.MaxInactivity / 3, Frame: frame}
}
