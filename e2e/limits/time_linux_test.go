package limits

import (
	"fmt"
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
)

func TestAClientThatDoesNotLogInIsDropped(t *testing.T) {
	t.Parallel()
	const brief = "?connectAttemptTimeout=200"
	broker := cappedWith(t, residentCap, "", "tcp", "amqp"+brief, "stomp"+brief, "mqtt"+brief, "nio"+brief)
	onEach(t, []string{"amqp", "stomp", "mqtt", "nio"}, func(t *testing.T, scheme string) {
		_, err := io.Copy(io.Discard, broker.Dial(t, scheme))
		require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	})
	awaitLog(t, broker, "did not log in within 200ms")
}

func TestAClientThatReadsNothingIsDropped(t *testing.T) {
	t.Parallel()
	broker := cappedWith(t, residentCap, "", "tcp", "stomp?soWriteTimeout=500")
	require.Contains(t, broker.STOMP(t).Ask("SUBSCRIBE\nid:1\ndestination:/topic/prices\nreceipt:1\n\n"), "RECEIPT")
	_, err := peer.Producer(t, connect(t, broker.URL("tcp"), jms.AutoAcknowledge), prices).Send(patiently(t), jms.NewBytesMessage(make([]byte, 24*mib)))
	require.NoError(t, err)
	awaitLog(t, broker, "has not read what it was sent for 500ms")
}

// Fifteen of these frames fill the budget, and one more is let in.
func TestAStalledLargeFrameGivesWayToOthers(t *testing.T) {
	t.Parallel()
	broker := capped(t, "")
	const size = 520 << 10
	for range 20 {
		_, err := fmt.Fprintf(broker.STOMP(t), "SEND\ndestination:q\ncontent-length:%d\n\n%s", size, make([]byte, size-1))
		require.NoError(t, err)
	}
	awaitLog(t, broker, "too slow over a large frame")
	_, err := peer.Producer(t, connect(t, broker.URL("tcp"), jms.AutoAcknowledge), prices).Send(patiently(t), jms.NewBytesMessage(make([]byte, size)))
	require.NoError(t, err)
}
