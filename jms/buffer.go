package jms

import (
	"sync/atomic"

	"github.com/petrel/petrel/internal/framework/hook"
	"github.com/petrel/petrel/jms/driver"
)

// delivery is a message from its arrival until it is settled. Its consumer's
// lock guards it.
type delivery struct {
	arrival
	sub            *subscription
	tag            driver.Tag
	brokerSequence int64
	// prev and next link the subscription's unsettled deliveries in arrival order.
	prev, next *delivery
	// behind links the buffer.
	behind *delivery
	// history is nil until the message has failed.
	history *hook.History
	// request is what a handler has asked of the consumer's owner.
	request atomic.Pointer[hook.Request]
	// count is the message's DeliveryCount.
	count int32
	state deliveryState
	// seen is set once the program has had the message.
	seen bool
	// credited is set while the window is one wider for its sake, so that its wait blocks no other.
	credited bool
	// automatic is set if Receive consumed it as it returned it.
	automatic bool
}

type deliveryState uint8

const (
	buffered   deliveryState = iota
	handedOut                // with the program
	delayed                  // waiting to be buffered again
	marked                   // picked out for the acknowledgement that is being built
	finished                 // consumed, but the broker has not been told
	committing               // acknowledged in a transaction whose outcome is awaited
	returning                // on its way back to the broker, to wait there for a retry
	withdrawn                // taken back by the broker, to wait behind a retry in its group
	rejected                 // a dead letter that failed, and stays unsettled so that the broker keeps it
	settled
)

func (d *delivery) size() int { return len(d.body.data) }

func (d *delivery) group() string {
	if d.rare == nil {
		return ""
	}
	return d.rare.groupID
}

// line is a queue of deliveries.
type line struct{ first, last *delivery }

func (l *line) push(d *delivery) {
	if l.first == nil {
		l.first = d
	} else {
		l.last.behind = d
	}
	l.last = d
}

// buffer holds the messages that wait to be handed out: redeliveries first, and
// then one line for each priority, or one for all.
type buffer struct {
	lines        []line
	count, bytes int
}

func (b *buffer) init(byPriority bool) {
	b.lines = make([]line, 2)
	if byPriority {
		b.lines = make([]line, 2+maxPriority)
	}
}

func (b *buffer) push(d *delivery) {
	b.lines[min(1+maxPriority-int(d.priority), len(b.lines)-1)].push(d)
	b.added(d)
}

// pushAgain adds a redelivery behind the others.
func (b *buffer) pushAgain(d *delivery) {
	b.lines[0].push(d)
	b.added(d)
}

// pushFront adds a redelivery ahead of everything.
func (b *buffer) pushFront(d *delivery) {
	l := &b.lines[0]
	if l.first == nil {
		l.last = d
	}
	l.first, d.behind = d, l.first
	b.added(d)
}

func (b *buffer) added(d *delivery) {
	d.state = buffered
	b.count++
	b.bytes += d.size()
}

func (b *buffer) pop() *delivery {
	for i := range b.lines {
		l := &b.lines[i]
		if d := l.first; d != nil {
			l.first, d.behind = d.behind, nil
			if l.first == nil {
				l.last = nil
			}
			b.count--
			b.bytes -= d.size()
			return d
		}
	}
	return nil
}

func (b *buffer) dropWithdrawn() {
	for i, l := range b.lines {
		b.lines[i] = line{}
		for d := l.first; d != nil; {
			next := d.behind
			d.behind = nil
			if d.state == withdrawn {
				b.count--
				b.bytes -= d.size()
			} else {
				b.lines[i].push(d)
			}
			d = next
		}
	}
}

func (b *buffer) clear() {
	clear(b.lines)
	b.count, b.bytes = 0, 0
}

// audit remembers what a consumer has lately acknowledged. When a connection
// fails some of those acknowledgements are lost, and the messages come again.
type audit struct {
	depth  int // 0 turns it off
	recent []copyID
	oldest int
	// expected is empty until a connection has failed.
	expected map[copyID]struct{}
}

// copyID tells one stored copy of a message from any other.
type copyID struct {
	id, destination string
	brokerSequence  int64
}

func (d *delivery) copyID() copyID {
	return copyID{d.id, d.destination.name, d.brokerSequence}
}

func (a *audit) record(d *delivery) {
	if a.depth == 0 || d.brokerSequence == 0 {
		return
	}
	if len(a.recent) < a.depth {
		a.recent = append(a.recent, d.copyID())
	} else {
		a.recent[a.oldest] = d.copyID()
		a.oldest = (a.oldest + 1) % a.depth
	}
	if d.sub.dropped && a.expected != nil {
		a.expected[d.copyID()] = struct{}{}
	}
}

// expectRepeats is called when a subscription is lost.
func (a *audit) expectRepeats() {
	if a.depth == 0 {
		return
	}
	a.expected = make(map[copyID]struct{}, len(a.recent))
	for _, id := range a.recent {
		a.expected[id] = struct{}{}
	}
}

func (a *audit) isRepeat(d *delivery) bool {
	if len(a.expected) == 0 {
		return false
	}
	_, repeat := a.expected[d.copyID()]
	return repeat
}
