package core

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/dedup"
	"github.com/petrel/petrel/broker/internal/message"
)

func (c *client) keyed(to address.Address, label, key string) *message.Message {
	return c.message(to, label, dedup.KeyProperty, key)
}

func TestASecondSendWithAKeyIsDroppedWithinItsWindow(t *testing.T) {
	withReads(t, 0, func(t *testing.T, r *rig, _ *reads) {
		c := r.client()
		c.put(c.keyed(orders, "first", "k"))
		c.put(c.keyed(queueNumber(0), "elsewhere", "k"))
		r.advance(9 * time.Minute)
		r.crash()
		c = r.client()
		c.put(c.keyed(orders, "second", "k"))
		require.EqualValues(t, 1, r.Stats().Totals.Duplicates)
		r.advance(time.Minute)
		c.put(c.keyed(orders, "late", "k"))
		require.Equal(t, words("first late"), r.contents(orders))
		require.Equal(t, words("elsewhere"), r.contents(queueNumber(0)))
	})
}

func TestAKeyCountsFromItsCommitAndDropsOnlyItsOwnMessage(t *testing.T) {
	withReads(t, 0, func(t *testing.T, r *rig, _ *reads) {
		c := r.client()
		begin := func(id string, keys ...string) {
			tx, err := c.BeginXA(XID{Global: id})
			require.NoError(t, err)
			for _, key := range keys {
				c.Send(Send{Message: c.keyed(orders, id+"-"+key, key), Tx: tx})
			}
		}
		begin("undone", "a")
		require.NoError(t, c.RollbackXA(XID{Global: "undone"}))
		begin("prepared", "a", "b", "", "a")
		_, err := c.Prepare(XID{Global: "prepared"})
		require.NoError(t, err)
		c.put(c.keyed(orders, "plain-b", "b"))
		r.restart()
		c = r.client()
		c.CommitXA(XID{Global: "prepared"}, false, c.token())
		require.NoError(t, c.answer())
		require.Equal(t, words("plain-b prepared-a prepared-"), r.contents(orders))
	})
}
