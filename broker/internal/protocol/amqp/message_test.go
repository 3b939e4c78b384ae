package amqp_test

import (
	"maps"
	"testing"
	"testing/synctest"
	"time"

	goamqp "github.com/Azure/go-amqp"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	wire "github.com/petrel/petrel/internal/wire/amqp"
	"github.com/petrel/petrel/internal/wire/primitive"
)

// richMessage has much that JMS cannot say.
func richMessage() *goamqp.Message {
	return &goamqp.Message{
		Header:      &goamqp.MessageHeader{Durable: true, Priority: 200},
		Annotations: goamqp.Annotations{"x-opt-trace": uint16(7)},
		Properties: &goamqp.MessageProperties{
			MessageID: goamqp.UUID{1}, CorrelationID: uint64(5), UserID: []byte("u"), To: new("elsewhere"),
			Subject: new("order"), ReplyTo: new("topic://answers"), ContentType: new("image/png"),
			AbsoluteExpiryTime: new(time.UnixMilli(1 << 44).UTC()), GroupSequence: new(uint32(3)), ReplyToGroupID: new("rg"),
		},
		ApplicationProperties: map[string]any{"small": uint8(200), "when": time.UnixMilli(9).UTC(), "name": "ü"},
		Data:                  [][]byte{{1, 2}, {3}},
		Footer:                goamqp.Annotations{"sum": []byte{6}},
	}
}

func TestMessageArrivesUnchangedAndOthersSeeItsMeaning(t *testing.T) {
	mustMap, err := primitive.EncodeMap(map[string]any{"n": int64(1), "7": "seven"})
	require.NoError(t, err)
	mustStream, err := primitive.EncodeStream([]any{true, "x"})
	require.NoError(t, err)
	typed := func(contentType string, data string) *goamqp.Message {
		return &goamqp.Message{Properties: &goamqp.MessageProperties{ContentType: &contentType}, Data: [][]byte{[]byte(data)}}
	}
	for name, tc := range map[string]struct {
		message *goamqp.Message
		kind    broker.BodyKind
		body    []byte
	}{
		"rich":          {richMessage(), broker.BodyBytes, []byte{1, 2, 3}},
		"text":          {&goamqp.Message{Value: "héllo"}, broker.BodyText, primitive.EncodeText("héllo")},
		"emoji and NUL": {&goamqp.Message{Value: "😀\x00"}, broker.BodyText, primitive.EncodeText("😀\x00")},
		"JSON data":     {typed("application/json", `"😀"`), broker.BodyText, primitive.EncodeText(`"😀"`)},
		"false text":    {typed("text/plain", "\xff"), broker.BodyBytes, []byte{0xff}},
		"object":        {typed(wire.JavaObject, "\xac\xed"), broker.BodyObject, []byte{0xac, 0xed}},
		"binary value":  {&goamqp.Message{Value: []byte{9}}, broker.BodyBytes, []byte{9}},
		"map":           {&goamqp.Message{Value: map[any]any{"n": uint32(1), int32(7): "seven"}}, broker.BodyMap, mustMap},
		"sequences":     {&goamqp.Message{Sequence: [][]any{{true}, {goamqp.Symbol("x")}}}, broker.BodyStream, mustStream},
		"null":          {&goamqp.Message{Value: goamqp.Null{}}, broker.BodyNone, nil},
		"no body":       {&goamqp.Message{Header: &goamqp.MessageHeader{}}, broker.BodyNone, nil},
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t)
			encoded := encode(t, tc.message)
			s.publish("q", encoded)
			stored := s.stored("q")[0]
			require.Equal(t, tc.kind, stored.Kind)
			require.Equal(t, string(tc.body), string(stored.Body))

			c := s.connect()
			c.consumer(source("q"), 1)
			var sent, got wire.Message
			require.NoError(t, sent.Decode(encoded))
			require.NoError(t, got.Decode(c.receive().encoded))
			require.Equal(t, sent, got)
		})
	}
}

func TestHeadersAsOtherProtocolsSeeThem(t *testing.T) {
	s := start(t)
	s.publish("q", encode(t, richMessage()))
	m := s.stored("q")[0]
	require.Equal(t, "ID:AMQP_UUID:01000000-0000-0000-0000-000000000000", m.ID.String())
	require.Equal(t, []any{"ID:AMQP_ULONG:5", "order", address.Topic("answers"), uint8(9), int64(1 << 44), int32(3)},
		[]any{m.CorrelationID, m.Type, m.ReplyTo, m.Priority, m.Expiration, m.GroupSequence})
	properties, err := primitive.DecodeMap(m.Properties)
	require.NoError(t, err)
	require.Equal(t, map[string]any{
		"small": int16(200), "when": int64(9), "name": "ü", "contentType": "image/png",
		"JMS_AMQP_ReplyToGroupID": "rg", "JMS_AMQP_MA_x-opt-trace": int32(7),
	}, properties)
}

func TestDeadLetterKeepsItsTypesAndGainsItsCause(t *testing.T) {
	s := start(t)
	s.publish("q", encode(t, richMessage()))
	c := s.connect()
	c.consumer(source("q"), 1)
	first := c.receive()
	c.settle(first, wire.State{Outcome: wire.KindRejected, Error: wire.Errorf("x", "why")})
	c.consumer(source("ActiveMQ.DLQ"), 1)
	dead := c.receive()

	require.Equal(t, "queue://q", dead.Annotations[wire.AnnotationOriginalAddress])
	require.Contains(t, dead.ApplicationProperties["dlqDeliveryFailureCause"], "why")
	require.Subset(t, dead.ApplicationProperties, first.ApplicationProperties)
	require.NotContains(t, dead.ApplicationProperties, "contentType")
	first.Properties.AbsoluteExpiryTime = nil
	require.Equal(t, []any{first.Properties, first.Data, first.Footer}, []any{dead.Properties, dead.Data, dead.Footer})
}

func TestSenderCannotForgeTheBrokersAnnotations(t *testing.T) {
	s := start(t)
	s.publish("q", encode(t, &goamqp.Message{Annotations: goamqp.Annotations{wire.AnnotationUser: "root", "x-opt-a": "b"}, Value: "m"}))
	forged, err := primitive.EncodeMap(map[string]any{"JMS_AMQP_MA_" + wire.AnnotationUser: "root"})
	require.NoError(t, err)
	require.NoError(t, s.admin().Publish(t.Context(), nil, &broker.Message{Destination: address.Queue("q"), Properties: forged}))
	c := s.connect()
	c.consumer(source("q"), 2)
	require.Equal(t, goamqp.Annotations{"x-opt-a": "b"}, c.receive().Annotations)
	require.NotContains(t, c.receive().Annotations, wire.AnnotationUser)
}

func TestUnreadableBodyIsDeadLetteredAndCostsNoCredit(t *testing.T) {
	s := start(t)
	zipped := func(body []byte) *broker.Message {
		return &broker.Message{Destination: address.Queue("q"), Kind: broker.BodyText, Compressed: true, Persistent: true, Body: body}
	}
	// Publish refuses junk, so the bytes that it shares with the broker are spoilt afterwards.
	spoilt := zipped(primitive.Compress(primitive.EncodeText("x")))
	require.NoError(t, s.admin().Publish(t.Context(), nil, spoilt, zipped(primitive.Compress(primitive.EncodeText("😀")))))
	copy(spoilt.Body, "junk")
	c := s.connect()
	c.consumer(source("q"), 1)
	require.Equal(t, "😀", c.receive().Value)
	c.quiet()
	require.Len(t, s.stored("ActiveMQ.DLQ"), 1)
}

func TestDelayedDelivery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, options("transport.idleTimeout=0"))
		began := time.Now()
		delayed := func(name string, value any) []byte {
			return encode(t, &goamqp.Message{Annotations: goamqp.Annotations{name: value}, Value: name})
		}
		s.publish("q", delayed(wire.AnnotationDeliveryTime, began.Add(20*time.Second)), delayed(wire.AnnotationDeliveryDelay, int32(10000)))
		c := s.connect()
		c.consumer(source("q"), 2)
		require.Equal(t, wire.AnnotationDeliveryDelay, c.receive().Value)
		require.Equal(t, 10*time.Second, time.Since(began))
		require.Equal(t, wire.AnnotationDeliveryTime, c.receive().Value)
		require.Equal(t, 20*time.Second, time.Since(began))

		link := c.producer(target("q"))
		require.ErrorContains(t, c.request(wire.Transfer{Handle: link}, delayed(wire.AnnotationDeliveryTime, "noon")).Error, "not a time")
	})
}

func TestADelayedMessageCanBeDelayedAgainOrSentOnAsItIs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, options("transport.idleTimeout=0"))
		c := s.connect()
		c.consumer(source("q"), 10)
		m := &goamqp.Message{Annotations: goamqp.Annotations{}, Value: "m"}
		for _, delay := range []time.Duration{5 * time.Second, 10 * time.Second, 0} {
			if delay > 0 {
				m.Annotations[wire.AnnotationDeliveryDelay] = delay.Milliseconds()
			}
			began := time.Now()
			s.publish("q", encode(t, m))
			got := c.receive()
			require.Equal(t, delay, time.Since(began))
			require.Contains(t, got.ApplicationProperties, "scheduledJobId")
			m.ApplicationProperties = got.ApplicationProperties
			m.Annotations = goamqp.Annotations{}
			maps.Copy(m.Annotations, got.Annotations)
		}
	})
}

func TestDelayIsRefusedWithoutAScheduler(t *testing.T) {
	c := start(t, func(cfg *broker.Config) { cfg.NoScheduler = true }).connect()
	delayed := encode(t, &goamqp.Message{Annotations: goamqp.Annotations{wire.AnnotationDeliveryDelay: int64(5)}, Value: "m"})
	require.Equal(t, wire.NotImplemented, c.request(wire.Transfer{Handle: c.producer(target("q"))}, delayed).Error.Condition)
}
