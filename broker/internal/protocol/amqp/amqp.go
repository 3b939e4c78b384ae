// Package amqp is the broker's side of AMQP 1.0.
//
// A connection's reader handles frames and its writer encodes the core's
// events. They share the sessions and links under conn.mu, which is never held
// while waiting. The answers to begin, attach, detach, end and close travel
// through the core as receipts, so they keep their order and follow the sync of
// whatever the request stored.
package amqp

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/protocol"
	"github.com/petrel/petrel/internal/uri"
	wire "github.com/petrel/petrel/internal/wire/amqp"
	"github.com/petrel/petrel/internal/wire/readbuf"
)

const (
	maxSessions = 1 << 14
	// maxLinks is for all of a connection's sessions together.
	maxLinks = 1 << 15
	// maxAttaching bounds the bytes of the attach frames whose answers, which repeat them, are not yet written.
	maxAttaching = 16 << 20
)

type adapter struct {
	idleTimeout    time.Duration
	frameSize      int
	producerCredit int
}

// New makes the adapter of one connector.
func New(options *uri.Options) protocol.Adapter {
	a := &adapter{idleTimeout: 30 * time.Second, frameSize: 128 << 10, producerCredit: 1000}
	for _, prefix := range []string{"wireFormat.", "transport."} {
		options.Duration(prefix+"idleTimeout", &a.idleTimeout)
		options.Int(prefix+"producerCredit", &a.producerCredit, 1)
		var transformer string
		if options.OneOf(prefix+"transformer", &transformer, "jms", "native", "raw") && transformer != "jms" {
			options.Ignore("a message arrives unchanged over AMQP, and as a JMS message over the other protocols", prefix+"transformer")
		}
	}
	options.Int("wireFormat.maxAmqpFrameSize", &a.frameSize, wire.MinMaxFrameSize)
	options.Ignore("a client may always skip SASL, and is then anonymous", "wireFormat.allowNonSaslConnections")
	a.frameSize, a.producerCredit = min(a.frameSize, 1<<30), min(a.producerCredit, 1<<30)
	return a
}

type conn struct {
	*adapter
	socket *protocol.Conn
	client *core.Conn
	input  *readbuf.Buffer
	sends  protocol.Sends

	// Fixed once the connection is open.
	peerFrameSize int
	// resends says that the client is Petrel's driver, which numbers its messages as OpenWire does.
	resends  bool
	extended bool
	// sharedID is why the container id did not become the client id, if it did not.
	sharedID error

	mu             sync.Mutex
	sessions       map[uint16]*session
	links          int
	attaching      int
	pausedSessions int
	// partial is the bytes of all messages that have not arrived whole.
	partial      atomic.Int64
	transactions map[string]*transaction
	lastNumber   int64
	writerState
}

func (a *adapter) Serve(socket *protocol.Conn) error {
	c := &conn{adapter: a, socket: socket, input: readbuf.New(socket.Input()), sessions: map[uint16]*session{}}
	c.client = socket.Open(protocol.Encoder{Event: c.encode, EndBatch: c.endBatch})
	if err := c.handshake(); err != nil {
		return err
	}
	err := c.read()
	c.sends.Submit(c.client)
	if failure := protocolError(err); failure != nil {
		c.client.Confirm(core.Token{Ref: reply(func(out *protocol.Output) { c.writeClose(out, failure) })})
	}
	return err
}

// nextFrame returns a frame that is valid until the next call.
func (c *conn) nextFrame() (wire.Frame, error) {
	for {
		header, err := c.peek(wire.FrameHeaderSize)
		if err != nil {
			return wire.Frame{}, err
		}
		size, err := wire.FrameSize(header, c.frameSize)
		if err != nil {
			return wire.Frame{}, err
		}
		encoded, err := c.peek(size)
		if err != nil {
			return wire.Frame{}, err
		}
		c.input.Discard(size)
		if frame, err := wire.ParseFrame(encoded); err != nil || frame.Kind != 0 {
			return frame, err
		}
	}
}

func (c *conn) peek(size int) ([]byte, error) {
	if len(c.input.Bytes()) < size {
		c.sends.Submit(c.client)
	}
	return c.input.Peek(size)
}

func (c *conn) read() error {
	for {
		frame, err := c.nextFrame()
		switch {
		case err != nil:
		case frame.Type != wire.FrameAMQP:
			err = wire.Errorf(wire.FramingError, "a frame of type %d arrived after the handshake", frame.Type)
		case frame.Kind == wire.KindTransfer:
			err = c.transfer(frame)
		default:
			c.sends.Submit(c.client)
			var answer reply
			answer, err = c.control(frame)
			if answer != nil {
				c.client.Confirm(core.Token{Ref: answer})
			}
		}
		if err == nil {
			err = c.socket.HoldAssembled(int(c.partial.Load()))
		}
		if err != nil {
			return err
		}
	}
}

// control handles any frame but a transfer. It returns io.EOF after a close.
func (c *conn) control(frame wire.Frame) (reply, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch frame.Kind {
	case wire.KindBegin:
		return c.begin(frame)
	case wire.KindClose:
		for _, s := range c.sessions {
			s.end()
		}
		c.client.Close(core.SeenAll)
		return func(out *protocol.Output) { c.writeClose(out, nil) }, io.EOF
	}
	s, err := c.session(frame)
	if err != nil {
		return nil, err
	}
	switch frame.Kind {
	case wire.KindAttach:
		return s.attach(frame.Fields)
	case wire.KindFlow:
		return nil, s.flow(frame.Fields)
	case wire.KindDisposition:
		return s.disposition(frame.Fields)
	case wire.KindDetach:
		return s.detach(frame.Fields)
	case wire.KindEnd:
		return s.end(), nil
	}
	return nil, wire.Errorf(wire.IllegalState, "%s is out of place on an open connection", frame.Kind)
}

func (c *conn) session(frame wire.Frame) (*session, error) {
	if s := c.sessions[frame.Channel]; s != nil {
		return s, nil
	}
	return nil, wire.Errorf(wire.IllegalState, "%s arrived on channel %d, which has no session", frame.Kind, frame.Channel)
}

// number names the connection's producers, dynamic nodes and transactions.
func (c *conn) number() int64 {
	c.lastNumber++
	return c.lastNumber
}

// protocolError returns what to tell a client whose frames were wrong, or nil
// for any other end.
func protocolError(err error) *wire.Error {
	if failure, ok := errors.AsType[*wire.Error](err); ok {
		return failure
	}
	if errors.Is(err, wire.ErrFraming) || errors.Is(err, wire.ErrMalformed) {
		return describe(err)
	}
	return nil
}
