package jms

import (
	"fmt"
	"math"
	"strings"
	"time"
)

// ConsumerOption is a setting for a consumer or a browser.
type ConsumerOption interface {
	configureConsumer(*consumerSettings) error
}

// ConsumerDefault is a [ConsumerOption] that a factory or connection also
// takes, for all its consumers.
type ConsumerDefault interface {
	Option
	ConsumerOption
}

type consumerOption func(*consumerSettings) error

func (o consumerOption) configure(s *settings) error                 { return o(&s.consumer) }
func (o consumerOption) configureConsumer(s *consumerSettings) error { return o(s) }

// Prefetch is how many unacknowledged messages the broker may send ahead. The
// default is 1000, 500 for a browser and 32767, the most, for a topic that is
// not durable. With 0, each Receive asks the broker for one.
func Prefetch(n int) ConsumerDefault {
	return consumerOption(func(s *consumerSettings) error {
		s.setPrefetch(n)
		return require(n >= 0, "Prefetch", n, "0 or more")
	})
}

// OptimizeAcknowledge sends acknowledgements in batches, in auto and individual
// sessions: at 65% of the prefetch or 128 messages, after the [AcknowledgeInterval],
// and on Close. A crash then redelivers up to a batch of handled messages.
func OptimizeAcknowledge(on bool) ConsumerDefault {
	return consumerOption(func(s *consumerSettings) error { s.optimizeAcknowledge = on; return nil })
}

// AcknowledgeInterval is the longest that a batched acknowledgement waits, in
// real time. The default is 300 ms.
func AcknowledgeInterval(d time.Duration) ConsumerDefault {
	return consumerOption(func(s *consumerSettings) error {
		s.acknowledgeInterval = d
		return require(d > 0, "AcknowledgeInterval", d, "more than 0")
	})
}

// DispatchAsync, on by default, asks ActiveMQ to write to this consumer from a
// thread of its own, so that a slow socket holds up nobody else.
func DispatchAsync(on bool) ConsumerDefault {
	return consumerOption(func(s *consumerSettings) error { s.dispatchAsync = on; return nil })
}

// Redelivery replaces the [DefaultRedeliveryPolicy].
func Redelivery(policy RedeliveryPolicy) ConsumerDefault {
	return consumerOption(func(s *consumerSettings) error {
		s.redelivery = policy
		if err := policy.check(); err != nil {
			return fmt.Errorf("%w: Redelivery: %w", ErrInvalidOption, err)
		}
		if policy.forgetsLimit() {
			return fmt.Errorf("%w: Redelivery: the policy has a back-off but no MaxRedeliveries; set that, or use RedeliveryPolicy{} for no retries", ErrInvalidOption)
		}
		return nil
	})
}

// Exclusive gives all of a queue's messages to one such consumer, while the
// others stand by.
func Exclusive(on bool) ConsumerDefault {
	return consumerOption(func(s *consumerSettings) error { s.exclusive = on; return nil })
}

// Retroactive asks for the recent messages that a topic's policy has kept.
func Retroactive(on bool) ConsumerDefault {
	return consumerOption(func(s *consumerSettings) error { s.retroactive = on; return nil })
}

// CheckExpiry, on by default, drops a message that expired while it was
// prefetched. Turn it off if this machine's clock is far from the senders'.
func CheckExpiry(on bool) ConsumerDefault {
	return consumerOption(func(s *consumerSettings) error { s.checkExpiry = on; return nil })
}

// SortByPriority hands out prefetched messages highest priority first.
func SortByPriority(on bool) ConsumerDefault {
	return consumerOption(func(s *consumerSettings) error { s.sortByPriority = on; return nil })
}

// Selector has the broker send only messages that match, as in
// "region = 'EU' AND total > 100".
func Selector(expression string) ConsumerOption {
	return consumerOption(func(s *consumerSettings) error { s.selector = strings.TrimSpace(expression); return nil })
}

// Durable makes a topic keep messages for the named subscription while its
// consumer is away. The connection needs a [ClientID]. Subscribing again with
// another topic or selector starts afresh.
func Durable(name string) ConsumerOption {
	return consumerOption(func(s *consumerSettings) error {
		s.durable = name
		return require(name != "", "Durable", `""`, "a name")
	})
}

// NoLocal skips a topic's messages that this same connection sent.
func NoLocal(on bool) ConsumerOption {
	return consumerOption(func(s *consumerSettings) error { s.noLocal = on; return nil })
}

// ConsumerPriority, from 0 to 127, makes a queue prefer this consumer to those
// with a lower figure for as long as it has room.
func ConsumerPriority(n int) ConsumerOption {
	return consumerOption(func(s *consumerSettings) error {
		s.priority = n
		return require(n >= 0 && n <= math.MaxInt8, "ConsumerPriority", n, "0 to 127")
	})
}

// PendingLimit asks the broker to keep at most n messages beyond the prefetch
// for this topic subscriber, and to drop older ones. ActiveMQ heeds it only on a
// topic whose policy has a pendingMessageLimitStrategy.
func PendingLimit(n int) ConsumerOption {
	return consumerOption(func(s *consumerSettings) error {
		s.pendingLimit = n
		return require(n >= 0 && n <= math.MaxInt32, "PendingLimit", n, "0 to 2147483647")
	})
}
