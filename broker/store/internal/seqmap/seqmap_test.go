package seqmap

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAgreesWithABuiltInMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var got Map[int]
	want := map[uint64]int{}
	for step := range 60_000 {
		seq := random.Uint64N(3000)
		if growing := step/10_000%2 == 0; growing == (random.IntN(20) > 0) {
			got.Put(seq, step)
			want[seq] = step
		} else {
			if step%2 == 0 {
				seq, _, _ = got.Ceiling(0)
			}
			value, _ := got.Delete(seq)
			require.Equal(t, want[seq], value)
			delete(want, seq)
		}
		if step%1000 == 0 {
			var order []uint64
			for seq := range got.From(0) {
				order = append(order, seq)
			}
			require.Equal(t, slices.Sorted(maps.Keys(want)), order)
			require.Equal(t, want, maps.Collect(got.From(0)))
			require.Equal(t, len(want), got.Len())
			room := cap(got.spare)
			for _, c := range got.chunks {
				room += cap(c.items)
			}
			require.Equal(t, room, got.Cap())
		}
	}
}
