package core

import (
	"weak"

	"github.com/petrel/petrel/broker/internal/message"
)

// recentReads lets the subscriptions that read one record from disk share one message, as they
// would if it had stayed in memory. Seqs take turns at the slots, which keep no message alive.
type recentReads [pageCount]struct {
	seq uint64
	// size is the entries', which must agree since the ledger charges a shared message once.
	size int64
	msg  weak.Pointer[message.Message]
}

// sharedCopy returns the message that an entry of this seq and size should have, given the one that was read for it.
func (b *backlog) sharedCopy(seq uint64, size int64, read *message.Message) *message.Message {
	if b.subscription == nil || read == nil {
		return read
	}
	slot := &b.core.recentReads[seq%pageCount]
	if slot.seq == seq && slot.size == size {
		if known := slot.msg.Value(); known != nil {
			return known
		}
	}
	slot.seq, slot.size, slot.msg = seq, size, weak.Make(read)
	return read
}
