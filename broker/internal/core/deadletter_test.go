package core

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
)

func TestMessagesExpireWithNoConsumerAndAfterARestart(t *testing.T) {
	withRig(t, paged, func(t *testing.T, r *rig) {
		c := r.client()
		for i := range 30 {
			m := c.message(orders, strconv.Itoa(i))
			if i%10 == 9 {
				m.Expiration = time.Now().Add(time.Duration(i) * time.Minute).UnixMilli()
			}
			c.put(m)
		}
		r.advance(10 * time.Minute)
		require.Equal(t, words("9"), r.contents(dlq))
		r.restart()
		r.advance(10 * time.Minute)
		require.Equal(t, words("9 19"), r.contents(dlq))
		r.advance(10 * time.Minute)
		dead := r.messages(dlq)
		require.Len(t, dead, 3)
		require.Zero(t, dead[2].Expiration)
		require.NotZero(t, dead[2].Property(originalExpiration))
		require.Len(t, r.contents(orders), 27)
	})
}

func TestDeadLetterStrategies(t *testing.T) {
	own := policy.DeadLetter{Individual: &policy.IndividualDeadLetters{QueuePrefix: "DLQ."}, KeepNonPersistent: true, Expiration: time.Hour}
	withRig(t, withPolicy(policy.Destination{DeadLetter: own}), func(t *testing.T, r *rig) {
		c, dead := r.client(), address.Queue("DLQ.orders")
		c.consume(orders)
		m := c.message(orders, "a")
		m.Persistent = false
		c.put(m)
		c.settle(c.pick(Delivery)[0], Poisoned)
		letter := r.messages(dead)[0]
		require.Equal(t, orders, letter.OriginalDestination)
		require.Equal(t, "no good", letter.Property(CauseProperty))
		require.Equal(t, "NON_PERSISTENT", letter.Property(originalDeliveryMode))
		require.True(t, letter.Persistent)

		r.advance(time.Hour)
		stats, _ := r.Destination(dead)
		require.Zero(t, stats.Messages)
		require.Len(t, r.Destinations(), 2, "a dead-letter queue never feeds another")
	})
}

func TestEveryDropIsCounted(t *testing.T) {
	withRig(t, withPolicy(policy.Destination{DeadLetter: policy.DeadLetter{DiscardExpired: true}}), func(t *testing.T, r *rig) {
		c := r.client()
		c.consume(orders)
		m := c.message(orders, "transient")
		m.Persistent = false
		c.put(m)
		c.send(orders, "stale")
		got := c.pick(Delivery)
		c.settle(got[0], Poisoned)
		c.settle(got[1], Expired)
		require.Empty(t, r.contents(dlq))
		require.Equal(t, Totals{Enqueued: 2, Dropped: 1, Expired: 1, Connections: 1}, r.Stats().Totals)
	})
}

func TestRetryReturnsADeadLetterToItsSubscriberAlone(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		failing, other := r.connect(Login{ClientID: "f"}), r.client()
		failing.subscribe(ConsumerOptions{Destination: prices, Subscription: "s", Prefetch: 9})
		failing.consume(orders)
		other.consume(prices)
		other.send(prices, "a")
		other.send(orders, "b")
		for _, e := range failing.pick(Delivery) {
			failing.settle(e, Poisoned)
		}
		r.settle()
		count, err := r.Retry(Selection{Queue: dlq})
		require.NoError(t, err)
		require.Equal(t, 2, count)
		again := failing.pick(Delivery)
		require.Equal(t, words("a b"), labels(again))
		require.Nil(t, again[1].Message.Property(CauseProperty))
		require.Equal(t, words("a"), other.received())
		require.Empty(t, r.contents(dlq))
	})
}

func TestBrokerRedeliversWithBackOffBeforeTheDeadLetterQueue(t *testing.T) {
	settings := policy.Messaging{Redeliveries: []policy.Redelivery{{Max: 2, InitialDelay: time.Minute, Multiplier: 3}}}
	withRig(t, settings, func(t *testing.T, r *rig) {
		c := r.client()
		c.consume(orders)
		c.send(orders, "a")
		got := c.pick(Delivery)
		for i, delay := range []time.Duration{time.Minute, 3 * time.Minute} {
			c.settle(got[0], Poisoned)
			r.advance(delay - time.Second)
			require.Empty(t, c.received())
			r.advance(time.Second)
			got = c.pick(Delivery)
			require.EqualValues(t, i+1, got[0].Redeliveries)
		}
		c.settle(got[0], Poisoned)
		require.Equal(t, words("a"), r.contents(dlq))
	})
}

const maxCrashes = 7

var countingCrashes = withPolicy(policy.Destination{DeadLetter: policy.DeadLetter{MaxCrashes: maxCrashes}})

func TestMessageThatCrashesItsConsumerIsDeadLetteredWithoutItsNeighbours(t *testing.T) {
	withRig(t, countingCrashes, func(t *testing.T, r *rig) {
		r.client().send(orders, words("a b bomb c d")...)
		crashes, handled := 0, []string{}
		for len(r.contents(orders)) > 0 {
			c := r.client()
			c.consume(orders)
			// It acknowledges only once it has handled all that it was given.
			for got := c.pick(Delivery); len(got) > 0; got = c.pick(Delivery) {
				if containsLabel(got, "bomb") {
					crashes++
					break
				}
				handled = append(handled, labels(got)...)
				require.NoError(t, got[0].Consumer.Settle(Settlement{Last: Ref{Seq: got[len(got)-1].Seq}}))
			}
			c.Lost()
		}
		require.Equal(t, maxCrashes, crashes)
		require.Equal(t, words("a b c d"), handled)
		require.Equal(t, words("bomb"), r.contents(dlq))
	})
}

func TestConsumerThatAcknowledgesInBatchesIsNotStarvedBySuspects(t *testing.T) {
	withRig(t, countingCrashes, func(t *testing.T, r *rig) {
		r.client().send(orders, "a", "b", "c")
		for range 3 {
			c := r.client()
			c.consume(orders)
			c.read()
			c.Lost()
		}
		c := r.client()
		c.consume(orders)
		require.Equal(t, words("a"), c.received())
		r.advance(isolationLimit)
		require.Equal(t, words("b c"), c.received())
	})
}

func TestClientThatKeepsReconnectingHasNotCrashed(t *testing.T) {
	withRig(t, countingCrashes, func(t *testing.T, r *rig) {
		r.client().send(orders, "a", "b")
		for range 3 * maxCrashes {
			c := r.connect(Login{ID: "flaky"})
			c.consume(orders)
			require.Equal(t, words("a b"), c.received())
			c.Lost()
		}
		require.Empty(t, r.contents(dlq))
	})
}

func containsLabel(deliveries []Event, label string) bool {
	for _, e := range deliveries {
		if e.Message.CorrelationID == label {
			return true
		}
	}
	return false
}

func TestExpiredTopicMessageIsOneDeadLetter(t *testing.T) {
	perSubscriber := policy.DeadLetter{Individual: &policy.IndividualDeadLetters{PerSubscriber: true}}
	for to, rules := range map[address.Address]policy.DeadLetter{dlq: {}, address.Queue("ActiveMQ.DLQ.Topic.prices.c:y"): perSubscriber} {
		withRig(t, withPolicy(policy.Destination{MemoryLimit: 2000, DeadLetter: rules}), func(t *testing.T, r *rig) {
			c := r.connect(Login{ClientID: "c"})
			for _, name := range words("x y z") {
				c.subscribe(ConsumerOptions{Destination: prices, Subscription: name}).Close(SeenNone)
			}
			for _, m := range []*message.Message{c.message(prices, "cached"), c.bulky(prices, "paged", true)} {
				m.Expiration = time.Now().Add(time.Second).UnixMilli()
				c.put(m)
			}
			r.advance(time.Minute)
			require.ElementsMatch(t, words("cached paged"), r.contents(to))
		})
	}
}
