package core

import "github.com/petrel/petrel/broker/internal/dedup"

// keyedSend is a send of a transaction that has a key of its own, and the range of its copies among the transaction's.
type keyedSend struct {
	Key  dedup.Key `json:"key"`
	From int       `json:"from"`
	To   int       `json:"to"`
}

const keyedSendMemory = 32

func (c *Core) hasKey(key dedup.Key) bool { return key != dedup.Key{} && c.keys.Has(key, c.now()) }

func (c *Core) addKey(key dedup.Key, stored bool) {
	if key == (dedup.Key{}) {
		return
	}
	before := c.keys.ForgottenEarly
	c.keys.Add(key, c.now(), stored)
	if before == 0 && c.keys.ForgottenEarly > 0 {
		c.log.Warn("send keys fill their eighth of the memory limit, so the oldest are forgotten before their window ends")
	}
}

// placeSends places a transaction's copies, but for those whose key has been seen, also earlier in the transaction.
func (tx *Tx) placeSends() {
	c, next := tx.core, 0
	placeUpTo := func(end int) {
		for ; next < end; next++ {
			c.place(tx.sends[next])
		}
	}
	for _, send := range tx.keyed {
		placeUpTo(send.From)
		if c.hasKey(send.Key) {
			c.totals.Duplicates++
			tx.hadDuplicate, next = true, send.To
			continue
		}
		before := c.disk.Mark()
		placeUpTo(send.To)
		c.addKey(send.Key, c.disk.ChangedSince(before))
	}
	placeUpTo(len(tx.sends))
}
