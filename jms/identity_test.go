package jms_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/petrel/petrel/testbroker"
)

func TestAMovedMessageKeepsItsOriginalIDAndAForwardedOneDoesNot(t *testing.T) {
	b := testbroker.Start(t)
	first := b.Send(orders, "x").MessageID
	m := b.Receive(orders)
	assert.Equal(t, first, m.OriginalID())

	for range 2 {
		b.Send(orders, m.CloneWithID())
		m = b.Receive(orders)
		assert.NotEqual(t, first, m.ID)
		assert.Equal(t, first, m.OriginalID())
	}

	forwarded := b.Send(orders, m).MessageID
	assert.Equal(t, forwarded, b.Receive(orders).OriginalID())
	assert.Equal(t, first, m.OriginalID(), "the send leaves its message alone")
}
