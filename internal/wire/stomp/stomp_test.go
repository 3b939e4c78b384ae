package stomp_test

import (
	"bytes"
	"io"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/petrel/petrel/internal/wire/stomp"
)

const frameLimit = 2 << 20

func reader(source io.Reader, version stomp.Version) *stomp.Reader {
	r := stomp.NewReader(source, frameLimit)
	r.Version = version
	return r
}

func TestHeadersAreDecodedByVersion(t *testing.T) {
	for name, c := range map[string]struct {
		version     stomp.Version
		input, want string
	}{
		"1.2 escapes":           {stomp.V12, "SEND\nk:a\\c\\n\\r\\\\b\n\n\x00", "a:\n\r\\b"},
		"1.2 keeps padding":     {stomp.V12, "SEND\nk: a \n\n\x00", " a "},
		"1.2 takes CRLF":        {stomp.V12, "\r\n\nSEND\r\nk:a\r\n\r\n\x00", "a"},
		"first repeat counts":   {stomp.V12, "SEND\nk:a\nk:b\n\n\x00", "a"},
		"a bare colon is kept":  {stomp.V12, "SEND\nk:a:b\n\n\x00", "a:b"},
		"CONNECT has no escape": {stomp.V12, "CONNECT\nk:a\\tb\n\n\x00", `a\tb`},
		"1.1 keeps CR":          {stomp.V11, "SEND\nk:a\r\n\n\x00", "a\r"},
		"1.1 from telnet":       {stomp.V11, "SEND\r\nk:a\r\n\r\n\x00", "a"},
		"no escape is kept":     {stomp.V12, "SEND\nk:a\\tb\\\n\n\x00", `a\tb\`},
		"a line with no colon":  {stomp.V12, "SEND\nflag\nk:a\n\n\x00", "a"},
		"Latin-1":               {stomp.V12, "SEND\nk:caf\xe9\n\n\x00", "caf\uFFFD"},
		"a stray length":        {stomp.V12, "ACK\ncontent-length:9\nk:a\n\nxy\x00", "a"},
		"padding":               {stomp.V12, "\x00 SUB \nk:a\n\n\x00", "a"},
		"1.0 trims":             {stomp.V10, "SEND\nk: a\\n \n\n\x00", `a\n`},
	} {
		t.Run(name, func(t *testing.T) {
			frame, err := reader(iotest.OneByteReader(strings.NewReader(c.input)), c.version).Read()
			require.NoError(t, err)
			require.Equal(t, c.want, frame.Get("k"))
		})
	}
}

func TestBadFramesAreRefused(t *testing.T) {
	for input, want := range map[string]error{
		"":                                    io.EOF,
		"\n\r\n":                              io.EOF,
		"SEND\n\nbody":                        io.ErrUnexpectedEOF,
		"send\n\n\x00":                        stomp.ErrMalformed,
		"GET /index.html HTTP/1.1":            stomp.ErrMalformed,
		"SEND\n:v\n\n\x00":                    stomp.ErrMalformed,
		"SEND\ncontent-length:-1\n\n\x00":     stomp.ErrMalformed,
		"SEND\ncontent-length:1\n\nab\x00":    stomp.ErrMalformed,
		"SEND\ncontent-length:9999999999\n\n": stomp.ErrTooLarge,
	} {
		_, err := reader(strings.NewReader(input), stomp.V12).Read()
		require.ErrorIs(t, err, want, "%q", input)
	}
}

// endless repeats its text for ever.
type endless struct {
	text string
	read int
}

func (e *endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = e.text[(e.read+i)%len(e.text)]
	}
	e.read += len(p)
	return len(p), nil
}

func TestEndlessFramesStopAtTheLimit(t *testing.T) {
	for start, text := range map[string]string{"SEND\n\n": "x", "SEND\nk:": "x", "SEND\n": "k:v\n"} {
		rest := &endless{text: text}
		_, err := reader(io.MultiReader(strings.NewReader(start), rest), stomp.V12).Read()
		require.ErrorIs(t, err, stomp.ErrTooLarge)
		require.LessOrEqual(t, rest.read, 2*frameLimit)
	}
}

func TestFramesSurviveARoundTrip(t *testing.T) {
	text := rapid.StringOfN(rapid.RuneFrom([]rune("ab:\\\r\n c😀")), 1, 8, -1)
	rapid.Check(t, func(t *rapid.T) {
		sent := stomp.Frame{Command: stomp.Message, Body: rapid.SliceOfN(rapid.Byte(), 1, 2000).Draw(t, "body")}
		sent.Headers = []stomp.Header{
			{Name: stomp.HeaderContentLength, Value: strconv.Itoa(len(sent.Body))},
			{Name: text.Draw(t, "name"), Value: text.Draw(t, "value")},
		}
		version := rapid.SampledFrom([]stomp.Version{stomp.V11, stomp.V12}).Draw(t, "version")
		r := reader(iotest.HalfReader(bytes.NewReader(sent.Append(sent.Append(nil, version), version))), version)
		for range 2 {
			got, err := r.Read()
			require.NoError(t, err)
			require.Equal(t, &sent, got)
		}
	})
}

func TestTextCannotInjectAHeaderOrAFrame(t *testing.T) {
	for _, version := range []stomp.Version{stomp.V10, stomp.V11, stomp.V12} {
		sent := stomp.Frame{Command: stomp.Message, Headers: []stomp.Header{{Name: "a:b\nc", Value: "x\nadmin:true\n\n\x00ERROR"}}}
		got, err := reader(bytes.NewReader(sent.Append(nil, version)), version).Read()
		require.NoError(t, err)
		require.Len(t, got.Headers, 1)
		require.Empty(t, got.Body)
	}
}

func TestNegotiate(t *testing.T) {
	for list, want := range map[string]stomp.Version{"": stomp.V10, "1.0,1.1,2.0": stomp.V11, "1.2, 1.0": stomp.V12, "2.0": 0} {
		got, found := stomp.Negotiate(list)
		require.Equal(t, want, got, list)
		require.Equal(t, want != 0, found, list)
	}
}

func TestHeartBeatsTakeTheSlowerSide(t *testing.T) {
	peer, err := stomp.ParseHeartBeat("0, 5000")
	require.NoError(t, err)
	own := stomp.HeartBeat{Send: time.Second, Receive: time.Second}
	require.Equal(t, "5000,0", own.Agree(peer).String())
	for _, bad := range []string{"1", "-1,0", "a,b", "1,2,3"} {
		_, err := stomp.ParseHeartBeat(bad)
		require.ErrorIs(t, err, stomp.ErrMalformed, bad)
	}
}

// FuzzReader checks that whatever is accepted means the same after being written again.
func FuzzReader(f *testing.F) {
	f.Add([]byte("CONNECT\naccept-version:1.2\n\n\x00\nSEND\r\nk:a\\cb\r\n\r\nhi\x00"), uint8(3))
	f.Add([]byte("MESSAGE\ncontent-length:3\n\na\x00b\x00"), uint8(1))
	f.Fuzz(func(t *testing.T, data []byte, version uint8) {
		r := stomp.NewReader(bytes.NewReader(data), 4096)
		r.Version = stomp.Version(version % 4)
		for {
			frame, err := r.Read()
			if err != nil {
				return
			}
			again, err := reader(bytes.NewReader(frame.Append(nil, stomp.V12)), stomp.V12).Read()
			require.NoError(t, err)
			require.Equal(t, frame.Body, again.Body)
			require.Len(t, again.Headers, len(frame.Headers))
		}
	})
}

func BenchmarkRead(b *testing.B) {
	frame := "SEND\ndestination:/queue/orders\npersistent:true\nreceipt:12345\ncontent-length:1024\n\n" + strings.Repeat("x", 1024) + stomp.Terminator
	stream := []byte(strings.Repeat(frame, 1000))
	source := bytes.NewReader(stream)
	r := reader(source, stomp.V12)
	b.ReportAllocs()
	for b.Loop() {
		if source.Len() == 0 {
			source.Reset(stream)
		}
		if _, err := r.Read(); err != nil {
			b.Fatal(err)
		}
	}
}
