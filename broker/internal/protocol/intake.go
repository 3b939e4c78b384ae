package protocol

import (
	"errors"
	"net"
	"sync"
	"time"
)

const (
	// meteredAbove exceeds any frame before login, so that only users compete for the intake.
	meteredAbove = 512 << 10
	// While others wait for its memory, a frame has intakeGrace and a second for
	// each intakeRate bytes to arrive.
	intakeGrace = 10 * time.Second
	intakeRate  = 1 << 20
)

var errSlowFrame = errors.New("the client was too slow over a large frame, while others waited for the memory")

// intake bounds the memory of large frames that are still arriving, over all
// connections, to a quarter of the memory limit. Past that they wait unread, but
// for one at a time, so that some frame can always finish.
type intake struct {
	mu       sync.Mutex
	used     int64
	holders  map[*Conn]struct{}
	favoured *Conn
	// changed is made by a waiter, and closed when it should look again.
	changed chan struct{}
}

// claim is one connection's part in the intake.
type claim struct {
	// The reader alone uses these.
	buffered, assembled int

	// The reader writes these under the intake's lock.
	granted int64
	waiting bool
	since   time.Time
}

// Hold implements readbuf.Meter.
func (in input) Hold(size int) error {
	in.conn.claim.buffered = size
	return in.conn.renewClaim()
}

// HoldAssembled states the size of the unfinished messages that an adapter keeps
// outside its read buffer, and may wait for room. It belongs to the reader.
func (c *Conn) HoldAssembled(size int) error {
	c.claim.assembled = size
	return c.renewClaim()
}

func (c *Conn) releaseInput() {
	c.claim.buffered = 0
	_ = c.HoldAssembled(0) // giving back cannot fail
}

func (c *Conn) renewClaim() error {
	wanted := int64(c.claim.buffered + c.claim.assembled)
	if wanted <= meteredAbove {
		wanted = 0
	}
	if wanted == c.claim.granted {
		return nil
	}
	for {
		changed, slow := c.port.Term.intake.request(c, wanted)
		if changed == nil {
			return nil
		}
		for _, other := range slow {
			other.Abort(errSlowFrame)
		}
		if c.closing.Load() {
			return net.ErrClosed
		}
		select {
		case <-changed:
		case <-time.After(time.Second):
		}
	}
}

// request grants the bytes, or else returns what to wait on and who is overdue.
func (in *intake) request(c *Conn, wanted int64) (changed <-chan struct{}, slow []*Conn) {
	in.mu.Lock()
	defer in.mu.Unlock()
	mine := &c.claim
	growth := wanted - mine.granted
	fits := in.used+growth <= c.Core().MemoryLimit()/4
	if growth > 0 && !fits {
		if in.favoured != nil && in.favoured != c {
			mine.waiting = true
			if in.changed == nil {
				in.changed = make(chan struct{})
			}
			return in.changed, in.overdue()
		}
		in.favoured = c
	}
	if mine.granted == 0 || mine.waiting {
		mine.since = time.Now()
	}
	in.used += growth
	mine.granted, mine.waiting = wanted, false
	if in.holders == nil {
		in.holders = map[*Conn]struct{}{}
	}
	in.holders[c] = struct{}{}
	if wanted == 0 {
		delete(in.holders, c)
	}
	if growth < 0 {
		if in.favoured == c && (fits || wanted == 0) {
			in.favoured = nil
		}
		in.interruptLocked()
	}
	return nil, nil
}

// overdue leaves out the connections that the broker itself is holding back.
func (in *intake) overdue() (slow []*Conn) {
	for c := range in.holders {
		allowed := intakeGrace + time.Duration(c.claim.granted/intakeRate)*time.Second
		if c.readingSince.Load() != 0 && !c.closing.Load() && time.Since(c.claim.since) > allowed {
			slow = append(slow, c)
		}
	}
	return slow
}

func (in *intake) interrupt() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.interruptLocked()
}

func (in *intake) interruptLocked() {
	if in.changed != nil {
		close(in.changed)
		in.changed = nil
	}
}
