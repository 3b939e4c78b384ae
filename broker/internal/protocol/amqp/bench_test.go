package amqp_test

import (
	"io"
	"math"
	"testing"
	"time"

	goamqp "github.com/Azure/go-amqp"
	"github.com/stretchr/testify/require"

	wire "github.com/petrel/petrel/internal/wire/amqp"
)

// BenchmarkPassThrough sends, receives and accepts 1 KiB messages as a JMS
// client encodes them, with a client that does next to nothing.
func BenchmarkPassThrough(b *testing.B) {
	const burst = 100
	s := start(b, options("transport.producerCredit=1000000"))
	producer, consumer := s.connect(), s.connect()
	require.NoError(b, producer.conn.SetDeadline(time.Time{}))
	require.NoError(b, consumer.conn.SetDeadline(time.Time{}))
	link := producer.producer(target("q"))
	consumer.consumer(source("q"), math.MaxInt32)
	message := encode(b, &goamqp.Message{
		Header:      &goamqp.MessageHeader{Priority: wire.DefaultPriority},
		Annotations: goamqp.Annotations{wire.AnnotationDestinationType: int8(wire.NodeQueue), wire.AnnotationBodyType: int8(wire.BodyBytes)},
		Properties:  &goamqp.MessageProperties{MessageID: "ID:bench:1:1:1", To: new("queue://q"), CreationTime: new(time.Now())},
		Data:        [][]byte{make([]byte, 1024)},
	})
	var frames []byte
	for range burst {
		var start int
		frames, start = wire.BeginFrame(frames, wire.FrameAMQP, 0)
		frames = wire.Transfer{Handle: link, DeliveryID: wire.Some[uint32](0), Tag: []byte{}, Settled: true}.Append(frames)
		frames = wire.EndFrame(append(frames, message...), start, 0)
	}
	go func() { _, _ = io.Copy(io.Discard, producer.conn) }() // grants of credit

	b.ReportAllocs()
	b.ResetTimer()
	for first := uint32(0); first < uint32(b.N); first += burst {
		producer.write(frames)
		for range burst {
			header, err := consumer.input.Peek(wire.FrameHeaderSize)
			if err != nil {
				b.Fatal(err)
			}
			size, _ := wire.FrameSize(header, math.MaxInt32)
			if _, err := consumer.input.Peek(size); err != nil {
				b.Fatal(err)
			}
			consumer.input.Discard(size)
		}
		consumer.send(wire.Disposition{Role: wire.Receiver, First: first, Last: first + burst - 1, Settled: true, State: accepted})
	}
}
