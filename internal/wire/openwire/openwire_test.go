package openwire

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/internal/wire/extension"
	"github.com/petrel/petrel/internal/wire/readbuf"
)

func encodings() map[string]Format {
	formats := map[string]Format{}
	for _, tight := range []bool{false, true} {
		for _, cache := range []bool{false, true} {
			f := DefaultFormat()
			f.Tight, f.Cache, f.Extended = tight, cache, true
			formats[fmt.Sprintf("tight=%t,cache=%t", tight, cache)] = f
		}
	}
	return formats
}

func readerOf(f Format, source io.Reader) *Reader {
	r := NewReader(source)
	r.SetFormat(f)
	return r
}

func encode(t testing.TB, f Format, commands ...Command) []byte {
	t.Helper()
	var stream []byte
	e := NewEncoder(f)
	for _, cmd := range commands {
		var err error
		stream, err = e.Append(stream, cmd)
		require.NoError(t, err)
	}
	return stream
}

// A generator makes commands with every field set at random.
type generator struct{ *rand.Rand }

func (g generator) command(depth int) Command {
	for {
		if cmd, ok := newComposite(Code(2 + g.IntN(91))).(Command); ok {
			g.fill(reflect.ValueOf(cmd).Elem(), depth)
			return cmd
		}
	}
}

func (g generator) name() string {
	return []string{"a", "é\x00😀", "ID:host-"}[g.IntN(3)] + fmt.Sprint(g.IntN(40))
}

func (g generator) fill(v reflect.Value, depth int) {
	switch p := v.Addr().Interface().(type) {
	case *Destination:
		*p = Destination{CodeQueue + Code(g.IntN(4)), g.name()}
		return
	case *TransactionID:
		*p = LocalTransaction(ConnectionID(g.name()), g.Int64N(3))
		if g.IntN(2) == 0 {
			*p = TransactionID{Kind: CodeXATransactionID, FormatID: 7, GlobalTransactionID: "\xff" + g.name()}
		}
		return
	}
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(g.IntN(2) == 0)
	case reflect.Int8, reflect.Int32, reflect.Int64:
		v.SetInt(int64(g.Uint64() >> g.IntN(70)))
	case reflect.Uint8:
		v.SetUint(g.Uint64())
	case reflect.String:
		v.SetString(g.name())
	case reflect.Slice:
		n := g.IntN(4) * min(depth, 1)
		v.Set(reflect.MakeSlice(v.Type(), n, n))
		for i := range n {
			g.fill(v.Index(i), depth-1)
		}
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		g.fill(v.Elem(), depth-1)
	case reflect.Interface:
		v.Set(reflect.ValueOf(g.command(depth - 1)))
	case reflect.Struct:
		g.fillStruct(v, max(depth, 0))
	}
}

func (g generator) fillStruct(v reflect.Value, depth int) {
	for i := range v.NumField() {
		field := v.Field(i)
		recursive := field.Kind() == reflect.Pointer || field.Kind() == reflect.Interface
		// An id without its connection would be null.
		if field.Type() == reflect.TypeFor[ConnectionID]() || g.IntN(4) > 0 && (depth > 0 || !recursive) {
			g.fill(field, depth)
		}
	}
	switch p := v.Addr().Interface().(type) {
	case *Message:
		p.Kind = CodePlainMessage + Code(g.IntN(7))
		if p.Kind != CodeBlobMessage {
			p.RemoteBlobURL, p.MimeType, p.DeletedByBroker = "", "", false
		}
	case *MessageAck:
		p.AckType = []AckType{AckPoison, AckRetry, p.AckType}[g.IntN(3)]
		if p.AckType != AckPoison {
			p.DeadLetterQueue = ""
		}
		if p.AckType != AckRetry {
			p.Retry = extension.Retry{}
		}
	case *MessageID:
		p.ProducerID.ConnectionID += "p"
	case *RemoveInfo:
		p.ObjectID = []DataStructure{nil, ConnectionID("c"), SessionID{"c", -1}, ConsumerID{"c", 1, 2}}[g.IntN(4)]
	case *Throwable:
		if len(p.Stack) == 0 {
			p.Stack = nil
		}
	}
}

func randomCommands(n int) []Command {
	g := generator{rand.New(rand.NewPCG(1, 2))}
	commands := make([]Command, n)
	for i := range commands {
		commands[i] = g.command(3)
	}
	return commands
}

func TestEveryCommandRoundTrips(t *testing.T) {
	commands := randomCommands(1500)
	for name, f := range encodings() {
		t.Run(name, func(t *testing.T) {
			f.CacheSize = minCacheSize // so that slots are reused
			r := readerOf(f, iotest.HalfReader(bytes.NewReader(encode(t, f, commands...))))
			for _, want := range commands {
				got, err := r.Next()
				require.NoError(t, err)
				require.Equal(t, want, got)
			}
			_, err := r.Next()
			require.Equal(t, io.EOF, err)
		})
	}
}

func TestOlderVersionsEncodeWhatTheyDecode(t *testing.T) {
	commands := randomCommands(200)
	for version := 1; version < Version; version++ {
		f := DefaultFormat()
		f.Version = version
		stream := encode(t, f, commands...)
		r, e := readerOf(f, bytes.NewReader(stream)), NewEncoder(f)
		var again []byte
		for range commands {
			cmd, err := r.Next()
			require.NoError(t, err)
			again, err = e.Append(again, cmd)
			require.NoError(t, err)
		}
		require.True(t, bytes.Equal(stream, again), "version %d", version)
	}
}

func TestReadsJavasUseOfTheCache(t *testing.T) {
	want := &SessionInfo{Header{2, true}, SessionID{"c", 1}}
	for frames, tight := range map[string]bool{
		"00000017 04 00000002 01 01 0000 01 79 01 0001 63 0000000000000001 00000009 04 00000002 01 00 0000": false,
		"0000000f 04 01 5f 00000002 0000 79 0001 63 0001 00000009 04 01 01 00000002 0000":                   true,
	} {
		stream, err := hex.DecodeString(strings.ReplaceAll(frames, " ", ""))
		require.NoError(t, err)
		f := DefaultFormat()
		f.Tight = tight
		r := readerOf(f, bytes.NewReader(stream))
		for range 2 {
			got, err := r.Next()
			require.NoError(t, err)
			require.Equal(t, want, got)
		}
	}
}

func TestTheCacheHoldsABoundedSizeOfNames(t *testing.T) {
	f, m := DefaultFormat(), sampleMessage(0)
	var stream bytes.Buffer
	e, r := NewEncoder(f), readerOf(f, &stream)
	for i := 0; ; i++ {
		m.Destination.Name = fmt.Sprintf("%032000d", i)
		frame, err := e.Append(stream.AvailableBuffer(), m)
		require.NoError(t, err)
		stream.Write(frame)
		_, err = r.Next()
		if i == maxCachedBytes/32000 {
			require.ErrorContains(t, err, "names in the cache")
			return
		}
		require.NoError(t, err)
	}
}

func TestNegotiationTakesTheLesserOffer(t *testing.T) {
	theirs := Format{Version: 10, Cache: true, CacheSize: 5, MaxInactivity: time.Second, InitialDelay: time.Minute}
	agreed, err := NewReader(iotest.OneByteReader(bytes.NewReader(theirs.AppendOffer(nil)))).Negotiate(DefaultFormat())
	require.NoError(t, err)
	require.Equal(t, Format{
		Version: 10, Cache: true, CacheSize: minCacheSize, MaxFrameSize: DefaultMaxFrameSize,
		MaxInactivity: time.Second, InitialDelay: 10 * time.Second, PeerName: "Petrel",
	}, agreed)
}

func TestNegotiationNamesAnotherProtocol(t *testing.T) {
	for greeting, want := range map[string]string{"AMQP\x03\x01\x00\x00": "AMQP", "HTTP/1.1 400": "HTTP", "CONNECT\n": "STOMP", "?": `"?"`} {
		_, err := NewReader(strings.NewReader(greeting)).Negotiate(DefaultFormat())
		require.ErrorIs(t, err, ErrNotOpenWire)
		require.ErrorContains(t, err, want)
	}
}

func sampleMessage(bodySize int) *Message {
	producer := ProducerID{"ID:host-41234-1700000000000-1:1", 1, 1}
	return &Message{
		Kind: CodeBytesMessage, ProducerID: producer, Destination: Destination{CodeQueue, "orders"},
		MessageID:  MessageID{ProducerID: producer, ProducerSequenceID: 70000, BrokerSequenceID: 90000},
		Persistent: true, Priority: 4, Timestamp: 1700000000000, Content: bytes.Repeat([]byte{7}, bodySize),
	}
}

func TestARefusedFrameLeavesTheEncoderUsable(t *testing.T) {
	f := DefaultFormat()
	f.MaxFrameSize = 1 << 17
	e := NewEncoder(f)
	stream, err := e.Append(nil, sampleMessage(1<<17))
	require.ErrorIs(t, err, ErrFrameTooLarge)
	long := sampleMessage(1)
	long.CorrelationID = strings.Repeat("x", MaxStringSize+1)
	stream, err = e.Append(stream, long)
	require.ErrorIs(t, err, ErrUnencodable)

	stream, err = e.Append(stream, sampleMessage(1))
	require.NoError(t, err)
	got, err := readerOf(f, bytes.NewReader(stream)).Next()
	require.NoError(t, err)
	require.Equal(t, sampleMessage(1), got)
}

func TestAFrameAroundItsBodyIsTheSameFrame(t *testing.T) {
	for _, f := range encodings() {
		cmd := &MessageDispatch{Message: sampleMessage(50)}
		frame, gap, err := NewEncoder(f).AppendWithout(nil, cmd, cmd.Message.Content)
		require.NoError(t, err)
		require.Equal(t, encode(t, f, cmd), slices.Insert(frame, gap, cmd.Message.Content...))
	}
}

// pausing reports that it is idle before every read.
type pausing struct {
	io.Reader
	paused bool
}

func (p *pausing) Read(buf []byte) (int, error) {
	p.paused = !p.paused
	if p.paused {
		return 0, readbuf.ErrIdle
	}
	return p.Reader.Read(buf)
}

func TestBodiesOfAnySizeOutliveTheNextFrame(t *testing.T) {
	var commands []Command
	for _, size := range []int{0, 1, maxBuffer - 200, maxBuffer, 5, 3 << 20, maxBuffer / 2, 9} {
		m := sampleMessage(size)
		m.Content = bytes.Repeat([]byte{byte(len(commands))}, size)
		commands = append(commands, m)
	}
	r := readerOf(DefaultFormat(), &pausing{Reader: bytes.NewReader(encode(t, DefaultFormat(), commands...))})
	var got []Command
	for range commands {
		cmd, err := r.Next()
		require.NoError(t, err)
		got = append(got, new(*cmd.(*Message)))
	}
	require.True(t, reflect.DeepEqual(commands, got))
}

func TestAClaimedSizeCostsNoMemory(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := readerOf(DefaultFormat(), bytes.NewReader(binary.BigEndian.AppendUint32(nil, DefaultMaxFrameSize))).Next()
	runtime.ReadMemStats(&after)
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))

	_, err = readerOf(DefaultFormat(), bytes.NewReader(binary.BigEndian.AppendUint32(nil, DefaultMaxFrameSize+1))).Next()
	require.ErrorIs(t, err, ErrFrameTooLarge)
}

func TestTheBufferShrinksWhenThePeerIsIdle(t *testing.T) {
	f := DefaultFormat()
	r := readerOf(f, bytes.NewReader(encode(t, f, sampleMessage(maxBuffer/2), &KeepAliveInfo{})))
	for {
		if _, err := r.Next(); err != nil {
			break
		}
	}
	require.Len(t, r.buf, minBuffer)
}

func TestNestingIsBounded(t *testing.T) {
	level := []byte{byte(CodeDataResponse), 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}
	frame := bytes.Repeat(level, 10*maxDepth)
	stream := append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...)
	_, err := readerOf(Format{Version: Version}, bytes.NewReader(stream)).Next()
	require.ErrorIs(t, err, ErrMalformed)
	require.ErrorContains(t, err, "nest")
}

func TestATruncatedFrameIsMalformed(t *testing.T) {
	for _, f := range encodings() {
		frame := encode(t, f, &MessageDispatch{Message: sampleMessage(10)})
		for size := 1; size < len(frame)-4; size++ {
			binary.BigEndian.PutUint32(frame, uint32(size))
			_, err := readerOf(f, bytes.NewReader(frame)).Next()
			require.ErrorIs(t, err, ErrMalformed, "%d bytes", size)
		}
	}
}

func hotCommands() map[string]Command {
	m := sampleMessage(1024)
	consumer := ConsumerID{"ID:host-41234-1700000000000-1:2", 1, 1}
	return map[string]Command{
		"message":  m,
		"dispatch": &MessageDispatch{ConsumerID: consumer, Destination: m.Destination, Message: m},
		"ack":      &MessageAck{ConsumerID: consumer, Destination: m.Destination, FirstMessageID: m.MessageID, LastMessageID: m.MessageID},
		"response": &Response{CorrelationID: 7},
	}
}

// repeating yields one frame for ever.
type repeating struct {
	frame []byte
	at    int
}

func (r *repeating) Read(p []byte) (n int, err error) {
	for n < len(p) {
		copied := copy(p[n:], r.frame[r.at:])
		n, r.at = n+copied, (r.at+copied)%len(r.frame)
	}
	return n, nil
}

// steadyState returns functions that encode and decode cmd once more.
func steadyState(t testing.TB, f Format, cmd Command) (encodeOne, decodeOne func()) {
	first := encode(t, f, cmd)
	r := readerOf(f, io.MultiReader(bytes.NewReader(first), &repeating{frame: encode(t, f, cmd, cmd)[len(first):]}))
	e, buf := NewEncoder(f), make([]byte, 0, 4096)
	encodeOne = func() {
		if _, err := e.Append(buf, cmd); err != nil {
			t.Fatal(err)
		}
	}
	decodeOne = func() {
		if _, err := r.Next(); err != nil {
			t.Fatal(err)
		}
	}
	return encodeOne, decodeOne
}

func TestOnlyABodyIsAllocated(t *testing.T) {
	for encoding, f := range encodings() {
		for name, cmd := range hotCommands() {
			encodeOne, decodeOne := steadyState(t, f, cmd)
			bodies := map[string]float64{"message": 1, "dispatch": 1}[name]
			require.Zero(t, testing.AllocsPerRun(200, encodeOne), "%s %s", encoding, name)
			require.Equal(t, bodies, testing.AllocsPerRun(200, decodeOne), "%s %s", encoding, name)
		}
	}
}

func BenchmarkCodec(b *testing.B) {
	for encoding, f := range encodings() {
		for name, cmd := range hotCommands() {
			encodeOne, decodeOne := steadyState(b, f, cmd)
			for direction, step := range map[string]func(){"encode": encodeOne, "decode": decodeOne} {
				b.Run(direction+"/"+name+"/"+encoding, func(b *testing.B) {
					b.ReportAllocs()
					for b.Loop() {
						step()
					}
				})
			}
		}
	}
}

func FuzzReader(f *testing.F) {
	for _, format := range encodings() {
		for _, cmd := range append(randomCommands(20), sampleMessage(3)) {
			f.Add(encode(f, format, cmd, cmd), format.Tight, format.Cache)
		}
	}
	f.Fuzz(func(t *testing.T, stream []byte, tight, cache bool) {
		format := DefaultFormat()
		format.Tight, format.Cache = tight, cache
		r := readerOf(format, bytes.NewReader(stream))
		for {
			cmd, err := r.Next()
			if err != nil {
				return
			}
			if frame, err := NewEncoder(format).Append(nil, cmd); err == nil {
				_, err = readerOf(format, bytes.NewReader(frame)).Next()
				require.NoError(t, err)
			}
		}
	})
}
