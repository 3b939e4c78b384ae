package core

import (
	"maps"
	"strings"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/internal/wire/primitive"
)

// The destinations of ActiveMQ's statistics plugin.
const (
	statisticsPrefix        = "ActiveMQ.Statistics."
	destinationStatistics   = statisticsPrefix + "Destination"
	brokerStatistics        = statisticsPrefix + "Broker"
	subscriptionsStatistics = statisticsPrefix + "Subscription"
)

func (c *Core) isStatistics(a address.Address) bool {
	return strings.HasPrefix(a.Name, statisticsPrefix) && !c.cfg.NoStatistics &&
		(strings.HasPrefix(a.Name, destinationStatistics) || strings.HasPrefix(a.Name, brokerStatistics) || strings.HasPrefix(a.Name, subscriptionsStatistics))
}

// answerStatistics replies to a request, about the destinations that who may use.
func (c *Core) answerStatistics(who Identity, request *message.Message) {
	reply := func(values map[string]any) {
		m := c.ownMessage(request.ReplyTo, nil)
		m.Kind, m.CorrelationID, m.Priority = message.BodyMap, request.CorrelationID, defaultBand
		m.Body, _ = primitive.EncodeMap(values) // only the broker's own strings and numbers
		c.forward(m)
	}
	visible := func(a address.Address) bool { return may(who, Read, a) || may(who, Admin, a) }
	name := request.Destination.Name
	switch {
	case strings.HasPrefix(name, destinationStatistics):
		pattern := address.Address{Kind: request.Destination.Kind, Name: strings.TrimPrefix(name[len(destinationStatistics):], ".")}
		for _, part := range pattern.Parts() {
			for _, d := range c.matching(part) {
				if visible(d.address) {
					values := c.statisticsOf(d.stats())
					values["destinationName"] = d.address.String()
					reply(values)
				}
			}
		}
		if request.Property(destinationStatistics+".List.End.With.Null") != nil {
			reply(nil)
		}
	case strings.HasPrefix(name, brokerStatistics):
		if request.Property(brokerStatistics+".Reset") != nil {
			c.resetCounts(who)
		}
		reply(c.brokerStatistics())
	default:
		for _, conn := range c.sortedConns() {
			for _, consumer := range conn.sortedConsumers() {
				if !isAdvisory(consumer.parts[0]) && visible(consumer.parts[0]) {
					reply(subscriptionStatistics(consumer))
				}
			}
		}
	}
}

func (c *Core) resetCounts(who Identity) {
	for a, d := range c.destinations {
		if !may(who, Admin, a) {
			continue
		}
		if d.counts = (Counts{}); d.queue != nil {
			d.queue.counts = Counts{}
		}
		for _, sub := range d.subs {
			sub.backlog.counts = Counts{}
		}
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

func (c *Core) brokerStatistics() map[string]any {
	var sum DestinationStats
	for a, d := range c.destinations {
		if s := d.stats(); !isAdvisory(a) {
			sum.Messages, sum.InFlight, sum.Bytes = sum.Messages+s.Messages, sum.InFlight+s.InFlight, sum.Bytes+s.Bytes
			sum.Consumers, sum.Producers, sum.Enqueued = sum.Consumers+s.Consumers, sum.Producers+s.Producers, sum.Enqueued+s.Enqueued
			sum.addDelivery(s.Counts)
		}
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
