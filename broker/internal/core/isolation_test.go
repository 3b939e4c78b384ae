package core

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/policy"
)

type anyUser string

func (u anyUser) Name() string                      { return string(u) }
func (anyUser) May(Operation, address.Address) bool { return true }

func TestOneUsersMessageIsNoDuplicateOfAnothers(t *testing.T) {
	config := Config{Authenticate: func(c Credentials) (Identity, error) { return anyUser(c.User), nil }}
	withConfig(t, config, func(t *testing.T, r *rig) {
		send := func(user string) {
			c := r.connect(Login{Credentials: Credentials{User: user}, ID: user, MayResend: true})
			m := c.message(orders, user)
			m.ID.Producer.Connection = "ann"
			c.put(m)
		}
		send("bob")
		send("ann")
		r.restart()
		send("ann")
		require.Equal(t, words("bob ann"), r.contents(orders))
	})
}

func TestReplayingRetainedMessagesStopsAtTheStoresLimit(t *testing.T) {
	withRig(t, policy.Messaging{Limits: policy.Limits{Store: 50_000}}, func(t *testing.T, r *rig) {
		c := r.connect(Login{ClientID: "c"})
		m := c.message(prices, "kept", retainProperty, true)
		m.Body = make([]byte, 10_000)
		c.put(m)
		consumer := c.subscribe(ConsumerOptions{Destination: prices, Subscription: "s", Prefetch: 100})
		for range 20 {
			consumer.ReplayRetained()
		}
		require.Len(t, c.received(), 4)
	})
}

func TestRejectionCausesInATransactionAreCutAndCounted(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		c := r.client()
		c.send(orders, "a")
		consumer := c.consume(orders)
		tx, err := c.Begin()
		require.NoError(t, err)
		require.NoError(t, consumer.Settle(Settlement{Last: Ref{Seq: c.pick(Delivery)[0].Seq}, Outcome: Poisoned, Cause: strings.Repeat("x", 1<<20), Tx: tx}))
		require.EqualValues(t, txMemory+maxCauseLength+txAckWeight, r.ledger.Pinned())
		require.NoError(t, c.Rollback(tx))
		require.Zero(t, r.ledger.Pinned())
	})
}

func TestRemovingATopicTakesPermissionOnAllThatItsSubscriptionsHold(t *testing.T) {
	users := staff{"ann": {}, "bob": address.Topic("salaries")}
	withConfig(t, Config{Authenticate: users.logIn}, func(t *testing.T, r *rig) {
		ann := r.connect(Login{Credentials: Credentials{User: "ann"}, ClientID: "ann"})
		bob := r.connect(Login{Credentials: Credentials{User: "bob"}})
		both := ConsumerOptions{Destination: address.Topic(prices.Name + ",salaries"), Subscription: "s", Prefetch: 1}
		ann.subscribe(both).Close(SeenNone)
		require.ErrorIs(t, bob.RemoveDestination(prices), ErrDenied)
		require.NoError(t, ann.RemoveDestination(prices))
	})
}
