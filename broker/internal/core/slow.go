package core

import (
	"fmt"
	"slices"

	"github.com/petrel/petrel/broker/policy"
)

// isSlow reports whether messages wait that the consumer has no room for.
func (consumer *Consumer) isSlow() bool {
	return consumer.prefetch > 0 && consumer.window() <= 0 &&
		slices.ContainsFunc(consumer.readers, func(r *reader) bool { return r.backlog.undelivered() > 0 })
}

func (b *backlog) reportSlowConsumers() {
	for consumer := range b.consumers() {
		slow := consumer.isSlow()
		if b.subscription != nil && !b.durable { // ActiveMQ allows such a subscriber a second prefetch
			slow = slow && consumer.prefetch > 1 && b.undelivered() > int64(consumer.prefetch)
		}
		if slow && !consumer.reportedSlow {
			consumer.adviseSlow(b)
		}
		// It stays reported until it has caught up, or every ack would report it again.
		consumer.reportedSlow = slow || consumer.reportedSlow && b.undelivered() > 0
	}
}

// watchSilence ends a consumer that goes a whole period holding messages and settling none.
func (consumer *Consumer) watchSilence(rules *policy.Destination) {
	c, settled := consumer.conn.core, consumer.settled
	c.setAlarm(&consumer.silence, c.now()+rules.AbortSilentAfter.Milliseconds(), func() {
		cause := fmt.Errorf("%w: a consumer of %q acknowledged nothing for %s", ErrLimit, consumer.options.Destination, rules.AbortSilentAfter)
		switch {
		case consumer.unacked.len == 0:
		case consumer.settled != settled:
			consumer.watchSilence(rules)
		case rules.AbortConnection:
			consumer.conn.evict(cause)
		default:
			consumer.dismiss(cause)
		}
	})
}

// excess is how many messages a non-durable subscriber has beyond its pending limit.
func (b *backlog) excess() int64 {
	if b.subscription == nil || b.durable || len(b.readers) == 0 {
		return 0
	}
	consumer := b.readers[0].consumer
	limit := b.policy.PendingLimit
	if own := consumer.options.PendingLimit; own > 0 && (limit <= 0 || own < limit) {
		limit = own
	}
	if limit <= 0 {
		return 0
	}
	return b.undelivered() - int64(limit+max(consumer.window(), 0))
}

// dropExcess drops the oldest of those.
func (b *backlog) dropExcess() {
	excess := b.excess()
	for _, l := range slices.Backward(b.lanes) {
		for ; excess > 0 && l.ready.len > 0; excess-- {
			e := l.ready.first()
			e.withdraw()
			b.counts.Dropped++
			b.core.totals.Dropped++
			if b.policy.Advise.Discarded && e.msg != nil {
				b.readers[0].consumer.adviseOfMessage("MessageDiscarded", e.msg, int64(b.counts.Dropped))
			}
			e.finish()
		}
	}
}
