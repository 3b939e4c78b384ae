package core

import (
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
)

// checkIntake recomputes what connections, outboxes, batches, parked sends, transactions,
// jobs and producers' windows should have charged, and checks their invariants. It
// expects the lock. Its caller gives the share of memory.Clients that is not for connections.
func checkIntake(t require.TestingT, c *Core, consumersAndProducers int64) {
	clients, outboxes := consumersAndProducers, int64(0)
	deliveries := map[*message.Message]int32{}
	txs := map[*Tx]bool{}
	for id, conn := range c.conns {
		require.Equal(t, id, conn.login.ID)
		require.NotEqual(t, conn.open, conn.ending != nil, "a registered connection is open or ending")
		require.GreaterOrEqual(t, conn.receiptsDue, 0)
		clients += conn.memory()
		for _, part := range []*outboxLoad{&conn.waiting, &conn.writing} {
			var bytes int64
			for _, m := range part.messages {
				deliveries[m]++
				bytes += m.Weight()
			}
			require.Equal(t, bytes, part.bytes)
			outboxes += part.events * eventMemory
		}
		require.LessOrEqual(t, conn.waiting.events, int64(len(conn.events)))
		for tx := range conn.txs {
			require.Contains(t, tx.conns, conn)
			txs[tx] = true
		}
	}
	var twice int64
	for m, count := range deliveries {
		require.Equal(t, count, m.Outboxes)
		outboxes += m.Weight()
		if m.Cached.IsOwned() {
			twice += m.Weight()
		}
	}
	require.Equal(t, twice, c.chargedTwice)

	var transactions int64
	prepared := 0
	for _, tx := range c.branches {
		txs[tx] = true
	}
	for tx := range txs {
		require.False(t, tx.closed)
		transactions += tx.weight
		if tx.isPrepared() {
			prepared++
		}
	}
	require.Equal(t, prepared, c.prepared)

	var parked int64
	requests := 0
	for place := c.parked.lines.Front(); place != nil; place = place.Next() {
		l := place.Value.(*line)
		require.Same(t, l, l.conn.lines[l.key])
		require.NotEmpty(t, l.requests)
		requests += len(l.requests)
		parked += lineMemory
		for _, request := range l.requests {
			parked += request.weight()
		}
	}
	require.Equal(t, requests, c.parked.count)
	require.Equal(t, parked, c.parked.weight)

	for use, want := range map[memory.Use]int64{
		memory.Clients: clients, memory.Outboxes: outboxes, memory.Transactions: transactions, memory.Parked: parked,
		memory.Batches: c.disk.Memory() + c.spill.Memory(), memory.Jobs: c.scheduler.Memory(), memory.Duplicates: c.producers.Memory() + c.keys.Memory(),
	} {
		require.Equal(t, want, c.ledger.Of(use), "memory for %s", use)
	}
	if c.disk.IsIdle() && c.spill.IsIdle() {
		require.Zero(t, c.ledger.Of(memory.Batches))
	}
}

// requireIntakeAddsUp is checkIntake for a test that does not count consumers.
func (r *rig) requireIntakeAddsUp() {
	r.lock()
	defer r.unlockAndWake()
	others := r.ledger.Of(memory.Clients)
	for _, conn := range r.conns {
		others -= conn.memory()
	}
	require.GreaterOrEqual(r.t, others, int64(0))
	checkIntake(r.t, r.Core, others)
}

func (r *rig) outboxMemory() (bytes int64) {
	r.disk.Locked(func() { bytes = r.ledger.Of(memory.Outboxes) })
	return bytes
}
