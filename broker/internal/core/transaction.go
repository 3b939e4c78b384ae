package core

import (
	"errors"
	"fmt"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/dedup"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
)

// What a transaction, each of its sends and each id that it keeps take in memory, besides messages.
const txMemory, sendMemory, idMemory = 320, 80, 64

// commitLine is the line in which a connection's commits are parked.
var commitLine = address.Address{Name: "commit"}

// Tx is a transaction: sends and acknowledgements that take effect in one batch.
type Tx struct {
	core *Core
	// conns is the connections that work in it; losing one rolls it back.
	conns []*Conn
	sends []outgoing
	// resendable is the ids to remember against duplicates.
	resendable []message.ID
	keyed      []keyedSend
	acks       []txAck
	// load is that of the sends when they were made, and weight what the transaction has charged.
	load   load
	weight int64
	doomed error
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
	tx.charge(txMemory)
	tx.conns = append(tx.conns, conn)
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

func (tx *Tx) send(conn *Conn, s *pendingSend) error {
	c, m := tx.core, s.Message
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
	defer clear(c.fewCopies[:])
	copies, err := c.prepareInTx(conn.who, m, s.Placement)
	if err != nil {
		return err
	}
	wanted := c.measure(copies)
	s.copies = wanted.copies
	if err := c.checkStep(tx.load.plus(wanted)); err != nil {
		return err
	}
	if err := tx.checkRoom(copies, wanted); err != nil && !mustPark(err) {
		return err // otherwise it is the commit that waits
	}
	weight := m.Size() + int64(len(copies))*(message.Overhead+sendMemory)
	for _, out := range copies {
		weight += int64(cap(out.Queues)) * addressBytes
	}
	if conn.login.MayResend {
		weight += idMemory
	}
	if err := tx.hold(weight); err != nil {
		return err
	}
	if key := conn.scope.KeyOf(m); key != (dedup.Key{}) && s.Placement == nil {
		tx.keyed = append(tx.keyed, keyedSend{key, len(tx.sends), len(tx.sends) + len(copies)})
		tx.charge(keyedSendMemory)
	}
	tx.sends, tx.load = append(tx.sends, copies...), tx.load.plus(wanted)
	tx.loseConfirmation = tx.loseConfirmation || lose
	if conn.login.MayResend {
		tx.resendable = append(tx.resendable, conn.scope.Of(m.ID))
	}
	return nil
}

// hold is charge, unless that would pass the memory limit.
func (tx *Tx) hold(weight int64) error {
	c := tx.core
	if c.ledger.Pinned()+weight > c.limits.Memory {
		return fmt.Errorf("%w: open transactions fill the memory limit of %d bytes", ErrNoSpace, c.limits.Memory)
	}
	tx.charge(weight)
	return nil
}

// charge counts memory that the transaction keeps until it ends.
func (tx *Tx) charge(weight int64) {
	tx.weight += weight
	tx.core.ledger.Charge(memory.Transactions, weight)
}

// Commit commits a transaction in one phase, and answers with a Receipt after
// the sync. After an error it is rolled back. It is parked like a send if there is no room.
func (conn *Conn) Commit(tx *Tx, token Token) {
	c := conn.core
	c.lock()
	defer c.dispatchAndUnlock()
	conn.unlockToCommit(token, func() (*Tx, error) { return tx, tx.checkOpen() })
}

// unlockToCommit commits or parks the transaction that find returns, once it is the connection's turn.
func (conn *Conn) unlockToCommit(token Token, find func() (*Tx, error)) {
	var tx *Tx
	err := conn.unlockUntilServed(func() (err error) {
		if !conn.open {
			return nil
		}
		tx, err = find()
		if err != nil {
			conn.receipt(token, err, errors.Is(err, ErrNoTransaction) && conn.lastBatch > conn.core.disk.Synced())
			return nil
		}
		return tx.tryCommit(conn, token, &conn.turns)
	})
	switch {
	case err == nil || conn.core.err != nil || !conn.open:
	case mustPark(err):
		tx.parked = true
		conn.parkAndUnlockIfAhead(commitLine, pendingSend{Send: Send{Tx: tx, Token: token}})
	default:
		tx.rollback()
		conn.receipt(token, err, false)
	}
}

// tryCommit commits and gives the receipt, or changes nothing and says why not.
func (tx *Tx) tryCommit(conn *Conn, token Token, turns *turns) error {
	if tx.isPrepared() {
		return tx.tryCommitPrepared(conn, token, turns)
	}
	wanted, err := tx.checkCommittable()
	if err != nil {
		return err
	}
	if len(tx.sends) > 0 { // acks wait for no turn
		if err := tx.core.checkTurnToSend(turns, wanted.cost()); err != nil {
			return err
		}
	}
	for _, m := range tx.onHold {
		if _, err := tx.core.faults.before(m); err != nil {
			return err
		}
	}
	cut := conn.cutAt(StepCommit, address.Address{})
	if cut == CutBefore {
		conn.evict(errCut)
		return nil
	}
	tx.loseConfirmation = tx.loseConfirmation || cut == CutAfter
	tx.apply(conn, token)
	return nil
}

// checkCommittable returns the transaction's load as it is now: subscribers may have come since its sends.
func (tx *Tx) checkCommittable() (load, error) {
	if tx.closed {
		return load{}, ErrRolledBack
	}
	if tx.doomed != nil {
		// The cause is only quoted: this is no longer a lack of space to wait out.
		return load{}, fmt.Errorf("%w, because part of it failed: %s", ErrRolledBack, tx.doomed.Error())
	}
	wanted := tx.core.measure(tx.sends)
	if err := tx.core.checkStep(wanted.plus(load{stored: int64(len(tx.acks)) * store.EntrySize})); err != nil {
		return wanted, err
	}
	return wanted, tx.checkRoom(tx.sends, wanted)
}

// checkRoom may evict a stalled subscriber, and with it this very transaction.
func (tx *Tx) checkRoom(copies []outgoing, wanted load) error {
	err := tx.core.checkRoom(copies, wanted, len(tx.acks) > 0)
	if tx.closed {
		return ErrRolledBack
	}
	return err
}

// apply stages all of the transaction in the batch that is being gathered, and answers the commit.
func (tx *Tx) apply(conn *Conn, token Token) {
	c := tx.core
	before := c.disk.Mark()
	commitAcks(tx.acks)
	tx.placeSends()
	tx.close()
	changedStore := conn.noteChange(before)
	for _, id := range tx.resendable {
		c.producers.Add(id, changedStore)
	}
	if tx.hadDuplicate {
		conn.dependOnGatheredBatch()
	}
	conn.answer(token, changedStore || tx.hadDuplicate, tx.loseConfirmation)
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
