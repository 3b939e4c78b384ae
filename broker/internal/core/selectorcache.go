package core

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/internal/selector"
)

const (
	selectorCacheSpace   = "core-selectors"
	selectorCacheVersion = 1
	// A queue whose consumers have had more selectors, or longer ones in all, takes every message.
	maxCachedSelectors     = 100
	maxCachedSelectorBytes = 64 << 10
)

// cachedSelector is one that a consumer of a selector-aware virtual topic's queue has had.
// The zero value selects everything.
type cachedSelector struct {
	text     string
	compiled *selector.Selector
}

func (s cachedSelector) selectsAll() bool { return s.compiled == nil }

// selectorCacheRecord is the stored form, under the queue's name.
type selectorCacheRecord struct {
	Version   int      `json:"version"`
	Selectors []string `json:"selectors"`
}

func cacheSelects(cache []cachedSelector, m *message.Message) bool {
	return slices.ContainsFunc(cache, func(s cachedSelector) bool { return s.compiled.Matches(m) })
}

func cacheWeight(cache []cachedSelector) (weight int64) {
	const slotBytes = 64 // in the slice, with a share of the map
	for _, s := range cache {
		weight += int64(slotBytes + len(s.text) + s.compiled.Weight())
	}
	return weight
}

// attachQueue makes the consumer a reader of a queue.
func (consumer *Consumer) attachQueue(d *destination) {
	if remote := consumer.options.Remote; remote != nil && remote.Excludes(d.address) {
		return
	}
	consumer.attach(d.queue)
	if d.core.cfg.SelectorCache != nil && d.isSelectorAware() {
		d.cacheSelector(cachedSelector{consumer.options.Selector, consumer.selector})
	}
}

func (d *destination) isSelectorAware() bool {
	for source := range d.core.rules.Sources(d.address) {
		if source.SelectorAware {
			return true
		}
	}
	return false
}

func (d *destination) cacheSelector(added cachedSelector) {
	c := d.core
	cache := slices.Clone(c.virtualTopics.selectors[d])
	if slices.ContainsFunc(cache, func(s cachedSelector) bool { return s.compiled.Same(added.compiled) }) {
		return
	}
	if c.cfg.SelectorCache.LatestOnly && !added.selectsAll() {
		cache = slices.DeleteFunc(cache, func(s cachedSelector) bool { return !s.selectsAll() })
	}
	cache = append(cache, added)
	length := 0
	for _, s := range cache {
		length += len(s.text)
	}
	if len(cache) > maxCachedSelectors || length > maxCachedSelectorBytes || !isStorable(added.text) {
		c.log.Warn("a queue has had too many selectors to remember, and now takes every message of its virtual topic", "queue", d.address.Name)
		cache = []cachedSelector{{}}
	}
	d.storeSelectors(cache)
}

// uncacheSelector keeps a passing consumer without a selector from widening, for good,
// a queue that remembers only its latest selector.
func (consumer *Consumer) uncacheSelector() {
	c := consumer.conn.core
	if c.cfg.SelectorCache == nil || !c.cfg.SelectorCache.LatestOnly || consumer.selector != nil || consumer.options.Browse {
		return
	}
	for _, part := range consumer.parts {
		d := c.destinations[part]
		if cache := c.virtualTopics.selectors[d]; len(cache) > 1 {
			d.storeSelectors(slices.DeleteFunc(slices.Clone(cache), cachedSelector.selectsAll))
		}
	}
}

// storeSelectors replaces what a queue remembers, in the store too. Nil forgets it.
func (d *destination) storeSelectors(cache []cachedSelector) {
	d.holdSelectors(cache)
	value, record := store.Value{Space: selectorCacheSpace, Name: d.address.Name}, selectorCacheRecord{Version: selectorCacheVersion}
	for _, s := range cache {
		record.Selectors = append(record.Selectors, s.text)
	}
	if cache != nil {
		value.Data = toJSON(&record)
	}
	d.core.disk.StageValue(value)
}

func (d *destination) holdSelectors(cache []cachedSelector) {
	c, v := d.core, &d.core.virtualTopics
	c.ledger.Release(memory.Filters, cacheWeight(v.selectors[d]))
	c.ledger.Charge(memory.Filters, cacheWeight(cache))
	if v.selectors == nil {
		v.selectors = map[*destination][]cachedSelector{}
	}
	v.selectors[d] = cache
	if cache == nil {
		delete(v.selectors, d)
	}
}

// restoreSelectors deletes a record that the settings no longer keep up to date.
func (c *Core) restoreSelectors(name string, data []byte) error {
	var record selectorCacheRecord
	if err := json.Unmarshal(data, &record); err != nil {
		return fmt.Errorf("the selectors of queue %q do not decode: %w", name, err)
	}
	if record.Version != selectorCacheVersion {
		return fmt.Errorf("the selectors of queue %q have format version %d, and this release reads %d", name, record.Version, selectorCacheVersion)
	}
	d := c.destinations[address.Queue(name)]
	if d == nil || c.cfg.SelectorCache == nil || !d.isSelectorAware() {
		c.disk.StageValue(store.Value{Space: selectorCacheSpace, Name: name})
		return nil
	}
	var cache []cachedSelector
	for _, text := range record.Selectors {
		compiled, err := selector.Compile(text)
		if err != nil {
			return fmt.Errorf("a selector of queue %q: %w", name, err)
		}
		cache = append(cache, cachedSelector{text, compiled})
	}
	d.holdSelectors(cache)
	return nil
}
