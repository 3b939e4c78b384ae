package stomp

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/protocol"
	wire "github.com/petrel/petrel/internal/wire/stomp"
)

// maxNameLength bounds the names that a client gives its transactions,
// subscriptions and temporary destinations, which the connection keeps.
const maxNameLength = 4096

func keep(name string) (string, error) {
	if len(name) > maxNameLength {
		return "", fmt.Errorf("%w: the name %.40q... is longer than %d bytes", core.ErrLimit, name, maxNameLength)
	}
	return strings.Clone(name), nil
}

type transaction struct {
	work *core.Tx
	// refused is why one of its frames was left out, if no receipt was asked for that.
	refused string
}

func (c *client) begin(frame *wire.Frame) error {
	if _, ping := frame.Lookup(wire.HeaderPing); ping {
		return nil
	}
	name, err := required(frame, wire.HeaderTransaction)
	if err != nil {
		return err
	}
	if c.transactions[name] != nil {
		return fmt.Errorf("transaction %.100q has already begun", name)
	}
	name, err = keep(name)
	if err != nil {
		return err
	}
	work, err := c.session.Begin()
	if err != nil {
		return err
	}
	if c.transactions == nil {
		c.transactions = map[string]*transaction{}
	}
	c.transactions[name] = &transaction{work: work}
	return nil
}

// transactionOf returns nil for a frame that names none.
func (c *client) transactionOf(frame *wire.Frame) (*core.Tx, error) {
	name, found := frame.Lookup(wire.HeaderTransaction)
	tx := c.transactions[name]
	if !found {
		return nil, nil
	} else if tx == nil {
		return nil, fmt.Errorf("%w: %.100q", core.ErrNoTransaction, name)
	}
	return tx.work, nil
}

// noteRefusal dooms the transaction of a refused frame that the client does not
// wait for. The connection goes on, so its COMMIT may be on the way already.
func (c *client) noteRefusal(frame *wire.Frame, cause error) {
	name, transacted := frame.Lookup(wire.HeaderTransaction)
	_, awaited := frame.Lookup(wire.HeaderReceipt)
	if tx := c.transactions[name]; tx != nil && transacted && !awaited && frame.Command != wire.Begin {
		tx.refused = cmp.Or(tx.refused, protocol.Remark(cause.Error()))
	}
}

func (c *client) endTransaction(frame *wire.Frame) (*core.Tx, error) {
	name, err := required(frame, wire.HeaderTransaction)
	if err != nil {
		return nil, err
	}
	defer delete(c.transactions, name)
	return c.transactionOf(frame)
}

func (c *client) commit(frame *wire.Frame) error {
	if tx := c.transactions[frame.Get(wire.HeaderTransaction)]; tx != nil && tx.refused != "" {
		return cmp.Or(c.abort(frame), fmt.Errorf("%w, because part of it failed: %s", core.ErrRolledBack, tx.refused))
	}
	tx, err := c.endTransaction(frame)
	if err == nil {
		c.session.Commit(tx, tokenOf(frame))
	}
	return err
}

// abort leaves the messages acknowledged in the transaction with their
// subscriptions, and does not send them again, as ActiveMQ does.
func (c *client) abort(frame *wire.Frame) error {
	tx, err := c.endTransaction(frame)
	if err != nil {
		return err
	}
	return c.session.Rollback(tx)
}
