package storetest

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/broker/store/snapshot"
)

// awaitLive waits for dropped lists to be reclaimed, which a store does not announce.
func (f *fixture) awaitLive(live int64) {
	f.t.Helper()
	require.Eventually(f.t, func() bool { return f.Usage().Live == live }, time.Minute, time.Millisecond)
}

// mixedLists returns so many lists, queues and subscriptions in turn, and the operations that create them.
func mixedLists(count int) (ids []store.ListID, ops []store.Op) {
	for id := range store.ListID(count) {
		ids = append(ids, id+1)
		ops = append(ops, []store.Op{PutQueue(id + 1), PutSubscription(id + 1)}[id%2])
	}
	return ids, ops
}

func storesABodyOnceForManyQueues(t *testing.T, f *fixture) {
	const size = 20 << 10
	ids, ops := mixedLists(120)
	ops = append(ops, Add(1, Payload(1, size), ids...), Add(2, Payload(2, size), ids...))
	source := Acquire(t, memory.New())
	Apply(t, source, ops...)
	var file bytes.Buffer
	totals, err := snapshot.Export(t.Context(), &file, source)
	require.NoError(t, err)
	require.EqualValues(t, 2, totals.Messages)
	require.Less(t, file.Len(), 4*size)
	_, err = snapshot.Import(t.Context(), &file, f.Store)
	require.NoError(t, err)
	require.EqualValues(t, 2*size, f.Usage().Live)

	var acks []store.Op
	for _, id := range ids {
		acks = append(acks, Remove(id, 1))
		if id%3 != 0 {
			acks = append(acks, Remove(id, 2))
		}
	}
	Apply(t, f, acks...)
	require.EqualValues(t, size, f.Usage().Live)
	f.holds(append(ops, acks...)...)
}

func keepsManySmallValues(t *testing.T, f *fixture) {
	const perRound = 600
	var all []store.Op
	for round := range 3 {
		var ops []store.Op
		for n := round * perRound; n < (round+1)*perRound; n++ {
			ops = append(ops, PutValue("xa", fmt.Sprint(n), Payload(uint64(n), 12)))
			if n%3 == 0 {
				ops = append(ops, DeleteValue("xa", fmt.Sprint(n-perRound)), PutValue("xa", fmt.Sprint(n-perRound+1), []byte("again")))
			}
		}
		Apply(t, f, ops...)
		all = append(all, ops...)
	}
	f.holds(all...)
}

func longListIsGoneAtOnce(t *testing.T, f *fixture) {
	// This is more than any engine removes in the batch that drops a list.
	const length = 9000
	kept := []store.Op{PutQueue(1), Add(1, []byte("shared"), 1, 2, 3)}
	ops := []store.Op{PutQueue(2), PutSubscription(3), kept[0], kept[1]}
	for seq := uint64(2); seq <= length; seq++ {
		ops = append(ops, Add(seq, []byte("m"), 2, 3))
	}
	Apply(t, f, ops...)
	reused := []store.Op{PutQueue(3), Add(length+1, []byte("new"), 2, 3)}
	Apply(t, f, append([]store.Op{Drop(2), Drop(3)}, reused...)...)
	for range 2 {
		require.Empty(t, Seqs(t, f, 2))
		require.Equal(t, []uint64{length + 1}, Seqs(t, f, 3))
		catalog, err := f.Catalog()
		require.NoError(t, err)
		require.Len(t, catalog.Lists, 2)
		f.restart()
	}
	f.awaitLive(int64(len("shared" + "new")))
	f.holds(append(kept, reused...)...)
}

// busyWriter calls work before it takes each write.
type busyWriter struct {
	bytes.Buffer
	work func()
}

func (w *busyWriter) Write(data []byte) (int, error) {
	w.work()
	return w.Buffer.Write(data)
}

// The export's own goroutine submits batches, so a store that made them wait would hang.
func exportsOneMomentWhileWritten(t *testing.T, f *fixture) {
	if _, ok := f.Store.(store.Snapshotter); !ok {
		t.Skip("this store's writes wait for an export")
	}
	require.NoError(t, f.Close())
	live := snapshot.NewLive(f.engine)
	s, workload := Acquire(t, live), NewWorkload(5)
	// The large message makes the export write before it has read the next band.
	ops := []store.Op{PutQueue(101), PutQueue(102), Add(1001, Payload(1, 100<<10), 101), Add(1002, []byte("late"), 102)}
	for i := range ops[2:] {
		ops[2+i].Key.Band = uint8(i)
	}
	Apply(t, s, ops...)
	work := func() {
		for range 20 {
			require.NoError(t, Submit(s, workload.Next()))
		}
	}
	work()
	want := workload.State.Clone()
	want.Apply(ops...)

	file := busyWriter{work: func() {
		Apply(t, s, Drop(101), Drop(102))
		work()
	}}
	_, err := live.Export(t.Context(), &file)
	require.NoError(t, err)
	restored := Acquire(t, memory.New())
	_, err = snapshot.Import(t.Context(), &file.Buffer, restored)
	require.NoError(t, err)
	require.Equal(t, want, Read(t, restored))
	require.Equal(t, workload.State, Read(t, s))
}

// Scale has benchmarks of fan-out, of small values and of a long list, each on an empty store.
func Scale(b *testing.B, newStore func(*testing.B) store.Store) {
	b.Run("EntryOf3000ListsAdded", func(b *testing.B) { fanOut(b, newStore(b), false) })
	b.Run("EntryOf3000ListsRemoved", func(b *testing.B) { fanOut(b, newStore(b), true) })
	b.Run("ValuePutAndDeleted", func(b *testing.B) { valueChurn(b, newStore(b)) })
	b.Run("EntryExportedAndDropped", func(b *testing.B) { longList(b, newStore(b)) })
}

func fanOut(b *testing.B, s store.Store, timeRemoval bool) {
	const lists, perBatch = 3000, 2
	ids, ops := mixedLists(lists)
	Apply(b, s, ops...)
	messages := uint64(b.N/lists + 1)
	b.ResetTimer()
	for seq := uint64(1); seq <= messages; seq += perBatch {
		Apply(b, s, Add(seq, Payload(1, 100), ids...), Add(seq+1, Payload(1, 100), ids...))
	}
	if !timeRemoval {
		return
	}
	b.ResetTimer()
	for seq := uint64(1); seq <= messages; seq++ {
		ops = ops[:0]
		for _, id := range ids {
			ops = append(ops, Remove(id, seq))
		}
		Apply(b, s, ops...)
	}
}

func valueChurn(b *testing.B, s store.Store) {
	const perBatch, held = 500, 20_000
	b.ResetTimer()
	for first := 0; first < b.N; first += perBatch {
		var ops []store.Op
		for n := first; n < first+perBatch; n++ {
			ops = append(ops, PutValue("retry", fmt.Sprint(n), make([]byte, 12)), DeleteValue("retry", fmt.Sprint(n-held)))
		}
		Apply(b, s, ops...)
	}
}

func longList(b *testing.B, s store.Store) {
	ops, payload := []store.Op{PutQueue(1)}, Payload(1, 1024)
	for seq := range uint64(b.N) {
		ops = append(ops, Add(seq+1, payload, 1))
	}
	for batch := range slices.Chunk(ops, 1000) {
		Apply(b, s, batch...)
	}
	b.ResetTimer()
	_, err := snapshot.Export(b.Context(), io.Discard, s)
	require.NoError(b, err)
	exported := b.Elapsed()
	Apply(b, s, Drop(1))
	b.ReportMetric((b.Elapsed()-exported).Seconds()*1000, "ms/drop")
}
