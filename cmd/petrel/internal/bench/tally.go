package bench

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// A stamp opens every body. A stream is one producer's messages to one destination.
type stamp struct {
	stream, sequence uint32
	due              time.Duration // since the run began
}

const stampSize = 16

// body returns a copy of filler that starts with s.
func (s stamp) body(filler []byte) []byte {
	body := bytes.Clone(filler)
	binary.BigEndian.PutUint32(body, s.stream)
	binary.BigEndian.PutUint32(body[4:], s.sequence)
	binary.BigEndian.PutUint64(body[8:], uint64(s.due))
	return body
}

var errAltered = errors.New("a message arrived with an altered body")

func readStamp(body, filler []byte) (stamp, error) {
	if len(body) != len(filler) || !bytes.Equal(body[stampSize:], filler[stampSize:]) {
		return stamp{}, errAltered
	}
	be := binary.BigEndian
	return stamp{be.Uint32(body), be.Uint32(body[4:]), time.Duration(be.Uint64(body[8:]))}, nil
}

// A tally records which messages have arrived. A queue's consumers share one.
type tally struct {
	count atomic.Int64

	mu   sync.Mutex
	seen [][]uint64 // a bit for each sequence of each stream
}

func (t *tally) mark(s stamp) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	word, bit := int(s.sequence/64), uint64(1)<<(s.sequence%64)
	for len(t.seen[s.stream]) <= word {
		t.seen[s.stream] = append(t.seen[s.stream], 0)
	}
	if t.seen[s.stream][word]&bit != 0 {
		return fmt.Errorf("message %d of stream %d arrived twice", s.sequence, s.stream)
	}
	t.seen[s.stream][word] |= bit
	t.count.Add(1)
	return nil
}

// A receiver checks what one consumer gets.
type receiver struct {
	tally   *tally
	filler  []byte
	next    []uint32 // the lowest sequence of each stream that is still in order
	latency histogram
}

func (r *receiver) check(body []byte) (stamp, error) {
	s, err := readStamp(body, r.filler)
	if err != nil || int(s.stream) >= len(r.next) {
		return s, errAltered
	}
	if err := r.tally.mark(s); err != nil {
		return s, err
	}
	if s.sequence < r.next[s.stream] {
		return s, fmt.Errorf("message %d of stream %d arrived after message %d", s.sequence, s.stream, r.next[s.stream]-1)
	}
	r.next[s.stream] = s.sequence + 1
	return s, nil
}
