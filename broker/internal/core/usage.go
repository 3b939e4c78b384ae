package core

import "sync/atomic"

// offLedger is where the memory in use differs from the ledger's total. It presses on no limit.
type offLedger struct {
	// chargedTwice is the weight of the messages that are in both the cache and an
	// outbox, and so count against the share of each.
	chargedTwice int64
	writeBuffers atomic.Int64
}

// CountWriteBuffer adds an adapter's buffer to the reported use, or takes it off if bytes is negative. It takes no lock.
func (c *Core) CountWriteBuffer(bytes int64) { c.writeBuffers.Add(bytes) }

// memoryInUse includes the stores' own memory, which the ledger does not. A store
// cannot be made to give way, so under a small limit it would leave no room for messages.
func (c *Core) memoryInUse() int64 {
	return c.ledger.Total() - c.chargedTwice + c.writeBuffers.Load() + c.disk.Uncharged() + c.spill.Uncharged()
}
