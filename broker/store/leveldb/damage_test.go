package leveldb

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/storetest"
)

func TestDamagedPayloadHarmsOneMessage(t *testing.T) {
	const size = 20 << 10
	dir := t.TempDir()
	s := storetest.Acquire(t, New(Config{Dir: dir}))
	ops := []store.Op{storetest.PutQueue(1)}
	for seq := uint64(1); seq <= 3; seq++ {
		ops = append(ops, storetest.Add(seq, storetest.Payload(seq, size), 1))
	}
	storetest.Apply(t, s, ops...)
	require.NoError(t, s.(*database).db.Flush())
	require.NoError(t, s.Close())
	tables, err := filepath.Glob(filepath.Join(dir, Subdirectory, "*.sst"))
	require.NoError(t, err)
	require.Len(t, tables, 1)
	data, err := os.ReadFile(tables[0])
	require.NoError(t, err)
	data[bytes.Index(data, storetest.Payload(2, size)[1000:1020])] ^= 1
	require.NoError(t, os.WriteFile(tables[0], data, 0o600))

	s = storetest.Acquire(t, New(Config{Dir: dir}))
	query := store.Query{List: 1, UpTo: store.MaxSeq, MaxCount: 9, MaxBytes: 9 * size}
	_, err = s.Scan(query)
	require.ErrorContains(t, err, "message 2 is damaged")
	query.PastDamage = true
	entries, err := s.Scan(query)
	require.NoError(t, err)
	require.ErrorContains(t, entries[1].Damage, "message 2 is damaged")
	require.EqualValues(t, size, entries[1].Size)
	require.Equal(t, storetest.Payload(3, size), entries[2].Payload)
	storetest.Apply(t, s, storetest.Remove(1, 2))
	require.Equal(t, []uint64{1, 3}, storetest.Seqs(t, s, 1))
}
