package protocol_test

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/protocol"
	"github.com/petrel/petrel/internal/transport"
)

func TestAClientThatDoesNotReadHoldsUpNobodyWhoWritesToIt(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	client, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	socket, err := listener.Accept()
	require.NoError(t, err)
	require.NoError(t, socket.(*net.TCPConn).SetWriteBuffer(64<<10))

	var want strings.Builder
	posted := make(chan struct{})
	serveOn(t, client, socket, func(conn *protocol.Conn, session *core.Conn) error {
		for i := range 100 {
			text := strings.Repeat(fmt.Sprint(i%10), 15_000+i%7*300) // on both sides of the size that is not copied
			time.Sleep(2 * transport.BurstGap)                       // so that each is a lone frame
			post(session, text)
			want.WriteString("<" + text + ">")
		}
		close(posted)
		return readForEver(conn)
	})
	<-posted
	got := make([]byte, want.Len())
	_, err = io.ReadFull(client, got)
	require.NoError(t, err)
	assert.True(t, want.String() == string(got), "the frames are whole and in order")
}
