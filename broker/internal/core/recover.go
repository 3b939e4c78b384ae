package core

import (
	"fmt"

	"github.com/petrel/petrel/broker/store"
)

const (
	formatSpace = "core"
	// formatVersion covers all that the Core stores: lists, records, jobs and values.
	formatVersion = "1"
)

// recover rebuilds the Core from its store. It reads no backlog, and holds the
// lock throughout, since nobody else can want it yet.
func (c *Core) recover() error {
	s := c.cfg.Store
	versioned := false
	err := s.Values(formatSpace, func(name string, value []byte) error {
		if name != "format" {
			return nil
		}
		if versioned = true; string(value) != formatVersion {
			return fmt.Errorf("its messages have format version %q, and this release reads version %s", value, formatVersion)
		}
		return nil
	})
	if err != nil {
		return err
	}
	catalog, err := s.Catalog()
	if err != nil {
		return err
	}
	c.lastSeq, c.lastList = catalog.LastSeq, catalog.LastList
	lists, err := c.recoverRegistry(catalog)
	if err != nil {
		return err
	}
	if err := c.recoverIntake(lists); err != nil {
		return err
	}
	if !versioned {
		c.disk.stageValue(store.Value{Space: formatSpace, Name: "format", Data: []byte(formatVersion)})
	}
	return nil
}
