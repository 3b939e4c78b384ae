package groups

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/internal/memory"
)

func TestKeysNeverChange(t *testing.T) {
	require.Equal(t, Key(0xaf63dc4c8601ec8c), KeyOf("a"))
	require.Equal(t, None, KeyOf(""))
}

func TestGroupsKeepTheirOwnersBeyondTheMemoryForThem(t *testing.T) {
	const count = 100_000
	ledger := memory.NewLedger(8 * 1000 * slotWeight)
	var table Table[int]
	owners := []*Owner[int]{{Consumer: 0}, {Consumer: 1}, {Consumer: 2}}
	first := make([]*Owner[int], count)
	for i := range first {
		key := KeyOf(strconv.Itoa(i))
		if table.OwnerOf(key) == nil {
			table.Assign(ledger, key, owners[i%3])
		}
		first[i] = table.OwnerOf(key)
	}
	require.LessOrEqual(t, table.Len(), 1000+buckets)
	table.Leave(ledger, owners[0])
	for i, owner := range first {
		if owner != owners[0] {
			require.Same(t, owner, table.OwnerOf(KeyOf(strconv.Itoa(i))))
		}
	}
	table.Leave(ledger, owners[1])
	table.Leave(ledger, owners[2])
	require.Zero(t, ledger.Total())
}

func TestClosedGroupsLeaveNothingBehind(t *testing.T) {
	ledger := memory.NewLedger(1 << 30)
	var table Table[int]
	owner := new(Owner[int])
	for i := range 1000 {
		key := KeyOf(strconv.Itoa(i % 7))
		table.Assign(ledger, key, owner)
		require.True(t, table.Close(ledger, key))
		require.Nil(t, table.OwnerOf(key))
	}
	require.Less(t, len(owner.keys), 20)
	require.Zero(t, ledger.Total())
}
