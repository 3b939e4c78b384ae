package formats

import (
	"flag"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	goamqp "github.com/Azure/go-amqp"
	"github.com/eclipse/paho.mqtt.golang/packets"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/internal/wire/openwire"
	"github.com/petrel/petrel/jms"
)

var write = flag.String("write", "", "first write a new fixture with this name")

const century = 100 * 365 * 24 * time.Hour

// An exhibit is one kind of stored thing: how a client makes it, and what a client must find of it later.
var exhibits = []struct {
	name string
	// since is the first fixture that has it.
	since       string
	store, find func(*testing.T, *peer.Broker)
}{
	{"openwire", "v1", storeOpenWire, findOpenWire},
	{"stomp", "v1", storeSTOMP, findSTOMP},
	{"amqp", "v1", storeAMQP, findAMQP},
	{"mqtt", "v1", storeMQTT, findMQTT},
	{"durable subscription", "v1", storeDurable, findDurable},
	{"dead letter", "v1", storeDeadLetter, findDeadLetter},
	{"prepared transaction", "v1", storePrepared, findPrepared},
	{"producer window", "v1", storeWindow, findWindow},
	{"retry", "v2", storeRetry, findRetry},
	{"delivery mark", "v2", storeMark, findMark},
	{"virtual topic", "v2", storeVirtual, findVirtual},
	{"expired topic message", "v2", storeExpired, findExpired},
	{"jobs", "v1", storeJobs, findJobs},
}

func start(t *testing.T) *peer.Broker {
	small := peer.Configured(t, `<persistenceAdapter><kahaDB journalMaxFileLength="8kb"/></persistenceAdapter>`)
	return peer.PetrelWith(t, small, "tcp", "stomp", "amqp", "mqtt")
}

func TestEveryStoredThingOfEveryFormatIsStillRead(t *testing.T) {
	if *write != "" {
		writeFixture(t, filepath.Join("testdata", *write))
	}
	fixtures, err := os.ReadDir("testdata")
	require.NoError(t, err)
	require.NotEmpty(t, fixtures)
	for _, fixture := range fixtures {
		broker := start(t)
		broker.Kill()
		require.NoError(t, os.RemoveAll(broker.Dir))
		require.NoError(t, os.CopyFS(broker.Dir, os.DirFS(filepath.Join("testdata", fixture.Name()))))
		broker.Start()
		for _, e := range exhibits {
			if e.since <= fixture.Name() {
				t.Run(fixture.Name()+"/"+e.name, func(t *testing.T) { e.find(t, broker) })
			}
		}
	}
}

func writeFixture(t *testing.T, dir string) {
	broker := start(t)
	for _, e := range exhibits {
		e.store(t, broker)
	}
	require.Zero(t, broker.Stop())
	for _, pattern := range []string{"*/journal/lock", "*/journal/db-spare-*"} {
		unneeded, _ := filepath.Glob(filepath.Join(broker.Dir, pattern))
		for _, path := range unneeded {
			require.NoError(t, os.Remove(path))
		}
	}
	require.NoError(t, os.CopyFS(dir, os.DirFS(broker.Dir))) // it overwrites nothing
}

func session(t *testing.T, broker *peer.Broker, scheme string, options ...jms.Option) *jms.Session {
	return peer.Session(t, broker.URL(scheme), jms.IndividualAcknowledge, append(options, jms.Logger(slog.New(slog.DiscardHandler)))...)
}

func send(t *testing.T, s *jms.Session, to jms.Destination, m *jms.Message, options ...jms.SendOption) {
	_, err := peer.Producer(t, s, to).Send(t.Context(), m, options...)
	require.NoError(t, err)
}

func first(t *testing.T, broker *peer.Broker, from jms.Destination) *jms.Message {
	return peer.Receive(t, peer.Consumer(t, session(t, broker, "tcp"), from))
}

func bodies(t *testing.T, broker *peer.Broker, queue string) (all []string) {
	for m, err := range session(t, broker, "tcp").Connection().Browse(t.Context(), jms.Queue(queue)) {
		require.NoError(t, err)
		text, err := m.Body.Text()
		require.NoError(t, err)
		all = append(all, text)
	}
	return all
}

var order = &jms.Message{
	Body: jms.Map(map[string]any{"sku": "lamp", "count": int32(7)}), Properties: jms.Properties{"region": "EU", "rush": true, "weight": 1.5},
	CorrelationID: "c-1", Type: "order", ReplyTo: jms.Queue("replies"), GroupID: "g", GroupSequence: 2,
}

func storeOpenWire(t *testing.T, broker *peer.Broker) {
	send(t, session(t, broker, "tcp"), jms.Queue("openwire"), order, jms.Priority(7), jms.TimeToLive(century), jms.Compress(true))
}

func findOpenWire(t *testing.T, broker *peer.Broker) {
	m := first(t, broker, jms.Queue("openwire"))
	body, err := m.Body.Map()
	require.NoError(t, err)
	require.EqualValues(t, map[string]any{"sku": "lamp", "count": int32(7)}, body)
	require.Equal(t, order.Properties, m.Properties)
	require.Equal(t, []any{"c-1", "order", order.ReplyTo, "g", order.GroupSequence, 7}, []any{m.CorrelationID, m.Type, m.ReplyTo, m.GroupID, m.GroupSequence, m.Priority})
	require.Equal(t, century, m.Expiration.Sub(m.Timestamp))
}

func storeSTOMP(t *testing.T, broker *peer.Broker) {
	require.Contains(t, broker.STOMP(t).Ask("SEND\ndestination:/queue/stomp\npersistent:true\ncontent-type:text/csv\ncolour:red\nreceipt:1\n\nnaïve,1"), "RECEIPT")
}

func findSTOMP(t *testing.T, broker *peer.Broker) {
	frame := broker.STOMP(t).Ask("SUBSCRIBE\nid:1\ndestination:/queue/stomp\n\n")
	for _, part := range []string{"\ncontent-type:text/csv\n", "\ncolour:red\n", "\n\nnaïve,1\x00"} {
		require.Contains(t, frame, part)
	}
}

// native has much that only AMQP can say.
var native = &goamqp.Message{
	Header: &goamqp.MessageHeader{Durable: true, Priority: 4}, Properties: &goamqp.MessageProperties{MessageID: uint64(9), Subject: new("s")},
	ApplicationProperties: map[string]any{"id": goamqp.UUID{1, 2}, "n": uint16(3)}, Footer: goamqp.Annotations{"sum": "x"},
	Data: [][]byte{[]byte("one"), []byte("two")},
}

func amqpSession(t *testing.T, broker *peer.Broker) *goamqp.Session {
	conn, err := goamqp.NewConn(t.Context(), broker.Dial(t, "amqp"), nil)
	require.NoError(t, err)
	s, err := conn.NewSession(t.Context(), nil)
	require.NoError(t, err)
	return s
}

func storeAMQP(t *testing.T, broker *peer.Broker) {
	sender, err := amqpSession(t, broker).NewSender(t.Context(), "amqp", nil)
	require.NoError(t, err)
	require.NoError(t, sender.Send(t.Context(), native, nil))
}

func findAMQP(t *testing.T, broker *peer.Broker) {
	receiver, err := amqpSession(t, broker).NewReceiver(t.Context(), "amqp", nil)
	require.NoError(t, err)
	m, err := receiver.Receive(t.Context(), nil)
	require.NoError(t, err)
	require.Equal(t, []any{native.Properties, native.ApplicationProperties, native.Footer, native.Data}, []any{m.Properties, m.ApplicationProperties, m.Footer, m.Data})
}

// storeMQTT stops a QoS 2 handshake halfway in each direction.
func storeMQTT(t *testing.T, broker *peer.Broker) {
	device, sensor := broker.MQTT(t, "device"), broker.MQTT(t, "sensor")
	device.Subscribe("home/+")
	sensor.Publish("home/door", 2, true, []byte("open"))
	peer.Expect[*packets.PubrecPacket](sensor)
	peer.Expect[*packets.PublishPacket](device)
}

func findMQTT(t *testing.T, broker *peer.Broker) {
	device, sensor := broker.MQTT(t, "device"), broker.MQTT(t, "sensor")
	require.True(t, device.Resumed && sensor.Resumed)
	again := peer.Expect[*packets.PublishPacket](device)
	require.Equal(t, []any{"home/door", "open", byte(2), true}, []any{again.TopicName, string(again.Payload), again.Qos, again.Dup})

	sensor.Publish("home/door", 2, true, []byte("a repeat"))
	peer.Expect[*packets.PubrecPacket](sensor)
	newcomer := broker.MQTT(t, "newcomer")
	newcomer.Subscribe("home/#")
	retained := peer.Expect[*packets.PublishPacket](newcomer)
	require.Equal(t, []any{"open", true}, []any{string(retained.Payload), retained.Retain})

	send(t, session(t, broker, "tcp"), jms.Topic("home.window"), jms.NewTextMessage("shut"))
	require.Equal(t, "shut", string(peer.Expect[*packets.PublishPacket](device).Payload))
}

func subscribe(t *testing.T, broker *peer.Broker) *jms.Consumer {
	return peer.Consumer(t, session(t, broker, "tcp", jms.ClientID("desk")), jms.Topic("prices.>"), jms.Durable("high"), jms.Selector("price > 100"))
}

func publish(t *testing.T, broker *peer.Broker, prices ...int32) {
	for _, price := range prices {
		send(t, session(t, broker, "tcp"), jms.Topic("prices.acme"), &jms.Message{Properties: jms.Properties{"price": price}})
	}
}

func storeDurable(t *testing.T, broker *peer.Broker) {
	require.NoError(t, subscribe(t, broker).Close())
	publish(t, broker, 1, 101)
}

func findDurable(t *testing.T, broker *peer.Broker) {
	publish(t, broker, 2, 102)
	consumer := subscribe(t, broker)
	for _, want := range []int32{101, 102} {
		require.Equal(t, want, peer.Receive(t, consumer).Properties["price"])
	}
}

func storeDeadLetter(t *testing.T, broker *peer.Broker) {
	send(t, session(t, broker, "tcp"), jms.Queue("rejected"), jms.NewTextMessage("bad"))
	require.NoError(t, first(t, broker, jms.Queue("rejected")).DeadLetter(os.ErrInvalid))
	first(t, broker, jms.DeadLetterQueue)
}

func findDeadLetter(t *testing.T, broker *peer.Broker) {
	m := first(t, broker, jms.DeadLetterQueue)
	require.Equal(t, jms.Queue("rejected"), m.OriginalDestination)
	require.Contains(t, m.DeadLetterCause(), "invalid argument")
}

var xid = openwire.TransactionID{Kind: openwire.CodeXATransactionID, FormatID: 1, GlobalTransactionID: "global", BranchQualifier: "branch"}

func queue(name string) openwire.Destination {
	return openwire.Destination{Kind: openwire.CodeQueue, Name: name}
}

func storePrepared(t *testing.T, broker *peer.Broker) {
	c := broker.OpenWire(t, openwire.ConnectionInfo{ConnectionID: "ID:xa"})
	taken, sent := c.Message(1, queue("xa"), []byte("taken")), c.Message(2, queue("xa"), []byte("sent"))
	c.Do(taken)
	consumer := openwire.ConsumerID{ConnectionID: "ID:xa", SessionID: 1, Value: 1}
	c.Do(&openwire.ConsumerInfo{ConsumerID: consumer, Destination: queue("xa")})
	c.Send(&openwire.MessagePull{ConsumerID: consumer, Destination: queue("xa")})
	id := c.Next().(*openwire.MessageDispatch).Message.MessageID

	c.Do(&openwire.TransactionInfo{TransactionID: xid, Type: openwire.TxBegin})
	c.Do(&openwire.MessageAck{ConsumerID: consumer, AckType: openwire.AckStandard, LastMessageID: id, TransactionID: xid})
	sent.TransactionID = xid
	c.Do(sent)
	c.Do(&openwire.TransactionInfo{TransactionID: xid, Type: openwire.TxPrepare})
}

func findPrepared(t *testing.T, broker *peer.Broker) {
	c := broker.OpenWire(t, openwire.ConnectionInfo{ConnectionID: "ID:recovery"})
	require.Len(t, c.Do(&openwire.TransactionInfo{Type: openwire.TxRecover}).(*openwire.DataArrayResponse).Data, 1)
	require.NotContains(t, bodies(t, broker, "xa"), "sent")
	c.Do(&openwire.TransactionInfo{TransactionID: xid, Type: openwire.TxCommitTwoPhase})
	require.Equal(t, []string{"sent"}, bodies(t, broker, "xa"))
}

func storeWindow(t *testing.T, broker *peer.Broker) {
	c := broker.OpenWire(t, openwire.ConnectionInfo{ConnectionID: "ID:failover", FaultTolerant: true})
	c.Do(c.Message(1, queue("window"), []byte("1")))
	c.Do(c.Message(3, queue("window"), []byte("3")))
}

func findWindow(t *testing.T, broker *peer.Broker) {
	c := broker.OpenWire(t, openwire.ConnectionInfo{ConnectionID: "ID:failover", FaultTolerant: true, FailoverReconnect: true})
	for i, body := range []string{"1", "2", "3"} {
		c.Do(c.Message(int64(i+1), queue("window"), []byte(body)))
	}
	require.Equal(t, []string{"1", "3", "2"}, bodies(t, broker, "window"))
}

// storeJobs comes last, so that the broker stops before the short delay is over.
func storeJobs(t *testing.T, broker *peer.Broker) {
	s := session(t, broker, "tcp")
	send(t, s, jms.Queue("later"), jms.NewTextMessage("series"), jms.Delay(century), jms.Repeat(time.Hour, 7))
	send(t, s, jms.Queue("later"), jms.NewTextMessage("cron"), jms.Cron("0 0 1 1 *"))
	send(t, s, jms.Queue("due"), jms.NewTextMessage("overdue"), jms.Delay(5*time.Second))
}

func findJobs(t *testing.T, broker *peer.Broker) {
	require.Equal(t, "overdue", first(t, broker, jms.Queue("due")).Body.String())
	jobs := map[string]jms.Job{}
	for job, err := range session(t, broker, "tcp").Connection().ScheduledJobs(t.Context()) {
		require.NoError(t, err)
		jobs[job.Message.Body.String()] = jms.Job{Destination: job.Destination, Delay: job.Delay, Period: job.Period, Repeat: job.Repeat, Cron: job.Cron}
	}
	require.Equal(t, map[string]jms.Job{
		"series": {Destination: jms.Queue("later"), Delay: century, Period: time.Hour, Repeat: 7},
		"cron":   {Destination: jms.Queue("later"), Cron: "0 0 1 1 *"},
	}, jobs)
}
