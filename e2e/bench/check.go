package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
)

// A body starts with its stream and its number in that stream. A stream is what
// one producer sends to one queue.
const headerSize = 8

// filler returns the bytes of Java's new Random(1).nextBytes, so that either
// language can check the other's messages.
func filler(size int) []byte {
	const multiplier, increment, mask = 0x5DEECE66D, 0xB, 1<<48 - 1
	body := make([]byte, 0, size+3)
	for seed := uint64(1 ^ multiplier); len(body) < size; {
		seed = (seed*multiplier + increment) & mask
		body = binary.LittleEndian.AppendUint32(body, uint32(seed>>16))
	}
	return body[:size]
}

func stamp(body []byte, stream, seq int) []byte {
	binary.BigEndian.PutUint32(body, uint32(stream))
	binary.BigEndian.PutUint32(body[4:], uint32(seq))
	return body
}

func verify(body, want []byte) (stream, seq int, err error) {
	if len(body) != len(want) || !bytes.Equal(body[headerSize:], want[headerSize:]) {
		return 0, 0, errors.New("a body was altered")
	}
	return int(binary.BigEndian.Uint32(body)), int(binary.BigEndian.Uint32(body[4:])), nil
}

// tally is what has arrived from one queue, or at one subscriber of a topic.
type tally struct {
	count atomic.Int64
	// shared says that several consumers take from the queue, so that each sees gaps.
	shared bool
	// unordered says that a consumer has several workers, so that it sees any order.
	unordered bool

	mu   sync.Mutex
	seen map[[2]int]uint64 // a bit for each message, by stream and number / 64
}

// checker is one consumer's view of a tally.
type checker struct {
	*tally
	want []byte
	next []int // by stream
}

func (c *checker) check(body []byte) error {
	stream, seq, err := verify(body, c.want)
	switch {
	case err != nil:
		return err
	case stream >= len(c.next):
		return fmt.Errorf("a message came from stream %d, which nobody sends", stream)
	case c.unordered:
		return c.mark(stream, seq)
	case seq < c.next[stream]:
		return fmt.Errorf("message %d of stream %d came twice or out of order", seq, stream)
	case seq > c.next[stream] && !c.shared:
		return fmt.Errorf("message %d of stream %d was lost or overtaken", c.next[stream], stream)
	}
	c.next[stream] = seq + 1
	if c.shared {
		return c.mark(stream, seq)
	}
	return nil
}

func (t *tally) mark(stream, seq int) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	word, bit := [2]int{stream, seq / 64}, uint64(1)<<(seq%64)
	if t.seen[word]&bit != 0 {
		return fmt.Errorf("message %d of stream %d went to two consumers or workers", seq, stream)
	}
	if t.seen == nil {
		t.seen = map[[2]int]uint64{}
	}
	t.seen[word] |= bit
	return nil
}
