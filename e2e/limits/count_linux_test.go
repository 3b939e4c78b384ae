package limits

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.mqtt.golang/packets"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/internal/wire/mqtt"
	"github.com/petrel/petrel/internal/wire/openwire"
	"github.com/petrel/petrel/jms"
)

func TestConnectionsAreBoundedOnEachPort(t *testing.T) {
	t.Parallel()
	broker := cappedWith(t, residentCap, "", "tcp?maximumConnections=20", "amqp?maximumConnections=20", "stomp?maximumConnections=20", "mqtt?maximumConnections=20")
	onEach(t, schemes, func(t *testing.T, scheme string) {
		factory, err := jms.NewConnectionFactory(broker.URL(scheme))
		require.NoError(t, err)
		defer factory.Close()
		n, _ := untilRefused(t, 21, func(int) error { _, err := factory.Connect(patiently(t)); return err })
		require.GreaterOrEqual(t, n, 18)
	})
}

// These allow for 100,000 queues or subscriptions, so that their count is the first limit that they meet.
const countedMemory, countedCap = 320 * mib, 640 * mib

// Commands go one way but for those at the limit, which is much quicker.
func TestCountsAreBounded(t *testing.T) {
	t.Parallel()
	const id = "ID:a"
	name := func(kind openwire.Code, i int64) openwire.Destination {
		return openwire.Destination{Kind: kind, Name: fmt.Sprint("d", i)}
	}
	for _, c := range []struct {
		what  string
		limit int64
		make  func(client *peer.OpenWire, i int64) openwire.Command
	}{
		{"consumers", 20_000, func(_ *peer.OpenWire, i int64) openwire.Command {
			return &openwire.ConsumerInfo{ConsumerID: openwire.ConsumerID{ConnectionID: id, SessionID: 1, Value: i}, Destination: name(openwire.CodeTopic, i)}
		}},
		{"producers", 20_000, func(_ *peer.OpenWire, i int64) openwire.Command {
			return &openwire.ProducerInfo{ProducerID: openwire.ProducerID{ConnectionID: id, SessionID: 1, Value: i}}
		}},
		{"open transactions", 20_000, func(_ *peer.OpenWire, i int64) openwire.Command {
			return &openwire.TransactionInfo{ConnectionID: id, TransactionID: openwire.LocalTransaction(id, i), Type: openwire.TxBegin}
		}},
		{"sessions", 100_000, func(_ *peer.OpenWire, i int64) openwire.Command {
			return &openwire.SessionInfo{SessionID: openwire.SessionID{ConnectionID: id, Value: i + 1}}
		}},
		{"destinations", 100_000, func(client *peer.OpenWire, i int64) openwire.Command {
			return client.Message(i, name(openwire.CodeQueue, i), []byte("m"))
		}},
		{"durable subscriptions", 100_000, func(client *peer.OpenWire, i int64) openwire.Command {
			client.Send(&openwire.RemoveInfo{ObjectID: openwire.ConsumerID{ConnectionID: id, SessionID: 1, Value: i - 1}})
			return &openwire.ConsumerInfo{
				ConsumerID:  openwire.ConsumerID{ConnectionID: id, SessionID: 1, Value: i},
				Destination: name(openwire.CodeTopic, i%1000), SubscriptionName: fmt.Sprint(i),
			}
		}},
	} {
		t.Run(c.what, func(t *testing.T) {
			t.Parallel()
			if c.what == "durable subscriptions" && !peer.Long() {
				t.Skip("it stores 100,000 of them; set PETREL_LONG=1")
			}
			client := cappedAt(t, countedMemory, countedCap, "", "tcp").OpenWire(t, openwire.ConnectionInfo{ConnectionID: id, ClientID: "c"})
			const margin = 5
			for i := range c.limit - margin {
				client.Send(c.make(client, i+1))
			}
			n, err := untilRefused(t, margin+1, func(i int) error {
				_, err := client.Ask(c.make(client, c.limit-margin+1+int64(i)))
				return err
			})
			require.Positive(t, n, "refused too soon")
			require.ErrorContains(t, err, fmt.Sprint(c.limit, " ", c.what))
		})
	}
}

func TestPersistentMQTTSessionsAreBounded(t *testing.T) {
	t.Parallel()
	sessions, connector := 200, "mqtt?maximumPersistentSessions=200"
	if peer.Long() {
		sessions, connector = 100_000, "mqtt"
	}
	broker := cappedWith(t, countedCap, "", "tcp", connector)
	connect := func(i int, clean bool) byte {
		socket := broker.Dial(t, "mqtt")
		defer socket.Close()
		request := packets.NewControlPacket(packets.Connect).(*packets.ConnectPacket)
		request.ProtocolName, request.ProtocolVersion, request.CleanSession = "MQTT", 4, clean
		request.ClientIdentifier = fmt.Sprintf("%01024d", i)
		require.NoError(t, request.Write(socket))
		answer, err := packets.ReadPacket(socket)
		require.NoError(t, err)
		return answer.(*packets.ConnackPacket).ReturnCode
	}
	for i := range sessions {
		require.Zero(t, connect(i, false))
	}
	require.EqualValues(t, packets.ErrRefusedServerUnavailable, connect(sessions, false))
	awaitLog(t, broker, fmt.Sprint(sessions, " persistent MQTT sessions"))
	require.Zero(t, connect(0, false), "a session can still be resumed")
	require.Zero(t, connect(0, true), "or discarded")
	require.Zero(t, connect(sessions, false), "which makes room")
}

func TestUnfinishedMQTTHandshakesAreBounded(t *testing.T) {
	t.Parallel()
	broker := capped(t, "")
	// publish sends at QoS 2, releases nothing, and returns how many the broker took.
	publish := func(c *peer.MQTT, count int) int {
		var all []byte
		for id := range uint16(count) {
			m := mqtt.Message{Topic: []byte("nobody"), QoS: mqtt.ExactlyOnce, ID: id + 1}
			all = m.AppendHeader(all)
		}
		go func() { _, _ = c.Write(all) }()
		answers, _ := io.ReadFull(c, make([]byte, 4*count))
		return answers / 4
	}
	for i := range 4 {
		id := fmt.Sprint("hoarder", i)
		require.Equal(t, 62_500, publish(broker.MQTT(t, id), 62_500))
		broker.MQTT(t, id).Close() // taking over waits until the first connection has ended
	}
	require.Equal(t, 100, publish(broker.MQTT(t, "publisher"), 101))
	awaitLog(t, broker, "250000 handshakes unfinished")

	// Deliveries wait for the window instead.
	subscriber, sender := broker.MQTT(t, "subscriber"), broker.MQTT(t, "sender")
	subscriber.Subscribe("prices")
	for range 101 {
		sender.Publish("prices", 1, false, nil)
		peer.Expect[*packets.PubackPacket](sender)
	}
	var last uint16
	for range 100 {
		last = peer.Expect[*packets.PublishPacket](subscriber).MessageID
	}
	subscriber.Send(packets.NewControlPacket(packets.Pingreq))
	peer.Expect[*packets.PingrespPacket](subscriber)
	subscriber.Send(&packets.PubackPacket{FixedHeader: packets.FixedHeader{MessageType: packets.Puback}, MessageID: last})
	peer.Expect[*packets.PublishPacket](subscriber)

	// A client that comes back and finishes makes room, though it stays connected.
	returned := broker.MQTT(t, "hoarder0")
	var releases []byte
	for id := range uint16(62_500) {
		releases = binary.BigEndian.AppendUint16(append(releases, 0x62, 2), id+1)
	}
	go func() { _, _ = returned.Write(releases) }()
	_, err := io.ReadFull(returned, make([]byte, len(releases)))
	require.NoError(t, err)
	require.Equal(t, 101, publish(broker.MQTT(t, "later"), 101))
}

func TestCompositeSubscriptionsStopAtTheMemoryLimit(t *testing.T) {
	t.Parallel()
	c := capped(t, "").STOMP(t)
	var members []string
	for i := range 1000 {
		members = append(members, fmt.Sprint("/topic/t", i))
	}
	n, err := untilRefused(t, 20_000, func(i int) error {
		if answer := c.Ask(fmt.Sprintf("SUBSCRIBE\nid:%d\nreceipt:1\ndestination:%s\n\n", i, strings.Join(members, ","))); !strings.Contains(answer, "RECEIPT") {
			return errors.New(answer)
		}
		return nil
	})
	require.Greater(t, n, 50)
	require.ErrorContains(t, err, "memory limit")
}

func TestSelectorsAreBounded(t *testing.T) {
	t.Parallel()
	broker := capped(t, "")
	long := strings.Repeat("a=1 OR ", 4000) + "b"
	onEach(t, schemes[:3], func(t *testing.T, scheme string) {
		session := connect(t, broker.URL(scheme), jms.AutoAcknowledge)
		defer session.Connection().Close()
		subscribe := func(selector string) error {
			_, err := session.NewConsumer(patiently(t), orders, jms.Selector(selector))
			return err
		}
		require.ErrorContains(t, subscribe(strings.Repeat("(", 10_000)+"a"+strings.Repeat(")", 10_000)), "500")
		if scheme == "stomp" { // the others cannot carry it
			require.ErrorContains(t, subscribe(strings.Repeat("a=1 OR ", 40_000)+"b"), "262144")
		}
		require.ErrorContains(t, subscribe("REGEX('"+strings.Repeat("a{999}", 600)+"', a)"), "1048576")
		n, err := untilRefused(t, 1000, func(int) error { return subscribe(long) })
		require.Greater(t, n, 30)
		require.ErrorContains(t, err, "memory limit")
	})
}

func TestATransactionStopsAtTheMemoryLimit(t *testing.T) {
	t.Parallel()
	m := jms.NewBytesMessage(make([]byte, mib))
	onEach(t, []string{"tcp", "stomp"}, func(t *testing.T, scheme string) {
		broker, ctx := capped(t, ""), patiently(t)
		session := connect(t, broker.URL(scheme), jms.Transacted)
		producer := peer.Producer(t, session, orders)
		var err error
		for i := 0; i < residentCap/mib && err == nil; i++ {
			_, err = producer.Send(ctx, m)
		}
		if err == nil {
			err = session.Commit(ctx)
		}
		require.ErrorContains(t, err, "memory limit")
		requireEmpty(t, broker, orders)
	})
}

func TestParkedSendsStopAtTheMemoryLimit(t *testing.T) {
	t.Parallel()
	m := jms.NewBytesMessage(make([]byte, 4*mib))
	onEach(t, schemes, func(t *testing.T, scheme string) {
		broker := capped(t, `<storeUsage><storeUsage limit="1 mb"/></storeUsage>`)
		subscriber := broker.MQTT(t, "offline")
		subscriber.Subscribe("prices")
		subscriber.Close()
		const senders = residentCap / mib / 4
		ctx, answers := patiently(t), make(chan error, senders)
		for range senders {
			producer := peer.Producer(t, connect(t, broker.URL(scheme), jms.AutoAcknowledge), prices)
			go func() {
				_, err := producer.Send(ctx, m)
				answers <- err
			}()
		}
		// The store takes one, and the memory seven.
		var refusals []error
		for range senders - 7 {
			if err := <-answers; err != nil {
				refusals = append(refusals, err)
			}
		}
		require.NoError(t, ctx.Err())
		require.Len(t, refusals, senders-1-7)
		require.Eventually(t, func() bool { // MQTT cannot give a reason, so the broker logs it
			return strings.Contains(refusals[0].Error()+broker.Output(), "the sends that wait for room fill the memory limit")
		}, time.Minute, 50*time.Millisecond)
	})
}

func TestRetainedMessagesStopAtHalfTheMemoryLimit(t *testing.T) {
	t.Parallel()
	broker := capped(t, "")
	c := broker.MQTT(t, "c")
	const topics = 100
	for i := range topics {
		c.Publish(fmt.Sprint("t/", i), 1, true, []byte("small"))
		peer.Expect[*packets.PubackPacket](c)
	}
	n, _ := untilRefused(t, topics, func(i int) error {
		c.Publish(fmt.Sprint("t/", i), 1, true, make([]byte, mib))
		_, err := packets.ReadPacket(c)
		return err
	})
	require.Equal(t, memoryLimit/2/mib-1, n)
}

func TestANonPersistentBacklogWaitsOnDiskUpToItsLimit(t *testing.T) {
	t.Parallel()
	broker := capped(t, `<tempUsage><tempUsage limit="64 mb"/></tempUsage>`)
	producer := peer.Producer(t, connect(t, broker.URL("tcp"), jms.AutoAcknowledge), orders, jms.Persistent(false))
	ctx, cancel := context.WithCancel(t.Context())
	stopped := make(chan error)
	go func() {
		var err error
		for i, m := 0, jms.NewBytesMessage(make([]byte, mib)); i < residentCap/mib && err == nil; i++ {
			_, err = producer.Send(ctx, m)
		}
		stopped <- err
	}()
	defer func() {
		cancel()
		require.ErrorIs(t, <-stopped, context.Canceled)
	}()
	awaitLog(t, broker, "the temporary store is full")
}

func TestScheduledMessagesWaitOnDiskUpToTheirLimit(t *testing.T) {
	t.Parallel()
	const size = residentCap
	broker := capped(t, fmt.Sprintf(`<jobSchedulerUsage><jobSchedulerUsage limit="%d"/></jobSchedulerUsage>`, size))
	producer := peer.Producer(t, connect(t, broker.URL("tcp"), jms.AutoAcknowledge), orders)
	m := jms.NewBytesMessage(make([]byte, mib))
	for range size / mib {
		_, err := producer.Send(patiently(t), m, jms.Delay(time.Hour))
		require.NoError(t, err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	_, err := producer.Send(ctx, m, jms.Delay(time.Hour))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	awaitLog(t, broker, "scheduled messages are at their limit")
}

func TestMessageGroupsCostLittleWhateverTheirNames(t *testing.T) {
	t.Parallel()
	session := connect(t, capped(t, "").URL("tcp"), jms.AutoAcknowledge)
	producer, consumer := peer.Producer(t, session, orders, jms.Persistent(false)), peer.Consumer(t, session, orders)
	const round, nameSize = 100, 32_000
	ctx := patiently(t)
	for i := range residentCap / nameSize / round {
		for j := range round {
			_, err := producer.Send(ctx, &jms.Message{GroupID: fmt.Sprintf("%*d", nameSize, i*round+j)})
			require.NoError(t, err)
		}
		for range round {
			peer.Receive(t, consumer)
		}
	}
}
