package interop

import (
	"bytes"
	"context"
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/jms"
	_ "github.com/petrel/petrel/jms/amqp"
	_ "github.com/petrel/petrel/jms/mqtt"
	_ "github.com/petrel/petrel/jms/stomp"
	"github.com/petrel/petrel/testbroker"
)

var protocols = []testbroker.Protocol{testbroker.OpenWire, testbroker.AMQP, testbroker.STOMP, testbroker.MQTT}

// must is for the calls that set a test up.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// pair is a producer and a consumer of one topic, each on its own protocol.
type pair struct {
	producer *jms.Producer
	consumer *jms.Consumer
	// from, to and both are what the two protocols can do.
	from, to, both jms.Capabilities
}

func forEachPair(t *testing.T, test func(*testing.T, pair)) {
	b := testbroker.Start(t, testbroker.LogLevel(slog.LevelError))
	connect := func(t *testing.T, protocol testbroker.Protocol) (*jms.Session, jms.Capabilities) {
		factory := must(jms.NewConnectionFactory(b.URLFor(protocol)))
		t.Cleanup(func() { require.NoError(t, factory.Close()) })
		return must(must(factory.Connect(patient(t))).NewSession(jms.AutoAcknowledge)), factory.Capabilities()
	}
	for _, from := range protocols {
		for _, to := range protocols {
			t.Run(string(from+" to "+to), func(t *testing.T) {
				topic := jms.Topic(string("pair." + from + "." + to))
				sending, fromCan := connect(t, from)
				receiving, toCan := connect(t, to)
				test(t, pair{
					producer: must(sending.NewProducer(patient(t), topic)), consumer: must(receiving.NewConsumer(patient(t), topic)),
					from: fromCan, to: toCan, both: fromCan & toCan,
				})
			})
		}
	}
}

func (p pair) carry(t *testing.T, m *jms.Message, options ...jms.SendOption) (jms.SendResult, *jms.Message) {
	t.Helper()
	sent, err := p.producer.Send(patient(t), m, options...)
	require.NoError(t, err)
	received, err := p.consumer.Receive(patient(t))
	require.NoError(t, err)
	require.Equal(t, sent.Destination, received.Destination)
	return sent, received
}

func TestBodiesCrossEveryPair(t *testing.T) {
	t.Parallel()
	noise := make([]byte, large)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	bodies := map[string]jms.Body{
		"text":         jms.Text("żółw 日本語 🐦 a\x00b\r\n"),
		"binary":       jms.Bytes([]byte{0, 0xff, '\n', 0xc0, 0x80, 0}),
		"empty text":   jms.Text(""),
		"empty bytes":  jms.Bytes([]byte{}),
		"large text":   jms.Text(strings.Repeat("x", large-4) + "🐦"),
		"large binary": jms.Bytes(noise),
	}
	forEachPair(t, func(t *testing.T, p pair) {
		for name, body := range bodies {
			_, m := p.carry(t, &jms.Message{Body: body})
			want, got := must(body.Bytes()), must(m.Body.Bytes())
			require.True(t, bytes.Equal(want, got), "%s: %d bytes came as %d, starting %.40q", name, len(want), len(got), got)
			kind := jms.BytesBody
			if p.both.Has(jms.TextBodies) {
				kind = body.Kind()
			}
			require.Equal(t, kind, m.Body.Kind(), name)
		}
	})
}

func TestHeadersAndPropertiesCrossEveryPairThatHasThem(t *testing.T) {
	forEachPair(t, func(t *testing.T, p pair) {
		if !p.from.Has(jms.Headers) {
			_, m := p.carry(t, jms.NewTextMessage("m"))
			require.True(t, m.Persistent)
			return
		}
		out := &jms.Message{
			Body: jms.Text("m"), CorrelationID: "c:1 é", Type: "order", ContentType: "text/csv", ReplyTo: jms.Queue("replies"),
			GroupID: "g", GroupSequence: 2, Properties: jms.Properties{"name": "🐦", "count": int32(7)},
		}
		sent, m := p.carry(t, out, jms.Priority(8), jms.TimeToLive(time.Hour))
		require.True(t, m.Persistent)
		if !p.to.Has(jms.Headers) {
			return
		}
		require.Equal(t,
			[]any{out.CorrelationID, out.Type, out.ContentType, out.ReplyTo, out.GroupID, out.GroupSequence, 8},
			[]any{m.CorrelationID, m.Type, m.ContentType, m.ReplyTo, m.GroupID, m.GroupSequence, m.Priority})
		require.WithinDuration(t, sent.Timestamp, m.Timestamp, time.Millisecond)
		require.WithinDuration(t, sent.Timestamp.Add(time.Hour), m.Expiration, time.Millisecond)
		if p.from.Has(jms.MessageIDs) {
			require.Equal(t, sent.MessageID, m.ID)
		}
		var count any = "7"
		if p.both.Has(jms.TypedProperties) {
			count = int32(7)
		}
		require.Subset(t, m.Properties, jms.Properties{"name": "🐦", "count": count})
	})
}

func TestMapsStayMapsOrBecomeJSON(t *testing.T) {
	entries := map[string]any{"id": int64(7), "tags": []any{"a", true}}
	forEachPair(t, func(t *testing.T, p pair) {
		if !p.from.Has(jms.StructuredBodies) {
			_, err := p.producer.Send(patient(t), jms.NewMapMessage(entries))
			require.ErrorIs(t, err, jms.ErrUnsupported)
			return
		}
		_, m := p.carry(t, jms.NewMapMessage(entries))
		if p.to.Has(jms.StructuredBodies) {
			require.Equal(t, entries, must(m.Body.Map()))
		} else {
			require.JSONEq(t, `{"id":7,"tags":["a",true]}`, must(m.Body.Text()))
		}
	})
}
