package limits

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/eclipse/paho.mqtt.golang/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/internal/wire/openwire"
	"github.com/petrel/petrel/internal/wire/primitive"
	"github.com/petrel/petrel/jms"
)

var wireOrders = openwire.Destination{Kind: openwire.CodeQueue, Name: "orders"}

func TestAFrameOverTheLimitIsRefused(t *testing.T) {
	t.Parallel()
	broker := capped(t, "")
	onEach(t, schemes, func(t *testing.T, scheme string) {
		producer := peer.Producer(t, connect(t, broker.URL(scheme), jms.AutoAcknowledge), prices)
		_, err := producer.Send(patiently(t), jms.NewBytesMessage(make([]byte, frameLimit-4096)))
		require.NoError(t, err)
		_, err = producer.Send(patiently(t), jms.NewBytesMessage(make([]byte, frameLimit+1)))
		require.Error(t, err)
	})
	t.Run("endless", func(t *testing.T) {
		require.Contains(t, broker.STOMP(t).Ask("SEND\ndestination:q\n\n"+strings.Repeat("x", 2*frameLimit)), "too large")
	})
}

// holdBack returns the URL of a proxy that passes on so many bytes of each client, and the rest once released.
func holdBack(t *testing.T, broker *peer.Broker, scheme string, bytes int64, release <-chan struct{}) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	address := strings.TrimPrefix(broker.URL(scheme), scheme+"://")
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go func() {
				defer client.Close()
				server, err := net.Dial("tcp", address)
				if err != nil {
					return
				}
				go func() {
					defer server.Close()
					_, _ = io.CopyN(server, client, bytes)
					<-release
					_, _ = io.Copy(server, client)
				}()
				_, _ = io.Copy(client, server)
			}()
		}
	}()
	return scheme + "://" + listener.Addr().String()
}

func TestManyUnfinishedFramesShareABudget(t *testing.T) {
	t.Parallel()
	const clients = 56
	m := jms.NewBytesMessage(make([]byte, frameLimit-4096))
	onEach(t, schemes, func(t *testing.T, scheme string) {
		broker, release := capped(t, ""), make(chan struct{})
		url := holdBack(t, broker, scheme, frameLimit-mib/4, release)
		var sends sync.WaitGroup
		ctx := patiently(t)
		// All connect first, since a frame that is held back has only so long.
		producers := make([]*jms.Producer, clients)
		for i := range producers {
			producers[i] = peer.Producer(t, connect(t, url, jms.AutoAcknowledge), prices)
		}
		for _, producer := range producers {
			sends.Go(func() {
				_, err := producer.Send(ctx, m)
				assert.NoError(t, err)
			})
		}
		// Time for a broker without a budget to read it all.
		time.Sleep(time.Second)
		assert.Less(t, broker.Heap(), int64(clients*frameLimit/2), "it holds most of what was sent")
		close(release)
		sends.Wait()
	})
}

func TestHeadersPropertiesAndNestingAreBounded(t *testing.T) {
	t.Parallel()
	broker := capped(t, "")
	t.Run("tcp", func(t *testing.T) {
		client := broker.OpenWire(t, openwire.ConnectionInfo{ConnectionID: "ID:a"})
		large, err := primitive.EncodeMap(map[string]any{"p": make([]byte, 4*mib)})
		require.NoError(t, err)
		const mapInMap, listInMap = "\x00\x00\x00\x01\x00\x01k\x0b", "\x00\x00\x00\x01\x00\x01k\x0c"
		for want, spoil := range map[string]func(*openwire.Message){
			"may take 4194304": func(m *openwire.Message) { m.Properties = large },
			"may have 32767":   func(m *openwire.Message) { m.CorrelationID = strings.Repeat("c", 32768) },
			"2048":             func(m *openwire.Message) { m.Destination.Name = strings.Repeat("q", 2049) },
			"1024":             func(m *openwire.Message) { m.Destination.Name = strings.Repeat("q,", 1024) + "q" },
			"100":              func(m *openwire.Message) { m.Properties = []byte(strings.Repeat(mapInMap, 100_000)) },
			"1048576 values": func(m *openwire.Message) {
				m.Properties = append(binary.BigEndian.AppendUint32([]byte(listInMap), 2*mib), make([]byte, 2*mib)...)
			},
		} {
			m := client.Message(1, wireOrders, nil)
			spoil(m)
			_, err := client.Ask(m)
			assert.ErrorContains(t, err, want)
		}
	})
	t.Run("stomp", func(t *testing.T) {
		for want, headers := range map[string]string{
			"1000":           strings.Repeat("h:v\n", 1001),
			"1048576":        "h:" + strings.Repeat("v", mib) + "\n",
			"may have 32767": "correlation-id:" + strings.Repeat("c", 32768) + "\n",
			"1000 ":          "AMQ_SCHEDULED_PERIOD:1\nAMQ_SCHEDULED_REPEAT:1001\n",
		} {
			answer := broker.STOMP(t).Ask("SEND\ndestination:q\nreceipt:1\n" + headers + "\n")
			assert.Regexp(t, `(?s)ERROR.*`+strings.TrimSpace(want), answer)
		}
	})
	t.Run("amqp", func(t *testing.T) {
		producer := peer.Producer(t, connect(t, broker.URL("amqp"), jms.AutoAcknowledge), orders)
		_, err := producer.Send(patiently(t), &jms.Message{Properties: jms.Properties{"p": strings.Repeat("v", 4*mib)}})
		assert.ErrorContains(t, err, "may take 4194304")
		_, err = producer.Send(patiently(t), &jms.Message{CorrelationID: strings.Repeat("c", 32768)})
		assert.ErrorContains(t, err, "may have 32767")
	})
	t.Run("mqtt", func(t *testing.T) {
		assert.EqualValues(t, 0x80, broker.MQTT(t, "c").Subscribe(strings.Repeat("t", 2049)))
	})
}

func TestAFrameBeforeLoginIsSmall(t *testing.T) {
	t.Parallel()
	broker := capped(t, "")
	for limit, c := range map[string]struct{ scheme, start string }{
		"262144": {"tcp", string(openwire.DefaultFormat().AppendOffer(nil)) + "\x00\x04\x00\x01"},
		"65536":  {"stomp", "CONNECT\nlogin:" + strings.Repeat("x", 64<<10)},
		"327697": {"mqtt", "\x10\x80\x80\x18"},
	} {
		_, err := io.WriteString(broker.Dial(t, c.scheme), c.start)
		require.NoError(t, err)
		awaitLog(t, broker, limit)
	}
}

func TestNamesAndListsAreBounded(t *testing.T) {
	t.Parallel()
	broker, long := capped(t, ""), strings.Repeat("n", 4097)
	const transformed = "SEND\ndestination:q\ntransformation:"
	for frame, want := range map[string]string{
		"SUBSCRIBE\ndestination:q\nid:" + long + "\n\n":                                            "4096",
		"BEGIN\ntransaction:" + long + "\n\n":                                                      "4096",
		"BEGIN\ntransaction:t\nreceipt:" + long[:1025] + "\n\n":                                    "1024",
		"SUBSCRIBE\ndestination:/topic/t\nid:1\nactivemq.subscriptionName:" + long[:1025] + "\n\n": "1024",
		transformed + "jms-map-xml\n\n<map><entry>" + strings.Repeat("<a/>", 2*mib-100):            "262144",
		transformed + "jms-map-json\n\n" + strings.Repeat("{},", 2*mib):                            "262144",
	} {
		assert.Regexp(t, `(?s)ERROR.*`+want, broker.STOMP(t).Ask(frame))
	}

	onEach(t, schemes, func(t *testing.T, scheme string) {
		factory, err := jms.NewConnectionFactory(broker.URL(scheme), jms.ClientID(long[:1025]))
		require.NoError(t, err)
		defer factory.Close()
		_, err = factory.Connect(patiently(t))
		require.Error(t, err)
	})
	awaitLog(t, broker, "longer than 1024 bytes")

	_, err := broker.MQTT(t, "c").Write([]byte("\x82\x81\x80\x40"))
	require.NoError(t, err)
	awaitLog(t, broker, "SUBSCRIBE of 1048577 bytes exceeds the limit of 1048576")

	// Three responses in the loose encoding, each the first of 32,767 elements in the one before.
	const response = "\x01\x21\x00\x00\x00\x00\x00\x00\x00\x00\x00\x01\x7f\xff"
	frame := append([]byte(strings.Repeat(response, 3)[1:]), make([]byte, 3*32_767)...)
	offer := openwire.Format{Version: openwire.DefaultFormat().Version}.AppendOffer(nil)
	_, err = broker.Dial(t, "tcp").Write(append(binary.BigEndian.AppendUint32(offer, uint32(len(frame))), frame...))
	require.NoError(t, err)
	awaitLog(t, broker, "more than 65536 elements")
}

// A header keeps all of its frame's headers in memory, unless it is copied.
func TestSTOMPSubscriptionsKeepLittleOfTheirFrames(t *testing.T) {
	t.Parallel()
	c, filler := capped(t, "").STOMP(t), strings.Repeat("x", mib-100)
	for i := range residentCap / mib {
		require.Contains(t, c.Ask(fmt.Sprintf("SUBSCRIBE\ndestination:q\nreceipt:1\nid:%d\nfiller:%s\n\n", i, filler)), "RECEIPT")
	}
}

func sendCompressed(client *peer.OpenWire, number int64, to openwire.Destination, kind openwire.Code, body []byte) {
	m := client.Message(number, to, body)
	m.Kind, m.Compressed = kind, true
	m.Properties, _ = primitive.EncodeMap(map[string]any{"ActiveMQ.MQTT.QoS": int32(2)})
	client.Do(m)
}

func TestABodyThatInflatesTooFarIsDeadLettered(t *testing.T) {
	t.Parallel()
	bombs := []struct {
		kind      openwire.Code
		body      []byte
		complaint string
	}{
		{openwire.CodeObjectMessage, primitive.Compress(make([]byte, 101*mib)), "inflates to more than"},
		{openwire.CodeStreamMessage, primitive.Compress(make([]byte, 30*mib)), "more than 1048576 values"},
	}
	onEach(t, schemes[1:], func(t *testing.T, scheme string) {
		broker := capped(t, "")
		peer.Consumer(t, connect(t, broker.URL(scheme), jms.AutoAcknowledge), prices)
		dead := peer.Consumer(t, connect(t, broker.URL("tcp"), jms.AutoAcknowledge), jms.DeadLetterQueue)
		client := broker.OpenWire(t, openwire.ConnectionInfo{ConnectionID: "ID:a"})
		for i, bomb := range bombs {
			sendCompressed(client, int64(i+1), openwire.Destination{Kind: openwire.CodeTopic, Name: "prices"}, bomb.kind, bomb.body)
			m := peer.Receive(t, dead)
			assert.Contains(t, m.DeadLetterCause(), bomb.complaint)
			_, err := m.Body.Bytes()
			assert.ErrorContains(t, err, bomb.complaint, "the Go client refuses it too")
		}
	})
}

func TestCompressedBodiesDoNotMultiply(t *testing.T) {
	t.Parallel()
	topic := openwire.Destination{Kind: openwire.CodeTopic, Name: "prices"}
	t.Run("by stalled subscribers", func(t *testing.T) {
		broker := capped(t, "")
		var subscribers []net.Conn
		for range 40 {
			c := broker.STOMP(t)
			require.Contains(t, c.Ask("SUBSCRIBE\nid:1\ndestination:/topic/prices\nreceipt:1\n\n"), "RECEIPT")
			subscribers = append(subscribers, c)
		}
		client := broker.OpenWire(t, openwire.ConnectionInfo{ConnectionID: "ID:a"})
		sendCompressed(client, 1, topic, openwire.CodeBytesMessage, primitive.CompressBytes(make([]byte, 30*mib)))
		for _, c := range subscribers {
			_, err := io.CopyN(io.Discard, c, 100)
			require.NoError(t, err)
		}
	})
	t.Run("by an MQTT prefetch", func(t *testing.T) {
		const messages = 60
		broker := capped(t, "")
		c := broker.MQTT(t, "c")
		c.Subscribe("prices")
		c.Close()
		client, body := broker.OpenWire(t, openwire.ConnectionInfo{ConnectionID: "ID:a"}), make([]byte, 7*mib)
		for i := range int64(messages) {
			copy(body, fmt.Sprint(i))
			sendCompressed(client, i+1, topic, openwire.CodeBytesMessage, primitive.CompressBytes(body))
		}
		c = broker.MQTT(t, "c")
		require.Len(t, peer.Expect[*packets.PublishPacket](c).Payload, len(body))
	})
}
