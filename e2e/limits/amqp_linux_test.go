package limits

import (
	"bytes"
	"encoding/binary"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	wire "github.com/petrel/petrel/internal/wire/amqp"
	"github.com/petrel/petrel/internal/wire/readbuf"
)

// amqpClient speaks frame by frame, with a session on channel 0.
type amqpClient struct {
	net.Conn
	t          *testing.T
	input      *readbuf.Buffer
	deliveries uint32
}

func dialAMQP(t *testing.T, broker *peer.Broker) *amqpClient {
	socket := broker.Dial(t, "amqp")
	c := &amqpClient{Conn: socket, t: t, input: readbuf.New(socket)}
	c.write([]byte(wire.ProtocolHeader))
	header, err := c.input.Peek(len(wire.ProtocolHeader))
	require.NoError(t, err)
	c.input.Discard(len(header))
	c.send(0, wire.Open{ContainerID: socket.LocalAddr().String(), MaxFrameSize: mib})
	c.send(0, wire.Begin{})
	c.await(wire.KindBegin)
	return c
}

func (c *amqpClient) write(b []byte) {
	_, err := c.Write(b)
	require.NoError(c.t, err)
}

func (c *amqpClient) send(channel uint16, body wire.Performative) {
	c.write(wire.AppendFrame(nil, wire.FrameAMQP, channel, body))
}

// await skips to the next frame of a kind, and returns its fields.
func (c *amqpClient) await(kind wire.Kind) wire.Value {
	for {
		header, err := c.input.Peek(wire.FrameHeaderSize)
		require.NoError(c.t, err, "waiting for %s", kind)
		encoded, err := c.input.Peek(int(binary.BigEndian.Uint32(header)))
		require.NoError(c.t, err)
		c.input.Discard(len(encoded))
		frame, err := wire.ParseFrame(encoded)
		require.NoError(c.t, err)
		if frame.Kind == kind {
			return frame.Fields
		}
	}
}

func (c *amqpClient) awaitClose() error {
	var closing wire.Close
	require.NoError(c.t, closing.Decode(c.await(wire.KindClose)))
	require.NotNil(c.t, closing.Error)
	return closing.Error
}

func (c *amqpClient) awaitDetach() error {
	var detach wire.Detach
	require.NoError(c.t, detach.Decode(c.await(wire.KindDetach)))
	require.NotNil(c.t, detach.Error)
	return detach.Error
}

var (
	coordinator = &wire.Target{Coordinator: true}
	amqpOrders  = &wire.Target{Terminus: wire.Terminus{Address: "orders"}}
)

func (c *amqpClient) attach(handle uint32, to *wire.Target) {
	c.send(0, wire.Attach{Handle: handle, Target: to})
	c.await(wire.KindFlow)
}

// transfer sends a message, or its start if the transfer has More.
func (c *amqpClient) transfer(transfer wire.Transfer, message []byte) {
	transfer.DeliveryID, transfer.Tag = wire.Some(c.deliveries), []byte{}
	c.deliveries++
	for unfinished := transfer.More; len(message) > 0; {
		part := message[:min(len(message), 64<<10)]
		message = message[len(part):]
		transfer.More = unfinished || len(message) > 0
		b, start := wire.BeginFrame(nil, wire.FrameAMQP, 0)
		c.write(wire.EndFrame(append(transfer.Append(b), part...), start, 0))
	}
}

// ask sends a message, and returns its outcome or its rejection.
func (c *amqpClient) ask(transfer wire.Transfer, message []byte) (wire.State, error) {
	c.transfer(transfer, message)
	var answer wire.Disposition
	require.NoError(c.t, answer.Decode(bytes.Clone(c.await(wire.KindDisposition))))
	if answer.State.Error != nil {
		return answer.State, answer.State.Error
	}
	return answer.State, nil
}

func amqpValue(encoded []byte) []byte {
	return append(wire.AppendDescriptor(nil, wire.KindValue), encoded...)
}

func amqpData(size int) []byte {
	return append(wire.AppendDataPrefix(nil, size), make([]byte, size)...)
}

var declare = amqpValue(wire.Control{Kind: wire.KindDeclare}.Append(nil))

func TestAMQPCountsAreBounded(t *testing.T) {
	t.Parallel()
	broker := capped(t, "")
	// The broker answers each frame, so the answers are read as they come.
	pipeline := func(c *amqpClient, count int, send func(i int), answer wire.Kind) {
		const round = 500
		for first := 0; first < count; first += round {
			for i := first; i < min(first+round, count); i++ {
				send(i)
			}
			for range min(round, count-first) {
				c.await(answer)
			}
		}
	}
	t.Run("sessions", func(t *testing.T) {
		c := dialAMQP(t, broker)
		pipeline(c, 16_383, func(i int) { c.send(uint16(i+1), wire.Begin{}) }, wire.KindBegin)
		c.send(16_384, wire.Begin{})
		require.ErrorContains(t, c.awaitClose(), "maximum of 16383")
	})
	t.Run("links", func(t *testing.T) {
		c := dialAMQP(t, broker)
		pipeline(c, 32_768, func(i int) { c.send(0, wire.Attach{Handle: uint32(i), Target: coordinator}) }, wire.KindFlow)
		c.send(0, wire.Attach{Handle: 32_768, Target: coordinator})
		require.ErrorContains(t, c.awaitClose(), "32768 links")
	})
	t.Run("open transactions", func(t *testing.T) {
		c := dialAMQP(t, broker)
		c.attach(0, coordinator)
		pipeline(c, 20_000, func(int) { c.transfer(wire.Transfer{}, declare) }, wire.KindDisposition)
		_, err := c.ask(wire.Transfer{}, declare)
		require.ErrorContains(t, err, "20000 open transactions")
	})
}

func TestAnAMQPTransactionStopsAtTheMemoryLimit(t *testing.T) {
	t.Parallel()
	broker := capped(t, "")
	c := dialAMQP(t, broker)
	c.attach(0, coordinator)
	c.attach(1, amqpOrders)
	declared, err := c.ask(wire.Transfer{}, declare)
	require.NoError(t, err)
	message := amqpData(mib)
	for range residentCap / mib {
		c.transfer(wire.Transfer{Handle: 1, Settled: true, State: wire.State{Transaction: declared.Transaction}}, message)
	}
	_, err = c.ask(wire.Transfer{}, amqpValue(wire.Control{Kind: wire.KindDischarge, Transaction: declared.Transaction}.Append(nil)))
	require.ErrorContains(t, err, "memory limit")
	requireEmpty(t, broker, orders)
}

func TestAMQPSizesAreBounded(t *testing.T) {
	t.Parallel()
	broker := capped(t, "")
	t.Run("a frame", func(t *testing.T) {
		c := dialAMQP(t, broker)
		c.write([]byte("\x00\x02\x00\x01\x02\x00\x00\x00"))
		require.ErrorContains(t, c.awaitClose(), "131072")
	})
	t.Run("nesting and values", func(t *testing.T) {
		c := dialAMQP(t, broker)
		c.attach(0, amqpOrders)
		nulls := func(count int) []byte {
			head := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32([]byte{0xd0}, uint32(count+4)), uint32(count))
			return amqpValue(append(head, bytes.Repeat([]byte{0x40}, count)...))
		}
		_, err := c.ask(wire.Transfer{}, amqpValue(append(bytes.Repeat([]byte{0x00, 0x40}, mib), 0x40)))
		require.ErrorContains(t, err, "64 deep")
		_, err = c.ask(wire.Transfer{}, nulls(4*mib+1))
		require.ErrorContains(t, err, "4194304")
		_, err = c.ask(wire.Transfer{}, nulls(4*mib))
		require.NoError(t, err)
	})
	t.Run("unfinished messages", func(t *testing.T) {
		c := dialAMQP(t, broker)
		defer c.Close()
		for handle := range uint32(3) {
			c.attach(handle, amqpOrders)
			c.transfer(wire.Transfer{Handle: handle, More: true}, amqpData(frameLimit-mib))
		}
		require.ErrorContains(t, c.awaitDetach(), "unfinished messages")
	})
}

func TestAMQPLinksKeepLittleOfTheirFrames(t *testing.T) {
	t.Parallel()
	broker, long := capped(t, ""), strings.Repeat("n", 120_000)
	const links = residentCap / 120_000
	t.Run("that were refused", func(t *testing.T) {
		c := dialAMQP(t, broker)
		for handle := range uint32(links) {
			c.send(0, wire.Attach{Handle: handle, Target: &wire.Target{Terminus: wire.Terminus{Address: long}}})
			require.ErrorContains(t, c.awaitDetach(), "2048")
		}
	})
	t.Run("whose answers are not read", func(t *testing.T) {
		c := dialAMQP(t, broker)
		for handle := range uint32(links) {
			if _, err := c.Write(wire.AppendFrame(nil, wire.FrameAMQP, 0, wire.Attach{Name: long, Handle: handle, Target: coordinator})); err != nil {
				break
			}
		}
		c.Close()
		awaitLog(t, broker, "attach frames wait for a client that does not read")
	})
}
