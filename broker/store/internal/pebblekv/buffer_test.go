package pebblekv

import (
	"log/slog"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/ledger"
	"github.com/petrel/petrel/broker/store/storetest"
)

func openInMemory(t *testing.T) *pebble.DB {
	db, err := pebble.Open("", Options(vfs.NewMem(), 1<<20, slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	return db
}

func pairs(t *testing.T, from pebble.Reader) map[string]string {
	all := map[string]string{}
	require.NoError(t, between(from, nil, nil, func(key, data []byte) error {
		all[string(key)] = string(data)
		return nil
	}))
	return all
}

func TestBufferWritesWhatItsBatchesWouldOneByOne(t *testing.T) {
	for seed := range uint64(40) {
		workload, plain, plainLedger := storetest.NewWorkload(seed), openInMemory(t), ledger.New()
		db := openInMemory(t)
		buffer := NewBuffer(db, ledger.New())
		for step := uint64(1); step <= 200; step++ {
			ops, changes := workload.Next().Ops, plain.NewIndexedBatch()
			require.NoError(t, Apply(changes, plainLedger, ops))
			require.NoError(t, changes.Commit(pebble.NoSync))
			require.NoError(t, buffer.Apply(ops))
			if step > 20 && step%(seed+1) == 0 {
				require.NoError(t, buffer.Commit())
				require.Equal(t, pairs(t, plain), pairs(t, db), "seed %d, batch %d", seed, step)
			}
		}
		rest, err := buffer.Uncommitted()
		require.NoError(t, err)
		require.Equal(t, pairs(t, plain), pairs(t, rest), "seed %d", seed)
	}
}

func TestBufferKeepsPassingMessagesOutOfPebble(t *testing.T) {
	const size, lead = 1 << 10, 100
	db := openInMemory(t)
	buffer := NewBuffer(db, ledger.New())
	require.NoError(t, buffer.Apply([]store.Op{storetest.PutQueue(1)}))
	var ops []store.Op
	for seq := uint64(1); !buffer.IsFull(); seq++ {
		require.Less(t, seq, uint64(2*bufferPayloads/size), "removed payloads count too")
		ops = append(ops, storetest.Add(lead+seq, make([]byte, size), 1), storetest.Remove(1, seq))
		if seq%lead == 0 {
			require.NoError(t, buffer.Apply(ops))
			ops = nil
		}
	}
	require.NoError(t, buffer.Commit())
	require.NoError(t, db.Flush())
	require.False(t, buffer.IsFull())
	tables, err := db.SSTables(pebble.WithProperties())
	require.NoError(t, err)
	require.Len(t, tables[0], 1)
	// An entry and a payload for each message that is left, the list and the totals.
	require.EqualValues(t, 2*lead+2, tables[0][0].Properties.NumEntries)
}
