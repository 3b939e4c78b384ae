package core

import (
	"errors"
	"fmt"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
)

// commitLine is the line in which a connection's commits are parked.
var commitLine = address.Address{Name: "commit"}

// Tx is a transaction: sends and acknowledgements that take effect in one batch.
type Tx struct {
	core *Core
	// conns is the connections that work in it; losing one rolls it back.
	conns    []*Conn
	clientID string
	sends    []outgoing
	// resendable is the ids to remember against duplicates.
	resendable []message.ID
	acks       []txAck
	weight     int64
	doomed     error
	// onHold is the sends that a fault answered with ErrHold.
	onHold []*message.Message

	// branch is set for an XA transaction.
	branch                           *branch
	loseConfirmation, parked, closed bool
	// hadDuplicate makes the commit wait for a sync, since the original may still be on its way to disk.
	hadDuplicate bool
}

// Begin starts a local transaction.
func (conn *Conn) Begin() (*Tx, error) {
	tx := &Tx{core: conn.core}
	if err := conn.change(func() error { return tx.join(conn) }); err != nil {
		return nil, err
	}
	return tx, nil
}

func (tx *Tx) join(conn *Conn) error {
	if _, joined := conn.txs[tx]; joined {
		return nil
	}
	if limit := tx.core.limits.Transactions; len(conn.txs) >= limit {
		return fmt.Errorf("%w: a connection may have %d open transactions", ErrLimit, limit)
	}
	addTo(&conn.txs, tx)
	tx.conns, tx.clientID = append(tx.conns, conn), conn.login.ClientID
	return nil
}

func (tx *Tx) checkOpen() error {
	if tx.closed {
		return fmt.Errorf("%w: it has ended", ErrNoTransaction)
	}
	if tx.parked || tx.isPrepared() {
		return fmt.Errorf("%w: it takes no more work", ErrTransactionState)
	}
	return nil
}

func (tx *Tx) doom(cause error) {
	if tx.doomed == nil && tx.checkOpen() == nil {
		tx.doomed = cause
	}
}

func (tx *Tx) send(conn *Conn, m *message.Message) error {
	c := tx.core
	if err := tx.checkOpen(); err != nil {
		return err
	}
	if conn.login.MayResend && c.producers.Has(conn.scope.Of(m.ID)) {
		c.totals.Duplicates++
		tx.hadDuplicate = true
		return nil
	}
	lose, err := c.faults.before(m)
	if errors.Is(err, ErrHold) {
		tx.onHold = append(tx.onHold, m)
	} else if err != nil {
		return err
	}
	if served, err := c.serve(conn, m); served {
		return err
	}
	defer clear(c.fewCopies[:])
	copies, err := c.prepare(conn.who, m)
	if err != nil {
		return err
	}
	if err := tx.checkRoom(copies); err != nil && !mustPark(err) {
		return err // otherwise it is the commit that waits
	}
	if err := tx.hold(m.Weight() + int64(len(copies))*message.Overhead); err != nil {
		return err
	}
	tx.sends = append(tx.sends, copies...)
	tx.loseConfirmation = tx.loseConfirmation || lose
	if conn.login.MayResend {
		tx.resendable = append(tx.resendable, conn.scope.Of(m.ID))
	}
	return nil
}

// hold counts memory that the transaction keeps until it ends.
func (tx *Tx) hold(weight int64) error {
	c := tx.core
	if c.ledger.Pinned()+weight > c.limits.Memory {
		return fmt.Errorf("%w: open transactions fill the memory limit of %d bytes", ErrNoSpace, c.limits.Memory)
	}
	tx.weight += weight
	c.ledger.Charge(memory.Transactions, weight)
	return nil
}

// Commit commits a transaction in one phase, and answers with a Receipt after
// the sync. After an error it is rolled back. It is parked like a send if there is no room.
func (conn *Conn) Commit(tx *Tx, token Token) {
	c := conn.core
	c.lock()
	defer c.dispatchAndUnlock()
	if conn.waitForRoom() == nil && conn.open {
		conn.commit(tx, token)
	}
}

func (conn *Conn) commit(tx *Tx, token Token) {
	if err := tx.checkOpen(); err != nil {
		conn.receipt(token, err, false)
		return
	}
	err := tx.tryCommit(conn, token)
	if mustPark(err) {
		tx.parked = true
		conn.park(commitLine, parkedRequest{send: Send{Tx: tx, Token: token}})
	} else if err != nil {
		tx.rollback()
		conn.receipt(token, err, false)
	}
}

// tryCommit commits and gives the receipt, or changes nothing and says why not.
func (tx *Tx) tryCommit(conn *Conn, token Token) error {
	if err := tx.checkCommittable(); err != nil {
		return err
	}
	for _, m := range tx.onHold {
		if _, err := tx.core.faults.before(m); err != nil {
			return err
		}
	}
	conn.answer(token, tx.apply() || tx.hadDuplicate, tx.loseConfirmation)
	return nil
}

func (tx *Tx) checkCommittable() error {
	if tx.closed {
		return ErrRolledBack
	}
	if tx.doomed != nil {
		// The cause is only quoted: this is no longer a lack of space to wait out.
		return fmt.Errorf("%w, because part of it failed: %s", ErrRolledBack, tx.doomed.Error())
	}
	return tx.checkRoom(tx.sends)
}

// checkRoom may evict a stalled subscriber, and with it this very transaction.
func (tx *Tx) checkRoom(copies []outgoing) error {
	err := tx.core.checkRoom(copies, len(tx.acks) > 0)
	if tx.closed {
		return ErrRolledBack
	}
	return err
}

// apply stages all of the transaction in the batch that is being gathered.
func (tx *Tx) apply() (changedStore bool) {
	c := tx.core
	before := c.disk.Mark()
	commitAcks(tx.acks)
	for _, out := range tx.sends {
		c.place(out, tx.clientID)
	}
	tx.close()
	changedStore = c.disk.ChangedSince(before)
	for _, id := range tx.resendable {
		c.producers.Add(id, changedStore)
	}
	return changedStore
}

// Rollback undoes a local transaction.
func (conn *Conn) Rollback(tx *Tx) error {
	return conn.change(func() error {
		if tx.closed {
			return fmt.Errorf("%w: it has ended", ErrNoTransaction)
		}
		tx.rollback()
		return nil
	})
}

func (tx *Tx) rollback() {
	if tx.closed {
		return
	}
	rollBackAcks(tx.acks)
	tx.close()
}

// abandon deals with the loss of a connection that works in the transaction.
func (tx *Tx) abandon() {
	if !tx.isPrepared() {
		tx.rollback()
	}
}

func (tx *Tx) leaveConnections() {
	for _, conn := range tx.conns {
		delete(conn.txs, tx)
	}
	tx.conns = nil
}

func (tx *Tx) close() {
	c := tx.core
	tx.leaveConnections()
	if tx.branch != nil {
		delete(c.branches, tx.branch.xid)
	}
	if tx.isPrepared() {
		c.prepared--
		c.disk.StageValue(store.Value{Space: preparedSpace, Name: tx.branch.xid.key()})
	}
	c.ledger.Release(memory.Transactions, tx.weight)
	tx.closed, tx.sends, tx.acks = true, nil, nil
	c.changed = true
	c.progress.Broadcast()
}
