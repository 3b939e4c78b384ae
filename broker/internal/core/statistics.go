package core

import (
	"maps"
	"strings"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/internal/wellknown"
	"github.com/petrel/petrel/internal/wire/primitive"
)

// The destinations of ActiveMQ's statistics plugin.
const (
	statisticsPrefix        = wellknown.StatisticsPrefix
	destinationStatistics   = statisticsPrefix + "Destination"
	brokerStatistics        = statisticsPrefix + "Broker"
	subscriptionsStatistics = statisticsPrefix + "Subscription"
)

func (c *Core) isStatistics(a address.Address) bool {
	return strings.HasPrefix(a.Name, statisticsPrefix) && !c.cfg.NoStatistics &&
		(strings.HasPrefix(a.Name, destinationStatistics) || strings.HasPrefix(a.Name, brokerStatistics) || strings.HasPrefix(a.Name, subscriptionsStatistics))
}

// answerStatistics replies to a request, about the destinations that who may use. It works in
// slices, and releases the lock between them. Clients take the request's receipt to follow the last reply.
func (c *Core) answerStatistics(who Identity, asked *message.Message) error {
	work := &slicedWork{core: c}
	reply := func(values map[string]any) {
		if c.err != nil {
			return
		}
		m := c.ownMessage(asked.ReplyTo, nil)
		m.Kind, m.CorrelationID, m.Priority = message.BodyMap, asked.CorrelationID, defaultBand
		m.Body, _ = primitive.EncodeMap(values) // only the broker's own strings and numbers
		c.forward(m)
	}
	visible := func(a address.Address) bool { return may(who, Read, a) || may(who, Admin, a) || may(who, Monitor, a) }
	name := asked.Destination.Name
	switch {
	case strings.HasPrefix(name, destinationStatistics):
		pattern := address.Address{Kind: asked.Destination.Kind, Name: strings.TrimPrefix(name[len(destinationStatistics):], ".")}
		for _, part := range pattern.Parts() {
			for _, d := range c.matchingUnlocked(work, part) {
				if !d.removed && visible(d.address) {
					values := c.statisticsOf(d.statsUnlocked(work))
					values["destinationName"] = d.address.String()
					reply(values)
				}
				work.unlockIfDue(1)
			}
		}
		if asked.Property(destinationStatistics+".List.End.With.Null") != nil {
			reply(nil)
		}
	case strings.HasPrefix(name, brokerStatistics):
		if asked.Property(brokerStatistics+".Reset") != nil {
			c.resetCountsUnlocked(work, who)
		}
		reply(c.brokerStatisticsUnlocked(work))
	default:
		for _, conn := range c.connsUnlocked(work) {
			for _, consumer := range conn.sortedConsumers() {
				if !consumer.closed && !isAdvisory(consumer.parts[0]) && visible(consumer.parts[0]) {
					reply(subscriptionStatistics(consumer))
				}
				work.unlockIfDue(1 + len(consumer.readers))
			}
		}
	}
	return c.err
}

func (c *Core) resetCountsUnlocked(work *slicedWork, who Identity) {
	resetAll := func(a *audience) {
		for sub := range a.subscriptions() {
			if may(who, Admin, sub.patterns[0]) {
				sub.backlog.counts = Counts{}
			}
			work.unlockIfDue(1)
		}
	}
	for a, d := range c.destinations {
		switch {
		case !may(who, Admin, a):
		case d.queue != nil:
			d.queue.counts = Counts{}
		default:
			d.topic.counts = Counts{}
			resetAll(d.topic.audience)
		}
		work.unlockIfDue(1)
	}
	for a := range c.wildcardTopics.Under(address.Topic(">")) {
		resetAll(a)
	}
}

func (c *Core) statisticsOf(s DestinationStats) map[string]any {
	usage := Usage{min(s.Bytes, c.ledger.Of(memory.Cache)), c.limits.Memory}
	return map[string]any{
		"brokerName": c.cfg.Name, "brokerId": c.id,
		"size": s.Messages, "inflightCount": s.InFlight, "messagesCached": int64(0),
		"enqueueCount": int64(s.Enqueued), "dequeueCount": int64(s.Dequeued + s.DeadLettered),
		"dispatchCount": int64(s.Dispatched), "expiredCount": int64(s.Expired),
		"consumerCount": int64(s.Consumers), "producerCount": int64(s.Producers),
		"averageMessageSize": s.Bytes / max(s.Messages, 1),
		"memoryUsage":        usage.Used, "memoryLimit": usage.Limit, "memoryPercentUsage": usage.percent(),
		"averageEnqueueTime": float64(s.totalWait) / float64(max(s.Dequeued, 1)),
		"minEnqueueTime":     float64(s.minWait), "maxEnqueueTime": float64(s.maxWait),
	}
}

func (u Usage) percent() int32 { return int32(100 * float64(u.Used) / float64(u.Limit)) }

func (c *Core) brokerStatisticsUnlocked(work *slicedWork) map[string]any {
	var sum DestinationStats
	for a, d := range c.destinations {
		if s := d.statsUnlocked(work); !isAdvisory(a) {
			sum.Messages, sum.InFlight, sum.Bytes = sum.Messages+s.Messages, sum.InFlight+s.InFlight, sum.Bytes+s.Bytes
			sum.Consumers, sum.Producers, sum.Enqueued = sum.Consumers+s.Consumers, sum.Producers+s.Producers, sum.Enqueued+s.Enqueued
			sum.addDelivery(s.Counts)
		}
		work.unlockIfDue(1)
	}
	values, s, facts := c.statisticsOf(sum), c.stats(), c.describe()
	maps.Copy(values, map[string]any{
		"memoryUsage": s.Memory.Used, "memoryPercentUsage": s.Memory.percent(),
		"storeUsage": s.Store.Used, "storeLimit": s.Store.Limit, "storePercentUsage": s.Store.percent(),
		"tempUsage": s.Temp.Used, "tempLimit": s.Temp.Limit, "tempPercentUsage": s.Temp.percent(),
	})
	for _, name := range []string{"dataDirectory", "openwire", "stomp", "ssl", "stomp+ssl", "vm"} {
		values[name] = facts[name]
	}
	return values
}

func subscriptionStatistics(consumer *Consumer) map[string]any {
	s := consumer.stats()
	return map[string]any{
		"destinationName": s.Destination.Name, "clientId": s.ClientID, "connectionId": s.ID.Connection,
		"selector": selectorOrNull(s.Selector), "sessionId": s.ID.Session,
		"enqueueCounter": int64(s.Delivered) + s.Waiting, "dequeueCounter": int64(s.Settled),
		"dispatchedCounter": int64(s.Delivered), "dispatchedQueueSize": int64(s.InFlight),
		"prefetchSize": int32(s.Prefetch), "exclusive": s.Exclusive, "retroactive": s.Retroactive, "slowConsumer": s.Slow,
	}
}

func selectorOrNull(text string) any {
	if text == "" {
		return nil
	}
	return text
}
