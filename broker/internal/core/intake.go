package core

import (
	"cmp"

	"github.com/petrel/petrel/broker/internal/dedup"
	"github.com/petrel/petrel/broker/store"
)

// intake is the part of a Core that takes clients' requests to the stores.
type intake struct {
	disk, spill *pipeline
	spillGroup  spillGroup
	conns       map[string]*Conn
	clientIDs   map[string]*Conn
	branches    map[XID]*Tx
	prepared    int
	keys        *dedup.Keys
	producers   *dedup.Windows
	scheduler   scheduler
	parked      parking
	faults      Faults
	// sliceCopies counts towards copiesPerLock.
	sliceCopies int
	reached     []*backlog // for reach
	measured    measured
	// fewCopies spares prepare an allocation for each send.
	fewCopies [4]outgoing
}

func (c *Core) startIntake() {
	c.conns, c.clientIDs, c.branches = map[string]*Conn{}, map[string]*Conn{}, map[XID]*Tx{}
	c.disk = c.startPipeline(c.cfg.Store, nil)
	c.spill = c.startPipeline(nil, c.cfg.Spill)
	c.keys = dedup.NewKeys(c.ledger, c.disk.StageValue, c.limits.KeyWindow)
	c.producers = dedup.NewWindows(c.ledger, c.disk.StageValue)
	c.startScheduler()
}

func (c *Core) stopIntake(cause error) {
	for _, conn := range c.conns {
		conn.evict(cause)
	}
	c.scheduler.alarm.cancel()
	c.parked.alarm.cancel()
}

// catchUpIntake does what was put off until the next dispatch.
func (c *Core) catchUpIntake() {
	if c.parked.retry {
		c.retryParked()
	}
}

// storesAreIdle hurries the stores, and reports whether they have done all that was staged.
func (c *Core) storesAreIdle() bool {
	c.disk.Hurry()
	c.spill.Hurry()
	return c.disk.IsIdle() && c.spill.IsIdle()
}

// recoverIntake restores producers' windows and prepared transactions.
func (c *Core) recoverIntake(lists map[store.ListID]*backlog) error {
	s := c.cfg.Store
	keys, err := c.readValues(dedup.KeySpace)
	if err := cmp.Or(err, c.keys.Restore(keys)); err != nil {
		return err
	}
	if err := s.Values(dedup.Space, c.producers.Restore); err != nil {
		return err
	}
	var prepared [][]byte // first, since a store need not allow a scan inside a visit
	err = s.Values(preparedSpace, func(_ string, value []byte) error {
		prepared = append(prepared, value)
		return nil
	})
	if err != nil {
		return err
	}
	for _, data := range prepared {
		if err := c.restorePrepared(data, lists); err != nil {
			return err
		}
	}
	return nil
}
