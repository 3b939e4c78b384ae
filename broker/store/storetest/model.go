package storetest

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store"
)

// spaces are the value spaces that a Workload uses and that Read looks in.
var spaces = []string{"xa", "producer"}

// State is all that a store holds, in a form that tests can compare. It is
// also the model: Apply is the contract in its plainest form.
type State struct {
	Lists   map[store.ListID]Description
	Entries map[store.Key]Content
	Values  map[[2]string]string
}

// Description is a comparable store.List.
type Description struct {
	Kind                                         store.ListKind
	Destination, ClientID, Name, Selector, Extra string
}

// Content is a comparable store.Entry.
type Content struct {
	Payload  string
	Deadline int64
}

// NewState returns the state of an empty store.
func NewState() State {
	return State{map[store.ListID]Description{}, map[store.Key]Content{}, map[[2]string]string{}}
}

// Clone returns a copy that later changes do not touch.
func (s State) Clone() State {
	return State{maps.Clone(s.Lists), maps.Clone(s.Entries), maps.Clone(s.Values)}
}

// Equal reports whether both states hold the same.
func (s State) Equal(other State) bool {
	return maps.Equal(s.Lists, other.Lists) && maps.Equal(s.Entries, other.Entries) && maps.Equal(s.Values, other.Values)
}

func describe(l *store.List) Description {
	return Description{l.Kind, l.Destination, l.ClientID, l.Name, l.Selector, string(l.Extra)}
}

// Apply changes the state as a store must.
func (s State) Apply(ops ...store.Op) {
	for _, op := range ops {
		switch op.Kind {
		case store.PutList:
			s.Lists[op.List.ID] = describe(op.List)
		case store.DropList:
			delete(s.Lists, op.Key.List)
			maps.DeleteFunc(s.Entries, func(key store.Key, _ Content) bool { return key.List == op.Key.List })
		case store.AddMessage:
			for _, id := range op.Message.Lists {
				if _, exists := s.Lists[id]; exists {
					key := store.Key{List: id, Band: op.Key.Band, Seq: op.Key.Seq}
					s.Entries[key] = Content{string(op.Message.Head) + string(op.Message.Body), op.Message.Deadline}
				}
			}
		case store.RemoveEntry:
			delete(s.Entries, op.Key)
		case store.PutValue:
			s.Values[[2]string{op.Value.Space, op.Value.Name}] = string(op.Value.Data)
		case store.DeleteValue:
			delete(s.Values, [2]string{op.Value.Space, op.Value.Name})
		}
	}
}

// Read returns what a store holds, and checks its catalog and usage against that.
func Read(t testing.TB, s store.Store) State {
	t.Helper()
	catalog, err := s.Catalog()
	require.NoError(t, err)
	state := NewState()
	sizes := map[uint64]int64{}
	var entryBytes, valueBytes, messageBytes int64
	for _, list := range catalog.Lists {
		state.Lists[list.ID] = describe(&list.List)
		require.GreaterOrEqual(t, catalog.LastList, list.ID)
		found := store.ListSummary{List: list.List}
		for band := range uint8(store.Bands) {
			var previous uint64
			for entry, err := range store.Entries(s, list.ID, band) {
				require.NoError(t, err)
				if entry.Seq <= previous || entry.Seq > catalog.LastSeq {
					t.Fatalf("list %d: entry %d follows %d, with LastSeq %d", list.ID, entry.Seq, previous, catalog.LastSeq)
				}
				previous = entry.Seq
				state.Entries[store.Key{List: list.ID, Band: band, Seq: entry.Seq}] = Content{string(entry.Payload), entry.Deadline}
				found.Counts[band]++
				found.Bytes += int64(len(entry.Payload))
				sizes[entry.Seq] = int64(len(entry.Payload))
			}
		}
		require.Equal(t, found, list, "the catalog must sum up the entries")
		entryBytes += found.Bytes
	}
	for _, space := range spaces {
		require.NoError(t, s.Values(space, func(name string, value []byte) error {
			state.Values[[2]string{space, name}] = string(value)
			valueBytes += int64(len(value))
			return nil
		}))
	}
	for _, size := range sizes {
		messageBytes += size
	}
	// A message that was added more than once may be stored more than once.
	require.GreaterOrEqual(t, s.Usage().Live, valueBytes+messageBytes)
	require.LessOrEqual(t, s.Usage().Live, valueBytes+entryBytes)
	return state
}

// Workload makes a repeatable series of batches with every kind of operation,
// among them repeats, late arrivals and references to what does not exist.
type Workload struct {
	// State is what a store holds after the batches so far.
	State   State
	random  *rand.Rand
	lastSeq uint64
}

const workloadLists = 6

// NewWorkload returns the series for a seed.
func NewWorkload(seed uint64) *Workload {
	return &Workload{State: NewState(), random: rand.New(rand.NewPCG(seed, 0))}
}

// Next returns the next batch, and applies it to State.
func (w *Workload) Next() *store.Batch {
	batch := &store.Batch{Lazy: w.random.IntN(3) == 0}
	for range w.random.IntN(12) {
		op := w.op()
		w.State.Apply(op)
		batch.Ops = append(batch.Ops, op)
	}
	return batch
}

func (w *Workload) list() store.ListID { return store.ListID(1 + w.random.IntN(workloadLists)) }

func (w *Workload) op() store.Op {
	space, name := spaces[w.random.IntN(len(spaces))], fmt.Sprint("name\x00", w.random.IntN(4))
	switch n := w.random.IntN(100); {
	case n < 6 || len(w.State.Lists) < 2:
		id := w.list()
		op := PutQueue(id)
		if id > workloadLists/2 {
			op = PutSubscription(id)
			op.List.Selector = fmt.Sprint("n > ", w.random.IntN(10))
		}
		op.List.Extra = Payload(w.random.Uint64(), w.random.IntN(8))
		return op
	case n < 7:
		return Drop(w.list())
	case n < 42:
		w.lastSeq++
		return w.add(w.lastSeq)
	case n < 48:
		return w.add(1 + w.random.Uint64N(w.lastSeq+1))
	case n < 86 && len(w.State.Entries) > 0:
		keys := slices.SortedFunc(maps.Keys(w.State.Entries), func(a, b store.Key) int {
			return cmp.Or(cmp.Compare(a.Seq, b.Seq), cmp.Compare(a.List, b.List))
		})
		return store.Op{Kind: store.RemoveEntry, Key: keys[w.random.IntN(len(keys))]}
	case n < 90:
		return Remove(w.list(), 1+w.random.Uint64N(w.lastSeq+1))
	case n < 97:
		return PutValue(space, name, Payload(w.random.Uint64(), w.random.IntN(100)))
	default:
		return DeleteValue(space, name)
	}
}

func (w *Workload) add(seq uint64) store.Op {
	lists := []store.ListID{w.list()}
	for w.random.IntN(3) == 0 {
		lists = append(lists, w.list())
	}
	op := Add(seq, Payload(seq, int(seq*37%300)), lists...)
	op.Key.Band = []uint8{0, 0, 4, store.Bands - 1}[seq%4]
	op.Message.Deadline = int64(seq%3) * 1_800_000_000_000
	return op
}

// Submit submits a batch, lazy or not, and waits until it is done.
func Submit(s store.Store, batch *store.Batch) error {
	result := make(chan error, 1)
	s.Submit(batch, func(err error) { result <- err })
	return <-result
}

func agreesWithTheModel(t *testing.T, f *fixture) {
	workload := NewWorkload(7)
	for step := 1; step <= 300; step++ {
		require.NoError(t, Submit(f.Store, workload.Next()))
		if step%100 == 0 {
			f.restart()
		}
		if step%25 == 0 {
			require.Equal(t, workload.State, Read(t, f.Store), "after batch %d", step)
		}
	}
}
