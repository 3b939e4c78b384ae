package core

import (
	"fmt"

	"github.com/petrel/petrel/broker/store"
)

const (
	formatSpace = "core"
	// formatVersion covers all that the Core stores: lists, records, jobs and values.
	// Version 2 only adds to 1: retries, marks, keys, groups, and messages that several queues share.
	formatVersion = "2"
)

// recover rebuilds the Core from its store. It reads no backlog's messages but those
// of prepared transactions, and holds the lock throughout, since nobody else can want it yet.
func (c *Core) recover() error {
	formats, err := c.readValues(formatSpace)
	if err != nil {
		return err
	}
	var version string
	for _, value := range formats {
		if value.Name == "format" {
			version = string(value.Data)
		}
	}
	if version != "" && version != "1" && version != formatVersion {
		return fmt.Errorf("its messages have format version %q, and this release reads versions 1 to %s", version, formatVersion)
	}
	catalog, err := c.cfg.Store.Catalog()
	if err != nil {
		return err
	}
	if version != formatVersion {
		c.disk.StageValue(store.Value{Space: formatSpace, Name: "format", Data: []byte(formatVersion)})
	}
	c.lastSeq, c.lastList = catalog.LastSeq, catalog.LastList
	lists, err := c.recoverRegistry(catalog)
	if err != nil {
		return err
	}
	for _, next := range []func(map[store.ListID]*backlog) error{c.recoverMarks, c.recoverRetries, c.recoverStrictGroups, c.recoverIntake} {
		if err := next(lists); err != nil {
			return err
		}
	}
	return c.recoverExpired()
}

// readValues returns a whole space, since a store need not allow a scan inside a visit.
func (c *Core) readValues(space string) (values []store.Value, err error) {
	err = c.cfg.Store.Values(space, func(name string, data []byte) error {
		values = append(values, store.Value{Space: space, Name: name, Data: data})
		return nil
	})
	return values, err
}

// storedLane returns the recovered lane that a key belongs to, or nil if that has no messages.
func storedLane(lists map[store.ListID]*backlog, key store.Key) *lane {
	if b := lists[key.List]; b != nil {
		for _, l := range b.lanes {
			if l.band == key.Band {
				return l
			}
		}
	}
	return nil
}
