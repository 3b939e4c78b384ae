package snapshot_test

import (
	"bytes"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/broker/store/snapshot"
	"github.com/petrel/petrel/broker/store/storetest"
)

func fixture(t *testing.T) (string, storetest.State) {
	data, err := os.ReadFile("testdata/v1.jsonl")
	require.NoError(t, err)
	state := storetest.NewState()
	state.Apply(slices.Concat(storetest.Fixture())...)
	return string(data), state
}

func TestReadsVersion1HoweverItWasSaved(t *testing.T) {
	clean, want := fixture(t)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	for _, file := range []string{clean, "\uFEFF" + strings.ReplaceAll(clean, "\n", " \r\n\r\n"), strings.TrimSpace(clean), utf16} {
		s := storetest.Acquire(t, memory.New())
		totals, err := snapshot.Import(t.Context(), strings.NewReader(file), s)
		require.NoError(t, err)
		require.Equal(t, snapshot.Totals{Lists: 3, Messages: 3, Values: 1}, totals)
		require.Equal(t, want, storetest.Read(t, s))
	}
}

func TestBadSnapshotIsNamedAndLeavesNothing(t *testing.T) {
	clean, _ := fixture(t)
	lines := strings.SplitAfter(clean, "\n")
	for problem, file := range map[string]string{
		"not a snapshot":           `{"body":"hello"}`,
		"is empty":                 "\n",
		"line 1 is not the header": "# backup\n" + clean,
		"format version 2":         strings.Replace(clean, `"version":1`, `"version":2`, 1),
		"cut short after line 6":   strings.Join(lines[:6], ""),
		"line 2: invalid char":     lines[0] + "oops\n",
		"line 5: the data fails":   strings.Replace(clean, "dHdv", "dHdw", 1),
		"line 2: the data fails":   strings.Replace(clean, "queue://q1", "queue://q2", 1),
		"line 6: the data fails":   strings.Replace(clean, `"seq":4`, `"seq":5`, 1),
		"line 8: the data fails":   strings.Replace(clean, `"space":"`, `"space":"x`, 1),
		"should hold":              strings.Join(slices.Delete(slices.Clone(lines), 5, 6), ""),
		"no earlier line":          strings.Replace(clean, `"lists":[3]`, `"lists":[9]`, 1),
		"invalid operation":        strings.Replace(clean, `"band":9`, `"band":10`, 1),
		"more after the snapshot":  clean + clean,
	} {
		s := storetest.Acquire(t, memory.New())
		_, err := snapshot.Import(t.Context(), strings.NewReader(file), s)
		require.ErrorContains(t, err, problem)
		require.Equal(t, storetest.NewState(), storetest.Read(t, s))
		_, err = snapshot.Verify(t.Context(), strings.NewReader(file))
		require.ErrorContains(t, err, problem)
	}
}

func TestUsedStoreIsRefusedUntouched(t *testing.T) {
	clean, _ := fixture(t)
	s := storetest.Acquire(t, memory.New())
	storetest.Apply(t, s, storetest.PutQueue(1), storetest.Add(1, []byte("mine"), 1))
	before := storetest.Read(t, s)
	_, err := snapshot.Import(t.Context(), strings.NewReader(clean), s)
	require.ErrorIs(t, err, snapshot.ErrNotEmpty)
	require.Equal(t, before, storetest.Read(t, s))
}

// dying ends its goroutine when it is read, as a kill would.
type dying struct{}

func (dying) Read([]byte) (int, error) { runtime.Goexit(); return 0, nil }

func TestKilledImportIsMarkedAndCanBeRunAgain(t *testing.T) {
	source := storetest.Acquire(t, memory.New())
	storetest.Apply(t, source, storetest.PutQueue(1), storetest.Add(1, make([]byte, 4<<20), 1), storetest.Add(2, make([]byte, 9000), 1))
	var file bytes.Buffer
	_, err := snapshot.Export(t.Context(), &file, source)
	require.NoError(t, err)

	target, killed := storetest.Acquire(t, memory.New()), make(chan struct{})
	go func() {
		defer close(killed)
		_, _ = snapshot.Import(t.Context(), io.MultiReader(bytes.NewReader(file.Bytes()[:file.Len()-100]), dying{}), target)
	}()
	<-killed
	require.Equal(t, []uint64{1}, storetest.Seqs(t, target, 1))
	require.Greater(t, storetest.Read(t, target).Lists[2].Kind, store.Schedule, "no broker knows the marker's kind")
	_, err = snapshot.Export(t.Context(), io.Discard, target)
	require.ErrorContains(t, err, "did not finish")

	_, err = snapshot.Import(t.Context(), &file, target)
	require.NoError(t, err)
	require.True(t, storetest.Read(t, source).Equal(storetest.Read(t, target)))
}

// payloadCounter counts the bytes that scans return.
type payloadCounter struct {
	store.Store
	store.SpaceLister
	read int
}

func (c *payloadCounter) Scan(query store.Query) ([]store.Entry, error) {
	entries, err := c.Store.Scan(query)
	for _, entry := range entries {
		c.read += len(entry.Payload)
	}
	return entries, err
}

func TestExportReadsASharedBodyOnce(t *testing.T) {
	const size = 40 << 10
	s := storetest.Acquire(t, memory.New())
	var ids []store.ListID
	for id := range store.ListID(2000) {
		ids = append(ids, id+1)
		storetest.Apply(t, s, storetest.PutSubscription(id+1))
	}
	for seq := range uint64(10) {
		storetest.Apply(t, s, storetest.Add(seq+1, make([]byte, size), ids...))
	}
	counter := &payloadCounter{Store: s, SpaceLister: s.(store.SpaceLister)}
	_, err := snapshot.Export(t.Context(), io.Discard, counter)
	require.NoError(t, err)
	require.Equal(t, 10*size, counter.read)
}
