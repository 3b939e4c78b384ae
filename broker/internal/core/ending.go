package core

import (
	"cmp"
	"maps"
	"slices"

	"github.com/petrel/petrel/broker/internal/memory"
)

// partsPerLock is how many of a connection's transactions, consumers, producers and
// temporary destinations end in one hold of the lock.
const partsPerLock = 128

// ending is what is left to do for a connection that takes no more requests. Until
// it is done the connection keeps its ids, so that no successor meets its remains.
type ending struct {
	consumers []*Consumer
	lastSeen  uint64
	crashed   bool
}

// Close ends a connection whose client said goodbye. Open transactions roll
// back, temporary destinations go, and each consumer closes with lastSeen.
func (conn *Conn) Close(lastSeen uint64) {
	_ = conn.change(func() error { // closing twice does nothing
		if conn.login.MayResend && len(conn.lines) == 0 {
			conn.core.producers.Forget(&conn.scope, conn.login.ID)
		}
		conn.beginToEnd(lastSeen, false)
		conn.unlockUntilEnded()
		return nil
	})
}

// Lost ends a connection whose socket broke. It does nothing after Close.
func (conn *Conn) Lost() {
	defer conn.core.waitForTurnToBeLost()()
	_ = conn.change(func() error {
		conn.beginToEnd(SeenAll, !conn.login.Blameless)
		conn.unlockUntilEnded()
		return nil
	})
}

// Abort ends the connection from the broker's side with a Closed event, and
// releases a reader that the Core is holding back.
func (conn *Conn) Abort(cause error) {
	conn.core.lock()
	defer conn.core.dispatchAndUnlock()
	conn.evict(cause)
}

// evict keeps the lock, and so leaves most of a large connection to another goroutine.
func (conn *Conn) evict(cause error) {
	c := conn.core
	if conn.evicted != nil {
		return
	}
	conn.evicted = cause
	for _, ticket := range conn.turns.tickets {
		ticket.Call()
	}
	if conn.open {
		conn.beginToEnd(SeenAll, false)
		for conn.endSlice(); conn.ending != nil && c.err != nil; {
			conn.endSlice() // nobody else is served any more
		}
		if conn.ending != nil {
			c.spawn(conn.unlockUntilEnded)
		}
	}
	conn.emit(Event{Kind: Closed, Err: cause})
	c.progress.Broadcast()
}

func (conn *Conn) beginToEnd(lastSeen uint64, crashed bool) {
	conn.open = false
	conn.ending = &ending{conn.sortedConsumers(), lastSeen, crashed}
	conn.dropDeliveries()
	conn.core.progress.Broadcast()
}

func (conn *Conn) sortedConsumers() []*Consumer {
	return slices.SortedFunc(maps.Keys(conn.consumers), func(a, b *Consumer) int { return cmp.Compare(a.number, b.number) })
}

// unlockUntilEnded does what is left of the ending, and lets others have the lock between slices.
func (conn *Conn) unlockUntilEnded() {
	for conn.endSlice(); conn.ending != nil; conn.endSlice() {
		conn.core.yieldLock()
	}
}

func (conn *Conn) endSlice() {
	for range partsPerLock {
		if conn.ending == nil {
			return
		}
		conn.endPart()
	}
}

// endPart ends one part of the connection, or else the connection itself.
func (conn *Conn) endPart() {
	c, e := conn.core, conn.ending
	for tx := range conn.txs {
		tx.rollback() // one that is prepared has left its connections
		return
	}
	if len(e.consumers) > 0 {
		consumer := e.consumers[0]
		e.consumers = e.consumers[1:]
		consumer.close(e.lastSeen, e.crashed)
		return
	}
	for id := range conn.producers {
		conn.removeProducer(id)
		return
	}
	for d := range conn.temporary {
		c.removeDestination(d)
		return
	}
	conn.ending, conn.starved = nil, nil
	delete(c.conns, conn.login.ID)
	delete(c.clientIDs, conn.login.ClientID)
	c.ledger.Release(memory.Clients, conn.memory())
	c.changed = true
	c.advise(conn.advisory(true))
}
