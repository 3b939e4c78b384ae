package core

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/policy"
)

func TestDurableSubscriptionsMayTimeOutOrBeForbidden(t *testing.T) {
	options := ConsumerOptions{Destination: prices, Subscription: "s"}
	withRig(t, policy.Messaging{OfflineSubscriptionTimeout: time.Hour}, func(t *testing.T, r *rig) {
		c := r.connect(Login{ClientID: "c"})
		c.subscribe(options).Close(SeenNone)
		c.subscribe(options)
		r.advance(2 * time.Hour)
		r.restart()
		require.Len(t, r.Subscriptions(), 1)
		r.advance(time.Hour)
		require.Empty(t, r.Subscriptions())
	})
	withRig(t, policy.Messaging{NoDurableSubscriptions: true}, func(t *testing.T, r *rig) {
		_, err := r.connect(Login{ClientID: "c"}).Subscribe(options)
		require.ErrorIs(t, err, ErrDenied)
	})
}

func TestOneDestinationMayFailWhereOthersWait(t *testing.T) {
	settings := withPolicy(policy.Destination{Match: orders, FailIfNoSpace: true})
	settings.Limits.Store = 5000
	withRig(t, settings, func(t *testing.T, r *rig) {
		c := r.client()
		c.put(c.bulky(orders, "a", true))
		require.ErrorIs(t, c.try(c.message(orders, "b")), ErrNoSpace)
		c.Send(Send{Message: c.message(address.Queue("other"), "c"), Token: c.token()})
		require.Equal(t, 1, r.Stats().Parked)
	})
}

func TestSilentConsumerIsAborted(t *testing.T) {
	withRig(t, withPolicy(policy.Destination{AbortSilentAfter: time.Minute}), func(t *testing.T, r *rig) {
		c := r.client()
		c.consume(orders)
		c.send(orders, "a", "b")
		c.settle(c.pick(Delivery)[0], Consumed)
		r.advance(time.Minute)
		require.Empty(t, c.pick(ConsumerClosed))
		r.advance(time.Minute)
		require.Len(t, c.pick(ConsumerClosed), 1)
		require.Equal(t, words("b"), r.contents(orders))
	})
}

func TestForwardKeepsWhatNoTargetSelects(t *testing.T) {
	only := []policy.Target{{Address: dlq, Selector: "JMSCorrelationID = 'a'"}}
	withRig(t, policy.Messaging{Forwards: []policy.Forward{{From: orders, To: only, KeepUnmatched: true}}}, func(t *testing.T, r *rig) {
		r.client().send(orders, "a", "b")
		require.Equal(t, words("b"), r.contents(orders))
	})
}

func TestPolicyMakesSubscribersRetroactive(t *testing.T) {
	withRig(t, withPolicy(policy.Destination{AlwaysRetroactive: true, History: policy.History{Count: 1}}), func(t *testing.T, r *rig) {
		c := r.client()
		c.send(prices, "a", "b")
		c.consume(prices)
		require.Equal(t, words("b"), c.received())
	})
}

func TestPluginsRewriteMessages(t *testing.T) {
	settings := policy.Messaging{ForcePersistent: new(true), Restamp: &policy.Restamp{MaxTimeToLive: time.Hour, DefaultTimeToLive: time.Minute}}
	withRig(t, settings, func(t *testing.T, r *rig) {
		c, now := r.client(), time.Now().UnixMilli()
		skewed := c.bulky(orders, "skewed", false)
		skewed.Timestamp, skewed.Expiration = 1000, 1000+(5*time.Hour).Milliseconds()
		c.put(skewed)
		c.send(orders, "endless")
		r.restart()
		got := r.messages(orders)
		require.Equal(t, []int64{now, now + 3_600_000, now + 60_000}, []int64{got[0].Timestamp, got[0].Expiration, got[1].Expiration})
	})
}
