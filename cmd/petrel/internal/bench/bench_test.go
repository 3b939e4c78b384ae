package bench

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestPercentilesRoundUpByLittle(t *testing.T) {
	var h histogram
	for i := range 100_000 {
		h.record(time.Duration(i+1) * time.Microsecond)
	}
	for q, want := range map[float64]time.Duration{0.00001: time.Microsecond, 0.5: 50 * time.Millisecond, 0.99: 99 * time.Millisecond, 1: 100 * time.Millisecond} {
		require.GreaterOrEqual(t, h.quantile(q), want)
		require.InEpsilon(t, want, h.quantile(q), 0.02)
	}
}

func TestAReceiverNoticesEachFault(t *testing.T) {
	filler := make([]byte, 32)
	r := receiver{tally: &tally{seen: make([][]uint64, 1)}, filler: filler, next: make([]uint32, 1)}
	check := func(body []byte) error {
		_, err := r.check(body)
		return err
	}
	require.NoError(t, check(stamp{sequence: 70}.body(filler)))
	require.ErrorContains(t, check(stamp{sequence: 70}.body(filler)), "twice")
	require.ErrorContains(t, check(stamp{sequence: 69}.body(filler)), "after message 70")
	altered := stamp{sequence: 71}.body(filler)
	altered[31]++
	require.ErrorIs(t, check(altered), errAltered)
}

func TestAtAFixedRateAStallCountsAgainstLaterMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := producer{shared: &run{Workload: Workload{Producers: 1, Rate: 10}, epoch: time.Now()}, sent: 1}
		time.Sleep(time.Second)
		due, err := p.awaitTurn(t.Context())
		require.NoError(t, err)
		require.Equal(t, 100*time.Millisecond, due)
	})
}

func TestALostMessageFailsTheRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, fail := context.WithCancelCause(t.Context())
		r := &run{Workload: Workload{Consumers: 1}, fail: fail, epoch: time.Now(), tallies: []*tally{{}}}
		r.sent.Store(1)
		r.watch(ctx, nil)
		require.ErrorContains(t, context.Cause(ctx), "1 messages sent and 0 received")
	})
}
