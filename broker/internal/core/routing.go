package core

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/internal/selector"
)

// outgoing is a message bound for one destination, or for the schedule if it has a job.
type outgoing struct {
	msg         *message.Message
	destination *destination
}

// routing is the rules that turn one send into several copies.
type routing struct {
	forwards []forward
	virtuals []virtualTopic
	// virtualQueues is the queues that some virtual topic feeds, by that topic.
	virtualQueues map[address.Address][]virtualQueue
	// generation rises when the wildcard consumers change.
	generation     uint64
	nextTopicSweep int64
}

type forward struct {
	from                    address.Address
	to                      []address.Address
	filters                 []*selector.Selector
	keepCopy, keepUnmatched bool
}

type virtualTopic struct {
	topics        address.Address
	prefix        address.Address // a pattern for the leading segments of a queue's name
	segments      int
	postfix       string
	selectorAware bool
}

type virtualQueue struct {
	*destination
	selectorAware bool
}

func compileRouting(settings policy.Messaging) (routing, error) {
	r := routing{virtualQueues: map[address.Address][]virtualQueue{}, generation: 1}
	virtuals := slices.Clone(settings.VirtualTopics)
	if !settings.NoStandardVirtualTopic {
		virtuals = append(virtuals, policy.VirtualTopic{Name: "VirtualTopic.>"})
	}
	for _, v := range virtuals {
		prefix, ok := strings.CutSuffix(cmp.Or(v.Prefix, "Consumer.*."), ".")
		if !ok {
			return r, fmt.Errorf("virtual topic %q: its prefix %q must end with a dot", v.Name, v.Prefix)
		}
		r.virtuals = append(r.virtuals, virtualTopic{
			topics: address.Topic(cmp.Or(v.Name, ">")), prefix: address.Queue(prefix),
			segments: strings.Count(prefix, ".") + 1, postfix: v.Postfix, selectorAware: v.SelectorAware,
		})
	}
	for _, f := range settings.Forwards {
		compiled := forward{from: f.From, keepCopy: f.KeepCopy, keepUnmatched: f.KeepUnmatched}
		if len(f.To) == 0 && !f.KeepCopy && !f.KeepUnmatched {
			return r, fmt.Errorf("%q forwards to nowhere, so its messages would be lost", f.From)
		}
		for _, target := range f.To {
			filter, err := selector.Compile(target.Selector)
			if err != nil {
				return r, fmt.Errorf("forward from %q to %q: %w", f.From, target.Address, err)
			}
			parts, err := concreteParts(target.Address)
			if err != nil {
				return r, fmt.Errorf("forward from %q: %w", f.From, err)
			}
			for _, part := range parts {
				compiled.to, compiled.filters = append(compiled.to, part), append(compiled.filters, filter)
			}
		}
		r.forwards = append(r.forwards, compiled)
	}
	for _, a := range settings.Destinations {
		if _, err := concreteParts(a); err != nil {
			return r, fmt.Errorf("start-up destination: %w", err)
		}
	}
	for _, p := range settings.Policies {
		if shared := p.DeadLetter.Shared; !shared.IsZero() {
			if parts, err := concreteParts(shared); err != nil || len(parts) > 1 {
				return r, fmt.Errorf("policy for %q: dead letters need one queue or topic, not %q", p.Match, shared)
			}
		}
	}
	return r, nil
}

func concreteParts(a address.Address) ([]address.Address, error) {
	parts, err := checkedParts(a)
	if err == nil && slices.ContainsFunc(parts, func(p address.Address) bool { return p.IsWildcard() || p.IsTemporary() }) {
		err = fmt.Errorf("%w: %q must be neither a wildcard nor temporary", ErrDestination, a)
	}
	return parts, err
}

func (r *routing) forwardFor(a address.Address) *forward {
	var chosen *forward
	for i := range r.forwards {
		if f := &r.forwards[i]; f.from.Matches(a) && (chosen == nil || f.from.Narrower(chosen.from)) {
			chosen = f
		}
	}
	return chosen
}

func (r *routing) onlyForwards(a address.Address) bool {
	f := r.forwardFor(a)
	return f != nil && !f.keepCopy
}

func (r *routing) isVirtual(a address.Address) bool {
	return !isAdvisory(a) && slices.ContainsFunc(r.virtuals, func(v virtualTopic) bool { return v.topics.Matches(a) })
}

func (r *routing) isPlain(a address.Address) bool { return r.forwardFor(a) == nil && !r.isVirtual(a) }

// split takes a queue's name, or a pattern, apart into its prefix and the topic's part.
func (v *virtualTopic) split(queue address.Address) (prefix string, topic address.Address, ok bool) {
	segments := strings.SplitN(queue.Name, ".", v.segments+1)
	if queue.Kind != address.KindQueue || len(segments) <= v.segments {
		return "", topic, false
	}
	rest := segments[v.segments]
	prefix = queue.Name[:len(queue.Name)-len(rest)-1]
	rest, ok = strings.CutSuffix(rest, v.postfix)
	return prefix, address.Topic(rest), ok && v.prefix.Matches(address.Queue(prefix))
}

// sourcesOf returns the virtual topics that feed a queue.
func (r *routing) sourcesOf(queue address.Address) []address.Address {
	var topics []address.Address
	for _, v := range r.virtuals {
		if _, topic, ok := v.split(queue); ok && v.topics.Matches(topic) {
			topics = append(topics, topic)
		}
	}
	return topics
}

// noteQueue keeps virtualQueues true when a queue comes or goes.
func (r *routing) noteQueue(d *destination) {
	for _, v := range r.virtuals {
		_, topic, ok := v.split(d.address)
		if !ok || !v.topics.Matches(topic) {
			continue
		}
		queues := slices.DeleteFunc(r.virtualQueues[topic], func(q virtualQueue) bool { return q.destination == d })
		if d.removed {
			r.generation++
		} else {
			queues = append(queues, virtualQueue{d, v.selectorAware})
		}
		if r.virtualQueues[topic] = queues; len(queues) == 0 {
			delete(r.virtualQueues, topic)
		}
	}
}

// resolve appends a copy of m for each destination that it should reach, and
// creates those that are missing.
func (c *Core) resolve(who Identity, m *message.Message, copies []outgoing) ([]outgoing, error) {
	if d := c.destinations[m.Destination]; d != nil && d.plain {
		return append(copies, outgoing{m, d}), permit(who, Write, d.address)
	}
	parts, err := checkedParts(m.Destination)
	if err != nil {
		return nil, err
	}
	for _, part := range parts {
		if err := permit(who, Write, part); err != nil {
			return nil, err
		}
	}
	for _, part := range parts {
		copied := m
		if part != m.Destination {
			copied = m.Redirected(part)
		}
		if copies, err = c.follow(who, copied, copies, nil); err != nil {
			return nil, err
		}
	}
	return copies, nil
}

// follow applies forwards and virtual topics. Those are the operator's own
// rules, so the sender needs permission only where they start.
func (c *Core) follow(who Identity, m *message.Message, copies []outgoing, path []address.Address) ([]outgoing, error) {
	if f := c.routing.forwardFor(m.Destination); f != nil && !slices.Contains(path, m.Destination) {
		before := len(copies)
		for i, target := range f.to {
			if !f.filters[i].Matches(m) {
				continue
			}
			var err error
			if copies, err = c.follow(nil, m.Redirected(target), copies, append(path, m.Destination)); err != nil {
				return nil, err
			}
		}
		if unmatched := len(copies) == before; !f.keepCopy && (!unmatched || !f.keepUnmatched) {
			if unmatched {
				c.totals.Dropped++
			}
			return copies, nil
		}
	}
	d, err := c.ensure(who, m.Destination)
	if err != nil {
		return nil, err
	}
	copies = append(copies, outgoing{m, d})
	if d.plain || !c.routing.isVirtual(d.address) {
		return copies, nil
	}
	c.createWantedQueues(d)
	for _, q := range c.routing.virtualQueues[d.address] {
		copied := m.Redirected(q.address)
		if !q.selectorAware || q.queue.selects(copied) {
			copies = append(copies, outgoing{copied, q.destination})
		}
	}
	return copies, nil
}

// createWantedQueues gives a consumer of "Consumer.A.VirtualTopic.>" its queue for this topic.
func (c *Core) createWantedQueues(topic *destination) {
	if topic.generation == c.routing.generation {
		return
	}
	topic.generation = c.routing.generation
	for _, consumer := range c.wildcardConsumers {
		for _, pattern := range consumer.parts {
			for _, v := range c.routing.virtuals {
				prefix, wanted, ok := v.split(pattern)
				queue := address.Queue(prefix + "." + topic.address.Name + v.postfix)
				if !ok || !wanted.Matches(topic.address) || !v.topics.Matches(topic.address) || !consumer.wants(queue) {
					continue
				}
				if _, err := c.ensure(consumer.conn.who, queue); err != nil {
					c.log.Debug("no queue for a wildcard consumer of a virtual topic", "queue", queue.Name, "why", err)
				}
			}
		}
	}
}
