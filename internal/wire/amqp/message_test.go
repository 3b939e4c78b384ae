package amqp

import (
	"slices"
	"strings"
	"testing"
	"time"

	goamqp "github.com/Azure/go-amqp"
	"github.com/stretchr/testify/require"
)

func foreignMessage(t testing.TB) []byte {
	b, err := (&goamqp.Message{
		Header:              &goamqp.MessageHeader{Durable: true, Priority: 7, TTL: time.Second, DeliveryCount: 2},
		DeliveryAnnotations: goamqp.Annotations{"hop": "one"},
		Annotations:         goamqp.Annotations{"x-opt-a": int64(1)},
		Properties: &goamqp.MessageProperties{
			MessageID: uint64(9), CorrelationID: "c", To: new("to"), Subject: new("s"), ReplyTo: new("r"),
			ContentType: new("text/plain"), CreationTime: new(time.UnixMilli(5)), GroupID: new("g"), GroupSequence: new(uint32(0)),
		},
		ApplicationProperties: map[string]any{"n": int32(3)},
		Data:                  [][]byte{[]byte("one"), []byte("two")},
		Footer:                goamqp.Annotations{"sum": "x"},
	}).MarshalBinary()
	require.NoError(t, err)
	return b
}

func TestMessageFromAnotherCodec(t *testing.T) {
	var m Message
	require.NoError(t, m.Decode(foreignMessage(t)))
	require.Equal(t, Header{Durable: true, Priority: 7, TTL: 1000, DeliveryCount: 2}, m.Header)
	require.Equal(t, Properties{
		MessageID: Append(nil, uint64(9)), CorrelationID: Append(nil, "c"), To: "to", Subject: "s", ReplyTo: "r",
		ContentType: "text/plain", Creation: 5, GroupID: "g", GroupSequence: Some[uint32](0),
	}, m.Properties)
	require.Equal(t, []Value{Append(nil, []byte("one")), Append(nil, []byte("two"))}, slices.Collect(m.eachBody))

	var want, got goamqp.Message
	require.NoError(t, want.UnmarshalBinary(foreignMessage(t)))
	want.DeliveryAnnotations, want.Annotations = nil, nil
	require.NoError(t, got.UnmarshalBinary(slices.Concat(m.Header.Append(nil), m.Head, m.Bodies, m.Footer)))
	require.Equal(t, want, got)

	got = goamqp.Message{}
	require.NoError(t, got.UnmarshalBinary(append(AppendTextPrefix(m.Properties.Append(nil), 2), "hi"...)))
	require.Equal(t, goamqp.Message{Properties: want.Properties, Value: "hi"}, got)
}

func TestMessageWithoutHeaderHasTheDefaultPriority(t *testing.T) {
	var m Message
	require.NoError(t, m.Decode(AppendDataPrefix(nil, 0)))
	require.Equal(t, Header{Priority: DefaultPriority}, m.Header)
}

func TestSectionsOutOfOrderAreRefused(t *testing.T) {
	data, text, header := AppendDataPrefix(nil, 0), AppendTextPrefix(nil, 0), Header{}.Append(nil)
	for _, sections := range [][][]byte{{data, header}, {text, text}, {data, text}, {header, header}} {
		require.ErrorContains(t, new(Message).Decode(slices.Concat(sections...)), "follows")
	}
}

func TestSectionsShareOneLimitOfElements(t *testing.T) {
	nulls := append(AppendDescriptor(nil, KindSequence), fromHex(t, "c0 05 01 e0 02 ff 40")...)
	require.NoError(t, new(Message).Decode(nulls))
	require.ErrorContains(t, new(Message).Decode(slices.Repeat(nulls, 10)), "too many")

	huge := Append(AppendDescriptor(nil, KindValue), make([]any, MaxElements+1))
	require.ErrorContains(t, new(Message).Decode(huge), "too many")
}

func TestASectionCannotBorrowElementsFromAnother(t *testing.T) {
	padding := Append(AppendDescriptor(nil, KindApplicationProperties), map[string]any{"p": strings.Repeat("x", 2048)})
	nulls := append(AppendDescriptor(nil, KindSequence), fromHex(t, "c0 0b 01 f0 00 00 00 05 00 00 07 d0 40")...)
	require.ErrorContains(t, new(Message).Decode(slices.Concat(padding, nulls)), "too many")
}

func FuzzMessage(f *testing.F) {
	f.Add(foreignMessage(f))
	f.Add(Control{Kind: KindDischarge, Transaction: []byte{1}}.Append(AppendDescriptor(nil, KindValue)))
	f.Fuzz(func(t *testing.T, input []byte) {
		var m, again Message
		if err := m.Decode(input); err != nil {
			require.ErrorIs(t, err, ErrMalformed)
			return
		}
		_ = new(Control).Decode(m.Body)
		require.Len(t, slices.Collect(m.eachBody), m.Sections)
		require.NoError(t, again.Decode(slices.Concat(m.Header.Append(nil), m.Head, m.Bodies, m.Footer)))
		require.Equal(t, m.Header, again.Header)
		require.Equal(t, m.Properties, again.Properties)
		require.Equal(t, m.Body, again.Body)
	})
}

func BenchmarkDecodeMessage(b *testing.B) {
	encoded := foreignMessage(b)
	b.ReportAllocs()
	var m Message
	for b.Loop() {
		if err := m.Decode(encoded); err != nil {
			b.Fatal(err)
		}
	}
}
