package stomp_test

import (
	"io"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	wire "github.com/petrel/petrel/internal/wire/stomp"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/jms/driver"
)

func TestAMisbehavingBrokerLosesTheConnection(t *testing.T) {
	const message = "MESSAGE\nsubscription:1\nack:1\n"
	for name, c := range map[string]struct {
		start, forEver string
		want           error
	}{
		"garbage":                {"", "HTTP/1.1 200 OK\n", jms.ErrProtocol},
		"a client's frame":       {"", "SEND\n\n\x00", jms.ErrProtocol},
		"endless headers":        {message, "h:v\n", jms.ErrTooLarge},
		"an endless header":      {message + "h:", "v", jms.ErrTooLarge},
		"an endless body":        {message + "\n", "x", jms.ErrTooLarge},
		"a huge length":          {message + "content-length:2000000000\n\n", "x", jms.ErrTooLarge},
		"more than the prefetch": {"", message + "\n\x00", driver.ErrOverflow},
	} {
		t.Run(name, func(t *testing.T) {
			subscribed := make(chan struct{})
			session := newSession(t, script(t, "CONNECTED\nversion:1.2\n\n\x00", func(socket net.Conn) {
				subscribe, err := wire.NewReader(socket, 4096).Read()
				if err == nil {
					_, err = io.WriteString(socket, "RECEIPT\nreceipt-id:"+subscribe.Get(wire.HeaderReceipt)+"\n\n\x00")
				}
				<-subscribed
				many := []byte(strings.Repeat(c.forEver, 64<<10/len(c.forEver)))
				for next := []byte(c.start); err == nil; next = many {
					_, err = socket.Write(next)
				}
			}))
			_, err := session.NewConsumer(t.Context(), orders)
			close(subscribed)
			require.NoError(t, err)
			<-session.Connection().Done()
			require.ErrorIs(t, session.Connection().Err(), c.want)
		})
	}
}
