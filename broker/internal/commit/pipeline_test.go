package commit

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
	inmemory "github.com/petrel/petrel/broker/store/memory"
)

// rig owns a Pipeline, and stands between it and a store in memory.
type rig struct {
	*Pipeline[uint64, func()]
	inner  store.Store
	ledger *memory.Ledger
	// perEntry is the time that the store takes for each entry, and perBatch for each batch.
	perEntry, perBatch time.Duration

	mu      sync.Mutex
	lastSeq uint64
	arrived []uint64
	batches []seen
	// refuseAdds and refuseAll make the disk full, and broken fails it.
	refuseAdds, refuseAll bool
	broken, failure       error
	untrusted             bool
}

type seen struct{ bodies, entries, removals int }

type rigStore struct {
	store.Store
	r *rig
}

func (s rigStore) Submit(b *store.Batch, done func(error)) {
	r := s.r
	var batch seen
	for _, op := range b.Ops {
		switch op.Kind {
		case store.AddMessage:
			batch.bodies++
			batch.entries += len(op.Message.Lists)
		case store.RemoveEntry:
			batch.removals++
		}
	}
	var err error
	r.Locked(func() {
		err = r.broken
		if r.refuseAll || r.refuseAdds && batch.bodies > 0 {
			err = store.ErrFull
		} else {
			r.batches = append(r.batches, batch)
		}
	})
	if err != nil {
		done(err)
		return
	}
	<-time.After(r.perBatch + r.perEntry*time.Duration(batch.entries))
	s.Store.Submit(b, done)
}

func startRig(t testing.TB, perBatch, perEntry time.Duration) *rig {
	inner, err := inmemory.New().Acquire(context.Background())
	require.NoError(t, err)
	r := &rig{inner: inner, ledger: memory.NewLedger(1 << 30), perBatch: perBatch, perEntry: perEntry}
	stopped := make(chan struct{})
	r.Pipeline = New(Config{Store: rigStore{inner, r}, Ledger: r.ledger, Log: slog.New(slog.DiscardHandler), Stopped: stopped}, r)
	var running sync.WaitGroup
	running.Go(r.Run)
	t.Cleanup(func() {
		close(stopped)
		running.Wait()
		require.NoError(t, inner.Close())
	})
	return r
}

func (r *rig) Locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

func (r *rig) Seal() bool     { return !r.untrusted }
func (r *rig) Fail(err error) { r.failure = err }

func (r *rig) Complete(arrivals []uint64, steps []func()) {
	r.arrived = append(r.arrived, arrivals...)
	for _, step := range steps {
		step()
	}
}

// send waits for the client's turn, stages a message for so many lists, and returns a channel that its receipt closes.
func (r *rig) send(c *Client, lists int) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	m := &message.Message{Body: make([]byte, 100)}
	for cost := Cost(m.Size(), lists); !r.HasTurn(c, cost); {
		ticket := r.Join(c, cost)
		r.mu.Unlock()
		<-ticket.Ready()
		r.mu.Lock()
		r.Leave(c, ticket)
	}
	before, done := r.Mark(), make(chan struct{})
	r.lastSeq++
	for list := range lists {
		r.StageAdd(store.Key{List: store.ListID(list + 1), Seq: r.lastSeq}, m, 0)
		r.StageArrival(r.lastSeq, m)
	}
	r.NeedSync()
	r.StageStep(func() { close(done) }, false)
	r.Charge(c, before)
	return done
}

func (r *rig) burst(sends, lists int) {
	var c Client
	var last <-chan struct{}
	for range sends {
		last = r.send(&c, lists)
	}
	<-last
}

func (r *rig) largestBatch() int {
	return slices.MaxFunc(r.batches, func(a, b seen) int { return a.entries - b.entries }).entries
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestBatchesFitTheStoresSpeedAndASmallSendGetsIn(t *testing.T) {
	for _, load := range []struct{ clients, sends, mostEntries int }{{1, 100, 6000}, {100, 1, 6000}} {
		synctest.Test(t, func(t *testing.T) {
			r := startRig(t, 2*time.Millisecond, 25*time.Microsecond) // about a database
			var bursts sync.WaitGroup
			<-r.send(new(Client), 1)
			for range load.clients {
				bursts.Go(func() { r.burst(load.sends, 500) })
			}
			var bystander Client
			for range 5 {
				<-time.After(30 * time.Millisecond)
				began := time.Now()
				<-r.send(&bystander, 1)
				longestBatch := r.perBatch + time.Duration(load.mostEntries)*r.perEntry
				require.Less(t, time.Since(began), 2*longestBatch, "the batch under way, and its own")
			}
			r.Locked(func() { require.False(t, r.IsIdle(), "the burst lasted throughout") })
			bursts.Wait()
			synctest.Wait()
			require.LessOrEqual(t, r.largestBatch(), load.mostEntries)
			require.LessOrEqual(t, r.batches[len(r.batches)-2].entries, 2001, "about 40 ms of work")
			require.Len(t, r.arrived, 100*500+6)
			require.True(t, slices.IsSorted(r.arrived))
			require.Zero(t, r.ledger.Total())
		})
	}
}

func TestLargeClientsShareTheStoreEvenly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startRig(t, time.Millisecond, 25*time.Microsecond)
		// Spare room in a batch goes to whoever runs first. Once the store's speed is known, one such send fills it.
		r.burst(1, 1)
		r.burst(20, 2000)
		began := time.Now()
		var bursts sync.WaitGroup
		var took [4]time.Duration
		for i := range took {
			bursts.Go(func() {
				r.burst(20, 2000)
				took[i] = time.Since(began)
			})
		}
		bursts.Wait()
		require.Greater(t, slices.Min(took[:]), slices.Max(took[:])*3/4)
	})
}

func TestAStoreThatIsSlowOverAnyBatchKeepsLargeOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startRig(t, 200*time.Millisecond, 0)
		r.burst(100, 1000)
		require.Greater(t, r.largestBatch(), 20_000)
	})
}

func TestATicketThatStagesNothingHoldsUpNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startRig(t, time.Millisecond, 0)
		var first, second *Ticket
		r.Locked(func() { first, second = r.Join(nil, maxLimit), r.Join(nil, maxLimit) })
		synctest.Wait()
		require.True(t, isClosed(first.Ready()))
		require.False(t, isClosed(second.Ready()))
		r.Locked(func() { r.Leave(nil, first) })
		synctest.Wait()
		require.True(t, isClosed(second.Ready()))
	})
}

func TestAFanOutStoresAndChargesOneBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, m := startRig(t, 0, 0), &message.Message{Body: make([]byte, 1<<20)}
		r.Locked(func() {
			for list := range store.ListID(100) {
				r.Stage(store.Op{Kind: store.PutList, List: &store.List{ID: list + 1, Kind: store.Queue}})
				r.StageAdd(store.Key{List: list + 1, Seq: 1}, m, 0)
				r.StageArrival(1, m)
				r.StageValue(store.Value{Space: "s", Name: "n", Data: []byte("v")})
			}
			require.InEpsilon(t, 1<<20, r.ledger.Of(memory.Batches), 0.05)
			require.Equal(t, r.Memory(), r.ledger.Total())
		})
		synctest.Wait()
		require.Equal(t, []seen{{bodies: 1, entries: 100}}, r.batches)
		found, err := r.inner.Scan(store.Query{List: 100, UpTo: 1, MaxCount: 1, MaxBytes: 1})
		require.NoError(t, err)
		require.Len(t, found, 1, "the last list existed when the message entered it")
		require.Zero(t, r.ledger.Total())
	})
}

func TestOnlyStandaloneRemovalsPassABatchThatHasNoRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startRig(t, 0, 0)
		r.Locked(func() { r.refuseAdds, r.refuseAll = true, true })
		refused, acked := r.send(new(Client), 1), make(chan struct{})
		synctest.Wait()
		removal := store.Op{Kind: store.RemoveEntry, Key: store.Key{List: 1, Seq: 9}}
		r.Locked(func() {
			require.True(t, r.IsStalled())
			move := r.Mark()
			r.Stage(removal)
			r.StageValue(store.Value{Space: "s", Name: "n", Data: []byte("v")})
			require.False(t, r.StandAlone(move))
			ack := r.Mark()
			r.Stage(removal)
			require.True(t, r.StandAlone(ack))
			r.StageStep(func() { close(acked) }, true)
		})
		<-time.After(time.Second)
		require.False(t, isClosed(acked), "not even the ack fits")

		r.Locked(func() { r.refuseAll = false })
		<-acked
		require.False(t, isClosed(refused))
		r.Locked(func() {
			require.Equal(t, []seen{{removals: 1}}, r.batches)
			r.refuseAdds = false
		})
		<-refused
		synctest.Wait()
		require.True(t, r.IsIdle())
		require.False(t, r.IsStalled())
		require.Zero(t, r.ledger.Total())
	})
}

func TestNothingIsReportedAfterAFailureOrSubmittedWithoutASeal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, broken := startRig(t, 0, 0), errors.New("broken")
		r.Locked(func() { r.broken = broken })
		done := r.send(new(Client), 1)
		synctest.Wait()
		require.Same(t, broken, r.failure)
		require.False(t, isClosed(done))

		r = startRig(t, 0, 0)
		r.Locked(func() { r.untrusted = true })
		r.send(new(Client), 1)
		synctest.Wait()
		require.Empty(t, r.batches)
	})
}

// BenchmarkFanOut times one entry of a message that enters many lists.
func BenchmarkFanOut(b *testing.B) {
	for _, lists := range []int{200, 2000} {
		b.Run(fmt.Sprint("lists=", lists), func(b *testing.B) { startRig(b, 0, 0).burst(b.N/lists+1, lists) })
	}
}

func TestATrickleDoesNotKeepTheRoomOfABurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startRig(t, time.Millisecond, 0)
		r.burst(20, 2000)
		var c Client
		for range 10 {
			<-time.After(spareTime)
			<-r.send(&c, 1)
		}
		for range 2 { // the batches take turns
			<-r.send(&c, 1)
			r.Locked(func() { require.LessOrEqual(t, r.Uncharged(), int64(smallRoom)) })
		}
	})
}
