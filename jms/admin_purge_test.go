package jms_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
	"github.com/petrel/petrel/testbroker"
)

func TestAPurgeEndsWhenPetrelSaysThatNoMoreIsLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count = 2500 // more than the prefetch
		b := testbroker.Start(t)
		must(template.SendBatch(t.Context(), must(template.New(b.Factory())), orders, make([]int, count)))
		b.Send(orders, 1, template.Group("last"))
		conn := must(b.Factory().Connect(t.Context()))
		other := must(must(conn.NewSession(jms.IndividualAcknowledge)).NewConsumer(t.Context(), orders, jms.Prefetch(0)))
		held := must(other.Receive(t.Context()))

		began := time.Now()
		assert.Equal(t, 1, must(conn.Purge(t.Context(), orders, jms.Selector("JMSXGroupID = 'last'"))))
		assert.Equal(t, count-1, must(conn.Purge(t.Context(), orders)))
		assert.Zero(t, must(conn.Purge(t.Context(), orders, jms.Prefetch(0))))
		assert.Zero(t, must(conn.ReplayDeadLetters(t.Context(), jms.DeadLetterQueue)))
		assert.Zero(t, time.Since(began), "none of them waits for silence")

		require.NoError(t, other.Close())
		assert.Equal(t, held.ID, b.Receive(orders).ID)
		_, err := conn.Purge(t.Context(), jms.Topic("prices"))
		assert.ErrorIs(t, err, jms.ErrInvalidDestination)
	})
}
