package core

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
)

func TestASelectorForEachRequestReadsTheBacklogOnce(t *testing.T) {
	withReads(t, 1<<20, func(t *testing.T, r *rig, counted *reads) {
		const stale = 2*indexBlockSize + 100
		c := r.client()
		c.flood(orders, stale, nil)
		ask := func(id string) []string {
			consumer := c.subscribe(ConsumerOptions{Destination: orders, Selector: "JMSCorrelationID = '" + id + "'", Prefetch: 5})
			defer consumer.Close(SeenNone)
			c.send(orders, id)
			return labels(c.drain())
		}
		require.Equal(t, words("first"), ask("first"))
		require.LessOrEqual(t, counted.records.Load(), int64(stale+2), "the reply is indexed, and then fetched")

		counted.reset()
		for i := range 20 {
			id := fmt.Sprint("request-", i)
			require.Equal(t, words(id), ask(id))
		}
		require.Equal(t, words("9000 9000"), ask("9000"))
		require.LessOrEqual(t, counted.records.Load(), int64(22))
	})
}

func TestSelectorsThatNoIndexServesShareOneScan(t *testing.T) {
	withReads(t, 1<<20, func(t *testing.T, r *rig, counted *reads) {
		c := r.client()
		c.flood(orders, 10_000, nil)
		require.NoError(t, r.SetPaused(orders, true))
		for i := range 20 {
			c.subscribe(ConsumerOptions{Destination: orders, Selector: fmt.Sprintf("JMSCorrelationID LIKE '99%02d%%'", i), Prefetch: 5})
		}
		require.NoError(t, r.SetPaused(orders, false))
		require.Len(t, c.drain(), 20)
		require.Less(t, counted.records.Load(), int64(2*10_000))
	})
}

func TestAMessageIsOfferedOnlyToTheConsumersOfItsKey(t *testing.T) {
	withReads(t, 0, func(t *testing.T, r *rig, _ *reads) {
		c := r.client()
		for i := range 2000 {
			c.subscribe(ConsumerOptions{Destination: orders, Selector: fmt.Sprintf("JMSCorrelationID = '%d'", i), Prefetch: 5})
		}
		c.send(orders, "stale")
		m := c.message(orders, "1234")
		m.Persistent = false
		require.NoError(t, r.locked(func() error {
			b := r.destinations[orders].queue
			b.destination.publish(m)
			require.True(t, b.first != nil && b.first == b.last, "one consumer has a turn")
			return nil
		}))
		require.Equal(t, words("1234"), c.received())
	})
}

func TestAStuckGroupHoldsUpNoOther(t *testing.T) {
	withReads(t, 2<<20, func(t *testing.T, r *rig, _ *reads) {
		stuck, c := r.client(), r.client()
		stuck.subscribe(ConsumerOptions{Destination: orders, Prefetch: 1})
		c.flood(orders, 10_000, func(i int, m *message.Message) { m.GroupID = strconv.Itoa(i % 4) })
		c.consume(orders)
		require.Len(t, c.drain(), 7500)

		stuck.Lost()
		rest := labels(c.drain())
		require.Len(t, rest, 2500)
		for i, label := range rest {
			require.Equal(t, strconv.Itoa(4*i), label)
		}
	})
}

func TestAQueueWithTooMuchSetAsideWaitsAndTheOthersDoNot(t *testing.T) {
	withReads(t, 4<<20, func(t *testing.T, r *rig, _ *reads) {
		stuck, c := r.client(), r.client()
		stuck.subscribe(ConsumerOptions{Destination: orders, Prefetch: 1})
		c.flood(orders, 2*fewEntries, func(_ int, m *message.Message) { m.GroupID = "stuck" })
		c.flood(queueNumber(0), 3000, nil)
		c.consume(orders)
		c.consume(queueNumber(0))
		require.Len(t, c.drain(), 3000)
		require.Less(t, r.charged(memory.Entries), int64((fewEntries+2*pageCount)*entryWeight))
		stuck.Lost()
		for got := 0; got < 2*fewEntries; r.advance(entriesPause) {
			got += len(c.drain())
		}
	})
}

func TestAConsumerOfSeveralQueuesTakesThemInTurn(t *testing.T) {
	withReads(t, 0, func(t *testing.T, r *rig, _ *reads) {
		c := r.client()
		c.flood(queueNumber(0), 2000, nil)
		c.flood(queueNumber(1), 10, nil)
		r.restart()
		c = r.client()
		c.subscribe(ConsumerOptions{Destination: address.Queue("tenant.>"), Prefetch: 4})
		got := c.drain()
		require.Len(t, got, 2010)
		require.False(t, slices.ContainsFunc(got[40:], func(e Event) bool { return e.Message.Destination == queueNumber(1) }))
	})
}

func TestDeliveriesAreFoundInAnyOrderBySeqOrByID(t *testing.T) {
	withReads(t, 0, func(t *testing.T, r *rig, _ *reads) {
		c, random := r.client(), rand.New(rand.NewPCG(1, 2))
		consumer := c.subscribe(ConsumerOptions{Destination: orders, Prefetch: 2000})
		c.flood(orders, 2000, nil)
		got := c.pick(Delivery)
		c.settle(got[0], Released) // so that the Seqs no longer rise
		got[0] = c.pick(Delivery)[0]
		for _, i := range random.Perm(len(got)) {
			ref := []Ref{{Seq: got[i].Seq}, {ID: got[i].Message.ID}, {Seq: 1 << 40, ID: got[i].Message.ID}}[i%3]
			require.NoError(t, consumer.Settle(Settlement{Last: ref, Single: true}))
			require.ErrorIs(t, consumer.Settle(Settlement{Last: ref, Single: true}), ErrUnmatched)
		}
		require.Empty(t, r.contents(orders))
	})
}

func TestAWindowInBytesHoldsBackAPrefetch(t *testing.T) {
	withReads(t, 0, func(t *testing.T, r *rig, _ *reads) {
		c := r.client()
		consumer := c.subscribe(ConsumerOptions{Destination: orders, Prefetch: 100, WindowBytes: 15_000})
		for _, label := range words("a b c d") {
			c.put(c.bulky(orders, label, true))
		}
		require.Equal(t, words("a b"), c.received())
		consumer.SetWindowBytes(25_000)
		require.Equal(t, words("c"), c.received())
	})
}

func TestAnUnreadableMessageHoldsUpNeitherItsQueueNorAPurge(t *testing.T) {
	for _, purge := range []bool{false, true} {
		withReads(t, 0, func(t *testing.T, r *rig, counted *reads) {
			r.client().send(orders, "a", "b", "c")
			r.restart()
			counted.unreadable.Store(2)
			c := r.client()
			c.consume(orders)
			require.Equal(t, words("a c"), labels(c.drain()))
			r.advance(readRetry)
			if purge {
				count, err := r.Delete(Selection{Queue: orders})
				require.NoError(t, err)
				require.Equal(t, 1, count)
				return
			}
			counted.unreadable.Store(0)
			r.advance(readRetry)
			require.Equal(t, words("b"), c.received())
		})
	}
}

func TestAPanicUnderTheLockEndsTheTermAndStoresNoHalfStep(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		c := r.client()
		c.send(orders, "a", "b")
		_, err := r.remove(Selection{Queue: orders}, func(m *message.Message, _ *backlog, _ uint64) error {
			if m.CorrelationID == "b" {
				panic("a bug")
			}
			return nil
		})
		require.ErrorIs(t, err, ErrPanic)
		<-r.Done()
		r.restart()
		require.Equal(t, words("a b"), r.contents(orders))
	})
}

func TestASortedSetAgreesWithASlice(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	var set sorted
	var want []*entry
	for step := range 20_000 {
		seq := 1 + random.Uint64N(3000)
		i, found := slices.BinarySearchFunc(want, seq, func(e *entry, seq uint64) int { return cmp.Compare(e.seq, seq) })
		switch {
		case found:
			require.Same(t, want[i], set.find(seq))
			set.remove(want[i])
			want = slices.Delete(want, i, i+1)
		case step < 10_000:
			want = slices.Insert(want, i, &entry{seq: seq})
			set.insert(want[i])
		}
		if step%500 == 0 {
			require.True(t, slices.Equal(want, slices.Collect(set.between(0, 3000))))
		}
	}
}

func TestManyMessagesComeBackInSlicesAndInOrder(t *testing.T) {
	withReads(t, 0, func(t *testing.T, r *rig, _ *reads) {
		const held = 5 * turnSteps
		first, next := r.client(), r.client()
		leaving := first.subscribe(ConsumerOptions{Destination: orders, Prefetch: held, Exclusive: true})
		next.consume(orders)
		first.flood(orders, held+10, nil)
		require.Len(t, first.received(), held)
		require.NoError(t, r.locked(func() error {
			leaving.close(SeenAll, false)
			require.Equal(t, held-2*turnSteps, leaving.unacked.len)
			return nil
		}))
		for i, label := range labels(next.drain()) {
			require.Equal(t, strconv.Itoa(i), label)
		}
		require.Empty(t, r.contents(orders))
	})
}
