package console

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
)

func TestSamplerGivesRatesAndBoundsItsHistory(t *testing.T) {
	var s sampler
	now, orders := time.Unix(1000, 0), address.Queue("orders")
	take := func(enqueued uint64) {
		now = now.Add(2 * time.Second)
		s.take(now, broker.Totals{Enqueued: enqueued}, []broker.DestinationStats{{Address: orders, Messages: 3, Counts: broker.Counts{Enqueued: enqueued}}})
	}
	take(500)
	require.Equal(t, []Sample{{now, 3, Rates{}}}, s.chart(orders))
	take(600)
	require.Equal(t, []Sample{{now, 3, Rates{In: 50}}}, s.chart(orders))
	take(10) // a new term counts from nothing
	require.Zero(t, s.latest()[orders].In)
	for range keptSamples {
		take(10)
	}
	require.Len(t, s.chart(address.Address{}), keptSamples)
}
