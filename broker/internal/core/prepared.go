package core

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
)

const (
	preparedSpace = "core-prepared"
	// A transaction over unlockedEncoding bytes is encoded without the lock.
	unlockedEncoding = 256 << 10
)

// preparedRecord is a prepared transaction in the store.
type preparedRecord struct {
	Format     int32        `json:"format"`
	Global     []byte       `json:"global"`
	Branch     []byte       `json:"branch"`
	User       string       `json:"user"`
	Sends      [][]byte     `json:"sends"`
	Fanouts    []fanout     `json:"fanouts,omitempty"` // one for each send, unless an earlier release stored the record
	Acks       []store.Key  `json:"acks"`
	Resendable []message.ID `json:"resendable"`
	Keyed      []keyedSend  `json:"keyed,omitempty"`
}

// Prepare stores an XA transaction, which Confirm then vouches for. One that did
// no work is read-only, and is forgotten. After an error it is rolled back.
func (conn *Conn) Prepare(xid XID) (readOnly bool, err error) {
	err = conn.change(func() error {
		return conn.unlockUntilServed(func() error {
			tx, err := conn.findBranch(xid)
			if err != nil {
				return err
			}
			if tx.isPrepared() { // asked again after a reconnect, maybe before the sync
				conn.dependOnGatheredBatch()
				return nil
			}
			if err := tx.checkOpen(); err != nil {
				return err
			}
			readOnly = tx.doomed == nil && len(tx.sends)+len(tx.acks) == 0
			if readOnly {
				tx.close()
				return nil
			}
			err = tx.unlockToPrepare(&conn.turns)
			if err == nil || asNotYet(err) != nil {
				return err
			}
			tx.rollback()
			return fmt.Errorf("%w: %w", ErrRolledBack, err)
		})
	})
	return readOnly, err
}

func (tx *Tx) unlockToPrepare(turns *turns) error {
	c := tx.core
	wanted, err := tx.checkCommittable()
	if err != nil {
		return err
	}
	// The record holds the sends in base 64, and the commit, which cannot be refused, writes them again.
	record := load{stored: max(tx.weight, tx.sendBytes())*4/3 + int64(len(tx.acks))*store.EntrySize, entries: 1}
	if err := c.checkStep(record); err != nil {
		return err
	}
	if !c.disk.Fits(record.stored + wanted.stored) {
		return c.disk.errFull()
	}
	if err := c.checkTurnToSend(turns, record.cost()); err != nil {
		return err
	}
	data := tx.unlockToEncode()
	switch {
	case tx.closed:
		return errors.New("it ended while it was being prepared")
	case c.prepared >= c.limits.PreparedTransactions:
		return fmt.Errorf("%w: a broker may have %d prepared transactions", ErrLimit, c.limits.PreparedTransactions)
	}
	c.disk.StageValue(store.Value{Space: preparedSpace, Name: tx.branch.xid.key(), Data: data})
	tx.branch.prepared = true
	c.prepared++
	tx.leaveConnections()
	return nil
}

// sendBytes counts each copy of a message. The copies share a body in memory, but not in a record.
func (tx *Tx) sendBytes() (bytes int64) {
	for _, out := range tx.sends {
		bytes += out.msg.Size()
	}
	return bytes
}

func (tx *Tx) unlockToEncode() (data []byte) {
	b, sends := tx.branch, tx.sends
	record := preparedRecord{
		Format: b.xid.Format, Global: []byte(b.xid.Global), Branch: []byte(b.xid.Branch), User: b.user,
		Resendable: tx.resendable, Keyed: tx.keyed, Acks: storedKeys(tx.acks),
	}
	encode := func() {
		for _, out := range sends {
			record.Sends = append(record.Sends, out.msg.Record())
			record.Fanouts = append(record.Fanouts, out.fanout)
		}
		data = toJSON(&record)
	}
	if tx.sendBytes() < unlockedEncoding {
		encode()
		return data
	}
	tx.parked = true // so that it takes no more work meanwhile
	tx.core.unlocked(encode)
	tx.parked = false
	return data
}

// tryCommitPrepared is never refused, since the prepare was a promise. It passes the store's
// limit, and waits only for its turn, or while it would take the room that acks need.
func (tx *Tx) tryCommitPrepared(conn *Conn, token Token, turns *turns) error {
	c := tx.core
	if tx.closed { // while this commit was parked
		conn.dependOnGatheredBatch()
		conn.receipt(token, fmt.Errorf("%w: XA transaction %s", ErrNoTransaction, tx.branch.xid.key()), true)
		return nil
	}
	wanted := c.measure(tx.sends)
	c.disk.RefreshUsage()
	wait := c.checkTurn(turns, wanted.cost())
	if wanted.stored > 0 && !c.disk.Fits(wanted.stored) || wait != nil && wait.pipeline.IsStalled() {
		return lackOfRoom{error: c.disk.errFull()}
	}
	if wait != nil {
		return wait
	}
	tx.apply(conn, token)
	return nil
}

// restorePrepared brings back a prepared transaction: its sends stay invisible,
// and the messages that it acknowledged are withheld.
func (c *Core) restorePrepared(data []byte, lists map[store.ListID]*backlog) error {
	var record preparedRecord
	if err := json.Unmarshal(data, &record); err != nil {
		return fmt.Errorf("a prepared transaction does not decode: %w", err)
	}
	xid := XID{record.Format, string(record.Global), string(record.Branch)}
	tx := &Tx{core: c, resendable: record.Resendable, keyed: record.Keyed, branch: &branch{xid: xid, user: record.User, prepared: true}}
	for i, payload := range record.Sends {
		m, err := message.Decode(payload, nil)
		if err != nil {
			return err
		}
		out := outgoing{msg: m}
		if i < len(record.Fanouts) {
			out.fanout = record.Fanouts[i]
		}
		tx.sends = append(tx.sends, out)
		tx.charge(m.Weight() + sendMemory)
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
	tx.charge(txMemory + int64(len(tx.resendable))*idMemory + int64(len(tx.keyed))*keyedSendMemory)
	c.branches[xid] = tx
	c.prepared++
	return nil
}
