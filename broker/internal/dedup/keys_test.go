package dedup

import (
	"encoding/binary"
	"encoding/hex"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/internal/wire/primitive"
)

func TestKeysStayWithinTheirShareOfMemoryAndOfTheStore(t *testing.T) {
	ledger, stored := memory.NewLedger(8*1000*keyMemory), map[string]bool{}
	keys := NewKeys(ledger, func(v store.Value) {
		stored[v.Name] = true
		if v.Data == nil {
			delete(stored, v.Name)
		}
	}, time.Minute)
	numbered := func(i int) (key Key) {
		binary.BigEndian.PutUint64(key[:], uint64(i+1))
		return key
	}
	for i := range 10_000 {
		keys.Add(numbered(i), 1, true)
		keys.StageChanged()
	}
	require.LessOrEqual(t, ledger.Total(), int64(1000*keyMemory))
	require.LessOrEqual(t, len(stored), 1000/blockKeys+1)
	require.True(t, keys.Has(numbered(9100), 2))
	require.False(t, keys.Has(numbered(0), 2))
	require.EqualValues(t, 10_000-keys.count, keys.ForgottenEarly)
}

// This block was stored by format version 2, and is never rewritten.
func TestAStoredKeyIsStillKnown(t *testing.T) {
	data, err := hex.DecodeString("356b22bf56b93c5bb9c365b0304a92ba00000000000003e8")
	require.NoError(t, err)
	keys := NewKeys(memory.NewLedger(1<<20), nil, time.Minute)
	require.NoError(t, keys.Restore([]store.Value{{Name: "7", Data: data}}))
	properties, err := primitive.EncodeMap(map[string]any{KeyProperty: "order-7"})
	require.NoError(t, err)
	key := new(Scope).KeyOf(&message.Message{Destination: address.Queue("orders"), Properties: properties})
	require.True(t, keys.Has(key, 60_999))
	require.False(t, keys.Has(key, 61_000))
}
