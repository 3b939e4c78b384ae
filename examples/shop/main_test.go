package main

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/testbroker"
)

func TestAnOrderShipsOnceWhateverFails(t *testing.T) {
	testbroker.Explore(t, func(t *testing.T, b *testbroker.Broker) {
		shop, err := open(t.Context(), filepath.Join(t.TempDir(), "shop.db"), b.Factory())
		require.NoError(t, err)
		t.Cleanup(func() { shop.db.Close() })
		require.NoError(t, shop.Place(t.Context(), Order{ID: "A-1", Customer: "ann"}))

		b.Run(shop.listener)
		b.Run(shop.box)
		b.WaitUntilHandled(orders)

		var parcels int
		require.NoError(t, shop.db.QueryRow("SELECT parcels FROM orders").Scan(&parcels))
		require.Equal(t, 1, parcels)
	})
}
