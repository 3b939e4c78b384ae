package dedup

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/internal/tests/liveheap"
)

type values map[string][]byte

func (vs values) open(t testing.TB) *Windows {
	ws := NewWindows(memory.NewLedger(1<<30), func(v store.Value) {
		vs[v.Name] = v.Data
		if v.Data == nil {
			delete(vs, v.Name)
		}
	})
	for name, data := range vs {
		require.NoError(t, ws.Restore(name, data))
	}
	return ws
}

func id(connection string, seq int64) message.ID {
	return message.ID{Producer: message.ProducerID{Connection: connection}, Sequence: seq}
}

func TestWindowsAgreeWithASetAcrossRestarts(t *testing.T) {
	random, stored, model := rand.New(rand.NewPCG(1, 2)), values{}, map[message.ID]bool{}
	ws := stored.open(t)
	for step := range 5000 {
		next := id(fmt.Sprint(random.IntN(5)), random.Int64N(2*maxRuns))
		require.Equal(t, model[next], ws.Has(next))
		ws.Add(next, true)
		model[next] = true
		require.Equal(t, ws.Memory(), ws.ledger.Total())
		if step%100 == 0 {
			ws.StageChanged()
			ws = stored.open(t)
		}
	}
	for connection := range 5 {
		ws.Forget(new(Scope), fmt.Sprint(connection))
	}
	ws.StageChanged()
	require.Empty(t, stored)
	require.Zero(t, ws.ledger.Total())
}

func TestTheLongestQuietProducerIsForgottenAndTheChargeIsTheHeap(t *testing.T) {
	ws, before := values{}.open(t), liveheap.Bytes()
	for i := range maxProducers + 1 {
		ws.Add(id(fmt.Sprint("ID:host-41234-1798787172000-1:", i), 1), false)
	}
	require.InEpsilon(t, liveheap.Bytes()-before, ws.ledger.Total(), 0.25)
	require.False(t, ws.Has(id("ID:host-41234-1798787172000-1:0", 1)))
	require.True(t, ws.Has(id("ID:host-41234-1798787172000-1:1", 1)))
}

func TestOneUsersMessageIsNoDuplicateOfAnothers(t *testing.T) {
	ws, ann, bob := values{}.open(t), ScopeOf("ann"), ScopeOf("bob")
	ws.Add(ann.Of(id("c", 1)), false)
	require.False(t, ws.Has(bob.Of(id("c", 1))))
	ws.Forget(&bob, "c")
	require.True(t, ws.Has(ann.Of(id("c", 1))))
}

func TestAWindowThatIsCutShortIsRefused(t *testing.T) {
	require.ErrorContains(t, values{}.open(t).Restore("p", []byte{2, 'c', 0, 0, 2}), "cut short")
}

func BenchmarkAdd(b *testing.B) {
	for _, producers := range []int{2000, 20_000} {
		b.Run(fmt.Sprint("producers=", producers), func(b *testing.B) {
			ws := values{}.open(b)
			for i := int64(0); b.Loop(); i++ {
				ws.Add(message.ID{Producer: message.ProducerID{Value: i % int64(producers)}, Sequence: i / int64(producers)}, false)
			}
		})
	}
}
