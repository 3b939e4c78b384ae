package core

import (
	"fmt"

	"github.com/petrel/petrel/broker/internal/commit"
)

// receipts is what a connection's answers wait for.
type receipts struct {
	// receiptsDue is how many wait for a batch.
	receiptsDue int
	// lastBatch holds the connection's latest change to the store. lastWrite is the latest batch
	// that its answers depend on for more than its own acks, which can pass a batch that has no room.
	lastBatch, lastWrite uint64
}

// noteChange records for Confirm what one whole request has staged since a mark, and reports whether that is anything.
func (conn *Conn) noteChange(since commit.Mark) bool {
	disk := conn.core.disk
	if !disk.ChangedSince(since) {
		return false
	}
	conn.lastBatch = disk.Gathering()
	if !disk.StandAlone(since) {
		conn.lastWrite = conn.lastBatch
	} else if disk.CountAcks(&conn.turns.acks, since) {
		conn.pauseDeliveries()
	}
	return true
}

// dependOnGatheredBatch has the next confirmation wait for all that anyone has staged.
func (conn *Conn) dependOnGatheredBatch() {
	conn.lastBatch = conn.core.disk.Gathering()
	conn.lastWrite = conn.lastBatch
}

// Confirm queues a Receipt for when all that the connection has done so far is
// durable, parked sends aside. It also works after Close. It may wait for the
// writer, so the writer must not call it.
func (conn *Conn) Confirm(token Token) {
	c := conn.core
	c.lock()
	defer c.dispatchAndUnlock()
	if conn.unlockWhileAnswersPileUp() == nil && conn.evicted == nil {
		conn.receiptAfterChanges(token, nil, conn.lastBatch > c.disk.Synced())
	}
}

// receipt answers a request, after a sync if it asks for one, and in any case
// after the receipts before it.
func (conn *Conn) receipt(token Token, err error, sync bool) {
	if sync { // its request may have staged what noteChange has yet to see
		conn.lastWrite = conn.core.disk.Gathering()
	}
	conn.receiptAfterChanges(token, err, sync)
}

// receiptAfterChanges is receipt for a caller that has given all its changes to noteChange.
// If they are only acks, the receipt passes a batch that the disk has no room for.
func (conn *Conn) receiptAfterChanges(token Token, err error, sync bool) {
	disk := conn.core.disk
	if sync {
		disk.NeedSync()
	}
	switch {
	case err == nil && token.isZero():
	case sync || conn.receiptsDue > 0:
		early := conn.lastWrite <= disk.Completed()
		if !early {
			conn.lastWrite = disk.Gathering() // so that no later receipt passes this one
		}
		conn.receiptsDue++
		disk.StageStep(step{conn: conn, token: token, err: err}, early)
	default:
		conn.core.dispatch()
		conn.emit(Event{Kind: Receipt, Token: token, Err: err})
	}
}

// answer confirms a send or a commit that has just been staged.
func (conn *Conn) answer(token Token, sync, loseConfirmation bool) {
	if !loseConfirmation {
		conn.receiptAfterChanges(token, nil, sync)
		return
	}
	disk := conn.core.disk
	disk.NeedSync()
	disk.afterBatch(func() { conn.evict(fmt.Errorf("%w: %w", ErrClosed, ErrLoseConfirmation)) })
	// No later receipt may get out first.
	conn.receiptsDue++
	conn.dependOnGatheredBatch()
}

// unlockWhileAnswersPileUp holds a reader back while its own answers wait in great number, for its writer or for the store.
func (conn *Conn) unlockWhileAnswersPileUp() error {
	return conn.core.unlockUntil(func() bool {
		return conn.evicted != nil || len(conn.events) < outboxPause && conn.receiptsDue < outboxPause
	})
}
