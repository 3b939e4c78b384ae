package amqp

import (
	"maps"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestUnsettledSetAgreesWithAMap(t *testing.T) {
	random, link := rand.New(rand.NewPCG(1, 1)), new(sender)
	var set unsettledSet
	model := map[uint32]unsettled{}
	for step := range uint64(5000) {
		id := random.Uint32N(70) - 35 // ids wrap around
		require.Equal(t, model[id], set.get(id))
		if _, held := model[id]; held && random.IntN(8) > 0 {
			set.remove(id)
			delete(model, id)
		} else if held || step/500%2 == 0 {
			model[id] = unsettled{link: link, seq: step}
			set.put(id, model[id])
		}
		require.Equal(t, len(model), set.count)
		require.True(t, maps.Equal(model, maps.Collect(set.all())))
	}
	require.Empty(t, set.pages)
}
