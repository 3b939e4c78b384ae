package core

import (
	"encoding/json"
	"fmt"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/internal/selector"
)

// registry is the part of a Core that knows what exists, by name.
type registry struct {
	routing      routing
	destinations map[address.Address]*destination
	temporary    map[address.Address]*destination
	// The subscriptions and queue consumers that future destinations may match.
	wildcardSubs      []*subscription
	wildcardConsumers []*Consumer
	durables          map[durableKey]*subscription
	// retained is the memory of retained messages, without topics' history.
	retained int64
	// matched is the memory that joins wildcards to the destinations they match.
	matched int64
	// outgrown says that a new destination has taken matched past its limit.
	outgrown bool
}

func (c *Core) startRegistry() (err error) {
	c.destinations, c.temporary = map[address.Address]*destination{}, map[address.Address]*destination{}
	c.durables = map[durableKey]*subscription{}
	c.routing, err = compileRouting(c.cfg.Messaging)
	return err
}

func (c *Core) stopRegistry() {
	for _, d := range c.destinations {
		d.stopTimers()
	}
	for _, sub := range c.durables {
		sub.backlog.stopTimers()
		sub.offline.cancel()
	}
}

// catchUpRegistry does what was put off until the next dispatch.
func (c *Core) catchUpRegistry() {
	if c.outgrown {
		c.shedWildcards()
	}
}

// recoverRegistry restores the stored lists, and returns their backlogs.
func (c *Core) recoverRegistry(catalog store.Catalog) (map[store.ListID]*backlog, error) {
	lists := map[store.ListID]*backlog{}
	for i := range catalog.Lists {
		list := &catalog.Lists[i]
		b, err := c.restoreList(list)
		if err != nil {
			return nil, fmt.Errorf("list %d of %q: %w", list.ID, list.Destination, err)
		}
		lists[list.ID] = b
	}
	if err := c.cfg.Store.Values(retainedSpace, c.restoreRetained); err != nil {
		return nil, err
	}
	for _, declared := range c.cfg.Destinations {
		for _, a := range declared.Parts() {
			c.restoreDestination(a).declared = true
		}
	}
	return lists, nil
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

// Check reports what New would refuse in the settings.
func Check(settings policy.Messaging) error {
	_, err := compileRouting(settings)
	return err
}
