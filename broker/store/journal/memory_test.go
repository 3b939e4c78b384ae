package journal

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/storetest"
	"github.com/petrel/petrel/internal/tests/liveheap"
)

func TestReportedMemoryIsNearTheHeap(t *testing.T) {
	const count = 20_000
	for name, opsOf := range map[string]func(i uint64) []store.Op{
		"a backlog": func(i uint64) []store.Op { return []store.Op{storetest.Add(i, make([]byte, 100), 1)} },
		"many queues": func(i uint64) []store.Op {
			return []store.Op{storetest.PutQueue(store.ListID(i)), storetest.Add(i, nil, store.ListID(i))}
		},
		"values": func(i uint64) []store.Op {
			return []store.Op{{Kind: store.PutValue, Value: &store.Value{Space: "retries", Name: fmt.Sprint("entry-", i), Data: []byte{1}}}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := storetest.Acquire(t, New(Config{Dir: t.TempDir(), Volatile: true, CheckpointInterval: time.Hour, IndexWriteBatchSize: 1 << 20, IndexCacheSize: 1 << 20}))
			before := liveheap.Bytes()
			ops := []store.Op{storetest.PutQueue(1)}
			for i := range uint64(count) {
				ops = append(ops, opsOf(i+1)...)
			}
			storetest.Apply(t, s, ops...)
			require.InEpsilon(t, liveheap.Bytes()-before, store.MemoryOf(s), 0.3)

			require.NoError(t, s.(*journal).checkpoint())
			require.InEpsilon(t, liveheap.Bytes()-before, store.MemoryOf(s), 0.3, "after a checkpoint")
		})
	}
}
