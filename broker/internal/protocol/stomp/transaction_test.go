package stomp_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	wire "github.com/petrel/petrel/internal/wire/stomp"
	"github.com/petrel/petrel/jms"
)

func TestARefusalThatNobodyAwaitedFailsTheCommit(t *testing.T) {
	b := start(t)
	c := connect(t, b)
	for _, refused := range [][]string{{"SEND", "priority:high"}, {"ACK", "id:7-7"}} {
		c.send("BEGIN", "", "transaction:t")
		c.send("SEND", "half", "destination:q", "transaction:t")
		c.send(refused[0], "", refused[1], "destination:q", "transaction:t")
		c.send("COMMIT", "", "transaction:t", "receipt:r")
		c.expect(wire.Error)
		require.EqualValues(t, wire.RefusedRolledBack, c.expect(wire.Error).Get(wire.HeaderRefusal))
		require.Empty(t, b.Peek(jms.Queue("q")))
	}

	// A client that asked for the answer decides for itself.
	c.send("BEGIN", "", "transaction:t")
	c.send("SEND", "", "priority:high", "destination:q", "transaction:t", "receipt:r")
	c.expect(wire.Error)
	c.send("SEND", "the rest", "destination:q", "transaction:t")
	c.do("COMMIT", "", "transaction:t")
	require.Len(t, b.Peek(jms.Queue("q")), 1)
}
