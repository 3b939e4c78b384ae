package route

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/internal/selector"
)

// Rules is the operator's policies, forwards and virtual topics. It never changes after Compile.
type Rules struct {
	policies Tree[policy.Destination]
	fallback policy.Destination
	forwards Tree[Forward]
	// virtuals holds the virtual topics by the pattern of their topics, and
	// virtualsByPrefix by the pattern that their queues start with.
	virtuals, virtualsByPrefix Tree[[]*Virtual]
}

// Forward passes what is sent to one destination on to others.
type Forward struct {
	// KeepCopy and KeepUnmatched are as in [policy.Forward].
	KeepCopy, KeepUnmatched bool
	targets                 Index[*target]
}

// target is one destination of a Forward. The settings may name it twice, with two selectors.
type target struct {
	address address.Address
	filter  *selector.Selector
	order   int
}

// Virtual is one rule that copies what is sent to some topics into queues named after them.
type Virtual struct {
	// SelectorAware is as in [policy.VirtualTopic].
	SelectorAware bool

	local    bool
	topics   address.Address
	segments int // in the prefix of a queue's name
	postfix  string
}

// Compile builds the rules. It calls members to split a forward's target, and to refuse a bad one.
func Compile(settings policy.Messaging, members func(address.Address) ([]address.Address, error)) (*Rules, error) {
	r := new(Rules)
	for _, p := range settings.Policies {
		if p.Match.IsZero() {
			r.fallback = p
			continue
		}
		for _, part := range p.Match.Parts() {
			if part.Kind.String() == "" {
				return nil, fmt.Errorf("policy for %q: it names neither queues nor topics", part.Name)
			}
			r.policies.Put(part, &p)
		}
	}
	virtuals := slices.Clone(settings.VirtualTopics)
	if !settings.NoStandardVirtualTopic {
		virtuals = append(virtuals, policy.VirtualTopic{Name: "VirtualTopic.>"})
	}
	for _, v := range virtuals {
		if err := r.addVirtual(v); err != nil {
			return nil, err
		}
	}
	for _, m := range settings.Mirrors {
		parts, err := members(address.Topic(m.Prefix + "queue" + m.Postfix))
		if err != nil || len(parts) > 1 {
			return nil, fmt.Errorf("mirror: %q, a queue's name and %q do not make the name of one topic", m.Prefix, m.Postfix)
		}
	}
	for _, f := range settings.Forwards {
		if err := r.addForward(f, members); err != nil {
			return nil, err
		}
	}
	return r, nil
}

func (r *Rules) addVirtual(v policy.VirtualTopic) error {
	prefix, ok := strings.CutSuffix(cmp.Or(v.Prefix, "Consumer.*."), ".")
	if !ok {
		return fmt.Errorf("virtual topic %q: its prefix %q must end with a dot", v.Name, v.Prefix)
	}
	compiled := &Virtual{
		SelectorAware: v.SelectorAware, local: v.Local, topics: address.Topic(cmp.Or(v.Name, anyRest)),
		segments: strings.Count(prefix, ".") + 1, postfix: v.Postfix,
	}
	appendAt(&r.virtuals, compiled.topics, compiled)
	appendAt(&r.virtualsByPrefix, address.Queue(prefix+"."+anyRest), compiled)
	return nil
}

func appendAt(tree *Tree[[]*Virtual], key address.Address, v *Virtual) {
	if list := tree.Get(key); list != nil {
		*list = append(*list, v)
	} else {
		tree.Put(key, &[]*Virtual{v})
	}
}

func (r *Rules) addForward(f policy.Forward, members func(address.Address) ([]address.Address, error)) error {
	if f.From.Kind.String() == "" {
		return fmt.Errorf("forward from %q: it names neither a queue nor a topic", f.From.Name)
	}
	if len(f.To) == 0 && !f.KeepCopy && !f.KeepUnmatched {
		return fmt.Errorf("%q forwards to nowhere, so its messages would be lost", f.From)
	}
	compiled, order := &Forward{KeepCopy: f.KeepCopy, KeepUnmatched: f.KeepUnmatched}, 0
	for _, to := range f.To {
		filter, err := selector.Compile(to.Selector)
		if err != nil {
			return fmt.Errorf("forward from %q to %q: %w", f.From, to.Address, err)
		}
		parts, err := members(to.Address)
		if err != nil {
			return fmt.Errorf("forward from %q: %w", f.From, err)
		}
		for _, part := range parts {
			compiled.targets.Add(&target{part, filter, order}, filter)
			order++
		}
	}
	if r.forwards.Get(f.From) == nil { // the first of equals applies
		r.forwards.Put(f.From, compiled)
	}
	return nil
}

// Policy returns what [policy.For] would. Destinations share the result, and must not change it.
func (r *Rules) Policy(a address.Address) *policy.Destination {
	for narrowest := range r.policies.Matching(a) {
		return narrowest
	}
	return &r.fallback
}

// Forward returns the narrowest forward from a destination, or nil.
func (r *Rules) Forward(a address.Address) *Forward {
	for narrowest := range r.forwards.Matching(a) {
		return narrowest
	}
	return nil
}

// Targets returns the destinations that select a message, once each, in the order of the settings.
func (f *Forward) Targets(message Message) []address.Address {
	selecting := slices.DeleteFunc(f.targets.AppendCandidates(nil, message), func(t *target) bool { return !t.filter.Matches(message) })
	slices.SortFunc(selecting, func(a, b *target) int { return cmp.Compare(a.order, b.order) })
	addresses, seen := make([]address.Address, 0, len(selecting)), map[address.Address]bool{}
	for _, t := range selecting {
		if !seen[t.address] {
			seen[t.address] = true
			addresses = append(addresses, t.address)
		}
	}
	return addresses
}

// IsVirtual reports whether a rule copies a topic's messages into queues.
func (r *Rules) IsVirtual(topic address.Address) bool {
	for range r.virtuals.Matching(topic) {
		return true
	}
	return false
}

// TakesForwarded reports whether a virtual topic's queue gets the messages that other brokers forward to the topic.
func (r *Rules) TakesForwarded(queue address.Address) bool {
	for source := range r.Sources(queue) {
		if !source.local {
			return true
		}
	}
	return false
}

// Source is how a virtual topic feeds a queue, or the queues that a pattern stands for.
type Source struct {
	*Virtual
	// Topic is the part of the queue's name that names the topic. It is a pattern if that part is.
	Topic  address.Address
	prefix string
}

// Sources yields the virtual topics that feed a queue. For a pattern with a prefix
// that names one consumer, such as "Consumer.A.VirtualTopic.>", it yields patterns of topics.
func (r *Rules) Sources(queue address.Address) iter.Seq[Source] {
	return func(yield func(Source) bool) {
		for virtuals := range r.virtualsByPrefix.Matching(queue) {
			for _, v := range *virtuals {
				if source, ok := v.split(queue); ok && !yield(source) {
					return
				}
			}
		}
	}
}

func (v *Virtual) split(queue address.Address) (Source, bool) {
	segments := strings.SplitN(queue.Name, ".", v.segments+1)
	if len(segments) <= v.segments {
		return Source{}, false
	}
	rest := segments[v.segments]
	prefix := queue.Name[:len(queue.Name)-len(rest)-1]
	name, ok := strings.CutSuffix(rest, v.postfix)
	topic := address.Topic(name)
	return Source{v, topic, prefix}, ok && v.topics.Overlaps(topic) && !address.Queue(prefix).IsWildcard()
}

// QueueFor returns the queue that one of the source's topics feeds, if the rule covers that topic.
func (s Source) QueueFor(topic address.Address) (queue address.Address, ok bool) {
	return address.Queue(s.prefix + "." + topic.Name + s.postfix), s.topics.Matches(topic)
}
