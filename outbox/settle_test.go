package outbox_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/petrel/petrel/outbox"
)

func TestATestBrokerSettlesOnlyOnceTheRelayHasSent(t *testing.T) {
	s := start(t, outbox.PollInterval(100*time.Millisecond))
	s.commit(orders, Order{ID: "A-1"})
	s.broker.Settle() // with no relay there is nothing to wait for
	assert.Empty(t, s.broker.Peek(orders))

	stop := s.relay()
	s.broker.Settle()
	assert.Len(t, s.broker.Peek(orders), 1)

	release := s.broker.HoldSends(orders)
	s.commit(orders, Order{ID: "A-2"})
	s.broker.Settle()
	assert.EqualValues(t, 1, s.stats().Depth)
	release()
	s.broker.Settle()
	assert.Len(t, s.broker.Peek(orders), 2)

	stop()
	s.commit(orders, Order{ID: "A-3"})
	s.broker.Settle()
	assert.Len(t, s.broker.Peek(orders), 2)
}
