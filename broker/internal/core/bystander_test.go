package core

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/policy"
)

// roundTrip sends a non-persistent message to the client's own queue, and returns what its writer then takes.
func (c *client) roundTrip() []string {
	m := c.message(orders, "ping")
	m.Persistent = false
	c.Send(Send{Message: m})
	return labels(c.Take(nil))
}

func TestASendDoesNotWaitForAFanOutThatIsUnderWay(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		const subscribers = 20 * passingSteps
		bystander, fleet := r.client(), r.client()
		bystander.consume(orders)
		for range subscribers {
			_, err := fleet.Subscribe(ConsumerOptions{Destination: address.Topic("news"), Prefetch: 1})
			require.NoError(t, err)
		}
		r.settle()
		r.disk.Locked(func() {
			r.continuing = true // as if that goroutine had yet to get the lock
			for b := range r.backlogs() {
				if b.subscription != nil {
					b.touch()
				}
			}
		})
		require.Equal(t, words("ping"), bystander.roundTrip())
		left := 0
		r.disk.Locked(func() { left, r.continuing = r.dirty.len(), false })
		require.Greater(t, left, subscribers/2)
	})
}

func TestAConversationDoesNotWaitAmongStreams(t *testing.T) {
	withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
		bystander, streaming, news := r.client(), r.client(), address.Topic("news")
		bystander.consume(orders)
		streaming.consume(news)
		r.client().send(news, words("a b c d e")...)
		require.Len(t, streaming.Take(nil), FewEvents+1)
		require.True(t, streaming.inCrowd.Load())

		r.gate <- struct{}{}
		require.Equal(t, words("ping"), bystander.roundTrip())
		bystander.Trim()
		<-r.gate

		r.client().send(news, "f")
		require.Equal(t, words("f"), streaming.received())
		require.False(t, streaming.inCrowd.Load())
	})
}
