package core

import (
	"encoding/json"
	"fmt"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/route"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/internal/selector"
)

// registry is the part of a Core that knows what exists, by name.
type registry struct {
	rules *route.Rules
	// destinations finds one by its name, and names finds them by a wildcard.
	destinations map[address.Address]*destination
	names        nameTree[destination]
	// unusedTopics is those that may be removed to make room, the longest unused first.
	unusedTopics route.List[*destination]
	durables     map[durableKey]*subscription
	// wildcardTopics is the subscribers of each wildcard. They are found at each publish.
	wildcardTopics nameTree[audience]
	search         search

	wildcardQueues wildcardQueues
	virtualTopics  virtualTopics
	retention      retention
}

// minRegistryLimit lets a broker with a very small memory limit still have destinations.
const minRegistryLimit = 16 << 20

func (c *Core) startRegistry() (err error) {
	c.destinations, c.durables = map[address.Address]*destination{}, map[durableKey]*subscription{}
	c.rules, err = compileRules(c.cfg.Messaging)
	return err
}

func compileRules(settings policy.Messaging) (*route.Rules, error) {
	for _, a := range settings.Destinations {
		if _, err := concreteParts(a); err != nil {
			return nil, fmt.Errorf("start-up destination: %w", err)
		}
	}
	for _, p := range settings.Policies {
		if shared := p.DeadLetter.Shared; !shared.IsZero() {
			if parts, err := concreteParts(shared); err != nil || len(parts) > 1 {
				return nil, fmt.Errorf("policy for %q: dead letters need one queue or topic, not %q", p.Match, shared)
			}
		}
	}
	return route.Compile(settings, concreteParts)
}

// makeRoomInRegistry removes unused topics until the registry has room for one more
// subscription, or with forDestination one more destination, or says why it has none.
func (c *Core) makeRoomInRegistry(forDestination bool) error {
	limit := max(c.limits.Memory, minRegistryLimit)
	tooMany := func() bool { return forDestination && len(c.destinations) >= c.limits.Destinations }
	tooLarge := func() bool { return c.ledger.Of(memory.Names)+c.ledger.Of(memory.Filters) >= limit }
	for d := range c.unusedTopics.All() {
		if !tooMany() && !tooLarge() {
			break
		}
		c.removeDestination(d)
	}
	switch {
	case tooMany():
		return fmt.Errorf("%w: a broker may have %d destinations", ErrLimit, c.limits.Destinations)
	case tooLarge():
		return fmt.Errorf("%w: destinations and subscriptions fill the memory limit of %d bytes", ErrLimit, limit)
	}
	return nil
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
	if c.wildcardQueues.outgrown {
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
	if err := c.cfg.Store.Values(virtualSubscriptionSpace, c.restoreVirtualSubscription); err != nil {
		return nil, err
	}
	if err := c.cfg.Store.Values(selectorCacheSpace, c.restoreSelectors); err != nil {
		return nil, err
	}
	for _, declared := range c.cfg.Destinations {
		for _, a := range declared.Parts() {
			d := c.restoreDestination(a)
			d.declared = true
			d.reviewUse()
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
		sub := c.newSubscription(patterns, filter)
		sub.backlog.restore(list)
		sub.registerDurable()
		sub.watchOffline()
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
	_, err := compileRules(settings)
	return err
}
