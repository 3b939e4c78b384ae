package main

import (
	"log/slog"
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/assert"
)

const mib = 1 << 20

func TestLimitsFollowTheAllowance(t *testing.T) {
	for name, c := range map[string]struct{ allowed, configured, inUse, limit, soft int64 }{
		"no container":          {unlimited, 0, 0, 1024 * mib, 1544 * mib},
		"a large container":     {8192 * mib, 0, 0, 1024 * mib, 1544 * mib},
		"a small container":     {256 * mib, 0, 0, 96 * mib, 152 * mib},
		"a tiny container":      {64 * mib, 0, 0, 16 * mib, 32 * mib},
		"a configured limit":    {unlimited, 64 * mib, 0, 64 * mib, 104 * mib},
		"a fuller heap":         {unlimited, 64 * mib, 70 * mib, 64 * mib, 128 * mib},
		"one that cannot fit":   {256 * mib, 1024 * mib, 0, 128 * mib, 200 * mib},
		"many connections":      {unlimited, 64 * mib, 400 * mib, 64 * mib, 500 * mib},
		"those, in a container": {256 * mib, 0, 200 * mib, 96 * mib, 224 * mib},
	} {
		limit := allowance(c.allowed).brokerLimit(c.configured, slog.New(slog.DiscardHandler))
		assert.Equal(t, c.limit, limit, name)
		assert.Equal(t, c.soft, allowance(c.allowed).softLimit(limit, c.inUse), name)
	}
}

func TestAnExplicitSoftLimitWins(t *testing.T) {
	before := debug.SetMemoryLimit(-1)
	for variable, want := range map[string]int64{"": 104*mib + heapFloor, "off": before} {
		t.Setenv("GOMEMLIMIT", variable)
		limiter := newSoftLimiter(unlimited, 64*mib)
		assert.Equal(t, want, debug.SetMemoryLimit(-1))
		limiter.restore()
	}
}
