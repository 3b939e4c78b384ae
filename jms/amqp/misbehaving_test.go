package amqp_test

import (
	"bytes"
	"math"
	"net"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	wire "github.com/petrel/petrel/internal/wire/amqp"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/jms/driver"
)

func transferFrame(channel uint16, handle, id uint32, more bool, payload []byte) []byte {
	b, start := wire.BeginFrame(nil, wire.FrameAMQP, channel)
	b = wire.Transfer{Handle: handle, DeliveryID: wire.Some(id), Tag: []byte{1}, Format: wire.Some[uint32](0), More: more}.Append(b)
	return wire.EndFrame(append(b, payload...), start, 0)
}

// consumeFrom subscribes at a broker that answers the credit with these frames, for as long as they are read.
func consumeFrom(t *testing.T, query string, frames func(channel uint16, i uint32) []byte) (*jms.Session, *jms.Consumer) {
	subscribed := make(chan struct{})
	defer close(subscribed)
	s := &stranger{mechanisms: make(chan wire.Symbol, 1), desired: make(chan []wire.Symbol, 1), attaches: make(chan wire.Attach, 1)}
	s.misbehave = func(conn net.Conn, channel uint16) {
		<-subscribed
		for i := uint32(0); ; i++ {
			frame := frames(channel, i)
			if _, err := conn.Write(frame); err != nil || frame == nil {
				return
			}
		}
	}
	client := session(t, factoryFor(t, listen(t, s.serve)+query), jms.IndividualAcknowledge)
	return client, must(client.NewConsumer(t.Context(), orders, jms.Prefetch(10)))
}

// nested is a value with so many descriptors, each of which is a level of recursion to go-amqp.
func nested(depth int) []byte { return append(bytes.Repeat([]byte{0x00, 0x53, 0xee}, depth), 0x40) }

func TestAMisbehavingBrokerLosesTheConnection(t *testing.T) {
	control := func(body wire.Performative) func(uint16, uint32) []byte {
		return func(channel uint16, _ uint32) []byte { return wire.AppendFrame(nil, wire.FrameAMQP, channel, body) }
	}
	filler := make([]byte, 100_000)
	for name, c := range map[string]struct {
		frames func(channel uint16, i uint32) []byte
		want   error
	}{
		"garbage": {func(uint16, uint32) []byte { return []byte("HTTP/1.1 200 OK") }, jms.ErrProtocol},
		"an endless message": {func(channel uint16, _ uint32) []byte {
			return transferFrame(channel, 0, 0, true, filler)
		}, jms.ErrTooLarge},
		"an endless message in empty frames": {func(channel uint16, _ uint32) []byte {
			return transferFrame(channel, 0, 0, true, nil)
		}, jms.ErrTooLarge},
		"messages without credit": {func(channel uint16, i uint32) []byte {
			return transferFrame(channel, 0, i, false, nil)
		}, driver.ErrOverflow},
		"a disposition of every id": {control(wire.Disposition{Last: math.MaxUint32}), jms.ErrProtocol},
		"a deeply nested frame":     {control(wire.Flow{Properties: nested(50_000)}), jms.ErrProtocol},
		"questions whose answers it does not read": {control(wire.Flow{
			NextIncomingID: wire.Some[uint32](0), Echo: true,
			Properties: wire.Append(nil, wire.Map{{Key: wire.Symbol("filler"), Value: filler[:500]}}),
		}), jms.ErrProtocol},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client, _ := consumeFrom(t, "?wireFormat.maxFrameSize=1000000", c.frames)
				<-client.Connection().Done()
				require.ErrorIs(t, client.Connection().Err(), c.want)
			})
		})
	}
}

func TestAnyMessageIsDeliveredAndTheConsumerLives(t *testing.T) {
	value := func(encoded []byte) []byte { return append(wire.AppendDescriptor(nil, wire.KindValue), encoded...) }
	messages := [][]byte{
		value(nested(80_000)),
		value([]byte("\xa1\x01\xff")),
		value(wire.Append(nil, []any{wire.Char('é'), wire.Decimal{1, 2, 3, 4}})),
		value(wire.Append(nil, make([]any, 70_000))),
	}
	_, consumer := consumeFrom(t, "", func(channel uint16, i uint32) []byte {
		if int(i) == len(messages) {
			return nil
		}
		return transferFrame(channel, 0, i, false, messages[i])
	})
	for _, want := range []string{"64 deep", "not UTF-8"} {
		_, err := receive(t, consumer).Body.Bytes()
		require.ErrorContains(t, err, want)
	}
	require.Equal(t, jms.Stream(jms.Char('é'), []byte{1, 2, 3, 4}), receive(t, consumer).Body)
	require.Equal(t, jms.StreamBody, receive(t, consumer).Body.Kind())
}
