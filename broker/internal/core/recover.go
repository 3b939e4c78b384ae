package core

import (
	"encoding/json"
	"fmt"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/internal/selector"
)

const (
	formatSpace = "core"
	// formatVersion covers all that the Core stores: lists, records, jobs and values.
	formatVersion = "1"
)

// recover rebuilds the Core from its store. It reads no backlog, and holds the
// lock throughout, since nobody else can want it yet.
func (c *Core) recover() error {
	s := c.disk.store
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
	lists := map[store.ListID]*backlog{}
	for i := range catalog.Lists {
		list := &catalog.Lists[i]
		if lists[list.ID], err = c.restoreList(list); err != nil {
			return fmt.Errorf("list %d of %q: %w", list.ID, list.Destination, err)
		}
	}
	if err := s.Values(producerSpace, c.producers.restore); err != nil {
		return err
	}
	if err := s.Values(retainedSpace, c.restoreRetained); err != nil {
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

	if !versioned {
		c.disk.stageValue(store.Value{Space: formatSpace, Name: "format", Data: []byte(formatVersion)})
	}
	for _, declared := range c.cfg.Destinations {
		for _, a := range declared.Parts() {
			c.restoreDestination(a).declared = true
		}
	}
	return nil
}

func (c *Core) restoreList(list *store.ListSummary) (*backlog, error) {
	if len(list.Extra) > 0 {
		if err := json.Unmarshal(list.Extra, new(listExtra)); err != nil {
			return nil, err
		}
	}
	a := address.Parse(list.Destination, address.KindQueue)
	switch list.Kind {
	case store.Queue:
		return c.create(a, nil, list).queue, nil
	case store.Subscription:
		filter, err := selector.Compile(list.Selector)
		if err != nil {
			return nil, err
		}
		patterns, err := checkedParts(a)
		if err != nil {
			return nil, err
		}
		for _, topic := range patterns {
			if !topic.IsWildcard() {
				c.restoreDestination(topic)
			}
		}
		sub := c.newSubscription(patterns, filter)
		sub.backlog.restore(list)
		sub.deactivate()
		c.durables[durableKey{list.ClientID, list.Name}] = sub
		return sub.backlog, nil
	case store.Schedule:
		return nil, c.scheduler.restore(list)
	}
	return nil, fmt.Errorf("it is of kind %d, which this release does not know", list.Kind)
}

// restoreDestination ignores the limits: what is stored or configured always opens.
func (c *Core) restoreDestination(a address.Address) *destination {
	if d := c.destinations[a]; d != nil {
		return d
	}
	return c.create(a, nil, nil)
}
