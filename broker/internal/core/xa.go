package core

import (
	"cmp"
	"fmt"
	"slices"
)

// maxXIDPart is four times what the XA specification allows.
const maxXIDPart = 256

// XID names a branch of an XA transaction. Global and Branch are any bytes.
type XID struct {
	Format         int32
	Global, Branch string
}

func (x XID) key() string { return fmt.Sprintf("%d:%x:%x", x.Format, x.Global, x.Branch) }

// branch is what an XA transaction has beyond a local one.
type branch struct {
	xid XID
	// user began it, and only that user may go on with it.
	user     string
	prepared bool
}

func (tx *Tx) isPrepared() bool { return tx.branch != nil && tx.branch.prepared }

func (conn *Conn) findBranch(xid XID) (*Tx, error) {
	tx := conn.core.branches[xid]
	if tx == nil {
		return nil, fmt.Errorf("%w: XA transaction %s", ErrNoTransaction, xid.key())
	}
	if !conn.owns(tx.branch) {
		return nil, fmt.Errorf("%w: XA transaction %s belongs to another user", ErrDenied, xid.key())
	}
	return tx, nil
}

func (conn *Conn) owns(b *branch) bool {
	return conn.who == nil || b.user == "" || b.user == conn.User()
}

// BeginXA starts an XA transaction, or joins it if it is open.
func (conn *Conn) BeginXA(xid XID) (tx *Tx, err error) {
	err = conn.change(func() error {
		c := conn.core
		if len(xid.Global) > maxXIDPart || len(xid.Branch) > maxXIDPart {
			return fmt.Errorf("%w: each part of an XA id may have %d bytes", ErrLimit, maxXIDPart)
		}
		if c.branches[xid] == nil {
			tx = &Tx{core: c, branch: &branch{xid: xid, user: conn.User()}}
		} else {
			tx, err = conn.findBranch(xid)
			if err != nil {
				return err
			}
		}
		if err := tx.checkOpen(); err != nil {
			return err
		}
		if err := tx.join(conn); err != nil {
			return err
		}
		c.branches[xid] = tx
		return nil
	})
	return tx, err
}

// FindXA returns an XA transaction that has begun.
func (conn *Conn) FindXA(xid XID) (tx *Tx, err error) {
	err = conn.change(func() error {
		tx, err = conn.findBranch(xid)
		return err
	})
	return tx, err
}

// CommitXA commits an XA transaction and answers with a Receipt.
func (conn *Conn) CommitXA(xid XID, onePhase bool, token Token) {
	c := conn.core
	c.lock()
	defer c.dispatchAndUnlock()
	conn.unlockToCommit(token, func() (*Tx, error) {
		tx, err := conn.findBranch(xid)
		switch {
		case err != nil: // a coordinator takes "unknown" for done, so an earlier commit must be durable first
			conn.dependOnGatheredBatch()
			return nil, err
		case tx.isPrepared():
			return tx, nil
		case onePhase:
			return tx, tx.checkOpen()
		}
		return nil, fmt.Errorf("%w: a two-phase commit needs a prepare first", ErrTransactionState)
	})
}

// RollbackXA rolls back, or forgets, an XA transaction. Confirm says when that is durable.
func (conn *Conn) RollbackXA(xid XID) error {
	return conn.change(func() error {
		tx, err := conn.findBranch(xid)
		if err == nil {
			tx.rollback()
		}
		return err
	})
}

// Prepared lists the user's prepared transactions.
func (conn *Conn) Prepared() []XID {
	c := conn.core
	c.lock()
	defer c.dispatchAndUnlock()
	var xids []XID
	for xid, tx := range c.branches {
		if conn.open && tx.isPrepared() && conn.owns(tx.branch) {
			xids = append(xids, xid)
		}
	}
	slices.SortFunc(xids, func(a, b XID) int { return cmp.Compare(a.key(), b.key()) })
	return xids
}
