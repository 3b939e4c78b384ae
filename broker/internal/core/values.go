package core

import (
	"cmp"
	"fmt"

	"github.com/petrel/petrel/broker/store"
)

// SetValues stores an adapter's own state; nil Data deletes. Confirm says when it is durable.
// It also works once the connection has ended. The writer must not call it.
func (conn *Conn) SetValues(values ...store.Value) error {
	c := conn.core
	c.lock()
	defer c.dispatchAndUnlock()
	wanted := loadOfValues(values)
	if err := cmp.Or(checkValues(values), c.checkStep(wanted)); err != nil {
		return err
	}
	return conn.unlockUntilServed(func() error {
		if wait := c.checkTurn(&conn.turns, wanted.cost()); wait != nil {
			return wait
		}
		before := c.disk.Mark()
		for _, v := range values {
			c.disk.StageValue(v)
		}
		conn.noteChange(before)
		return nil
	})
}

func checkValues(values []store.Value) error {
	for _, v := range values {
		if len(v.Name) > store.MaxValueName {
			return fmt.Errorf("%w: a stored name is longer than %d bytes", ErrLimit, store.MaxValueName)
		}
	}
	return nil
}

// Values reads one space of adapters' state, with all that was set before the
// call. The spaces that start with "core" are the Core's own.
func (c *Core) Values(space string, visit func(name string, value []byte) error) error {
	var err error
	c.disk.Locked(func() { err = c.disk.unlockUntilApplied() })
	if err != nil {
		return err
	}
	return c.cfg.Store.Values(space, visit)
}
