package mqtt_test

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/internal/transport"
	wire "github.com/petrel/petrel/internal/wire/mqtt"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/jms/driver"
)

// stranger returns a session with a broker that accepts each CONNECT, answers
// nothing else, and leaves a connection that subscribes to misbehave.
func stranger(t *testing.T, misbehave func(conn net.Conn, subscribeID uint16)) *jms.Session {
	listener, err := transport.Listen("vm://")
	require.NoError(t, err)
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serving.Go(func() {
				defer conn.Close()
				reader := wire.NewReader(conn, 4096)
				for packet, err := reader.Read(); err == nil; packet, err = reader.Read() {
					switch packet.Type {
					case wire.Connect:
						_, _ = conn.Write(wire.AppendConnack(nil, false, 0))
					case wire.Subscribe:
						misbehave(conn, packet.ID())
					}
				}
			})
		}
	})
	factory, err := jms.NewConnectionFactory("mqtt+vm://"+listener.Addr().String(), jms.ClientID("c"),
		jms.CloseTimeout(time.Millisecond), jms.Logger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	t.Cleanup(func() {
		factory.Close()
		listener.Close()
		serving.Wait()
	})
	return newSession(t, factory)
}

func publishPacket(topic string, size int) []byte {
	m := wire.Message{Topic: []byte(topic), Payload: make([]byte, size), QoS: wire.AtLeastOnce, ID: 1}
	return append(m.AppendHeader(nil), m.Payload...)
}

func TestAMisbehavingBrokerLosesTheConnection(t *testing.T) {
	for name, c := range map[string]struct {
		start, forEver []byte
		want           error
	}{
		"garbage":           {nil, []byte{0}, jms.ErrConnectionLost},
		"an endless length": {[]byte{0x30}, []byte{0xff}, jms.ErrConnectionLost},
		"a huge packet":     {[]byte{0x90, 0xff, 0xff, 0xff, 0x7f}, []byte{0}, jms.ErrTooLarge},
		// Their acknowledgements wait behind that of the first.
		"more messages than there are identifiers": {publishPacket("sensors/kitchen", 1), publishPacket("other", 1), driver.ErrOverflow},
	} {
		t.Run(name, func(t *testing.T) {
			subscribed := make(chan struct{})
			session := stranger(t, func(conn net.Conn, id uint16) {
				_, err := conn.Write(wire.AppendSuback(nil, id, []byte{1}))
				<-subscribed
				many := bytes.Repeat(c.forEver, 1000)
				for next := c.start; err == nil; next = many {
					_, err = conn.Write(next)
				}
			})
			_, err := session.NewConsumer(t.Context(), readings, jms.Durable("d"))
			close(subscribed)
			require.NoError(t, err)
			<-session.Connection().Done()
			require.ErrorIs(t, session.Connection().Err(), c.want)
		})
	}
}

func TestMessagesAheadOfTheSubackAreReadOnlyAsThereIsRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const messages = 200
		var written atomic.Int64
		session := stranger(t, func(conn net.Conn, id uint16) {
			for range messages {
				_, _ = conn.Write(publishPacket("sensors/kitchen", 100_000))
				written.Add(1)
			}
			_, _ = conn.Write(wire.AppendSuback(nil, id, []byte{1}))
		})
		consumer := subscribe(t, session, readings, jms.Prefetch(1), framework.StrictPrefetch)
		synctest.Wait()
		require.Less(t, written.Load(), int64(messages/4))
		for range messages {
			require.NoError(t, receive(t, consumer, string(make([]byte, 100_000))).Acknowledge())
		}
	})
}

func TestASilentBrokerIsGivenUpAndCallsObeyTheirContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		session := stranger(t, func(net.Conn, uint16) {})
		began := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := session.NewConsumer(ctx, readings)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Equal(t, time.Second, time.Since(began))
		<-session.Connection().Done()
		require.ErrorContains(t, session.Connection().Err(), "silent")
	})
}

func TestASubscriptionThatIsGivenUpLeavesTheConnectionOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		session := stranger(t, func(net.Conn, uint16) {})
		for range 1000 { // the end of its link races with the report of a loss
			ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
			_, err := session.NewConsumer(ctx, readings)
			cancel()
			require.ErrorIs(t, err, context.DeadlineExceeded)
		}
		require.NoError(t, session.Connection().Err())
	})
}

func TestWhatTheBrokerSendsForItsOwnKindOfFilterIsDelivered(t *testing.T) {
	session := stranger(t, func(conn net.Conn, id uint16) {
		_, _ = conn.Write(append(wire.AppendSuback(nil, id, []byte{1}), publishPacket("sensors/kitchen", 1)...))
	})
	receive(t, subscribe(t, session, jms.Topic("$queue.sensors.kitchen"), jms.Durable("d")), "\x00")
}
