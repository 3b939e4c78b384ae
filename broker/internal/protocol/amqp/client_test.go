package amqp_test

import (
	"crypto/rand"
	"errors"
	"io"
	"log/slog"
	"math"
	"net"
	"slices"
	"testing"
	"time"

	goamqp "github.com/Azure/go-amqp"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/internal/transport"
	wire "github.com/petrel/petrel/internal/wire/amqp"
	"github.com/petrel/petrel/internal/wire/readbuf"
)

type server struct {
	*broker.Broker
	t testing.TB
}

func start(t testing.TB, changes ...func(*broker.Config)) server {
	t.Helper()
	cfg := broker.Config{Store: memory.New(), Connectors: []broker.Connector{{URI: "vm://"}}, Logger: slog.New(slog.DiscardHandler)}
	for _, change := range changes {
		change(&cfg)
	}
	b, err := broker.Start(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	return server{b, t}
}

func options(query string) func(*broker.Config) {
	return func(cfg *broker.Config) { cfg.Connectors[0].URI += "?" + query }
}

func (s server) admin() broker.Admin {
	s.t.Helper()
	admin, err := s.Admin()
	require.NoError(s.t, err)
	return admin
}

// stored returns what a queue holds once the broker has dealt with all it was sent.
func (s server) stored(queue string) (messages []*broker.Message) {
	s.t.Helper()
	for seen, err := range s.admin().Browse(broker.Selection{Queue: address.Queue(queue)}) {
		require.NoError(s.t, err)
		messages = append(messages, seen.Message)
	}
	return messages
}

// client speaks frame by frame, with one session on channel 0.
type client struct {
	t     testing.TB
	conn  net.Conn
	input *readbuf.Buffer

	frameSize                           uint32
	nextHandle, nextDelivery, transfers uint32
}

func (s server) dial() *client {
	s.t.Helper()
	conn, err := transport.Dial(s.t.Context(), s.URL("vm"))
	require.NoError(s.t, err)
	s.t.Cleanup(func() { conn.Close() })
	require.NoError(s.t, conn.SetDeadline(time.Now().Add(time.Minute)))
	return &client{t: s.t, conn: conn, input: readbuf.New(conn), frameSize: math.MaxInt32}
}

func (s server) connect() *client {
	return s.connectAs(wire.Open{ContainerID: rand.Text()}, math.MaxInt32)
}

func (s server) connectAs(open wire.Open, window uint32) *client {
	s.t.Helper()
	c := s.dial()
	c.open(open)
	c.send(wire.Begin{IncomingWindow: window})
	expect[wire.Begin](c, wire.KindBegin)
	return c
}

func (c *client) open(open wire.Open) wire.Open {
	c.t.Helper()
	if open.MaxFrameSize != 0 {
		c.frameSize = open.MaxFrameSize
	}
	open.MaxFrameSize = c.frameSize
	c.greet(wire.ProtocolHeader)
	c.send(open)
	return expect[wire.Open](c, wire.KindOpen)
}

func (c *client) greet(header string) {
	c.t.Helper()
	c.write([]byte(header))
	require.Equal(c.t, header, string(c.read(len(header))))
}

func (c *client) write(b []byte) {
	c.t.Helper()
	_, err := c.conn.Write(b)
	require.NoError(c.t, err)
}

func (c *client) read(n int) []byte {
	c.t.Helper()
	b, err := c.input.Peek(n)
	require.NoError(c.t, err)
	c.input.Discard(n)
	return slices.Clone(b)
}

func (c *client) send(body wire.Performative) {
	c.t.Helper()
	c.write(wire.AppendFrame(nil, wire.FrameAMQP, 0, body))
}

func (c *client) frame() wire.Frame {
	c.t.Helper()
	header, err := c.input.Peek(wire.FrameHeaderSize)
	require.NoError(c.t, err)
	size, err := wire.FrameSize(header, int(c.frameSize))
	require.NoError(c.t, err)
	frame, err := wire.ParseFrame(c.read(size))
	require.NoError(c.t, err)
	return frame
}

func (c *client) expectEOF() {
	c.t.Helper()
	_, err := c.input.Peek(1)
	require.True(c.t, errors.Is(err, io.EOF) || errors.Is(err, io.ErrClosedPipe), "the connection is still open: %v", err)
}

func expect[T any, P interface {
	*T
	Decode(wire.Value) error
}](c *client, kind wire.Kind) (body T) {
	c.t.Helper()
	frame := c.frame()
	decoded, _ := frame.Fields.Decode()
	require.Equal(c.t, kind.String(), frame.Kind.String(), "%v", decoded)
	require.NoError(c.t, P(&body).Decode(frame.Fields))
	return body
}

func (c *client) attach(request wire.Attach) wire.Attach {
	c.t.Helper()
	request.Handle = c.nextHandle
	c.nextHandle++
	c.send(request)
	return expect[wire.Attach](c, wire.KindAttach)
}

func target(address string) *wire.Target {
	return &wire.Target{Terminus: wire.Terminus{Address: address}}
}
func source(address string) *wire.Source {
	return &wire.Source{Terminus: wire.Terminus{Address: address}}
}

func (c *client) producer(to *wire.Target) uint32 {
	c.t.Helper()
	answer := c.attach(wire.Attach{Target: to, SenderMode: wire.SendMixed})
	require.NotZero(c.t, expect[wire.Flow](c, wire.KindFlow).LinkCredit.Value)
	return answer.Handle
}

func (c *client) consumer(from *wire.Source, credit uint32) uint32 {
	c.t.Helper()
	answer := c.attach(wire.Attach{Name: "link", Role: wire.Receiver, Source: from})
	require.NotNil(c.t, answer.Source)
	c.credit(answer.Handle, 0, credit, false)
	return answer.Handle
}

func (c *client) credit(handle, count, credit uint32, drain bool) {
	c.t.Helper()
	c.send(wire.Flow{
		NextIncomingID: wire.Some(c.transfers), IncomingWindow: math.MaxInt32,
		Handle: wire.Some(handle), DeliveryCount: wire.Some(count), LinkCredit: wire.Some(credit), Drain: drain,
	})
}

// quiet fails if any frame comes before the answer to a new session.
func (c *client) quiet() {
	c.t.Helper()
	c.write(wire.AppendFrame(wire.AppendFrame(nil, wire.FrameAMQP, 9, wire.Begin{}), wire.FrameAMQP, 9, wire.End{}))
	expect[wire.Begin](c, wire.KindBegin)
	expect[wire.End](c, wire.KindEnd)
}

func (c *client) part(transfer wire.Transfer, payload []byte) {
	c.t.Helper()
	b, start := wire.BeginFrame(nil, wire.FrameAMQP, 0)
	c.write(wire.EndFrame(append(transfer.Append(b), payload...), start, 0))
}

func (c *client) transfer(transfer wire.Transfer, payload []byte) {
	c.t.Helper()
	transfer.DeliveryID, transfer.Tag = wire.Some(c.nextDelivery), []byte{}
	c.nextDelivery++
	c.part(transfer, payload)
}

func (c *client) request(transfer wire.Transfer, payload []byte) wire.State {
	c.t.Helper()
	c.transfer(transfer, payload)
	answer := expect[wire.Disposition](c, wire.KindDisposition)
	require.Equal(c.t, c.nextDelivery-1, answer.Last)
	require.True(c.t, answer.Settled)
	return answer.State
}

var accepted = wire.State{Outcome: wire.KindAccepted}

func (c *client) publish(handle uint32, payloads ...[]byte) {
	c.t.Helper()
	for _, payload := range payloads {
		require.Equal(c.t, accepted, c.request(wire.Transfer{Handle: handle}, payload))
	}
}

func (s server) publish(to string, payloads ...[]byte) {
	s.t.Helper()
	c := s.connect()
	c.publish(c.producer(target(to)), payloads...)
}

func encode(t testing.TB, m *goamqp.Message) []byte {
	t.Helper()
	b, err := m.MarshalBinary()
	require.NoError(t, err)
	return b
}

func text(body string) []byte {
	header := wire.Header{Durable: true, Priority: wire.DefaultPriority}.Append(nil)
	return append(wire.AppendTextPrefix(header, len(body)), body...)
}

type delivery struct {
	goamqp.Message
	id      uint32
	settled bool
	encoded []byte
}

func (c *client) receive() (d delivery) {
	c.t.Helper()
	for more := true; more; c.transfers++ {
		frame := c.frame()
		require.Equal(c.t, wire.KindTransfer.String(), frame.Kind.String())
		var transfer wire.Transfer
		require.NoError(c.t, transfer.Decode(frame.Fields))
		d.id, d.settled, more = transfer.DeliveryID.Or(d.id), transfer.Settled, transfer.More
		d.encoded = append(d.encoded, frame.Payload...)
	}
	require.NoError(c.t, d.UnmarshalBinary(d.encoded))
	return d
}

func (c *client) settle(d delivery, state wire.State) {
	c.t.Helper()
	c.send(wire.Disposition{Role: wire.Receiver, First: d.id, Last: d.id, Settled: true, State: state})
}

func (c *client) detach(handle uint32, closed bool) *wire.Error {
	c.t.Helper()
	c.send(wire.Detach{Handle: handle, Closed: closed})
	answer := expect[wire.Detach](c, wire.KindDetach)
	require.Equal(c.t, closed, answer.Closed)
	return answer.Error
}

func (c *client) expectDetach(condition wire.Symbol) {
	c.t.Helper()
	failure := expect[wire.Detach](c, wire.KindDetach).Error
	require.NotNil(c.t, failure)
	require.Equal(c.t, condition, failure.Condition, failure.Description)
}

func (c *client) expectClose(condition wire.Symbol) {
	c.t.Helper()
	failure := expect[wire.Close](c, wire.KindClose).Error
	require.NotNil(c.t, failure)
	require.Equal(c.t, condition, failure.Condition, failure.Description)
	c.expectEOF()
}
