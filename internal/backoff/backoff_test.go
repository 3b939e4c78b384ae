package backoff

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestDelaysGrowToTheirCap(t *testing.T) {
	delays := func(p Policy) []time.Duration {
		return []time.Duration{p.Delay(0), p.Delay(1), p.Delay(2), p.Delay(3), p.Delay(1 << 30)}
	}
	assert.Equal(t, []time.Duration{10, 10, 20, 35, 35}, delays(Policy{First: 10, Longest: 35}))
	assert.Equal(t, []time.Duration{10, 10, 10, 10, 10}, delays(Policy{First: 10, Factor: 1}))
	assert.Equal(t, []time.Duration{0, 0, 0, 0, 0}, delays(Policy{Longest: 35}))
	assert.Greater(t, Policy{First: 10, Factor: 5, Jitter: 0.9}.Delay(1<<30), 24*time.Hour, "no overflow")
}

func TestJitterSpreadsEitherWay(t *testing.T) {
	p := Policy{First: 1000, Jitter: 0.25}
	least, most := time.Hour, time.Duration(0)
	for range 1000 {
		d := p.Delay(1)
		least, most = min(least, d), max(most, d)
	}
	assert.InDelta(t, 800, int64(least), 50)
	assert.InDelta(t, 1200, int64(most), 50)
}

func TestWaitObeysItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	assert.True(t, Policy{First: 1}.Wait(ctx, 1))
	cancel()
	assert.False(t, Policy{First: time.Hour}.Wait(ctx, 1))
}
