package openwire

import (
	"errors"
	"fmt"

	"github.com/petrel/petrel/broker/internal/core"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

// The votes of javax.transaction.xa.XAResource.
const (
	xaOK       = 0
	xaReadOnly = 3
)

// errReplayed marks work that a prepared transaction holds already.
var errReplayed = errors.New("the transaction is prepared")

// transaction finds the transaction that a send or an ack names, if it names one.
func (c *connection) transaction(id wire.TransactionID) (*core.Tx, error) {
	switch id.Kind {
	case wire.CodeLocalTransactionID:
		if tx := c.local[id.Value]; tx != nil && id.ConnectionID == c.id {
			return tx, nil
		}
		return nil, fmt.Errorf("%w: TX:%s:%d has not been started", core.ErrNoTransaction, id.ConnectionID, id.Value)
	case wire.CodeXATransactionID:
		if _, replayed := c.replayed[toXID(id)]; replayed {
			return nil, errReplayed
		}
		return c.core.FindXA(toXID(id))
	}
	return nil, nil
}

func (c *connection) transact(info *wire.TransactionInfo) {
	switch {
	case c.id == "":
		c.answer(info, errNoLogin)
	case info.Type == wire.TxRecover:
		prepared := []wire.DataStructure{}
		for _, xid := range c.core.Prepared() {
			prepared = append(prepared, fromXID(xid))
		}
		c.respond(info, &wire.DataArrayResponse{CorrelationID: info.CommandID, Data: prepared})
	case info.Type == wire.TxEnd:
		c.answer(info, nil)
	case info.TransactionID.Kind == wire.CodeXATransactionID:
		c.stepXA(info, toXID(info.TransactionID))
	case info.TransactionID.Kind == wire.CodeLocalTransactionID:
		c.stepLocal(info, info.TransactionID)
	default:
		c.answer(info, fmt.Errorf("%w: the TransactionInfo names no transaction", errState))
	}
}

func (c *connection) stepLocal(info *wire.TransactionInfo, id wire.TransactionID) {
	tx, err := c.transaction(id)
	switch {
	case info.Type == wire.TxBegin && err != nil:
		err = c.begin(id)
	case info.Type == wire.TxBegin || err != nil:
	case info.Type == wire.TxCommitOnePhase:
		delete(c.local, id.Value)
		c.core.Commit(tx, requestOf(info).token())
		return
	case info.Type == wire.TxRollback:
		delete(c.local, id.Value)
		err = c.core.Rollback(tx)
	default:
		err = fmt.Errorf("%w: a local transaction can only commit in one phase or roll back", core.ErrTransactionState)
	}
	c.answer(info, err)
}

func (c *connection) begin(id wire.TransactionID) error {
	if id.ConnectionID != c.id {
		return notRegistered("connection", id.ConnectionID)
	}
	tx, err := c.core.Begin()
	if err != nil {
		return err
	}
	if c.local == nil {
		c.local = map[int64]*core.Tx{}
	}
	c.local[id.Value] = tx
	return nil
}

func (c *connection) stepXA(info *wire.TransactionInfo, xid core.XID) {
	delete(c.replayed, xid)
	switch info.Type {
	case wire.TxBegin:
		c.answer(info, c.beginXA(xid))
	case wire.TxPrepare:
		readOnly, err := c.core.Prepare(xid)
		switch {
		case err != nil:
			c.answer(info, err)
		case readOnly:
			c.respond(info, &wire.IntegerResponse{CorrelationID: info.CommandID, Result: xaReadOnly})
		default:
			c.respond(info, &wire.IntegerResponse{CorrelationID: info.CommandID, Result: xaOK})
		}
	case wire.TxCommitOnePhase, wire.TxCommitTwoPhase:
		c.core.CommitXA(xid, info.Type == wire.TxCommitOnePhase, requestOf(info).token())
	case wire.TxRollback, wire.TxForget:
		c.answer(info, c.core.RollbackXA(xid))
	default:
		c.answer(info, fmt.Errorf("%w: %d is not a step", core.ErrTransactionState, info.Type))
	}
}

func (c *connection) beginXA(xid core.XID) error {
	_, err := c.core.BeginXA(xid)
	if !c.reconnected || !errors.Is(err, core.ErrTransactionState) {
		return err
	}
	// Java replays every transaction whose outcome it has not heard, prepared or not.
	if c.replayed == nil {
		c.replayed = map[core.XID]struct{}{}
	}
	c.replayed[xid] = struct{}{}
	return nil
}

// respond is answer with a response that carries a result.
func (c *connection) respond(cmd, response wire.Command) {
	if cmd.Head().ResponseRequired {
		c.core.Confirm(core.Token{N: uint64(requestOf(cmd)), Ref: response})
	}
}

func toXID(id wire.TransactionID) core.XID {
	return core.XID{Format: id.FormatID, Global: id.GlobalTransactionID, Branch: id.BranchQualifier}
}

func fromXID(xid core.XID) wire.TransactionID {
	return wire.TransactionID{Kind: wire.CodeXATransactionID, FormatID: xid.Format, GlobalTransactionID: xid.Global, BranchQualifier: xid.Branch}
}
