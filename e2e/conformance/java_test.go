package conformance

import (
	"context"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
)

// These are the samples of testdata/Exchange.java.
var (
	text       = "żółw 日本語 🐦 \x00 end"
	properties = jms.Properties{
		"boolean": true, "byte": int8(-8), "short": int16(-300), "int": int32(math.MinInt32), "long": int64(math.MaxInt64),
		"float": float32(1.5), "double": -2.25, "string": "żółw 日本語", "big": strings.Repeat("é", 40_000),
	}
	bodies = []jms.Body{
		{},
		jms.TextBytes([]byte(text)),
		jms.TextBytes([]byte(strings.Repeat(text, 10_000))),
		jms.Bytes([]byte{0, 1, 0xfe, 0xff}),
		jms.Map(map[string]any{
			"boolean": true, "byte": int8(-8), "short": int16(-300), "char": jms.Char('ż'), "int": int32(7), "long": int64(1) << 40,
			"float": float32(1.5), "double": -2.25, "string": "日本語", "bytes": []byte{1, 2}, "null": nil,
			"list": []any{int32(1), "two"}, "map": map[string]any{"inner": int64(3)},
		}),
		jms.Stream(true, int8(-8), int16(-300), jms.Char('ż'), int32(7), int64(1)<<40, float32(1.5), -2.25, text, []byte{1, 2}, nil),
		// The serialized form of the String "hi", and the reset that ActiveMQ adds.
		jms.Object([]byte{0xac, 0xed, 0, 5, 0x74, 0, 2, 'h', 'i', 0x79}),
	}
)

func exchangeWithJava(t *testing.T, url string) {
	java := peer.Java(t, "testdata/Exchange.java")
	session := openSession(t, url)
	sendSamples(t, session, jms.Queue("to.java"))
	assert.Equal(t, "read 14\n", java.Run(t, "Exchange", url, "to.java", "from.java"))
	expectSamples(t, session, jms.Queue("from.java"))
}

func openSession(t *testing.T, url string) *jms.Session {
	factory, err := jms.NewConnectionFactory(url)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, factory.Close()) })
	conn, err := factory.Connect(t.Context())
	require.NoError(t, err)
	session, err := conn.NewSession(jms.AutoAcknowledge)
	require.NoError(t, err)
	return session
}

// sendSamples sends each body plain and then compressed.
func sendSamples(t *testing.T, session *jms.Session, queue jms.Destination) {
	producer, err := session.NewProducer(t.Context(), queue, jms.Priority(7), jms.TimeToLive(time.Hour))
	require.NoError(t, err)
	for _, compress := range []bool{false, true} {
		for _, body := range bodies {
			_, err := producer.Send(t.Context(), &jms.Message{
				Body: body, Properties: properties, ContentType: "a/b", CorrelationID: "c🐦", Type: "sample",
				ReplyTo: jms.Topic("replies"), GroupID: "g", GroupSequence: 5,
			}, jms.Compress(compress))
			require.NoError(t, err)
		}
	}
}

func expectSamples(t *testing.T, session *jms.Session, queue jms.Destination) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	consumer, err := session.NewConsumer(ctx, queue)
	require.NoError(t, err)
	for i := range 2 * len(bodies) {
		m, err := consumer.Receive(ctx)
		require.NoError(t, err)
		want := bodies[i%len(bodies)]
		assert.True(t, assert.ObjectsAreEqual(want, m.Body), "body %d: want %.200s, got %.200s", i, want, m.Body)
		assert.Equal(t, properties, m.Properties)
		assert.Equal(t, []any{"a/b", "c🐦", "sample", jms.Topic("replies"), "g", 5, 7, true, queue},
			[]any{m.ContentType, m.CorrelationID, m.Type, m.ReplyTo, m.GroupID, m.GroupSequence, m.Priority, m.Persistent, m.Destination})
		assert.Equal(t, time.Hour, m.Expiration.Sub(m.Timestamp))
	}
}
