package main

import (
	"encoding/xml"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCheckerCatchesEachFault(t *testing.T) {
	message := func(stream, seq int) []byte { return stamp(filler(64), stream, seq) }
	altered := message(0, 1)
	altered[63]++
	for want, second := range map[string][]byte{
		"lost or overtaken":     message(0, 2),
		"twice or out of order": message(0, 0),
		"altered":               altered,
		"nobody sends":          message(1, 0),
	} {
		c := checker{new(tally), filler(64), make([]int, 1)}
		require.NoError(t, c.check(message(0, 0)))
		assert.ErrorContains(t, c.check(second), want)
	}

	shared := &tally{shared: true}
	one, other := checker{shared, filler(64), make([]int, 1)}, checker{shared, filler(64), make([]int, 1)}
	require.NoError(t, one.check(message(0, 70)))
	require.NoError(t, other.check(message(0, 6)))
	assert.ErrorContains(t, other.check(message(0, 70)), "two consumers")
}

func TestTablesCompareMedians(t *testing.T) {
	r := results{}
	for _, latency := range []float64{100, 900, 200} {
		r.add("request-reply", petrelGo, sample{P50: latency, P99: 1000})
		r.add("request-reply", activeMQJava, sample{P50: 400, P99: 1100})
	}
	tables := r.tables()
	require.Len(t, tables, 1, "what was not measured is left out")
	assert.Contains(t, markdown(tables), "| Request/reply, p50 (µs) | 200 | 400 | 2 |\n")
	assert.Contains(t, markdown(tables), "| Request/reply, p99 (µs) | 1,000 | 1,100 | 1.1 |\n")
	assert.NoError(t, xml.Unmarshal([]byte(chart(tables)), new(struct{})))
}
