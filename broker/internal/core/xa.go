package core

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
)

const (
	preparedSpace = "core-prepared"
	// maxXIDPart is four times what the XA specification allows.
	maxXIDPart = 256
)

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

// preparedRecord is a prepared transaction in the store.
type preparedRecord struct {
	Format     int32        `json:"format"`
	Global     []byte       `json:"global"`
	Branch     []byte       `json:"branch"`
	User       string       `json:"user"`
	ClientID   string       `json:"clientId"`
	Sends      [][]byte     `json:"sends"`
	Acks       []store.Key  `json:"acks"`
	Resendable []message.ID `json:"resendable"`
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
		} else if tx, err = conn.findBranch(xid); err != nil {
			return err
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

// Prepare stores an XA transaction, which Confirm then vouches for. One that did
// no work is read-only, and is forgotten. After an error it is rolled back.
func (conn *Conn) Prepare(xid XID) (readOnly bool, err error) {
	err = conn.change(func() error {
		c := conn.core
		tx, err := conn.findBranch(xid)
		if err != nil {
			return err
		}
		if tx.isPrepared() { // asked again after a reconnect, maybe before the sync
			conn.lastBatch = c.disk.Gathering()
			return nil
		}
		if readOnly = tx.doomed == nil && len(tx.sends)+len(tx.acks) == 0; readOnly {
			tx.close()
			return nil
		}
		err = tx.checkCommittable()
		if err == nil && c.prepared >= c.limits.PreparedTransactions {
			err = fmt.Errorf("%w: a broker may have %d prepared transactions", ErrLimit, c.limits.PreparedTransactions)
		}
		// The record holds the sends in base 64, and the commit, which cannot be refused, writes them again.
		if err == nil && !c.disk.Fits(tx.weight*7/3) {
			err = c.disk.noSpace("store", c.limits.Store)
		}
		if err != nil {
			tx.rollback()
			return fmt.Errorf("%w: %w", ErrRolledBack, err)
		}
		tx.storePrepared()
		return nil
	})
	return readOnly, err
}

func (tx *Tx) storePrepared() {
	c, b := tx.core, tx.branch
	record := preparedRecord{Format: b.xid.Format, Global: []byte(b.xid.Global), Branch: []byte(b.xid.Branch), User: b.user, ClientID: tx.clientID, Resendable: tx.resendable}
	for _, out := range tx.sends {
		record.Sends = append(record.Sends, out.msg.Record())
	}
	record.Acks = storedKeys(tx.acks)
	c.disk.StageValue(store.Value{Space: preparedSpace, Name: b.xid.key(), Data: toJSON(&record)})
	b.prepared = true
	c.prepared++
	tx.leaveConnections()
}

// CommitXA commits an XA transaction and answers with a Receipt.
func (conn *Conn) CommitXA(xid XID, onePhase bool, token Token) {
	c := conn.core
	c.lock()
	defer c.dispatchAndUnlock()
	if conn.waitForRoom() != nil || !conn.open {
		return
	}
	tx, err := conn.findBranch(xid)
	switch {
	case err != nil: // a coordinator takes "unknown" for done, so an earlier commit must be durable first
		conn.receipt(token, err, true)
	case tx.isPrepared(): // it has promised, so it waits for no room
		conn.answer(token, tx.apply(), tx.loseConfirmation)
	case onePhase:
		conn.commit(tx, token)
	default:
		conn.receipt(token, fmt.Errorf("%w: a two-phase commit needs a prepare first", ErrTransactionState), false)
	}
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
	c.mu.Lock()
	defer c.mu.Unlock()
	var xids []XID
	for xid, tx := range c.branches {
		if conn.open && tx.isPrepared() && conn.owns(tx.branch) {
			xids = append(xids, xid)
		}
	}
	slices.SortFunc(xids, func(a, b XID) int { return cmp.Compare(a.key(), b.key()) })
	return xids
}

// restorePrepared brings back a prepared transaction: its sends stay invisible,
// and the messages that it acknowledged are withheld.
func (c *Core) restorePrepared(data []byte, lists map[store.ListID]*backlog) error {
	var record preparedRecord
	if err := json.Unmarshal(data, &record); err != nil {
		return fmt.Errorf("a prepared transaction does not decode: %w", err)
	}
	xid := XID{record.Format, string(record.Global), string(record.Branch)}
	tx := &Tx{core: c, clientID: record.ClientID, resendable: record.Resendable, branch: &branch{xid: xid, user: record.User, prepared: true}}
	for _, payload := range record.Sends {
		m, err := message.Decode(payload, nil)
		if err != nil {
			return err
		}
		tx.sends = append(tx.sends, outgoing{msg: m})
		tx.weight += m.Weight()
	}
	for _, key := range record.Acks {
		b := lists[key.List]
		if b == nil || key.Band >= store.Bands {
			continue
		}
		if err := b.withhold(key, tx); err != nil {
			return err
		}
	}
	c.ledger.Charge(memory.Transactions, tx.weight)
	c.branches[xid] = tx
	c.prepared++
	return nil
}
