package transport

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const typeBytesMessage = 24

func command(kind byte, id uint32, size int) datagram {
	d := newDatagram(kind, size)
	d.setNumber(idOffset, id)
	for i := fieldsOffset; i < size; i++ {
		d[i] = byte(i * 7)
	}
	return d
}

func readBytes(t *testing.T, conn net.Conn, n int) datagram {
	t.Helper()
	data := make(datagram, n)
	_, err := io.ReadFull(conn, data)
	require.NoError(t, err)
	return data
}

// testLink returns a link and its connection, with the implied offer read.
func testLink(t *testing.T, peer peerKind, transmit func(datagram)) (*link, net.Conn) {
	conn, pipe := Pipe(vmAddr("near"), vmAddr("far"))
	l := startLink(peer, pipe, transmit, func() {})
	t.Cleanup(func() { l.close(io.EOF) })
	require.Equal(t, impliedWireFormat, string(readBytes(t, conn, len(impliedWireFormat))))
	return l, conn
}

func TestLinksSurviveLossRepeatsAndReordering(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		random := rand.New(rand.NewPCG(1, 2))
		var links [2]*link
		towards := func(side int) func(datagram) {
			lostInARow := 0
			return func(d datagram) {
				mu.Lock()
				defer mu.Unlock()
				copies := []int{0, 1, 1, 1, 2}[random.IntN(5)]
				// A fifth lost probe would rightly end an idle link.
				if copies == 0 && lostInARow < 4 {
					lostInARow++
					return
				}
				lostInARow = 0
				for range max(copies, 1) {
					time.AfterFunc(time.Duration(1+random.IntN(20))*time.Millisecond, func() { links[side].receive(d) })
				}
			}
		}
		var client, server net.Conn
		links[0], client = testLink(t, petrelPeer, towards(1))
		links[1], server = testLink(t, petrelPeer, towards(0))

		for i, size := range []int{10, datagramSize, datagramSize + 1, 2 * (datagramSize - pieceHeader), 1 << 20, 11} {
			request := command(typeBytesMessage, uint32(900+i), size)
			request[wantsAnswerOffset] = 1
			go func() { _, _ = client.Write(request) }()
			received := readBytes(t, server, size)
			require.True(t, bytes.Equal(request[wantsAnswerOffset:], received[wantsAnswerOffset:]))

			answer := command(typeFirstResponse, 0, 14+size)
			answer.setNumber(fieldsOffset, received.id())
			go func() { _, _ = server.Write(answer) }()
			assert.Equal(t, request.id(), readBytes(t, client, len(answer)).number(fieldsOffset))
		}

		time.Sleep(10 * linkProbeTime) // an idle link stays up
		_, err := server.Write(command(typeBytesMessage, 0, 20))
		require.NoError(t, err)
		server.Close()
		rest, _ := io.ReadAll(client)
		assert.Len(t, rest, 20, "what precedes a close still arrives")
	})
}

func TestAJavaPeerIsAskedForAGapAndDroppedWhenSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sent := make(chan datagram, 100)
		l, conn := testLink(t, javaPeer, func(d datagram) { sent <- d })
		l.receive(command(typeConnectionInfo, 1, 10))
		l.receive(command(typeBytesMessage, 4, 10))
		assert.Equal(t, newReplay(2, 3), <-sent)

		_, err := conn.Write(command(typeBytesMessage, 0, 10))
		require.NoError(t, err)
		first := <-sent
		assert.Equal(t, uint32(1), first.id())
		request := newReplay(1, 1<<31) // Java spends a number on its request
		request.setNumber(idOffset, 3)
		l.receive(request)
		assert.Equal(t, first, <-sent)

		l.receive(command(typeBytesMessage, 2, 10))
		for _, id := range []uint32{1, 2, 4} {
			assert.Equal(t, id, readBytes(t, conn, 10).id())
		}
		_, err = conn.Read(make([]byte, 1))
		assert.ErrorIs(t, err, errPeerSilent)
	})
}

func TestUDPOverSockets(t *testing.T) {
	listener, err := Listen("udp://127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = io.Copy(conn, conn)
		}
	}()
	garbage, err := net.Dial("udp", listener.Addr().String())
	require.NoError(t, err)
	defer garbage.Close()
	for _, size := range []int{0, 9, 100, 9000} {
		_, err = garbage.Write(bytes.Repeat([]byte{typeReplay}, size))
		require.NoError(t, err)
	}

	conn, err := Dial(t.Context(), "udp://"+listener.Addr().String())
	require.NoError(t, err)
	defer conn.Close()
	readBytes(t, conn, len(impliedWireFormat))
	frame := command(typeBytesMessage, 1, 2<<20)
	go func() { _, _ = conn.Write(frame) }()
	assert.True(t, bytes.Equal(frame, readBytes(t, conn, len(frame))))

	listener.Close()
	_, err = conn.Read(make([]byte, 1))
	assert.Error(t, err, "the client learns that the broker has gone")
}

func FuzzDatagrams(f *testing.F) {
	f.Add([]byte(newReplay(0, 1<<32-1)), []byte(command(typePiece, 1, 30)), byte(javaPeer))
	f.Add([]byte(command(typeFirstResponse, 1, 10)), []byte(newStatus(7)), byte(petrelPeer))
	f.Fuzz(func(t *testing.T, a, b []byte, peer byte) {
		l, conn := testLink(t, peerKind(peer%3), func(d datagram) { assert.True(t, d.valid()) })
		for _, d := range []datagram{a, b} {
			if d.valid() {
				l.receive(d)
			}
		}
		l.close(io.EOF)
		rest, _ := io.ReadAll(conn)
		assert.LessOrEqual(t, len(rest), len(a)+len(b))
	})
}
