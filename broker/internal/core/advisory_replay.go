package core

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/petrel/petrel/broker/address"
)

// advisoryReplay tells a new subscriber of the connections, destinations, consumers and
// producers that exist. It skips what is newer than the subscriber, who has heard of that.
type advisoryReplay struct {
	*slicedWork
	subscriber *Consumer
	started    time.Time
}

func (consumer *Consumer) replayAdvisoriesUnlocked(work *slicedWork) {
	c, patterns := consumer.conn.core, consumer.subscription.patterns
	if !slices.ContainsFunc(patterns, isAdvisory) {
		return
	}
	r := advisoryReplay{work, consumer, c.Now()}
	for _, kind := range []address.Kind{address.KindTempQueue, address.KindTempTopic, address.KindQueue, address.KindTopic} {
		all := address.Address{Kind: kind, Name: ">"}
		if r.wants(destinationAdvisories[kind]) && (all.IsTemporary() || !c.cfg.NoAdvisories) {
			r.destinationsUnlocked(all)
		}
	}
	if c.cfg.NoAdvisories {
		return
	}
	if r.wants("Connection") || c.cfg.AdviseVirtualDemand && r.wants(virtualDemandTopic+".>") ||
		slices.ContainsFunc(patterns, address.Address.IsWildcard) && (r.wants("Consumer.>") || r.wants("Producer.>")) {
		r.connectionsUnlocked()
		return
	}
	for _, pattern := range patterns {
		r.usersUnlocked(pattern)
	}
}

func (r *advisoryReplay) wants(topic string) bool {
	return slices.ContainsFunc(r.subscriber.subscription.patterns, func(p address.Address) bool {
		return isAdvisory(p) && p.Overlaps(address.Topic(advisoryPrefix+topic))
	})
}

// tellUnlocked gives the subscriber an advisory if it is news, and is for it.
func (r *advisoryReplay) tellUnlocked(news bool, a advice) {
	s := r.subscriber.subscription
	if news && !r.subscriber.closed && !a.isAboutAdvisories() && s.matches(a.address()) {
		s.offer(r.core.advisoryMessage(a), r.core.nextSeq(), defaultBand)
	}
	r.unlockIfDue(1)
}

func (r *advisoryReplay) destinationsUnlocked(pattern address.Address) {
	for _, d := range r.core.underUnlocked(r.slicedWork, pattern) {
		r.tellUnlocked(!d.removed && d.number < r.subscriber.number, d.advisory(false))
	}
}

func (r *advisoryReplay) consumerUnlocked(consumer *Consumer, part address.Address) {
	r.tellUnlocked(!consumer.closed && consumer.number < r.subscriber.number, consumer.advisory(part, false))
	for _, demand := range consumer.virtualDemand(part, false) {
		r.tellUnlocked(!consumer.closed && consumer.number < r.subscriber.number, demand)
	}
}

func (r *advisoryReplay) producerUnlocked(p *producer, d *destination) {
	r.tellUnlocked(!p.removed && p.number < r.subscriber.number, p.advisory(d, false))
}

func (r *advisoryReplay) connectionsUnlocked() {
	for _, conn := range r.core.connsUnlocked(r.slicedWork) {
		r.tellUnlocked(conn.open && !conn.since.After(r.started), conn.advisory(false))
		for _, consumer := range conn.sortedConsumers() {
			for _, part := range consumer.parts {
				r.consumerUnlocked(consumer, part)
			}
		}
		for _, p := range conn.producers {
			for _, place := range p.places {
				r.producerUnlocked(p, place.destination)
			}
		}
	}
}

// usersUnlocked tells of the consumers or producers of the one destination that an advisory topic is about.
func (r *advisoryReplay) usersUnlocked(topic address.Address) {
	role, rest, _ := strings.Cut(strings.TrimPrefix(topic.Name, advisoryPrefix), ".")
	sort, name, _ := strings.Cut(rest, ".")
	kinds := []address.Kind{address.KindTopic, address.KindTempTopic}
	if sort == "Queue" {
		kinds = []address.Kind{address.KindQueue, address.KindTempQueue}
	}
	for _, kind := range kinds {
		switch d := r.core.destinations[address.Address{Kind: kind, Name: name}]; {
		case d == nil:
		case role == "Consumer":
			consumers := slices.Collect(d.namedConsumers())
			sortUnlocked(r.slicedWork, consumers, func(a, b *Consumer) int { return cmp.Compare(a.number, b.number) })
			for _, consumer := range consumers {
				r.consumerUnlocked(consumer, d.address)
			}
		case role == "Producer":
			for p := range d.producers.All() {
				r.producerUnlocked(p, d)
			}
		}
	}
}
