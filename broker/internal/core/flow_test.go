package core

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store"
	memstore "github.com/petrel/petrel/broker/store/memory"
)

func (c *client) bulky(to address.Address, label string, persistent bool) *message.Message {
	m := c.message(to, label)
	m.Body, m.Persistent = make([]byte, 10_000), persistent
	return m
}

func TestFullBrokerParksSendsAndKeepsTakingAcks(t *testing.T) {
	for name, settings := range map[string]policy.Messaging{
		"store":  {Limits: policy.Limits{Store: 15_000}},
		"temp":   {Limits: policy.Limits{Temp: 15_000}, Policies: paged.Policies},
		"memory": withPolicy(policy.Destination{MemoryLimit: 15_000, BlockAtMemoryLimit: true}),
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, settings, func(t *testing.T, r *rig) {
				c := r.client()
				for _, label := range words("a b c d") {
					c.Send(Send{Message: c.bulky(orders, label, name == "store"), Token: c.token()})
				}
				require.Len(t, c.pick(Receipt), 2)
				require.Equal(t, 2, r.Stats().Parked)

				c.subscribe(ConsumerOptions{Destination: orders, Prefetch: 1})
				for _, want := range words("a b c d") {
					got := c.pick(Delivery)
					require.Equal(t, words(want), labels(got))
					c.settle(got[0], Consumed)
				}
				require.Len(t, c.pick(Receipt), 2)
			})
		})
	}
}

func TestSendFailsIfNoSpaceAtOnceOrAfterAWait(t *testing.T) {
	for _, limits := range []policy.Limits{{Store: 5000, FailIfNoSpace: true}, {Store: 5000, FailIfNoSpaceAfter: time.Second}} {
		withRig(t, policy.Messaging{Limits: limits}, func(t *testing.T, r *rig) {
			c := r.client()
			c.put(c.bulky(orders, "a", true))
			c.Send(Send{Message: c.bulky(orders, "b", true), Token: c.token()})
			if !limits.FailIfNoSpace {
				require.Empty(t, c.pick(Receipt))
				r.advance(time.Second + parkedPoll)
			}
			require.ErrorIs(t, c.answer(), ErrNoSpace)
		})
	}
}

func TestOnlyATransactionThatConsumesCommitsOnAFullBroker(t *testing.T) {
	withRig(t, policy.Messaging{Limits: policy.Limits{Store: 5000}}, func(t *testing.T, r *rig) {
		sender, mover, out := r.client(), r.client(), address.Queue("out")
		sender.put(sender.bulky(orders, "a", true))
		sending, err := sender.Begin()
		require.NoError(t, err)
		sender.Send(Send{Message: sender.message(out, "parked"), Tx: sending})
		sender.Commit(sending, sender.token())
		require.Empty(t, sender.pick(Receipt))

		moving, err := mover.Begin()
		require.NoError(t, err)
		consumer := mover.consume(orders)
		require.NoError(t, consumer.Settle(Settlement{Last: Ref{Seq: mover.pick(Delivery)[0].Seq}, Tx: moving}))
		mover.Send(Send{Message: mover.message(out, "moved"), Tx: moving})
		mover.Commit(moving, mover.token())
		require.NoError(t, mover.answer())
		require.NoError(t, sender.answer())
		require.Equal(t, words("moved parked"), r.contents(out))
	})
}

func TestSubscriberThatFillsTheTemporaryStoreAndNeverReadsIsDisconnected(t *testing.T) {
	withRig(t, policy.Messaging{Limits: policy.Limits{Temp: 5000}, Policies: paged.Policies}, func(t *testing.T, r *rig) {
		stalled, c := r.client(), r.client()
		stalled.subscribe(ConsumerOptions{Destination: prices})
		for range 4 {
			c.Send(Send{Message: c.bulky(prices, "x", false), Token: c.token()})
		}
		require.Len(t, c.pick(Receipt), 2)
		r.advance(stallLimit + 2*parkedPoll)
		require.Len(t, c.pick(Receipt), 2)
		require.ErrorIs(t, stalled.pick(Closed)[0].Err, ErrNoSpace)
	})
}

func TestFailedOneWaySendDoomsItsTransaction(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		c := r.client()
		tx, err := c.Begin()
		require.NoError(t, err)
		c.Send(Send{Message: c.message(orders, "fine"), Tx: tx})
		c.Send(Send{Message: c.message(address.Queue("a.>"), "bad"), Tx: tx})
		require.ErrorIs(t, c.answer(), ErrDestination)
		c.Commit(tx, c.token())
		require.ErrorIs(t, c.answer(), ErrRolledBack)
		require.Empty(t, r.contents(orders))
	})
}

func TestResendIsDroppedAfterAckAndRestartButAGapIsNot(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		login := Login{ID: "conn", MayResend: true}
		send := func(c *client, sequences ...int64) {
			for _, n := range sequences {
				m := c.message(orders, strings.Repeat("i", int(n)))
				m.ID.Sequence = n
				c.put(m)
			}
		}
		c := r.connect(login)
		c.consume(orders)
		send(c, 1, 3)
		c.settle(c.pick(Delivery)[0], Consumed)
		r.restart()
		send(r.connect(login), 1, 2, 3, 4, 2)
		require.Equal(t, words("iii ii iiii"), r.contents(orders))
		require.EqualValues(t, 3, r.Stats().Totals.Duplicates)
	})
}

func TestLimitsAreRefusedByName(t *testing.T) {
	limits := policy.Limits{Destinations: 3, DurableSubscriptions: 1, Consumers: 2, Producers: 1, Transactions: 1, PreparedTransactions: 1, PropertyBytes: 100, Memory: 15_000}
	withRig(t, policy.Messaging{Limits: limits}, func(t *testing.T, r *rig) {
		c := r.connect(Login{ClientID: "c"})
		c.subscribe(ConsumerOptions{Destination: prices, Subscription: "a"})
		_, err := c.Subscribe(ConsumerOptions{Destination: prices, Subscription: "b"})
		require.ErrorContains(t, err, "1 durable subscriptions")
		c.consume(orders)
		_, err = c.Subscribe(ConsumerOptions{Destination: orders})
		require.ErrorContains(t, err, "2 consumers")

		c.send(address.Topic("unused"), "x")
		c.send(address.Queue("takes the unused topic's place"), "x")
		require.ErrorContains(t, c.try(c.message(address.Queue("more"), "x")), "3 destinations")
		require.ErrorContains(t, c.try(c.message(address.Queue(strings.Repeat("n", 3000)), "x")), "2048 bytes")
		require.ErrorContains(t, c.try(c.message(orders, "x", "p", strings.Repeat("v", 100))), "may take 100")
		require.ErrorContains(t, c.try(c.message(orders, strings.Repeat("h", 40_000))), "may have 32767")
		require.NoError(t, c.AddProducer(message.ProducerID{Value: 1}, orders))
		require.ErrorContains(t, c.AddProducer(message.ProducerID{Value: 2}, orders), "1 producers")

		for _, xid := range []XID{{Global: "a"}, {Global: "b"}} {
			tx, err := c.BeginXA(xid)
			require.NoError(t, err)
			_, err = c.Begin()
			require.ErrorContains(t, err, "1 open transactions")
			c.Send(Send{Message: c.message(orders, "x"), Tx: tx})
			_, err = c.Prepare(xid)
			if xid.Global == "b" {
				require.ErrorContains(t, err, "1 prepared transactions")
			}
		}
		tx, err := c.Begin()
		require.NoError(t, err)
		c.Send(Send{Message: c.bulky(orders, "x", true), Tx: tx})
		c.Send(Send{Message: c.bulky(orders, "x", true), Tx: tx})
		require.ErrorContains(t, c.answer(), "memory limit")
	})
}

// gatedStore holds each batch until the test gives its outcome.
type gatedStore struct {
	store.Store
	batches  chan bool // whether it is to be synced
	outcomes chan error
}

func (g gatedStore) Submit(b *store.Batch, done func(error)) {
	if !b.Lazy {
		g.batches <- true
		if err := <-g.outcomes; err != nil {
			done(err)
			return
		}
	}
	g.Store.Submit(b, done)
}

func TestNothingIsConfirmedOrDeliveredBeforeItsSyncOrAfterAFailedOne(t *testing.T) {
	inner, err := memstore.New().Acquire(context.Background())
	require.NoError(t, err)
	defer inner.Close()
	gate := gatedStore{inner, make(chan bool), make(chan error)}
	c, err := New(Config{Store: gate, Spill: memstore.New(), Log: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	defer c.Close()
	user := (&rig{Core: c, t: t}).client()
	user.consume(orders)

	user.Send(Send{Message: user.message(orders, "a"), Token: user.token()})
	<-gate.batches
	require.Empty(t, user.Take(nil))
	gate.outcomes <- nil
	require.NoError(t, user.answer())
	require.Equal(t, words("a"), user.received())

	user.Send(Send{Message: user.message(orders, "b"), Token: user.token()})
	<-gate.batches
	broken := errors.New("sync failed")
	gate.outcomes <- broken
	<-c.Done()
	require.ErrorIs(t, c.Err(), broken)
	events := user.Take(nil)
	require.Len(t, events, 1)
	require.Equal(t, Closed, events[0].Kind)
}

func TestNewerFormatIsRefusedUntouched(t *testing.T) {
	s, err := memstore.New().Acquire(context.Background())
	require.NoError(t, err)
	defer s.Close()
	newer := &store.Value{Space: formatSpace, Name: "format", Data: []byte("3")}
	s.Submit(&store.Batch{Ops: []store.Op{{Kind: store.PutValue, Value: newer}}}, func(err error) { require.NoError(t, err) })
	_, err = New(Config{Store: s, Spill: memstore.New(), Messaging: policy.Messaging{Destinations: []address.Address{orders}}})
	require.ErrorContains(t, err, `format version "3"`)
	catalog, err := s.Catalog()
	require.NoError(t, err)
	require.Empty(t, catalog.Lists)
}

func TestRecordKeepsEveryFieldAndRefusesEveryTruncation(t *testing.T) {
	m := &message.Message{
		ID: message.ID{Producer: message.ProducerID{Connection: "c", Session: -1, Value: 2}, Sequence: 3, Text: "text"}, Destination: orders, OriginalDestination: prices, ReplyTo: dlq,
		CorrelationID: "k", Type: "t", UserID: "u", GroupID: "g", Timestamp: 4, Expiration: 5, Arrival: 6,
		Properties: []byte{7}, Body: []byte{}, Native: []byte{8}, GroupSequence: -9, Redeliveries: 10,
		Kind: message.BodyText, NativeFormat: message.FormatAMQP, Priority: 9, Persistent: true, Compressed: true, Job: &message.Job{ID: "j", Repeat: -1},
	}
	record := m.Record()
	got, err := message.Decode(record, nil)
	require.NoError(t, err)
	require.Equal(t, m, got)
	for n := range record {
		_, err := message.Decode(record[:n], nil)
		require.Error(t, err)
	}
}
