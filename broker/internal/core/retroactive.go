package core

import (
	"cmp"
	"slices"

	"github.com/petrel/petrel/broker/internal/message"
)

// replay gives a subscriber what its topics have kept, one topic at a time. A topic
// that is published to meanwhile is replayed at once, so its old messages come before its new.
type replay struct {
	consumer *Consumer
	// history says that the topics' history is wanted, beside their retained messages.
	history bool
	done    map[*destination]struct{}
	// full says that it has stopped for lack of room.
	full bool
}

// ReplayRetained delivers the retained messages of a topic consumer's topics,
// as Retroactive does for a new subscription. It stops, with a warning, at a full store.
func (consumer *Consumer) ReplayRetained() {
	_ = consumer.conn.change(func() error { // a closed connection has no use for them
		if consumer.subscription != nil && !consumer.closed {
			consumer.replayUnlocked(&slicedWork{core: consumer.conn.core}, false)
		}
		return nil
	})
}

func (consumer *Consumer) replayUnlocked(work *slicedWork, history bool) {
	c, r := consumer.conn.core, &replay{consumer: consumer, history: history}
	defer c.retention.replays.Add(r).Remove()
	type dated struct {
		*destination
		oldest int64
	}
	var topics []dated
	for _, pattern := range consumer.subscription.patterns {
		for d := range c.retention.topics.Under(pattern) {
			if pattern.IsTemporary() && d.address != pattern { // such a name is never a wildcard
				continue
			}
			topics = append(topics, dated{d, d.topic.past.oldest()})
			work.unlockIfDue(1)
		}
	}
	sortUnlocked(work, topics, func(a, b dated) int { return cmp.Or(cmp.Compare(a.oldest, b.oldest), cmp.Compare(a.number, b.number)) })
	for _, d := range topics {
		work.unlockIfDue(1 + r.give(d.destination))
	}
}

// replayVirtualUnlocked gives a virtual topic's queue what the topic has kept, if a retroactive
// consumer finds the queue empty and has it to itself. So the queue never holds a message twice.
func (consumer *Consumer) replayVirtualUnlocked(work *slicedWork, queue *destination) {
	c, b := queue.core, queue.queue
	if consumer.closed || consumer.options.Browse || queue.removed || len(b.readers) > 1 || b.count+b.expected > 0 {
		return
	}
	steps := 0
	for _, source := range queue.sources {
		d := c.destinations[source.key]
		if d == nil || d.topic.past == nil || !may(consumer.who, Read, d.address) || !consumer.options.Retroactive && !d.policy.AlwaysRetroactive {
			continue
		}
		for _, m := range d.kept(true) {
			steps++
			if !m.ExpiredAt(c.now()) && consumer.selects(b.addressed(m)) {
				b.accept(m, c.nextSeq(), bandOf(b.policy, m))
			}
		}
	}
	work.unlockIfDue(steps)
}

// kept returns what a topic that has a past keeps now.
func (d *destination) kept(history bool) (kept []*message.Message) {
	d.changePast(func(p *past) {
		p.trimHistory(d.core, d.policy.History)
		kept = p.messages(history)
	})
	return kept
}

// replayFirst brings the replays that are under way up to date with a topic that is about to get a message.
func (d *destination) replayFirst() {
	for r := range d.core.retention.replays.All() {
		if r.consumer.subscription.matches(d.address) {
			r.give(d)
		}
	}
}

// give replays one topic, unless that has been done, and returns how many messages it looked at.
func (r *replay) give(d *destination) int {
	c, s := d.core, r.consumer.subscription
	if _, done := r.done[d]; done || r.full || r.consumer.closed {
		return 0
	}
	addTo(&r.done, d)
	if d.topic.past == nil {
		return 0
	}
	kept := d.kept(r.history)
	for _, m := range kept {
		if m.ExpiredAt(c.now()) || !s.admits(m) {
			continue
		}
		if err := s.backlog.roomFor(m, demand{bytes: m.Size()}); err != nil && !r.history {
			c.log.Warn("retained messages are not replayed", "client", r.consumer.conn.login.ClientID, "why", err)
			r.full = true
			break
		}
		s.backlog.accept(m, c.nextSeq(), bandOf(s.backlog.policy, m))
	}
	return len(kept)
}

// messages returns the retained message and, if asked, the history, oldest first.
func (p *past) messages(history bool) []*message.Message {
	var all []*message.Message
	if history {
		all = p.history
	}
	if m := p.retained; m != nil && !slices.ContainsFunc(all, func(kept *message.Message) bool { return kept.ID == m.ID }) {
		return slices.Concat([]*message.Message{m}, all)
	}
	return all
}

// oldest is when the retained message arrived, or else the first of the history.
func (p *past) oldest() int64 {
	if p.retained != nil {
		return p.retained.Arrival
	}
	return p.history[0].Arrival
}
