// Package stomp is the broker's side of STOMP 1.0, 1.1 and 1.2, with ActiveMQ's
// destinations and headers.
package stomp

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/protocol"
	"github.com/petrel/petrel/internal/uri"
	"github.com/petrel/petrel/internal/wire/extension"
	wire "github.com/petrel/petrel/internal/wire/stomp"
)

const (
	// maxConnectSize bounds the frame of a client that has not logged in.
	maxConnectSize = 64 << 10
	// defaultGrace is how many heart-beat intervals a client may stay silent.
	defaultGrace = 2
	// maxReceiptLength bounds a receipt's id, since thousands may wait to be written.
	maxReceiptLength = 1024
)

type adapter struct {
	defaultHeartBeat string
	grace            float64
	maxBody          int
}

// New returns the adapter for one connector.
func New(options *uri.Options) protocol.Adapter {
	a := &adapter{grace: defaultGrace, maxBody: math.MaxInt}
	options.Float("transport.hbGracePeriodMultiplier", &a.grace, 1)
	options.Int("wireFormat.maxDataLength", &a.maxBody, 1)
	options.String("transport.defaultHeartBeat", &a.defaultHeartBeat)
	if _, err := wire.ParseHeartBeat(a.defaultHeartBeat); err != nil {
		options.Reject("transport.defaultHeartBeat", "it must be two counts of milliseconds, as in 10000,10000")
	}
	return a
}

// client is one connection. Its reader runs Serve and its writer runs encode.
type client struct {
	*adapter
	conn    *protocol.Conn
	session *core.Conn

	// Fixed by CONNECT, before the writer has anything to do.
	version  wire.Version
	extended bool
	// namesItself says that the client chose its connection's id and its messages' ids.
	namesItself bool
	hasClientID bool

	// The reader's own.
	// subscriptions is by their keys, the newest last. Some clients use one id for all.
	subscriptions map[string][]*subscription
	byNumber      map[uint64]*subscription
	lastNumber    uint64
	transactions  map[string]*transaction
	lastPath      string
	lastAddress   address.Address

	// The writer's own: the auto-acknowledged subscriptions in the current write.
	unsettled []*core.Consumer

	// mu guards the temporaries and each subscription's progress.
	mu          sync.Mutex
	temporaries temporaries
}

func (a *adapter) Serve(conn *protocol.Conn) error {
	c := &client{adapter: a, conn: conn}
	c.session = conn.Open(protocol.Encoder{Event: c.encode, Written: c.settleWritten})
	frames := wire.NewReader(conn.Input(), min(maxConnectSize, conn.MaxFrameSize()))
	handle := c.connect
	for {
		frame, err := frames.Read()
		if errors.Is(err, wire.ErrMalformed) || errors.Is(err, wire.ErrTooLarge) {
			return c.fail("", err)
		} else if err != nil {
			return err
		}
		switch err := handle(frame); {
		case err == nil:
		case errors.Is(err, io.EOF):
			return nil
		case frames.Version == 0, errors.Is(err, errCommand), errors.Is(err, core.ErrClosed):
			return c.fail(receiptOf(frame), err)
		default:
			// As on ActiveMQ the connection goes on, or the frames behind this one would be lost.
			c.noteRefusal(frame, err)
			c.session.Confirm(core.Token{Ref: &failure{receipt: receiptOf(frame), err: err}})
		}
		if frames.Version == 0 {
			frames.Version, frames.MaxFrameSize, handle = c.version, conn.MaxFrameSize(), c.handle
		}
	}
}

// fail queues a last ERROR behind the receipts that are due.
func (c *client) fail(receipt string, err error) error {
	c.session.Confirm(core.Token{Ref: &failure{receipt: receipt, err: err, last: true}})
	return err
}

var (
	errVersion = errors.New("the supported versions are " + wire.SupportedVersions)
	errCommand = errors.New("a connected client cannot send")
)

func (c *client) connect(frame *wire.Frame) error {
	if frame.Command != wire.Connect && frame.Command != wire.Stomp {
		return fmt.Errorf("the first frame must be CONNECT, not %s", frame.Command)
	}
	var agreed bool
	c.version, agreed = wire.Negotiate(frame.Get(wire.HeaderAcceptVersion))
	if !agreed {
		return errVersion
	}
	if c.version == wire.V10 {
		frame.TrimValues()
	}
	theirs, err := wire.ParseHeartBeat(cmp.Or(frame.Get(wire.HeaderHeartBeat), c.defaultHeartBeat))
	if err != nil {
		return err
	}
	login := c.conn.Login(strings.Clone(frame.Get(wire.HeaderLogin)), frame.Get(wire.HeaderPasscode))
	login.ClientID = strings.Clone(frame.Get(wire.HeaderClientID))
	login.ID = strings.Clone(frame.Get(wire.HeaderConnectionID))
	c.namesItself = login.ID != ""
	c.hasClientID = login.ClientID != ""
	login.MayResend = c.namesItself
	if !c.namesItself {
		login.ClientID = wire.Unescape(login.ClientID, c.version)
	}
	if err := c.logIn(login); err != nil {
		return err
	}
	offered, _ := strconv.Atoi(frame.Get(wire.HeaderExtensions)) // anything else offers none
	c.extended = offered >= extension.Version && c.version == wire.V12

	ours := wire.HeartBeat{Send: theirs.Receive, Receive: theirs.Send}
	answer := wire.Encode(nil, c.version, wire.Connected)
	answer.Header(wire.HeaderVersion, c.version.String())
	answer.Header(wire.HeaderServer, "Petrel")
	answer.Header(wire.HeaderSession, cmp.Or(login.ClientID, c.session.ID()))
	answer.Header(wire.HeaderHeartBeat, ours.String())
	request := cmp.Or(frame.Get(wire.HeaderRequestID), frame.Get(wire.HeaderReceipt))
	answer.Optional(wire.HeaderResponseID, request)
	answer.Optional(wire.HeaderReceiptID, request)
	if c.extended {
		answer.Int(wire.HeaderExtensions, extension.Version)
	}
	c.conn.Send(answer.End(nil))
	c.conn.Established(protocol.Heartbeats{
		Silence:  time.Duration(min(float64(ours.Receive)*c.grace, math.MaxInt64/2)),
		Interval: ours.Send / 2,
		Frame:    []byte(wire.HeartBeatFrame),
	})
	return nil
}

// logIn takes a name and a password as they are, which the specification demands,
// or else with their escapes decoded, which is how ActiveMQ reads them.
func (c *client) logIn(login core.Login) error {
	err := c.session.Login(login)
	user, password := wire.Unescape(login.User, c.version), wire.Unescape(login.Password, c.version)
	if !errors.Is(err, core.ErrLogin) || user == login.User && password == login.Password {
		return err
	}
	login.User, login.Password = user, password
	return c.session.Login(login)
}

// handle returns io.EOF after DISCONNECT.
func (c *client) handle(frame *wire.Frame) error {
	if len(frame.Get(wire.HeaderReceipt)) > maxReceiptLength {
		return fmt.Errorf("%w: a receipt id may have %d bytes", core.ErrLimit, maxReceiptLength)
	}
	var err error
	switch frame.Command {
	case wire.Send:
		return c.send(frame)
	case wire.Subscribe:
		if !has(frame, wire.HeaderResize) {
			return c.subscribe(frame)
		}
		err = c.resize(frame)
	case wire.Commit:
		return c.commit(frame)
	case wire.Ack:
		err = c.acknowledge(frame)
	case wire.Nack:
		switch {
		case has(frame, wire.HeaderRetry):
			return c.retry(frame)
		case has(frame, wire.HeaderReplay):
			err = c.replay(frame)
		default:
			err = c.acknowledge(frame)
		}
	case wire.Unsubscribe:
		err = c.unsubscribe(frame)
	case wire.Begin:
		err = c.begin(frame)
	case wire.Abort:
		err = c.abort(frame)
	case wire.Disconnect:
		for _, sub := range c.byNumber {
			c.close(sub, core.SeenAll)
		}
		c.session.Close(core.SeenAll)
		c.confirm(frame)
		return io.EOF
	default:
		err = fmt.Errorf("%w %s", errCommand, frame.Command)
	}
	if err == nil {
		c.confirm(frame)
	}
	return err
}

// receiptID is the Ref of the token for a frame that wants a receipt.
type receiptID string

// receiptOf copies the id, which would otherwise keep all its frame's headers in memory.
func receiptOf(frame *wire.Frame) string { return protocol.Remark(frame.Get(wire.HeaderReceipt)) }

func tokenOf(frame *wire.Frame) core.Token {
	if _, wanted := frame.Lookup(wire.HeaderReceipt); wanted {
		return core.Token{Ref: receiptID(receiptOf(frame))}
	}
	return core.Token{}
}

func (c *client) confirm(frame *wire.Frame) {
	if token := tokenOf(frame); token.Ref != nil {
		c.session.Confirm(token)
	}
}

func required(frame *wire.Frame, name string) (string, error) {
	value, found := frame.Lookup(name)
	if !found {
		return "", fmt.Errorf("%s needs the header %q", frame.Command, name)
	}
	return value, nil
}
