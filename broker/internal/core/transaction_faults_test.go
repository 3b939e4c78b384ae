package core

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/policy"
)

func TestAckForADismissedConsumerDoomsItsTransaction(t *testing.T) {
	withRig(t, withPolicy(policy.Destination{AbortSilentAfter: time.Second}), func(t *testing.T, r *rig) {
		c, out := r.client(), address.Queue("out")
		c.send(orders, "a")
		consumer := c.consume(orders)
		got := c.pick(Delivery)
		r.advance(2 * time.Second)

		tx, err := c.Begin()
		require.NoError(t, err)
		require.NoError(t, consumer.Settle(Settlement{Last: Ref{Seq: got[0].Seq}, Tx: tx}))
		c.Send(Send{Message: c.message(out, "a"), Tx: tx})
		c.Commit(tx, c.token())
		require.ErrorIs(t, c.answer(), ErrRolledBack)
		require.Equal(t, words("a"), r.contents(orders))
		require.Empty(t, r.contents(out))
	})
}

func TestCommitThatEvictsItsOwnSubscriberFails(t *testing.T) {
	withRig(t, policy.Messaging{Limits: policy.Limits{Temp: 5000}, Policies: paged.Policies}, func(t *testing.T, r *rig) {
		c := r.client()
		c.subscribe(ConsumerOptions{Destination: prices})
		c.put(c.bulky(prices, "x", false))
		c.put(c.bulky(prices, "x", false))
		tx, err := c.Begin()
		require.NoError(t, err)
		c.Send(Send{Message: c.bulky(prices, "x", false), Tx: tx})
		c.Commit(tx, c.token())
		r.advance(stallLimit + 2*parkedPoll)
		require.ErrorIs(t, c.answer(), ErrRolledBack)
		require.Zero(t, r.ledger.Pinned())
	})
}

func TestRepeatedXACommitIsAnsweredOnlyOnceTheFirstIsDurable(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		c, again, xid := r.client(), r.client(), XID{Global: "g"}
		tx, err := c.BeginXA(xid)
		require.NoError(t, err)
		c.Send(Send{Message: c.message(orders, "a"), Tx: tx})
		_, err = c.Prepare(xid)
		require.NoError(t, err)
		c.CommitXA(xid, false, c.token())
		first := c.lastBatch
		again.CommitXA(xid, false, again.token())

		r.lock()
		early := len(again.Conn.events) > 0 && r.disk.Synced() < first
		r.dispatchAndUnlock()
		require.False(t, early)
		require.ErrorIs(t, again.answer(), ErrNoTransaction)
	})
}

func TestResentDeadLetterCanBeOneAgain(t *testing.T) {
	rules := policy.Destination{DeadLetter: policy.DeadLetter{Individual: &policy.IndividualDeadLetters{PerSubscriber: true}}}
	withRig(t, withPolicy(rules), func(t *testing.T, r *rig) {
		c := r.client()
		m := c.message(orders, "a", originalClientID, "app", originalSubscription, "sub")
		m.OriginalDestination = prices
		c.put(m)
		c.consume(orders)
		c.settle(c.pick(Delivery)[0], Poisoned)
		require.Equal(t, words("a"), r.contents(address.Queue("ActiveMQ.DLQ.Queue.orders")))
	})
}

func TestACommittedSendRemakesItsQueueWhateverTheLimit(t *testing.T) {
	withRig(t, policy.Messaging{Limits: policy.Limits{Destinations: 1}}, func(t *testing.T, r *rig) {
		c := r.client()
		tx, err := c.Begin()
		require.NoError(t, err)
		c.Send(Send{Message: c.message(orders, "a"), Tx: tx})
		require.NoError(t, r.RemoveDestination(orders))
		require.NoError(t, r.CreateDestination(address.Queue("other")))
		c.Commit(tx, c.token())
		require.NoError(t, c.answer())
		require.Equal(t, words("a"), r.contents(orders))
	})
}
