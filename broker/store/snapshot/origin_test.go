package snapshot_test

import (
	"bytes"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/broker/store/snapshot"
	"github.com/petrel/petrel/broker/store/storetest"
)

func TestAnExportSaysWhereItCameFrom(t *testing.T) {
	s := storetest.Acquire(t, memory.New())
	storetest.Apply(t, s, storetest.PutQueue(1), storetest.Add(7, []byte("body"), 1))
	status := store.Status{Kind: "replicated", Location: "/data", Members: []store.Member{
		{Address: "master:1", Role: store.Master},
		{Address: "well:1", Role: store.Standby, Reachable: true, Lag: 2},
		{Address: "slow:1", Role: store.Standby, Reachable: true, Lag: 5000},
		{Address: "away:1", Role: store.Standby},
	}}
	var file bytes.Buffer
	written, err := snapshot.ExportFrom(t.Context(), &file, s, snapshot.OriginOf("east", status))
	require.NoError(t, err)
	read, err := snapshot.Verify(t.Context(), &file)
	require.NoError(t, err)
	require.Equal(t, written, read)

	o := read.Origin
	require.WithinDuration(t, time.Now(), o.Time, time.Hour)
	require.Equal(t, []string{"east", "replicated", "/data", "message 7"}, []string{o.Broker, o.Store, o.Location, o.Position})
	require.Len(t, o.Warnings, 2)
	require.Contains(t, o.Warnings[0], "slow:1 was 5000 batches behind")
	require.Contains(t, o.Warnings[1], "away:1 was out of reach")
}

func TestReadsVersion1WithAnOrigin(t *testing.T) {
	_, want := fixture(t)
	file, err := os.ReadFile("testdata/v1-origin.jsonl")
	require.NoError(t, err)
	s := storetest.Acquire(t, memory.New())
	summary, err := snapshot.Restore(t.Context(), bytes.NewReader(file), s)
	require.NoError(t, err)
	require.Equal(t, want, storetest.Read(t, s))
	require.Equal(t, "journal", summary.Origin.Store)
	require.Equal(t, "message 4", summary.Origin.Position)
	require.NotZero(t, summary.Origin.Time)
}

func TestVerifyPassesAnExportWithNoOrigin(t *testing.T) {
	clean, _ := fixture(t)
	summary, err := snapshot.Verify(t.Context(), strings.NewReader(clean))
	require.NoError(t, err)
	require.Equal(t, snapshot.Summary{Totals: snapshot.Totals{Lists: 3, Messages: 3, Values: 1}}, summary)
}
