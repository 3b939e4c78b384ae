package transport_test

import (
	"bytes"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/internal/transport"
)

type counterFrame struct{ count byte }

func (f *counterFrame) Encode(frames []byte) ([]byte, error) { return append(frames, '0'+f.count), nil }

func appending(data []byte) func([]byte) ([]byte, error) {
	return func(frames []byte) ([]byte, error) { return append(frames, data...), nil }
}

func TestADeferredFrameGrowsUntilSomethingFollowsIt(t *testing.T) {
	client, server := net.Pipe()
	w := transport.NewWriter(client, func(err error) { t.Error(err) })
	defer w.Close()
	// With half of a write read, the writer is held up.
	require.NoError(t, w.AppendNow(appending([]byte("ab"))))
	_, err := server.Read(make([]byte, 1))
	require.NoError(t, err)

	frame := new(counterFrame)
	count := func(times int) {
		for range times {
			require.NoError(t, w.Defer(frame, func() bool { frame.count++; return true }, func() { frame.count = 1 }))
		}
	}
	count(3)
	require.NoError(t, w.AppendNow(appending([]byte("c"))))
	count(2)
	got := make([]byte, 4)
	_, err = io.ReadFull(server, got)
	require.NoError(t, err)
	assert.Equal(t, "b3c2", string(got))
}

func TestALoneFrameThatTheSocketCannotTakeNeitherBlocksNorIsCut(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	client, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	server, err := listener.Accept()
	require.NoError(t, err)
	defer server.Close()
	w := transport.NewWriter(client, func(err error) { t.Error(err) })
	defer w.Close()

	large := bytes.Repeat([]byte("0123456"), 2<<20)
	time.Sleep(transport.BurstGap)
	require.NoError(t, w.Append(t.Context(), appending(large)))
	require.NoError(t, w.AppendNow(appending([]byte("end"))))
	got := make([]byte, len(large)+3)
	_, err = io.ReadFull(server, got)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(append(large, "end"...), got))
	assert.NoError(t, w.Flush(t.Context()))
}

func TestAnswersDoNotPileUpForAPeerThatReadsNothing(t *testing.T) {
	client, _ := net.Pipe()
	failures := make(chan error, 1)
	w := transport.NewWriter(client, func(err error) { failures <- err })
	defer w.Close()
	answer := appending(make([]byte, 4<<10))
	var err error
	for queued := 0; err == nil && queued < 200<<20; queued += 4 << 10 {
		err = w.AppendNow(answer)
	}
	require.ErrorContains(t, err, "does not read")
	require.Equal(t, err, <-failures)
}
