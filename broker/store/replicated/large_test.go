package replicated

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/disk/disktest"
	"github.com/petrel/petrel/broker/store/storetest"
)

// A disk takes three election timeouts over the large entry, and heartbeats wait behind it.
func TestSlowLargeEntryDeposesNobody(t *testing.T) {
	t.Parallel()
	for _, slow := range []string{"master", "standbys"} {
		t.Run(slow, func(t *testing.T) {
			t.Parallel()
			var delayed [3]atomic.Bool
			c := planInMemory(t, func(node int, op disktest.Op) error {
				if op == disktest.Write && delayed[node].Swap(false) {
					time.Sleep(1500 * time.Millisecond)
				}
				return nil
			}).impatient()
			for i := range c.configs {
				c.configs[i].largeEntry = 1024
			}
			c.start(0, 1, 2)
			c.awaitHealthy()
			s := storetest.Acquire(t, c)
			storetest.Apply(t, s, storetest.PutQueue(1))
			c.awaitHealthy()
			for node := range delayed {
				delayed[node].Store((node == c.master) == (slow == "master"))
			}
			require.NoError(t, store.Apply(s, storetest.Add(1, make([]byte, 20*1024), 1)))
			storetest.Apply(t, s, storetest.Remove(1, 1))
		})
	}
}
