// Package storetest checks a storage engine against the contract of package
// store, and has the pieces for an engine's own tests.
package storetest

import (
	"bytes"
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/broker/store/snapshot"
)

// Run runs the suite. Each call of newEngine returns an engine with nothing
// stored; the suite acquires it several times, and closes it.
func Run(t *testing.T, newEngine func(*testing.T) store.Engine) {
	for _, test := range []struct {
		name string
		run  func(*testing.T, *fixture)
	}{
		{"StartsEmpty", startsEmpty},
		{"KeepsListDescriptions", keepsListDescriptions},
		{"ScanObeysItsBounds", scanObeysItsBounds},
		{"MessageGoesWithItsLastEntry", messageGoesWithItsLastEntry},
		{"DroppedListComesBackEmpty", droppedListComesBackEmpty},
		{"RemembersTheHighestNumbers", remembersTheHighestNumbers},
		{"RepeatedBatchChangesNothing", repeatedBatchChangesNothing},
		{"KeepsValues", keepsValues},
		{"SharesNoMemoryWithTheCaller", sharesNoMemoryWithTheCaller},
		{"TakesLargeBatches", takesLargeBatches},
		{"CompletesInOrderWhileScanned", completesInOrderWhileScanned},
		{"RefusesUseAfterClose", refusesUseAfterClose},
		{"MovesThroughASnapshot", movesThroughASnapshot},
		{"StoresABodyOnceForManyQueues", storesABodyOnceForManyQueues},
		{"KeepsManySmallValues", keepsManySmallValues},
		{"LongListIsGoneAtOnce", longListIsGoneAtOnce},
		{"ExportsOneMomentWhileWritten", exportsOneMomentWhileWritten},
		{"AgreesWithTheModel", agreesWithTheModel},
	} {
		t.Run(test.name, func(t *testing.T) {
			engine := newEngine(t)
			t.Cleanup(func() { assert.NoError(t, engine.Close()) })
			test.run(t, &fixture{Store: Acquire(t, engine), t: t, engine: engine})
		})
	}
}

type fixture struct {
	store.Store
	t      *testing.T
	engine store.Engine
}

func (f *fixture) restart() {
	f.t.Helper()
	require.NoError(f.t, f.Close())
	f.Store = Acquire(f.t, f.engine)
}

// holds checks that the store has what the operations leave, also after a restart.
func (f *fixture) holds(ops ...store.Op) {
	f.t.Helper()
	want := NewState()
	want.Apply(ops...)
	require.Equal(f.t, want, Read(f.t, f.Store))
	f.restart()
	require.Equal(f.t, want, Read(f.t, f.Store), "after a restart")
}

func startsEmpty(t *testing.T, f *fixture) {
	require.Equal(t, store.Master, f.engine.Status().Role)
	require.NotEmpty(t, f.engine.Status().Kind)
	require.Empty(t, Seqs(t, f, 1))
	Apply(t, f)
	f.holds()
	require.NoError(t, f.Err())
}

func keepsListDescriptions(t *testing.T, f *fixture) {
	var ops []store.Op
	for i, list := range []store.List{
		{Kind: store.Queue, Destination: "queue://订单.'; --\\"},
		{Kind: store.Queue, Destination: "queue://orders"},
		{Kind: store.Queue, Destination: "queue://ORDERS"},
		{Kind: store.Queue, Destination: "queue://" + strings.Repeat("long", 200)},
		{Kind: store.Schedule, Extra: []byte{0, 255}},
		{Kind: store.Subscription, Destination: "topic://a.>", ClientID: "c", Name: "n", Selector: strings.Repeat("a = 1 OR ", 99) + "b"},
		{Kind: store.Subscription, Destination: "topic://a.>", ClientID: "C", Name: "n"},
		{Kind: store.Subscription, Destination: "topic://a.>", ClientID: "c", Name: "n "},
		{Kind: store.Subscription, Destination: "topic://🐦", ClientID: "c\x00\xff", Name: "🐦"},
	} {
		list.ID = store.ListID(i + 1)
		ops = append(ops, store.Op{Kind: store.PutList, List: &list}, Add(uint64(i+1), []byte("m"), list.ID))
	}
	Apply(t, f, ops...)
	Apply(t, f, PutQueue(1))
	f.holds(append(ops, PutQueue(1))...)
}

func scanObeysItsBounds(t *testing.T, f *fixture) {
	ops := []store.Op{PutQueue(1), PutQueue(2), Add(35, nil, 2)}
	for _, seq := range []uint64{20, 30, 50, 10, 40, store.MaxSeq} {
		ops = append(ops, Add(seq, Payload(seq, 100), 1))
		ops[len(ops)-1].Message.Deadline = int64(seq)
	}
	Apply(t, f, ops...)
	for _, test := range []struct {
		query store.Query
		want  []uint64
	}{
		{store.Query{After: 10, UpTo: 40, MaxCount: 9, MaxBytes: 999}, []uint64{20, 30, 40}},
		{store.Query{UpTo: 99, MaxCount: 2, MaxBytes: 999}, []uint64{10, 20}},
		{store.Query{UpTo: 99, MaxCount: 9, MaxBytes: 1}, []uint64{10}},
		{store.Query{UpTo: 99, MaxCount: 9, MaxBytes: 200}, []uint64{10, 20}},
		{store.Query{UpTo: 99, MaxCount: 3, MaxBytes: 1, IndexOnly: true}, []uint64{10, 20, 30}},
		{store.Query{After: 50, UpTo: 1<<64 - 1, MaxCount: 9, MaxBytes: 999}, []uint64{store.MaxSeq}},
		{store.Query{After: 1<<64 - 1, UpTo: 1<<64 - 1, MaxCount: 9, MaxBytes: 999}, nil},
		{store.Query{Band: 1, UpTo: 99, MaxCount: 9, MaxBytes: 999}, nil},
	} {
		test.query.List = 1
		entries, err := f.Scan(test.query)
		require.NoError(t, err)
		require.Len(t, entries, len(test.want), "%+v", test.query)
		for i, seq := range test.want {
			want := store.Entry{Seq: seq, Deadline: int64(seq)}
			if !test.query.IndexOnly {
				want.Payload = Payload(seq, 100)
			}
			require.Equal(t, want, entries[i])
		}
	}
}

func messageGoesWithItsLastEntry(t *testing.T, f *fixture) {
	Apply(t, f, PutSubscription(1), PutSubscription(2), PutSubscription(3), Add(1, Payload(1, 500), 1, 2, 3, 99))
	require.EqualValues(t, 500, f.Usage().Live)
	Apply(t, f, Remove(1, 1), Remove(1, 1))
	f.restart()
	Apply(t, f, Drop(2))
	require.EqualValues(t, 500, f.Usage().Live)
	f.holds(PutSubscription(1), PutSubscription(3), Add(1, Payload(1, 500), 3))
	Apply(t, f, Remove(3, 1))
	require.Zero(t, f.Usage().Live)
}

func droppedListComesBackEmpty(t *testing.T, f *fixture) {
	Apply(t, f, PutQueue(1), Add(1, []byte("old"), 1))
	f.restart()
	Apply(t, f, Add(2, []byte("old"), 1), Drop(1), Add(3, []byte("nowhere"), 1), PutQueue(1), Add(4, []byte("new"), 1))
	f.holds(PutQueue(1), Add(4, []byte("new"), 1))
}

func remembersTheHighestNumbers(t *testing.T, f *fixture) {
	Apply(t, f, PutQueue(70), Add(9000, []byte("m"), 70), Remove(70, 9000), Drop(70))
	f.restart()
	catalog, err := f.Catalog()
	require.NoError(t, err)
	require.GreaterOrEqual(t, catalog.LastSeq, uint64(9000))
	require.GreaterOrEqual(t, catalog.LastList, store.ListID(70))
}

func repeatedBatchChangesNothing(t *testing.T, f *fixture) {
	ops := []store.Op{
		PutQueue(1), PutQueue(2), Add(1, []byte("a"), 1, 2), Add(2, []byte("bb"), 1), Remove(1, 1),
		PutValue("xa", "kept", []byte("v")), DeleteValue("xa", "absent"), Drop(3),
	}
	Apply(t, f, ops...)
	Apply(t, f, ops...)
	f.holds(ops...)
}

func keepsValues(t *testing.T, f *fixture) {
	ops := []store.Op{
		PutValue("xa", "", nil), PutValue("xa", "a", []byte("1")), PutValue("xa", "A", []byte("2")),
		PutValue("xa", "a ", []byte("3")), PutValue("producer", "a", []byte("4")), PutValue("xa", "a", []byte("5")),
		PutValue("xa", string(Payload(1, store.MaxValueName)), Payload(2, 100_000)),
		PutValue("xa", "gone", []byte("6")), DeleteValue("xa", "gone"),
	}
	Apply(t, f, ops...)
	f.holds(ops...)

	lister, ok := f.Store.(store.SpaceLister)
	require.True(t, ok, "a store must be a SpaceLister to be exported")
	found, err := lister.Spaces()
	require.NoError(t, err)
	require.Equal(t, []string{"producer", "xa"}, found)

	stop, visits := errors.New("stop"), 0
	require.ErrorIs(t, f.Values("xa", func(string, []byte) error { visits++; return stop }), stop)
	require.Equal(t, 1, visits)
	require.NoError(t, f.Values("x", func(string, []byte) error { return stop }))
}

func sharesNoMemoryWithTheCaller(t *testing.T, f *fixture) {
	build := func(data []byte) []store.Op {
		list := PutQueue(1)
		list.List.Extra = data
		return []store.Op{list, Add(1, data, 1), Add(2, data, 1), PutValue("xa", "v", data)}
	}
	data := Payload(1, 64)
	Apply(t, f, build(data)...)
	clear(data)
	for entry, err := range store.Entries(f, 1, 0) {
		require.NoError(t, err)
		require.Equal(t, Payload(1, 64), entry.Payload)
		clear(entry.Payload[:cap(entry.Payload)])
	}
	require.NoError(t, f.Values("xa", func(_ string, value []byte) error { clear(value); return nil }))
	f.holds(build(Payload(1, 64))...)
}

func takesLargeBatches(t *testing.T, f *fixture) {
	ops := []store.Op{PutQueue(1), PutQueue(2), Add(1, Payload(1, 3<<20), 1), PutValue("xa", "large", Payload(2, 3<<20))}
	for seq := uint64(2); seq < 3000; seq++ {
		ops = append(ops, Add(seq, Payload(seq, 20), []store.ListID{2, 1}[seq%2:]...))
	}
	Apply(t, f, ops...)
	f.holds(ops...)
	var removals []store.Op
	for seq := uint64(1); seq < 3000; seq++ {
		removals = append(removals, Remove(1, seq))
	}
	Apply(t, f, append(removals, Drop(2), PutValue("xa", "large", nil))...)
	f.awaitLive(0)
	f.holds(PutQueue(1), PutValue("xa", "large", nil))
}

// Each batch replaces one message by the next, so a scan that sees half a batch
// finds none or two.
func completesInOrderWhileScanned(t *testing.T, f *fixture) {
	const batches = 100
	Apply(t, f, PutQueue(1), Add(1, Payload(1, 200), 1))
	completed := make(chan uint64, batches)
	scans := make(chan struct{}, batches)
	var scanner sync.WaitGroup
	defer scanner.Wait()
	defer close(scans)
	scanner.Go(func() {
		for range scans {
			entries, err := f.Scan(store.Query{List: 1, UpTo: store.MaxSeq, MaxCount: 9, MaxBytes: 9999})
			if assert.NoError(t, err) && assert.Len(t, entries, 1) {
				assert.Equal(t, Payload(entries[0].Seq, 200), entries[0].Payload)
			}
		}
	})
	for seq := uint64(2); seq < 2+batches; seq++ {
		scans <- struct{}{}
		batch := &store.Batch{Ops: []store.Op{Remove(1, seq-1), Add(seq, Payload(seq, 200), 1)}, Lazy: seq%3 != 0}
		f.Submit(batch, func(err error) {
			assert.NoError(t, err)
			completed <- seq
		})
	}
	for seq := uint64(2); seq < 2+batches; seq++ {
		require.Equal(t, seq, <-completed)
	}
}

func refusesUseAfterClose(t *testing.T, f *fixture) {
	require.NoError(t, Submit(f, &store.Batch{Ops: []store.Op{PutQueue(1)}, Lazy: true}))
	old := f.Store
	f.restart()
	require.Error(t, store.Apply(old, PutQueue(2)))
	_, err := old.Scan(store.Query{List: 1, UpTo: 1, MaxCount: 1, MaxBytes: 1})
	require.Error(t, err)
	require.NoError(t, old.Close(), "a second Close is harmless")
	f.holds(PutQueue(1))
}

func movesThroughASnapshot(t *testing.T, f *fixture) {
	source, workload := Acquire(t, memory.New()), NewWorkload(11)
	for range 60 {
		require.NoError(t, Submit(source, workload.Next()))
	}
	Apply(t, source, Add(5000, nil))
	for _, target := range []store.Store{f.Store, Acquire(t, memory.New())} {
		var file bytes.Buffer
		written, err := snapshot.Export(t.Context(), &file, source)
		require.NoError(t, err)
		read, err := snapshot.Import(t.Context(), &file, target)
		require.NoError(t, err)
		require.Equal(t, written, read)
		require.Equal(t, workload.State, Read(t, target))
		catalog, err := target.Catalog()
		require.NoError(t, err)
		require.GreaterOrEqual(t, catalog.LastSeq, uint64(5000))
		source = target
	}
}
