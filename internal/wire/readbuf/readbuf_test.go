package readbuf

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestPeekReturnsTheStreamInOrder(t *testing.T) {
	stream := make([]byte, 400_000)
	for i := range stream {
		stream[i] = byte(i % 251)
	}
	rapid.Check(t, func(t *rapid.T) {
		buffer, rest := New(iotest.HalfReader(bytes.NewReader(stream))), stream
		for _, n := range rapid.SliceOfN(rapid.IntRange(0, 80_000), 1, 5).Draw(t, "lengths") {
			got, err := buffer.Peek(n)
			require.NoError(t, err)
			require.True(t, bytes.Equal(rest[:n], got))
			buffer.Discard(n)
			rest = rest[n:]
		}
	})
}

func TestAnAnnouncedLengthIsNotAllocated(t *testing.T) {
	buffer := New(strings.NewReader(strings.Repeat("x", 2000)))
	_, err := buffer.Peek(1 << 30)
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	require.LessOrEqual(t, len(buffer.data), 8000)
}

func TestALargeFrameIsNotKept(t *testing.T) {
	buffer := New(bytes.NewReader(make([]byte, 1<<20)))
	_, err := buffer.Peek(1 << 20)
	require.NoError(t, err)
	buffer.Discard(1 << 20)
	require.Equal(t, io.EOF, buffer.Fill())
	require.LessOrEqual(t, len(buffer.data), busySize)
}

type readFunc func([]byte) (int, error)

func (f readFunc) Read(p []byte) (int, error) { return f(p) }

func TestAnIdleSourceShrinksTheBuffer(t *testing.T) {
	idle := false
	buffer := New(readFunc(func(p []byte) (int, error) {
		if idle && len(p) > minSize {
			return 0, ErrIdle
		}
		return len(p), nil
	}))
	for len(buffer.data) < busySize {
		require.NoError(t, buffer.Fill())
		buffer.Discard(len(buffer.Bytes()))
	}
	idle = true
	require.NoError(t, buffer.Fill())
	require.Len(t, buffer.data, minSize)
}
