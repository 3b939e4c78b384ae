package limits

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/internal/wire/openwire"
)

func TestPreparedTransactionsAreBounded(t *testing.T) {
	const id, limit = "ID:a", 100_000
	// Their messages need more than the usual small memory limit.
	broker := peer.Petrel(t)
	broker.CapMemory(2 * countedCap)
	client := broker.OpenWire(t, openwire.ConnectionInfo{ConnectionID: id})
	step := func(i int64, op openwire.TransactionOp) *openwire.TransactionInfo {
		xid := openwire.TransactionID{Kind: openwire.CodeXATransactionID, GlobalTransactionID: fmt.Sprint(i), BranchQualifier: "b"}
		return &openwire.TransactionInfo{ConnectionID: id, TransactionID: xid, Type: op}
	}
	// work returns the prepare that is due.
	work := func(i int64) *openwire.TransactionInfo {
		begin, m := step(i, openwire.TxBegin), client.Message(i, wireOrders, []byte("m"))
		m.TransactionID = begin.TransactionID
		client.Send(begin)
		client.Send(m)
		client.Send(step(i, openwire.TxEnd))
		return step(i, openwire.TxPrepare)
	}
	for i := range int64(limit - 1) {
		client.Send(work(i + 1))
	}
	client.Do(work(limit))
	_, err := client.Ask(work(limit + 1))
	require.ErrorContains(t, err, "100000 prepared transactions")
	require.Less(t, broker.PeakMemory(), int64(countedCap))

	broker.Kill()
	broker.Start()
	client = broker.OpenWire(t, openwire.ConnectionInfo{ConnectionID: id})
	_, err = client.Ask(work(limit + 2))
	require.ErrorContains(t, err, "100000 prepared transactions")
	client.Do(step(1, openwire.TxCommitTwoPhase))
	client.Do(work(limit + 3))
	require.Less(t, broker.PeakMemory(), int64(countedCap))
}

func TestWildcardsTimesQueuesAreBounded(t *testing.T) {
	const id, queues = "ID:a", 2000
	client := capped(t, "").OpenWire(t, openwire.ConnectionInfo{ConnectionID: id})
	create := func(from, to int64) {
		for i := from; i < to; i++ {
			client.Send(client.Message(i+1, openwire.Destination{Kind: openwire.CodeQueue, Name: fmt.Sprint("q.", i)}, nil))
		}
	}
	subscribe := func(i int) error {
		_, err := client.Ask(&openwire.ConsumerInfo{
			ConsumerID:  openwire.ConsumerID{ConnectionID: id, SessionID: 1, Value: int64(i + 1)},
			Destination: openwire.Destination{Kind: openwire.CodeQueue, Name: "q.>"},
		})
		return err
	}
	create(0, 10)
	n, err := untilRefused(t, 20_000, subscribe)
	require.Greater(t, n, 3000)
	require.ErrorContains(t, err, "wildcards")
	// Joining them all to each new queue would take over a gigabyte.
	create(10, queues)
	client.Do(client.Message(queues+1, wireOrders, nil))
}
