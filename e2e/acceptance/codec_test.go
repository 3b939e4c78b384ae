package acceptance

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

// TestJavaReadsAndWritesEveryCommand has ActiveMQ's marshallers decode our frames
// and encode them again, in every format.
func TestJavaReadsAndWritesEveryCommand(t *testing.T) {
	java, dir := peer.Java(t, "testdata/Remarshal.java"), t.TempDir()
	formats, args := map[string]wire.Format{}, []string{"Remarshal"}
	for _, version := range []int{3, 6, 9, 10, 11, 12} {
		for options := range 8 {
			f := wire.DefaultFormat()
			f.Version, f.Tight, f.Cache, f.StackTrace, f.CacheSize = version, options&1 != 0, options&2 != 0, options&4 != 0, 200
			stream, encoder := f.AppendOffer(nil), wire.NewEncoder(f)
			for n := range 150 { // enough for both sides to reuse cache slots
				for _, cmd := range everyCommand(int64(n), version) {
					var err error
					stream, err = encoder.Append(stream, cmd)
					require.NoError(t, err)
				}
			}
			path := filepath.Join(dir, fmt.Sprintf("v%d-tight-%t-cache-%t-traces-%t", version, f.Tight, f.Cache, f.StackTrace))
			require.NoError(t, os.WriteFile(path, stream, 0o600))
			formats[path], args = f, append(args, path)
		}
	}
	java.Run(t, args...)

	for path, f := range formats {
		ours, theirs := openStream(t, path, f), openStream(t, path+".java", f)
		for {
			want, wantErr := ours.Next()
			got, err := theirs.Next()
			require.Equal(t, wantErr, err, path)
			if wantErr != nil {
				require.ErrorIs(t, wantErr, io.EOF)
				break
			}
			require.Equal(t, want, got, path)
		}
	}
}

func openStream(t *testing.T, path string, f wire.Format) *wire.Reader {
	stream, err := os.ReadFile(path)
	require.NoError(t, err)
	r := wire.NewReader(bytes.NewReader(stream))
	_, err = r.Negotiate(f)
	require.NoError(t, err)
	return r
}

func everyCommand(n int64, version int) []wire.Command {
	var (
		head       = wire.Header{CommandID: int32(n), ResponseRequired: n%2 == 0}
		long       = int64(1) << (n % 64)
		text       = "é\x00😀" + strings.Repeat("x", int(n))
		connection = wire.ConnectionID(fmt.Sprint("ID:host-", n%3))
		producer   = wire.ProducerID{ConnectionID: connection, SessionID: 2, Value: n}
		consumer   = wire.ConsumerID{ConnectionID: connection, SessionID: -1, Value: n}
		queue      = wire.Destination{Kind: wire.CodeQueue, Name: fmt.Sprint("q", n)}
		temporary  = wire.Destination{Kind: wire.CodeTempTopic, Name: string(connection) + ":1"}
		id         = wire.MessageID{ProducerID: producer, ProducerSequenceID: n, BrokerSequenceID: long}
		local      = wire.LocalTransaction(connection, n)
		xa         = wire.TransactionID{Kind: wire.CodeXATransactionID, FormatID: 7, GlobalTransactionID: "\xff", BranchQualifier: "b"}
		path       = []wire.BrokerID{"a", "b"}
		failure    = &wire.Throwable{
			Class: "javax.jms.JMSException", Message: text, Stack: []wire.StackFrame{{Class: "C", Method: "m", File: "C.java", Line: 3}},
		}
		consumerInfo = &wire.ConsumerInfo{
			Header: head, ConsumerID: consumer, Destination: queue, PrefetchSize: 9, MaximumPendingMessageLimit: 8, DispatchAsync: true,
			Selector: "a = 1", ClientID: "c", SubscriptionName: "s", Exclusive: true, Priority: 3, BrokerPath: path, NoRangeAcks: true,
			AdditionalPredicate: &wire.NetworkBridgeFilter{NetworkBrokerID: "a", MessageTTL: 2, ConsumerTTL: 2},
			NetworkConsumerPath: []wire.ConsumerID{consumer},
		}
		message = &wire.Message{
			Header: head, Kind: wire.CodePlainMessage + wire.Code(n%7), ProducerID: producer, Destination: queue, TransactionID: local,
			OriginalDestination: temporary, MessageID: id, OriginalTransactionID: xa, GroupID: "g", GroupSequence: -1, CorrelationID: text,
			Persistent: true, Expiration: long, Priority: 9, ReplyTo: temporary, Timestamp: -long, Type: "t", Content: []byte{0, 0, 0, 0},
			Properties: []byte{0, 0, 0, 0}, DataStructure: consumerInfo, TargetConsumerID: consumer, RedeliveryCounter: 2, BrokerPath: path,
			Arrival: 5, UserID: "u", Droppable: true, Cluster: path, BrokerInTime: 6, BrokerOutTime: 7, GroupFirstForConsumer: true,
			RemoteBlobURL: "http://127.0.0.1/blob", MimeType: "a/b", DeletedByBroker: true,
		}
	)
	commands := []wire.Command{
		message, consumerInfo,
		&wire.BrokerInfo{Header: head, BrokerID: "a", BrokerURL: "u", PeerBrokerInfos: []*wire.BrokerInfo{{BrokerName: "p"}}, BrokerName: "n", MasterBroker: true, ConnectionID: long, BrokerUploadURL: "w", NetworkProperties: "x"},
		&wire.ConnectionInfo{Header: head, ConnectionID: connection, ClientID: "c", Password: "p", UserName: "u", BrokerPath: path, Manageable: true, FaultTolerant: true, ClientIP: "i"},
		&wire.SessionInfo{Header: head, SessionID: wire.SessionID{ConnectionID: connection, Value: n}},
		&wire.ProducerInfo{Header: head, ProducerID: producer, Destination: queue, DispatchAsync: true, WindowSize: 4},
		&wire.TransactionInfo{Header: head, ConnectionID: connection, TransactionID: xa, Type: wire.TxPrepare},
		&wire.DestinationInfo{Header: head, ConnectionID: connection, Destination: temporary, OperationType: wire.DestinationRemove, Timeout: long},
		&wire.RemoveSubscriptionInfo{Header: head, ConnectionID: connection, SubscriptionName: "s", ClientID: "c"},
		&wire.KeepAliveInfo{Header: head},
		&wire.ShutdownInfo{Header: head},
		&wire.RemoveInfo{Header: head, ObjectID: consumer, LastDeliveredSequenceID: wire.UnknownDelivered},
		&wire.ControlCommand{Header: head, Command: "c"},
		&wire.FlushCommand{Header: head},
		&wire.ConnectionError{Header: head, Exception: failure, ConnectionID: connection},
		&wire.ConsumerControl{Header: head, Destination: queue, Close: true, ConsumerID: consumer, Prefetch: 3, Start: true},
		&wire.ConnectionControl{Header: head, Exit: true, Suspend: true, ConnectedBrokers: "a", ReconnectTo: "b", Token: []byte{1}},
		&wire.ProducerAck{Header: head, ProducerID: producer, Size: 1031},
		&wire.MessagePull{Header: head, ConsumerID: consumer, Destination: queue, Timeout: -1, CorrelationID: "c", MessageID: id},
		&wire.MessageDispatch{Header: head, ConsumerID: consumer, Destination: queue, Message: message, RedeliveryCounter: 2},
		&wire.MessageDispatch{ConsumerID: consumer},
		&wire.MessageAck{Header: head, Destination: queue, TransactionID: local, ConsumerID: consumer, AckType: wire.AckPoison, LastMessageID: id, MessageCount: 1, PoisonCause: failure},
		&wire.Response{Header: head, CorrelationID: 1},
		&wire.ExceptionResponse{Header: head, CorrelationID: 2, Exception: failure},
		&wire.DataResponse{Header: head, CorrelationID: 3, Data: &wire.SubscriptionInfo{ClientID: "c", Destination: queue, Selector: "s", SubscriptionName: "n", SubscribedDestination: temporary, NoLocal: true}},
		&wire.DataArrayResponse{Header: head, CorrelationID: 4, Data: []wire.DataStructure{xa, xa}},
		&wire.IntegerResponse{Header: head, CorrelationID: 5, Result: 3},
		&wire.MessageDispatchNotification{Header: head, ConsumerID: consumer, Destination: queue, DeliverySequenceID: long, MessageID: id},
	}
	if version >= 12 {
		commands = append(commands, &wire.BrokerSubscriptionInfo{Header: head, BrokerID: "a", BrokerName: "n", SubscriptionInfos: []*wire.ConsumerInfo{consumerInfo}})
	}
	return commands
}
