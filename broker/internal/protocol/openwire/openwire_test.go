package openwire_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/internal/transport"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	orders = wire.Destination{Kind: wire.CodeQueue, Name: "orders"}
	gone   = wire.Destination{Kind: wire.CodeTempQueue, Name: "ID:gone:1"}
)

func start(t *testing.T, config broker.Config) *broker.Broker {
	config.Store, config.Logger = memory.New(), slog.New(slog.DiscardHandler)
	if config.Connectors == nil {
		config.Connectors = []broker.Connector{{URI: "vm://"}}
	}
	b, err := broker.Start(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	return b
}

// A client speaks OpenWire frame by frame, with one session, producer and consumer.
type client struct {
	t       *testing.T
	socket  net.Conn
	frames  *wire.Reader
	encoder *wire.Encoder
	format  wire.Format

	id       wire.ConnectionID
	producer wire.ProducerID
	consumer wire.ConsumerID
	commands int32
	messages int64
}

func dial(t *testing.T, b *broker.Broker, id wire.ConnectionID) *client {
	socket, err := transport.Dial(t.Context(), b.Connectors()[0].URI)
	require.NoError(t, err)
	t.Cleanup(func() { socket.Close() })
	require.NoError(t, socket.SetDeadline(time.Now().Add(time.Hour)))
	c := &client{t: t, socket: socket, frames: wire.NewReader(socket), id: id}
	c.producer = wire.ProducerID{ConnectionID: id, SessionID: 1, Value: 1}
	c.consumer = wire.ConsumerID(c.producer)
	_, err = socket.Write(wire.DefaultFormat().AppendOffer(nil))
	require.NoError(t, err)
	c.format, err = c.frames.Negotiate(wire.DefaultFormat())
	require.NoError(t, err)
	c.encoder = wire.NewEncoder(c.format)
	expect[*wire.BrokerInfo](c)
	return c
}

func connect(t *testing.T, b *broker.Broker, id wire.ConnectionID) *client {
	c := dial(t, b, id)
	c.logIn(&wire.ConnectionInfo{ConnectionID: id})
	return c
}

func (c *client) logIn(info *wire.ConnectionInfo) {
	c.do(info)
	c.do(&wire.SessionInfo{SessionID: wire.SessionID{ConnectionID: c.id, Value: 1}})
}

func (c *client) write(cmd wire.Command) {
	c.t.Helper()
	c.commands++
	cmd.Head().CommandID = c.commands
	frame, err := c.encoder.Append(nil, cmd)
	require.NoError(c.t, err)
	_, err = c.socket.Write(frame)
	require.NoError(c.t, err)
}

func (c *client) ask(cmd wire.Command) {
	c.t.Helper()
	cmd.Head().ResponseRequired = true
	c.write(cmd)
}

// expect requires the next frame to be a T.
func expect[T wire.Command](c *client) T {
	c.t.Helper()
	cmd, err := c.frames.Next()
	require.NoError(c.t, err)
	got, ok := cmd.(T)
	require.True(c.t, ok, "want a %T, got %T %+v", got, cmd, cmd)
	return got
}

func (c *client) do(cmd wire.Command) {
	c.t.Helper()
	c.ask(cmd)
	require.Equal(c.t, c.commands, expect[*wire.Response](c).CorrelationID)
}

func (c *client) refused(cmd wire.Command) *wire.Throwable {
	c.t.Helper()
	c.ask(cmd)
	response := expect[*wire.ExceptionResponse](c)
	require.Equal(c.t, c.commands, response.CorrelationID)
	return response.Exception
}

func (c *client) expectHangUp() {
	c.t.Helper()
	_, err := c.frames.Next()
	require.ErrorIs(c.t, err, io.EOF)
}

func (c *client) message(to wire.Destination, body string) *wire.Message {
	c.messages++
	return &wire.Message{
		Kind: wire.CodeBytesMessage, ProducerID: c.producer, Destination: to, Persistent: true, Content: []byte(body),
		MessageID: wire.MessageID{ProducerID: c.producer, ProducerSequenceID: c.messages},
	}
}

// pullAll takes every message that orders holds.
func (c *client) pullAll() (messages []wire.Message) {
	c.t.Helper()
	c.do(&wire.ConsumerInfo{ConsumerID: c.consumer, Destination: orders})
	for {
		c.write(&wire.MessagePull{ConsumerID: c.consumer, Destination: orders, Timeout: -1})
		m := expect[*wire.MessageDispatch](c).Message
		if m == nil {
			return messages
		}
		messages = append(messages, *m)
	}
}

func TestAMessagePassesThroughUnchanged(t *testing.T) {
	c := connect(t, start(t, broker.Config{}), "ID:a")
	for _, size := range []int{3, 1 << 20} {
		sent := c.message(orders, string(bytes.Repeat([]byte{7}, size)))
		sent.Kind, sent.RemoteBlobURL, sent.MimeType, sent.DeletedByBroker = wire.CodeBlobMessage, "http://127.0.0.1/b", "a/b", true
		sent.MessageID.TextView, sent.CorrelationID, sent.Type, sent.UserID = "ID:text", "c", "t", "u"
		sent.ReplyTo, sent.OriginalDestination, sent.OriginalTransactionID = gone, orders, wire.LocalTransaction("ID:b", 2)
		sent.Priority, sent.Timestamp, sent.Compressed, sent.Properties = 7, 5, true, []byte{0, 0, 0, 0}
		sent.DataStructure, sent.BrokerPath, sent.Cluster, sent.Droppable = gone, []wire.BrokerID{"x"}, []wire.BrokerID{"y"}, true
		c.do(sent)

		got := c.pullAll()
		require.Len(t, got, 1)
		require.Positive(t, got[0].MessageID.BrokerSequenceID)
		require.Positive(t, got[0].BrokerInTime)
		require.GreaterOrEqual(t, got[0].BrokerOutTime, got[0].BrokerInTime)
		c.do(&wire.MessageAck{ConsumerID: c.consumer, AckType: wire.AckStandard, LastMessageID: got[0].MessageID})
		got[0].MessageID.BrokerSequenceID, got[0].BrokerInTime, got[0].BrokerOutTime, sent.Header = 0, 0, 0, wire.Header{}
		require.Equal(t, *sent, got[0])
	}
}

func TestOnlyOneWaySendsEarnProducerAcks(t *testing.T) {
	c := connect(t, start(t, broker.Config{}), "ID:a")
	c.do(&wire.ProducerInfo{ProducerID: c.producer, WindowSize: 2048})
	want := &wire.ProducerAck{ProducerID: c.producer, Size: 1027}
	c.do(c.message(orders, "abc"))
	c.write(c.message(orders, "abc"))
	require.Equal(t, want, expect[*wire.ProducerAck](c))

	c.write(c.message(gone, "abc"))
	require.Equal(t, want, expect[*wire.ProducerAck](c), "a failed send frees its room")
	require.Equal(t, "org.apache.activemq.DestinationDoesNotExistException", expect[*wire.ConnectionError](c).Exception.Class)
}

func TestAFailedWindowedSendDoomsItsTransaction(t *testing.T) {
	c := connect(t, start(t, broker.Config{}), "ID:a")
	c.do(&wire.ProducerInfo{ProducerID: c.producer, WindowSize: 2048})
	tx := wire.LocalTransaction(c.id, 1)
	c.do(&wire.TransactionInfo{TransactionID: tx, Type: wire.TxBegin})
	for _, to := range []wire.Destination{orders, gone} {
		m := c.message(to, "x")
		m.TransactionID = tx
		c.write(m)
		expect[*wire.ProducerAck](c)
	}
	expect[*wire.ConnectionError](c)
	require.Equal(t, "javax.jms.TransactionRolledBackException", c.refused(&wire.TransactionInfo{TransactionID: tx, Type: wire.TxCommitOnePhase}).Class)
	require.Empty(t, c.pullAll())
}

func TestAFailoverClientReplaysWithoutDuplicates(t *testing.T) {
	b := start(t, broker.Config{})
	xid := wire.TransactionID{Kind: wire.CodeXATransactionID, FormatID: 1, GlobalTransactionID: "g", BranchQualifier: "b"}
	var c *client
	for _, reconnect := range []bool{false, true} {
		old := c
		c = dial(t, b, "ID:a")
		c.logIn(&wire.ConnectionInfo{ConnectionID: c.id, ClientID: "same", FaultTolerant: true, FailoverReconnect: reconnect})
		if old != nil {
			old.expectHangUp()
		}
		c.do(c.message(orders, "plain"))
		c.do(&wire.TransactionInfo{TransactionID: xid, Type: wire.TxBegin})
		m := c.message(orders, "prepared")
		m.TransactionID = xid
		c.do(m)
		c.ask(&wire.TransactionInfo{TransactionID: xid, Type: wire.TxPrepare})
		require.Zero(t, expect[*wire.IntegerResponse](c).Result)
	}
	c.ask(&wire.TransactionInfo{Type: wire.TxRecover})
	require.Equal(t, []wire.DataStructure{xid}, expect[*wire.DataArrayResponse](c).Data)
	commit := &wire.TransactionInfo{TransactionID: xid, Type: wire.TxCommitTwoPhase}
	c.do(commit)
	require.Regexp(t, `xaErrorCode:-4$`, c.refused(commit).Message)
	require.Len(t, c.pullAll(), 2)
}

func TestAPolicysPrefetchIsAnnounced(t *testing.T) {
	var config broker.Config
	config.Policies = []policy.Destination{{Match: address.Queue(">"), Prefetch: new(0)}}
	c := connect(t, start(t, config), "ID:a")
	c.write(&wire.ConsumerInfo{ConsumerID: c.consumer, Destination: orders, PrefetchSize: 1000})
	require.Equal(t, &wire.ConsumerControl{ConsumerID: c.consumer, Destination: orders}, expect[*wire.ConsumerControl](c))

	c.consumer.Value++ // as a failover client restores one
	c.do(&wire.ConsumerInfo{ConsumerID: c.consumer, Destination: orders})
	c.write(&wire.ConsumerControl{ConsumerID: c.consumer, Destination: orders, Prefetch: 1000})
	require.Equal(t, &wire.ConsumerControl{ConsumerID: c.consumer, Destination: orders}, expect[*wire.ConsumerControl](c))
}

func TestASynchronousConsumersFirstWindowIsRefilledWhole(t *testing.T) {
	for acks, wait := range map[int]time.Duration{1: 250 * time.Millisecond, 2: 0} {
		synctest.Test(t, func(t *testing.T) {
			c := connect(t, start(t, broker.Config{}), "ID:a")
			for range 4 {
				c.do(c.message(orders, "x"))
			}
			c.write(&wire.ConsumerInfo{ConsumerID: c.consumer, Destination: orders, PrefetchSize: 2})
			var window [2]wire.MessageID
			for i := range window {
				window[i] = expect[*wire.MessageDispatch](c).Message.MessageID
			}
			began := time.Now()
			for _, id := range window[:acks] {
				c.write(&wire.MessageAck{ConsumerID: c.consumer, AckType: wire.AckStandard, LastMessageID: id, MessageCount: 1})
			}
			for range acks {
				expect[*wire.MessageDispatch](c)
			}
			require.Equal(t, wait, time.Since(began))
		})
	}
}

// Java sends such an ack when messagePrioritySupported has reordered its buffer.
func TestAnAckThatSpansAnUnconsumedMessageRemovesNothing(t *testing.T) {
	c := connect(t, start(t, broker.Config{}), "ID:a")
	var ids [3]wire.MessageID
	for range ids {
		c.do(c.message(orders, "x"))
	}
	c.write(&wire.ConsumerInfo{ConsumerID: c.consumer, Destination: orders, PrefetchSize: 10})
	for i := range ids {
		ids[i] = expect[*wire.MessageDispatch](c).Message.MessageID
	}
	ack := &wire.MessageAck{ConsumerID: c.consumer, AckType: wire.AckStandard, FirstMessageID: ids[0], LastMessageID: ids[2], MessageCount: 2}
	require.ErrorContains(t, c.refused(ack), "counts 2 messages")
	ack.MessageCount = 3
	c.do(ack)
}

func TestIdsMustBeRegistered(t *testing.T) {
	c := dial(t, start(t, broker.Config{}), "ID:a")
	require.Contains(t, c.refused(c.message(orders, "early")).Message, "not logged in")
	c.logIn(&wire.ConnectionInfo{ConnectionID: c.id})
	stranger := wire.ConsumerID{ConnectionID: "ID:b", SessionID: 1, Value: 1}
	require.Equal(t, "java.lang.IllegalStateException", c.refused(&wire.ConsumerInfo{ConsumerID: stranger, Destination: orders}).Class)
	require.ErrorContains(t, c.refused(&wire.RemoveInfo{ObjectID: c.consumer}), "consumer ID:a:1:1 is not registered")
	require.ErrorContains(t, c.refused(&wire.RemoveInfo{}), "names nothing")
	require.ErrorContains(t, c.refused(c.message(wire.Destination{}, "nowhere")), "InvalidDestinationException")
	c.do(&wire.MessageAck{ConsumerID: c.consumer, AckType: wire.AckStandard})
	require.Empty(t, c.pullAll())
	require.Contains(t, c.refused(&wire.MessageAck{ConsumerID: c.consumer, AckType: wire.AckStandard}).Message, "unmatched")
}

func TestARefusedLoginEndsTheSocket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		attempts := 0
		c := dial(t, start(t, broker.Config{Authenticate: func(broker.Credentials) (broker.Identity, error) {
			attempts++
			return nil, errors.New("wrong password")
		}}), "ID:a")
		for range 2 {
			require.Equal(t, "java.lang.SecurityException", c.refused(&wire.ConnectionInfo{ConnectionID: c.id}).Class)
		}
		c.expectHangUp()
		require.Equal(t, 1, attempts)
	})
}

func TestAFrameOverTheLimitClosesOnlyItsConnection(t *testing.T) {
	b := start(t, broker.Config{Connectors: []broker.Connector{{URI: "vm://?wireFormat.maxFrameSize=4096"}}})
	offender, other := connect(t, b, "ID:a"), connect(t, b, "ID:b")
	require.EqualValues(t, 4096, other.format.MaxFrameSize)
	_, err := offender.socket.Write(binary.BigEndian.AppendUint32(nil, 4097))
	require.NoError(t, err)
	require.Contains(t, expect[*wire.ConnectionError](offender).Exception.Message, "wireFormat.maxFrameSize")
	offender.expectHangUp()
	other.do(other.message(orders, "fine"))
}

func TestAMessageAtTheLimitIsDelivered(t *testing.T) {
	c := connect(t, start(t, broker.Config{Connectors: []broker.Connector{{URI: "vm://?wireFormat.maxFrameSize=4096"}}}), "ID:a")
	m := c.message(orders, "")
	empty, err := wire.NewEncoder(c.format).Append(nil, m)
	require.NoError(t, err)
	m.Content = make([]byte, 4096-len(empty))
	c.do(m)
	require.Len(t, c.pullAll(), 1)
}

func TestAPayloadTooDeepToDispatchIsRefused(t *testing.T) {
	c := connect(t, start(t, broker.Config{}), "ID:a")
	m := c.message(orders, "")
	for range 100 {
		m.DataStructure = &wire.DataResponse{Data: m.DataStructure}
	}
	require.ErrorContains(t, c.refused(m), "nest")
}

func TestAClientCannotTurnIntoALink(t *testing.T) {
	c := connect(t, start(t, broker.Config{}), "ID:a")
	c.write(&wire.BrokerInfo{BrokerName: "other"})
	require.Contains(t, expect[*wire.ConnectionError](c).Exception.Message, "before it logs in")
	c.expectHangUp()
}

func TestKeepAlivesFlowBeforeLoginAndSilenceCloses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := dial(t, start(t, broker.Config{}), "ID:a")
		for range 10 {
			expect[*wire.KeepAliveInfo](c)
			c.write(&wire.KeepAliveInfo{})
		}
		silent := time.Now()
		for err := error(nil); err == nil; {
			_, err = c.frames.Next()
		}
		require.Greater(t, time.Since(silent), 30*time.Second)
		require.Less(t, time.Since(silent), time.Minute)
	})
}
