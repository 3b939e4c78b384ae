package core

import (
	"slices"
	"time"

	"github.com/petrel/petrel/broker/internal/commit"
)

// stuckAfter is how long a consumer may hold messages and settle none. It is
// ActiveMQ's default for maxTimeSinceLastAck.
const stuckAfter = 30 * time.Second

// silentSince returns the consumer's last settlement, or when it began to hold messages if that is
// later. It is zero for one that holds none, and for a consumer of advisories, which Java's client
// acknowledges only by the hundred.
func (consumer *Consumer) silentSince() time.Time {
	if consumer.unacked.len == 0 || consumer.options.Browse || slices.ContainsFunc(consumer.parts, isAdvisory) {
		return time.Time{}
	}
	return time.UnixMilli(consumer.progressAt)
}

// PendingWrite describes the oldest batch that the store has not finished. It does not take the lock.
func (c *Core) PendingWrite() commit.Pending { return c.disk.Pending() }
