package core

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
)

const (
	expiredSpace = "core-expired"
	// maxExpiredWords bounds expiredSet: it knows from so many scattered messages to 64 times as many in a row.
	maxExpiredWords   = 1 << 16
	expiredWordWeight = 40
)

// expiredSet is the topic messages that have most recently expired into a dead-letter
// queue, so that their other subscriptions add no second dead letter. It is a bitmap
// of seqs, each of whose words is stored in the batch of the dead letter.
type expiredSet struct {
	words map[uint64]uint64
	order fifo[uint64]
}

func (s *expiredSet) has(seq uint64) bool { return s.words[seq/64]&(1<<(seq%64)) != 0 }

func expiredValue(word uint64) store.Value {
	return store.Value{Space: expiredSpace, Name: strconv.FormatUint(word, 10)}
}

func (c *Core) setExpiredWord(word, bits uint64) {
	s := &c.expired
	if s.words == nil {
		s.words = map[uint64]uint64{}
	}
	if s.words[word] == 0 {
		s.order.push(word)
		c.ledger.Charge(memory.Entries, expiredWordWeight)
	}
	s.words[word] |= bits
}

func (c *Core) noteExpired(seq uint64) {
	s, word := &c.expired, seq/64
	c.setExpiredWord(word, 1<<(seq%64))
	value := expiredValue(word)
	value.Data = appendNumbers(nil, int64(s.words[word]))
	c.disk.StageValue(value)
	if s.order.len() > maxExpiredWords {
		oldest := s.order.pop()
		delete(s.words, oldest)
		c.ledger.Release(memory.Entries, expiredWordWeight)
		c.disk.StageValue(expiredValue(oldest))
	}
}

func (c *Core) recoverExpired() error {
	values, err := c.readValues(expiredSpace)
	// Shorter numbers first, so that the oldest are forgotten first.
	slices.SortFunc(values, func(a, b store.Value) int { return cmp.Or(len(a.Name)-len(b.Name), cmp.Compare(a.Name, b.Name)) })
	for _, value := range values {
		r := message.Reader{Rest: value.Data}
		bits := uint64(r.Number())
		word, err := strconv.ParseUint(value.Name, 10, 64)
		if err != nil || bits == 0 {
			return fmt.Errorf("the stored record %q of expired messages does not decode", value.Name)
		}
		c.setExpiredWord(word, bits)
	}
	return err
}
