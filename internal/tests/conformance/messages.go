package conformance

import (
	"bytes"
	"math"
	"strings"
	"time"

	"github.com/petrel/petrel/jms"
)

var messageCases = []testCase{
	{"BytesArriveUnchanged", 0, func(f *fixture) {
		consumer := f.consumer(jms.AutoAcknowledge, f.destination())
		for _, data := range [][]byte{{0, 1, 0xff, '\n', 0}, {}, bytes.Repeat([]byte{0, 0xfe, 7}, 100_000)} {
			f.sendMessage(f.destination(), jms.NewBytesMessage(data))
			m := f.receive(consumer)
			got, err := m.Body.Bytes()
			f.NoError(err)
			f.True(bytes.Equal(data, got), "a body of %d bytes came as %d", len(data), len(got))
			f.Equal(jms.BytesBody, m.Body.Kind())
			f.Equal(f.destination(), m.Destination)
		}
	}},
	{"TextStaysText", jms.TextBodies, func(f *fixture) {
		consumer := f.consumer(jms.AutoAcknowledge, f.destination())
		for _, text := range []string{"plain", "", "żółw 日本語 🐦\r\n", strings.Repeat("é", 70_000)} {
			f.send(f.destination(), text)
			f.Equal(jms.TextBody, f.expect(consumer, text)[0].Body.Kind())
		}
	}},
	{"MapsAndStreamsKeepTheirTypes", jms.StructuredBodies, func(f *fixture) {
		consumer := f.consumer(jms.AutoAcknowledge, f.destination())
		values := []any{true, int8(-8), int16(16), int32(32), int64(math.MinInt64), float32(1.5), 2.25, "text", []byte{1, 2}}
		entries := map[string]any{}
		for i, value := range values {
			entries[string(rune('a'+i))] = value
		}
		f.sendMessage(f.destination(), jms.NewMapMessage(entries))
		f.sendMessage(f.destination(), &jms.Message{Body: jms.Stream(values...)})
		gotEntries, err := f.receive(consumer).Body.Map()
		f.NoError(err)
		f.Equal(entries, gotEntries)
		gotValues, err := f.receive(consumer).Body.Stream()
		f.NoError(err)
		f.Equal(values, gotValues)
	}},
	{"ObjectsAreOpaqueBytes", jms.ObjectBodies, func(f *fixture) {
		consumer := f.consumer(jms.AutoAcknowledge, f.destination())
		javaString := []byte{0xac, 0xed, 0, 5, 0x74, 0, 2, 'h', 'i'}
		f.sendMessage(f.destination(), &jms.Message{Body: jms.Object(javaString)})
		got, err := f.receive(consumer).Body.Object()
		f.NoError(err)
		f.Equal(javaString, got)
	}},
	{"HeadersArrive", jms.Headers, func(f *fixture) {
		consumer := f.consumer(jms.AutoAcknowledge, f.destination())
		out := &jms.Message{Body: jms.Text("x"), CorrelationID: "c:1\né", Type: "order", ReplyTo: jms.Topic("replies"), ContentType: "text/plain"}
		before := *out
		sent := f.sendMessage(f.destination(), out)
		f.Equal(before, *out, "a send leaves its message alone")
		m := f.receive(consumer)
		f.Equal(out.CorrelationID, m.CorrelationID)
		f.Equal(out.Type, m.Type)
		f.Equal(out.ReplyTo, m.ReplyTo)
		f.Equal(out.ContentType, m.ContentType)
		f.WithinDuration(sent.Timestamp, m.Timestamp, time.Second)
		f.True(m.Persistent, "messages are persistent by default")
		f.Equal(4, m.Priority)
		f.Zero(m.Expiration)
		f.Equal(1, m.DeliveryCount)

		f.sendMessage(f.destination(), out, jms.Persistent(false))
		f.False(f.receive(consumer).Persistent)
	}},
	{"TheConsumerSeesTheSendersID", jms.MessageIDs, func(f *fixture) {
		consumer := f.consumer(jms.AutoAcknowledge, f.destination())
		first, second := f.sendMessage(f.destination(), jms.NewTextMessage("a")), f.sendMessage(f.destination(), jms.NewTextMessage("b"))
		f.NotEqual(first.MessageID, second.MessageID)
		got := f.expect(consumer, "a", "b")
		f.Equal([]string{first.MessageID, second.MessageID}, []string{got[0].ID, got[1].ID})
	}},
	{"PropertiesReadBackOnEveryProtocol", jms.MessageProperties, func(f *fixture) {
		consumer := f.consumer(jms.AutoAcknowledge, f.destination())
		f.sendMessage(f.destination(), &jms.Message{Body: jms.Text("x"), Properties: jms.Properties{"s": "a:b\\c\né", "n": 7, "b": true, "f": 1.5}})
		got := f.receive(consumer).Properties
		s, _ := got.String("s")
		n, _ := got.Int("n")
		b, _ := got.Bool("b")
		x, _ := got.Float("f")
		f.Equal([]any{"a:b\\c\né", int64(7), true, 1.5}, []any{s, n, b, x})
	}},
	{"PropertiesKeepTheirTypes", jms.TypedProperties, func(f *fixture) {
		consumer := f.consumer(jms.AutoAcknowledge, f.destination())
		want := jms.Properties{"z": false, "b": int8(-1), "s": int16(2), "i": int32(3), "l": int64(4), "f": float32(0.5), "d": 0.25, "t": "5"}
		f.sendMessage(f.destination(), &jms.Message{Body: jms.Text("x"), Properties: want})
		got := f.receive(consumer).Properties
		for name, value := range want {
			f.Equal(value, got[name], name)
		}
	}},
	{"ZeroIsARealPriority", jms.Priorities, func(f *fixture) {
		consumer := f.consumer(jms.AutoAcknowledge, f.destination())
		for _, priority := range []int{0, 9} {
			f.sendMessage(f.destination(), jms.NewTextMessage("x"), jms.Priority(priority))
			f.Equal(priority, f.receive(consumer).Priority)
		}
	}},
	{"CompressedBodiesInflate", jms.Compression | jms.StructuredBodies, func(f *fixture) {
		consumer := f.consumer(jms.AutoAcknowledge, f.destination())
		text := strings.Repeat("squeeze 🐦 ", 5000)
		for _, body := range []jms.Body{jms.TextBytes([]byte(text)), jms.Bytes([]byte(text)), jms.Map(map[string]any{"k": text[:130]}), jms.Stream(text[:130]), jms.Object([]byte(text))} {
			f.sendMessage(f.destination(), &jms.Message{Body: body}, jms.Compress(true))
			f.Equal(body, f.receive(consumer).Body)
		}
	}},
	{"AReceivedMessageCanBeForwardedAndStillAcknowledged", jms.Queues | jms.MessageProperties, func(f *fixture) {
		onward := jms.Queue(f.name + "-onward")
		f.sendMessage(f.queue(), f.marked("x"))
		consumer := f.consumer(jms.IndividualAcknowledge, f.queue())
		m := f.receive(consumer)
		f.sendMessage(onward, m)
		f.NoError(m.Acknowledge())
		f.NoError(consumer.Close())
		f.Equal(f.name, f.expectLeft(onward, "x")[0].Properties["testCase"])
		f.expectLeft(f.queue())
	}},
	{"WhatTheProtocolLacksIsRefused", 0, refusals},
}
