package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestGarbageIsReturnedOnceAndOnlyWhenQuiet(t *testing.T) {
	var g garbageTracker
	assert.False(t, g.due(mib/4, mib), "quiet, with little to return")
	assert.False(t, g.due(100*mib, mib), "busy")
	assert.False(t, g.due(100*mib, 4000*mib), "quiet, but a collection would cost too much")
	assert.True(t, g.due(100*mib, mib))
	assert.False(t, g.due(100*mib, mib), "returned already")
}
