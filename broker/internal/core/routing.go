package core

import (
	"cmp"
	"maps"
	"slices"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/internal/wire/primitive"
)

// outgoing is one message to store and where it goes. If the message has a job, it goes to the schedule.
type outgoing struct {
	msg *message.Message
	// destination is the message's own, or the first of Queues. It may be nil, or removed since.
	destination *destination
	placement   *Placement
	fanout
}

// fanout says where a message goes if not to its own destination alone. Prepared transactions store it.
type fanout struct {
	// Queues get the message instead.
	Queues []address.Address `json:"queues,omitempty"`
	// Virtual says that the queues of its virtual topic get it as well.
	Virtual bool `json:"virtual,omitempty"`
	// Nowhere says that no target of its forward selects it.
	Nowhere bool `json:"nowhere,omitempty"`
}

// routed is a message as package route sees it.
type routed struct{ *message.Message }

func (m routed) PropertyNames() []string {
	properties, _ := primitive.DecodeMap(m.Properties) // Send has checked that they decode
	return slices.Sorted(maps.Keys(properties))
}

func (d *destination) outgoing(m *message.Message) outgoing {
	return outgoing{msg: m, destination: d, fanout: fanout{Virtual: d.topic != nil && d.topic.virtual}}
}

func (d *destination) appendOutgoing(copies []outgoing, m *message.Message) ([]outgoing, error) {
	if err := d.createWantedQueues(true); err != nil {
		return nil, err
	}
	return d.appendMirrors(append(copies, d.outgoing(m)), m)
}

// appendMirrors adds the copies that the topics which mirror a queue get. Mirrors are
// the operator's own rules, so the sender needs no permission on those topics.
func (d *destination) appendMirrors(copies []outgoing, m *message.Message) ([]outgoing, error) {
	c := d.core
	for _, mirror := range c.cfg.Mirrors {
		if d.queue == nil || d.owner != nil && !mirror.Temporary {
			continue
		}
		name := address.Topic(mirror.Prefix + d.address.Name + mirror.Postfix)
		if _, err := checkedParts(name); err != nil {
			return nil, err
		}
		topic, err := c.ensure(nil, name)
		if err != nil {
			return nil, err
		}
		copies, err = topic.appendOutgoing(copies, d.addressed(m).Redirected(name))
		if err != nil {
			return nil, err
		}
	}
	return copies, nil
}

// resolve appends to copies what must be stored for m to reach its destinations,
// and creates those that are missing. After an error it returns no copies.
func (c *Core) resolve(who Identity, m *message.Message, copies []outgoing) ([]outgoing, error) {
	if d := c.destinations[m.Destination]; d != nil && !d.forwards {
		if err := permit(who, Write, d.address); err != nil {
			return nil, err
		}
		return d.appendOutgoing(copies, m)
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
	before := len(copies)
	if parts[0] == m.Destination {
		copies, err = c.follow(who, m, copies, nil)
	} else {
		copies, err = c.split(who, m, parts, copies, nil)
	}
	if err == nil && len(copies) == before {
		copies = append(copies, outgoing{msg: m, fanout: fanout{Nowhere: true}})
	}
	return copies, err
}

// split sends m to several distinct destinations. The plain queues among them share one stored message.
func (c *Core) split(who Identity, m *message.Message, targets []address.Address, copies []outgoing, path []address.Address) ([]outgoing, error) {
	shared := outgoing{msg: m}
	for _, target := range targets {
		// A queue takes a message that bears its own name for one that was sent straight to it.
		if !target.IsQueue() || target == m.Destination || c.rules.Forward(target) != nil {
			var err error
			copies, err = c.follow(who, m.Redirected(target), copies, path)
			if err != nil {
				return nil, err
			}
			continue
		}
		d, err := c.ensure(who, target)
		if err != nil {
			return nil, err
		}
		copies, err = d.appendMirrors(copies, m)
		if err != nil {
			return nil, err
		}
		shared.destination, shared.Queues = cmp.Or(shared.destination, d), append(shared.Queues, target)
	}
	if shared.Queues != nil {
		copies = append(copies, shared)
	}
	return copies, nil
}

// follow applies the forward from a message's destination, unless path shows that it has been there.
// Forwards are the operator's own rules, so the sender needs permission only where they start.
func (c *Core) follow(who Identity, m *message.Message, copies []outgoing, path []address.Address) ([]outgoing, error) {
	if f := c.rules.Forward(m.Destination); f != nil && !slices.Contains(path, m.Destination) {
		before := len(copies)
		var err error
		copies, err = c.split(nil, m, f.Targets(routed{m}), copies, append(path, m.Destination))
		if err != nil {
			return nil, err
		}
		if unmatched := len(copies) == before; !f.KeepCopy && (!unmatched || !f.KeepUnmatched) {
			return copies, nil
		}
	}
	d, err := c.ensure(who, m.Destination)
	if err != nil {
		return nil, err
	}
	return d.appendOutgoing(copies, m)
}

func (c *Core) onlyForwards(a address.Address) bool {
	f := c.rules.Forward(a)
	return f != nil && !f.KeepCopy
}

// reach returns the backlogs that exist and that the message may enter, some
// perhaps twice. It tries no selector. The result is good until the next call.
func (c *Core) reach(out outgoing) []*backlog {
	reached, d := c.reached[:0], out.destination
	clear(c.reached)
	if d == nil || d.removed {
		d = c.destinations[out.msg.Destination]
	}
	switch {
	case out.Nowhere:
	case out.placement.isForSubscription():
		if b, err := out.placement.subscription(c); err == nil {
			reached = append(reached, b)
		}
	case out.Queues != nil:
		for _, a := range out.Queues {
			if queue := c.destinations[a]; queue != nil {
				reached = append(reached, queue.queue)
			}
		}
	case d != nil && d.queue != nil:
		reached = append(reached, d.queue)
	default:
		c.eachCandidate(d, out.msg, func(sub *subscription) { reached = append(reached, sub.backlog) })
	}
	if out.Virtual {
		for q := range c.virtualTopics.queues.Get(out.msg.Destination).All() {
			reached = append(reached, q.queue)
		}
	}
	c.reached = reached
	return reached
}
