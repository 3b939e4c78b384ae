package core

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"iter"
	"strings"
	"unsafe"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
)

const (
	virtualSubscriptionSpace   = "core-virtual"
	virtualSubscriptionVersion = 1
)

// virtualTopics knows which queues each virtual topic feeds, and which it must create.
type virtualTopics struct {
	// queues is by the name of the topic.
	queues listTree[virtualQueue]
	// subscriptions is by their pattern of queues, one for each user. wanted has them by their patterns of topics.
	subscriptions listTree[*virtualSubscription]
	wanted        listTree[*virtualSubscription]
	count         int
	// selectors is what queues remember of their consumers, with a SelectorCache.
	selectors map[*destination][]cachedSelector
	// generation rises whenever a subscription may lack a queue that it had no need of before.
	generation uint64
}

type virtualQueue struct {
	*destination
	selectorAware bool
}

// takes reports whether the queue gets a message of its topic. With no selector
// to go by, present or remembered, it keeps everything for those that are away.
func (q virtualQueue) takes(m *message.Message) bool {
	if !q.selectorAware {
		return true
	}
	cache := q.core.virtualTopics.selectors[q.destination]
	m = q.queue.addressed(m)
	return len(q.queue.readers) == 0 && cache == nil || q.queue.selects(m) || cacheSelects(cache, m)
}

// virtualSubscription is what a consumer of "Consumer.A.VirtualTopic.>" leaves behind:
// each topic that it matches gets a queue for it, whether or not it is there.
type virtualSubscription struct {
	record virtualSubscriptionRecord
	// who is nil from a restart until the user comes back.
	who Identity
	// place is in subscriptions, and topics in wanted.
	place  filed[*virtualSubscription]
	topics []filed[*virtualSubscription]
}

// virtualSubscriptionRecord is the stored form.
type virtualSubscriptionRecord struct {
	Version int             `json:"version"`
	Queues  address.Address `json:"queues"`
	User    []byte          `json:"user,omitempty"`
}

// name is the record's in the store. It is a hash because a pattern and a user together may be too long.
func (r *virtualSubscriptionRecord) name() string {
	sum := sha256.Sum256([]byte(r.Queues.Name + "\x00" + string(r.User)))
	return hex.EncodeToString(sum[:])
}

func (s *virtualSubscription) weight() int64 {
	return int64(unsafe.Sizeof(*s)) + int64(len(s.record.Queues.Name)+len(s.record.User))
}

func (d *destination) joinVirtualTopics() {
	c := d.core
	// Two rules may join one queue to one topic. It gets one copy, which either may ask for.
	aware := map[address.Address]bool{}
	for source := range c.rules.Sources(d.address) {
		others, seen := aware[source.Topic]
		aware[source.Topic] = source.SelectorAware && (others || !seen)
	}
	for topic, selectorAware := range aware {
		d.sources = append(d.sources, c.virtualTopics.queues.add(c.ledger, topic, virtualQueue{d, selectorAware}))
	}
}

func (d *destination) leaveVirtualTopics() {
	v := &d.core.virtualTopics
	if v.selectors[d] != nil {
		d.storeSelectors(nil)
	}
	if d.sources != nil {
		v.queues.remove(d.core.ledger, d.sources...)
		v.generation++
		d.sources = nil
	}
}

// permitSources says why who may not read the virtual topics that feed a queue.
func (c *Core) permitSources(who Identity, queue address.Address) error {
	for source := range c.rules.Sources(queue) {
		if err := permit(who, Read, source.Topic); err != nil {
			return err
		}
	}
	return nil
}

// admitReader says why who may not read a queue. The first reader of a queue that was
// made for an absent user must be allowed its topic too, as if it made the queue itself.
func (d *destination) admitReader(who Identity) error {
	if err := permit(who, Read, d.address); err != nil || !d.queue.extra.Unchecked {
		return err
	}
	if err := d.core.permitSources(who, d.address); err != nil {
		return err
	}
	d.queue.extra.Unchecked = false
	d.queue.saveDescription()
	return nil
}

// uncheckedSources returns, as a composite, the topics that admitReader would ask about.
func (d *destination) uncheckedSources() address.Address {
	if !d.queue.extra.Unchecked || d.sources == nil {
		return address.Address{}
	}
	var names []string
	for _, source := range d.sources {
		names = append(names, source.key.Name)
	}
	return address.Topic(strings.Join(names, ","))
}

// createWantedQueues gives each subscription that matches a virtual topic its queue.
// It keeps to the limits only while the send can still be refused.
func (d *destination) createWantedQueues(refusable bool) error {
	c := d.core
	if d.topic == nil || !d.topic.virtual || d.topic.generation == c.virtualTopics.generation {
		return nil
	}
	return d.createMissingQueues(refusable)
}

// createMissingQueues is apart because its loops allocate, which every send would pay for.
func (d *destination) createMissingQueues(refusable bool) error {
	c := d.core
	for s := range c.virtualTopics.wanted.matching(d.address) {
		for source := range c.rules.Sources(s.record.Queues) {
			queue, ok := source.QueueFor(d.address)
			if !ok || c.destinations[queue] != nil || !s.record.Queues.Matches(queue) {
				continue
			}
			if err := cmp.Or(permit(s.who, Read, queue), c.permitCreate(s.who, queue)); err != nil {
				c.log.Debug("no queue for a wildcard consumer of a virtual topic", "queue", queue.Name, "why", err)
				continue
			}
			if refusable {
				if err := c.makeRoomFor(queue); err != nil {
					return fmt.Errorf("create %q for its wildcard consumer: %w", queue, err)
				}
			}
			c.createWantedQueue(s, queue)
		}
	}
	d.topic.generation = c.virtualTopics.generation
	return nil
}

func (c *Core) createWantedQueue(s *virtualSubscription, queue address.Address) {
	d := c.register(queue, nil, nil)
	// What an absent user may do is unknown after a restart, and may have changed since it left.
	absent := s.who == nil || c.wildcardQueues.consumers.Get(s.record.Queues) == nil
	if c.cfg.Authenticate != nil && absent {
		d.queue.extra.Unchecked = true
		d.queue.saveDescription()
	}
	d.announce()
}

// isVirtualWildcard reports whether a pattern stands for one consumer's queues of several virtual topics.
func (c *Core) isVirtualWildcard(pattern address.Address) bool {
	for range c.rules.Sources(pattern) {
		return pattern.IsWildcard()
	}
	return false
}

func (c *Core) virtualSubscriptionOf(who Identity, pattern address.Address) *virtualSubscription {
	for s := range c.virtualTopics.subscriptions.Get(pattern).All() {
		if string(s.record.User) == nameOf(who) {
			return s
		}
	}
	return nil
}

// checkVirtualSubscriptions refuses a consumer whose wildcards would be one subscription too many.
func (consumer *Consumer) checkVirtualSubscriptions() error {
	c, added := consumer.conn.core, 0
	if !consumer.wildcard || consumer.options.Browse {
		return nil
	}
	for _, part := range consumer.parts {
		if c.isVirtualWildcard(part) && c.virtualSubscriptionOf(consumer.who, part) == nil {
			added++
		}
	}
	if added == 0 {
		return nil
	}
	if c.virtualTopics.count+added > c.limits.DurableSubscriptions {
		return fmt.Errorf("%w: a broker may have %d wildcard subscriptions to virtual topics", ErrLimit, c.limits.DurableSubscriptions)
	}
	return c.makeRoomInRegistry(false)
}

// subscribeVirtual stores a user's wish for the queues of a pattern, if virtual topics feed those.
func (c *Core) subscribeVirtual(who Identity, pattern address.Address) {
	if !c.isVirtualWildcard(pattern) {
		return
	}
	s := c.virtualSubscriptionOf(who, pattern)
	if s == nil {
		s = c.addVirtualSubscription(virtualSubscriptionRecord{virtualSubscriptionVersion, pattern, []byte(nameOf(who))})
		c.disk.StageValue(store.Value{Space: virtualSubscriptionSpace, Name: s.record.name(), Data: toJSON(&s.record)})
	}
	s.who = who
	c.virtualTopics.generation++
}

func (c *Core) addVirtualSubscription(record virtualSubscriptionRecord) *virtualSubscription {
	v, s := &c.virtualTopics, &virtualSubscription{record: record}
	for source := range c.rules.Sources(record.Queues) {
		s.topics = append(s.topics, v.wanted.add(c.ledger, source.Topic, s))
	}
	s.place = v.subscriptions.add(c.ledger, record.Queues, s)
	v.count++
	v.generation++
	c.ledger.Charge(memory.Names, s.weight())
	return s
}

func (c *Core) restoreVirtualSubscription(_ string, data []byte) error {
	var record virtualSubscriptionRecord
	if err := json.Unmarshal(data, &record); err != nil {
		return fmt.Errorf("a wildcard subscription to virtual topics does not decode: %w", err)
	}
	if record.Version != virtualSubscriptionVersion {
		return fmt.Errorf("a wildcard subscription to virtual topics has format version %d, and this release reads %d", record.Version, virtualSubscriptionVersion)
	}
	c.addVirtualSubscription(record)
	return nil
}

// removeVirtualSubscriptions ends every user's subscription with this pattern. Their queues stay.
func (c *Core) removeVirtualSubscriptions(pattern address.Address) {
	v := &c.virtualTopics
	for s := range v.subscriptions.Get(pattern).All() {
		v.subscriptions.remove(c.ledger, s.place)
		v.wanted.remove(c.ledger, s.topics...)
		v.count--
		c.ledger.Release(memory.Names, s.weight())
		c.disk.StageValue(store.Value{Space: virtualSubscriptionSpace, Name: s.record.name()})
	}
	c.changed = true
}

// removeVirtualSubscriptionsUnlocked ends those that a wildcard covers, that who may delete and that have no consumer.
func (c *Core) removeVirtualSubscriptionsUnlocked(work *slicedWork, who Identity, covering address.Address) {
	for pattern := range c.virtualPatterns(covering) {
		if c.err == nil && may(who, Admin, pattern) && c.wildcardQueues.consumers.Get(pattern) == nil {
			c.removeVirtualSubscriptions(pattern)
		}
		work.unlockIfDue(1)
	}
}

// virtualPatterns yields the patterns that have subscriptions and that a wildcard covers.
func (c *Core) virtualPatterns(covering address.Address) iter.Seq[address.Address] {
	return func(yield func(address.Address) bool) {
		for list := range c.virtualTopics.subscriptions.Under(covering) {
			for s := range list.All() {
				if !yield(s.record.Queues) {
					return
				}
				break // the others in the list differ only in their users
			}
		}
	}
}
