package core

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/journal"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/clock"
)

// watchedEngine counts what its store is asked to do, and can hold its batches up.
type watchedEngine struct {
	*memory.Engine
	maxBatch int64
	// gate, if set, holds each batch until it is closed.
	gate                              atomic.Pointer[chan struct{}]
	mostEntries, mostOps, recordsRead atomic.Int64
	// unreadable is a seq that fails every scan for its payload.
	unreadable atomic.Uint64
}

type watchedTerm struct {
	store.Store
	*watchedEngine
}

func (e *watchedEngine) Acquire(ctx context.Context) (store.Store, error) {
	s, err := e.Engine.Acquire(ctx)
	return watchedTerm{s, e}, err
}

func (s watchedTerm) Close() error { return s.Store.Close() }

func (s watchedTerm) Usage() store.Usage {
	usage := s.Store.Usage()
	usage.MaxBatch = s.maxBatch
	return usage
}

func (s watchedTerm) Submit(batch *store.Batch, done func(error)) {
	if gate := s.gate.Load(); gate != nil {
		<-*gate
	}
	var entries, size int64
	for _, op := range batch.Ops {
		size += op.Size()
		if op.Kind == store.AddMessage {
			entries += int64(len(op.Message.Lists))
		}
	}
	s.mostEntries.Store(max(s.mostEntries.Load(), entries))
	s.mostOps.Store(max(s.mostOps.Load(), int64(len(batch.Ops))))
	if s.maxBatch > 0 && size > s.maxBatch {
		done(fmt.Errorf("a batch of %d bytes is too large", size))
		return
	}
	s.Store.Submit(batch, done)
}

func (s watchedTerm) Scan(query store.Query) ([]store.Entry, error) {
	if seq := s.unreadable.Load(); query.After < seq && seq <= query.UpTo && !query.IndexOnly {
		return nil, store.ErrUnreadable
	}
	found, err := s.Store.Scan(query)
	if !query.IndexOnly {
		s.recordsRead.Add(int64(len(found)))
	}
	return found, err
}

func (e *watchedEngine) block() (unblock func()) {
	gate := make(chan struct{})
	e.gate.Store(&gate)
	return sync.OnceFunc(func() { close(gate) })
}

func withWatchedStore(t *testing.T, maxBatch int64, test func(*testing.T, *rig, *watchedEngine)) {
	synctest.Test(t, func(t *testing.T) {
		engine := &watchedEngine{Engine: memory.New(), maxBatch: maxBatch}
		r := newRigOn(t, engine, Config{})
		defer r.stop()
		test(t, r, engine)
	})
}

func (r *rig) offlineSubscribers(topic address.Address, count int) {
	c := r.connect(Login{ClientID: "fleet"})
	for i := range count {
		c.subscribe(ConsumerOptions{Destination: topic, Subscription: fmt.Sprint(i)})
	}
	c.Close(SeenNone)
	r.settle()
}

// takeNow returns the events of one kind that wait, without waiting for the store.
func (c *client) takeNow(kind EventKind) (picked []Event) {
	synctest.Wait()
	for _, e := range c.Take(nil) {
		if e.Kind == kind {
			picked = append(picked, e)
		}
	}
	return picked
}

func TestABlockedStoreHoldsUpOnlyThoseWhoWriteToIt(t *testing.T) {
	withWatchedStore(t, 0, func(t *testing.T, r *rig, engine *watchedEngine) {
		const subscribers, sends = 200, 300
		r.offlineSubscribers(prices, subscribers)
		flood, c, quick := r.client(), r.client(), address.Queue("quick")
		c.send(orders, "stored")
		require.NoError(t, c.CreateDestination(quick))
		c.consume(orders)
		held := c.pick(Delivery)

		unblock := engine.block()
		defer unblock()
		var sent atomic.Int64
		go func() {
			for range sends {
				flood.Send(Send{Message: flood.message(prices, "x")})
				sent.Add(1)
			}
		}()
		synctest.Wait()
		require.Less(t, sent.Load(), int64(sends/2), "it waits for the next batch")
		r.requireIntakeAddsUp()

		c.settle(held[0], Consumed)
		c.consume(quick)
		for range 1000 {
			m := c.message(quick, "passing")
			m.Persistent = false
			c.Send(Send{Message: m})
			got := c.takeNow(Delivery)
			require.Len(t, got, 1)
			c.settle(got[0], Consumed)
		}
		c.Send(Send{Message: c.message(orders, "small"), Token: c.token()}) // it gets in, or this would never return

		unblock()
		synctest.Wait()
		require.NoError(t, c.answer())
		require.EqualValues(t, sends, sent.Load())
		require.LessOrEqual(t, engine.mostEntries.Load(), int64(22_000), "of 60,000")
		r.requireIntakeAddsUp()
	})
}

func TestAConsumerThatIsFasterThanTheStoreGetsNoMoreUntilItsAcksLeave(t *testing.T) {
	withWatchedStore(t, 16<<20, func(t *testing.T, r *rig, engine *watchedEngine) {
		const messages, perBatch, prefetch = 15_000, 4096, 1000
		c := r.client()
		for range messages {
			c.Send(Send{Message: &message.Message{ID: c.NewMessageID(), Destination: orders, Persistent: true}})
		}
		consumer, consumed := c.subscribe(ConsumerOptions{Destination: orders, Prefetch: prefetch}), 0
		r.settle()
		consumeAll := func() {
			for got := c.takeNow(Delivery); len(got) > 0; got = c.takeNow(Delivery) {
				consumed += len(got)
				require.NoError(t, consumer.Settle(Settlement{Last: Ref{Seq: got[len(got)-1].Seq}}))
			}
		}
		unblock := engine.block()
		defer unblock()
		consumeAll()
		require.Less(t, consumed, messages)
		unblock()
		consumeAll()
		require.Equal(t, messages, consumed)
		r.settle()
		require.LessOrEqual(t, engine.mostOps.Load(), int64(perBatch+2*prefetch))
	})
}

func TestAbortReleasesASenderThatWaitsForItsTurn(t *testing.T) {
	withWatchedStore(t, 0, func(t *testing.T, r *rig, engine *watchedEngine) {
		defer engine.block()()
		c := r.client()
		var sending sync.WaitGroup
		sending.Go(func() {
			for range 1000 {
				c.Send(Send{Message: c.bulky(orders, "x", true)})
			}
		})
		synctest.Wait()
		c.Abort(ErrClosed)
		sending.Wait()
		require.Len(t, c.takeNow(Closed), 1)
	})
}

func TestJobsAndParkedSendsTakeTurnsAtTheBatchToo(t *testing.T) {
	for _, parked := range []bool{false, true} {
		withWatchedStore(t, 0, func(t *testing.T, r *rig, engine *watchedEngine) {
			r.offlineSubscribers(prices, 200)
			r.SetFaults(Faults{StoreFull: parked})
			c := r.client()
			for range 300 {
				m := c.message(prices, "x", delayProperty, int64(1000))
				if parked {
					m.Properties = nil
				}
				c.Send(Send{Message: m})
			}
			r.requireIntakeAddsUp()
			r.SetFaults(Faults{})
			r.advance(time.Second)
			last, _ := r.connect(Login{ClientID: "fleet"}).DurableSubscription("199")
			require.EqualValues(t, 300, last.Messages)
			require.LessOrEqual(t, engine.mostEntries.Load(), int64(23_000), "of 60,000")
			r.requireIntakeAddsUp()
		})
	}
}

func TestWhatTheStoreCannotTakeIsRefusedByNameBeforeItIsStaged(t *testing.T) {
	const maxBatch, limit = 4 << 20, "this store takes 3145728 bytes"
	withWatchedStore(t, maxBatch, func(t *testing.T, r *rig, _ *watchedEngine) {
		c := r.client()
		sized := func(bytes int, properties ...any) *message.Message {
			m := c.message(orders, "x", properties...)
			m.Body = make([]byte, bytes)
			return m
		}
		require.ErrorContains(t, c.try(sized(maxBatch)), limit)
		require.ErrorContains(t, c.try(sized(maxBatch, delayProperty, int64(1))), limit)
		require.ErrorContains(t, c.SetValues(store.Value{Space: "s", Name: "n", Data: make([]byte, maxBatch)}), limit)

		tx, err := c.Begin()
		require.NoError(t, err)
		for range 2 {
			c.Send(Send{Message: sized(maxBatch / 2), Tx: tx})
		}
		require.ErrorContains(t, c.answer(), limit)
		require.NoError(t, c.Rollback(tx))

		tx, err = c.BeginXA(XID{Global: "g"})
		require.NoError(t, err)
		c.Send(Send{Message: sized(maxBatch * 5 / 8), Tx: tx})
		_, err = c.Prepare(XID{Global: "g"})
		require.ErrorContains(t, err, limit)

		c.put(sized(maxBatch / 2))
		require.Len(t, r.contents(orders), 1)
		r.requireIntakeAddsUp()
	})
}

func TestOneTransactionHasALimitInCopies(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		r.offlineSubscribers(prices, 1000)
		c := r.client()
		tx, err := c.Begin()
		require.NoError(t, err)
		for range maxCopies/1000 + 1 {
			c.Send(Send{Message: c.message(prices, "x"), Tx: tx})
		}
		require.ErrorContains(t, c.answer(), "may put 1000000 messages")
	})
}

func TestALargeConnectionEndsInSlicesAndItsSuccessorWaitsForThat(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		const consumers = 10 * partsPerLock
		login := Login{ClientID: "c", TakeOver: true}
		old := r.connect(login)
		for i := range consumers {
			old.subscribe(ConsumerOptions{Destination: prices, Subscription: fmt.Sprint(i), Prefetch: 1})
		}
		r.disk.Locked(func() {
			old.evict(ErrClosed)
			require.Len(t, old.consumers, consumers-partsPerLock)
		})
		r.connect(login).subscribe(ConsumerOptions{Destination: prices, Subscription: fmt.Sprint(consumers - 1)})
		require.Equal(t, 1, r.Stats().Connections)
		r.requireIntakeAddsUp()
	})
}

func TestOneHoldOfTheLockRetriesOneSliceOfTheParkedSends(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		const sends = 4 * retriesPerLock
		r.SetFaults(Faults{BeforeSend: func(*message.Message) error { return ErrHold }})
		for range sends / 2 {
			c := r.client()
			c.Send(Send{Message: c.message(orders, "first")}, Send{Message: c.message(orders, "second")})
		}
		r.disk.Locked(func() {
			r.faults = Faults{}
			r.spaceFreed()
			r.dispatch()
			require.Equal(t, sends-retriesPerLock, r.parked.count)
		})
		require.Len(t, r.contents(orders), sends)
		r.requireIntakeAddsUp()
	})
}

func TestStalledSubscribersOutboxesTogetherStayWithinTheirBudget(t *testing.T) {
	const limit, subscribers = 32 << 20, 100
	withRig(t, policy.Messaging{Limits: policy.Limits{Memory: limit}}, func(t *testing.T, r *rig) {
		sender := r.client()
		var stalled []*client
		for i := range subscribers {
			c, queue := r.client(), address.Queue(fmt.Sprint("q", i))
			c.consume(queue)
			for n := range 30 {
				sender.Send(Send{Message: sender.bulky(queue, "x", true)})
				if n == 15 {
					r.settle()
					c.Take(nil) // its writer takes these, and never comes back
				}
			}
			stalled = append(stalled, c)
		}
		r.settle()
		r.requireIntakeAddsUp()
		require.Less(t, r.outboxMemory(), int64(limit/8+subscribers*(tightOutboxBytes+11_000)), "of 30 MB that wait")
		require.Greater(t, r.outboxMemory(), int64(limit/8))

		sender.consume(orders)
		sender.send(orders, "healthy")
		require.Equal(t, words("healthy"), sender.received())
		for _, c := range stalled {
			c.Lost()
		}
		require.Zero(t, r.outboxMemory())
	})
}

// BenchmarkEnding times one consumer's part in the end of a connection that has many.
func BenchmarkEnding(b *testing.B) {
	for _, consumers := range []int{2000, 20_000} {
		b.Run(fmt.Sprint("consumers=", consumers), func(b *testing.B) {
			r := newRig(b, Config{})
			defer r.stop()
			for b.Loop() {
				b.StopTimer()
				c := r.client()
				for i := range consumers {
					c.consume(address.Queue(fmt.Sprint("q", i)))
				}
				b.StartTimer()
				c.Lost()
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*consumers), "ns/consumer")
		})
	}
}

// BenchmarkParked times one send that is parked, retried and stored, beside many of other connections.
func BenchmarkParked(b *testing.B) {
	for _, senders := range []int{1000, 10_000} {
		b.Run(fmt.Sprint("senders=", senders), func(b *testing.B) {
			r := newRig(b, Config{})
			defer r.stop()
			clients := make([]*client, senders)
			for i := range clients {
				clients[i] = r.client()
			}
			for b.Loop() {
				r.SetFaults(Faults{StoreFull: true})
				for _, c := range clients {
					c.Send(Send{Message: &message.Message{Destination: orders, Persistent: true}})
				}
				r.SetFaults(Faults{})
				r.settle()
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*senders), "ns/send")
		})
	}
}

// BenchmarkBurst times one stored entry of a burst to offline subscribers, on the journal.
func BenchmarkBurst(b *testing.B) {
	for _, subscribers := range []int{200, 2000} {
		b.Run(fmt.Sprint("subscribers=", subscribers), func(b *testing.B) {
			c := newBenchClientOn(b, journal.New(journal.Config{Dir: b.TempDir()}))
			c.rig.offlineSubscribers(prices, subscribers)
			b.ResetTimer()
			c.fill(prices, b.N/subscribers+1, nil)
			c.rig.settle()
		})
	}
}

// hurriedClock is a millisecond later at each look.
type hurriedClock struct {
	clock.System
	ms atomic.Int64
}

func (c *hurriedClock) Now() time.Time { return time.UnixMilli(c.ms.Add(1)) }

func TestAClientThatNeverBlocksLetsOthersRun(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	withConfig(t, Config{Clock: new(hurriedClock)}, func(t *testing.T, r *rig) {
		c := r.client()
		for name, request := range map[string]func(){
			"sends": func() {
				m := c.message(address.Topic("nobody"), "")
				m.Persistent = false
				c.Send(Send{Message: m})
			},
			"other requests": func() { _ = c.Unsubscribe("absent") },
		} {
			var ran atomic.Bool
			go ran.Store(true)
			for range 3 * requestsPerStreak {
				request()
			}
			require.True(t, ran.Load(), name)
		}
	})
}
