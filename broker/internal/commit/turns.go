package commit

// smallShare is how much a client may stage in one batch and still count as small.
const smallShare = 32 << 10

// Client is one client's standing with one Pipeline. The zero value is ready for use.
//
// A batch has room up to the limit for large work, and as much again for clients
// that stage little, so that a burst does not keep them out. A request that
// finds its kind of room taken waits in line for a later batch.
type Client struct {
	// used is the cost that it has staged in the batch with this number.
	batch uint64
	used  int64
	// admitted says that it has waited in line, so its next request goes ahead. That
	// lapses a batch after admittedTo, so that clients cannot save up turns.
	admitted   bool
	admittedTo uint64
}

func (c *Client) usedIn(batch uint64) int64 {
	if c.batch != batch {
		return 0
	}
	return c.used
}

// Ticket is a place in line.
type Ticket struct {
	ready  chan struct{}
	line   *line
	cost   int64
	called bool
	left   bool
}

// Ready is closed when the ticket's turn has come. It needs no lock.
func (t *Ticket) Ready() <-chan struct{} { return t.ready }

// Call ends the wait, whether or not there is room.
func (t *Ticket) Call() {
	if !t.called {
		t.called = true
		t.line.reserved += t.cost
		close(t.ready)
	}
}

type line struct {
	tickets []*Ticket
	// reserved is the cost of the tickets that are called and have yet to take the lock.
	reserved int64
}

// call admits the oldest tickets that fit in so much room, and at least one.
func (l *line) call(room int64) {
	for len(l.tickets) > 0 {
		t := l.tickets[0]
		if !t.left && !t.called && l.reserved > 0 && l.reserved+t.cost > room {
			return
		}
		l.tickets[0], l.tickets = nil, l.tickets[1:]
		if !t.left {
			t.Call()
		}
	}
}

type turns struct {
	small, large line
	// smallCost is what small clients have staged in the gathered batch.
	smallCost int64
	// ackCost is what CountAcks has seen of the gathered batch.
	ackCost int64
}

func (t *turns) anyoneWaits() bool { return len(t.small.tickets)+len(t.large.tickets) > 0 }

func (t *turns) isEmpty() bool { return !t.anyoneWaits() && t.small.reserved+t.large.reserved == 0 }

// startBatch gives the room of an empty batch to those who have waited longest.
func (t *turns) startBatch(room int64) {
	t.smallCost, t.ackCost = 0, 0
	t.small.call(room)
	t.large.call(room)
}

// HasTurn reports whether a client may stage a request of some cost now. A client
// that has staged nothing in this batch, and expects to stage nothing, always may.
func (p *Pipeline[A, S]) HasTurn(c *Client, cost int64) bool {
	share := c.usedIn(p.next.number) + cost
	switch small := &p.turns.small; {
	case share == 0 || c.admitted && c.admittedTo+1 >= p.next.number:
		return true
	case share <= smallShare:
		return len(small.tickets) == 0 && p.turns.smallCost+small.reserved < p.pace.limit
	}
	return p.HasRoom(cost)
}

// HasRoom is HasTurn for work that never counts as small, such as a sweep.
func (p *Pipeline[A, S]) HasRoom(cost int64) bool {
	large := &p.turns.large
	taken := p.next.cost + large.reserved
	return len(large.tickets) == 0 && (taken <= smallShare || taken+cost <= p.pace.limit)
}

// Join puts a request in line. Its caller releases the lock until the ticket is
// ready, and then calls Leave. The client is nil for work that HasRoom refused.
func (p *Pipeline[A, S]) Join(c *Client, cost int64) *Ticket {
	t := &Ticket{ready: make(chan struct{}), line: &p.turns.large, cost: max(cost, opCost)}
	if c != nil && c.usedIn(p.next.number)+cost <= smallShare {
		t.line = &p.turns.small
	}
	t.line.tickets = append(t.line.tickets, t)
	p.signal()
	return t
}

// Leave gives up a ticket. If it was called, the client has a turn until it stages something.
func (p *Pipeline[A, S]) Leave(c *Client, t *Ticket) {
	t.left = true
	if t.called {
		t.line.reserved -= t.cost
	}
	if c != nil {
		c.admitted, c.admittedTo = t.called && !p.stalled, p.next.number
	}
	if p.turns.anyoneWaits() {
		p.signal() // its request may stage nothing, and then no batch would call the next
	}
}

// Charge counts what has been staged since a mark against a client, which ends its turn.
func (p *Pipeline[A, S]) Charge(c *Client, since Mark) {
	cost := p.cost - since.cost
	if cost == 0 || since.batch != p.next.number { // a request that released the lock did not stage all of that
		return
	}
	c.batch, c.used, c.admitted = since.batch, c.usedIn(since.batch)+cost, false
	if c.used <= smallShare {
		p.turns.smallCost += cost
	}
}

// CountAcks counts the removals since a mark, which never wait for a turn, against a Client
// that is kept for them. It reports whether acks alone fill the batch and this client has had
// its share. The client should then be given nothing more to acknowledge until a ticket is called.
func (p *Pipeline[A, S]) CountAcks(c *Client, since Mark) (enough bool) {
	cost := p.cost - since.cost
	c.batch, c.used = since.batch, c.usedIn(since.batch)+cost
	p.turns.ackCost += cost
	return c.used > smallShare && p.turns.ackCost > p.pace.limit && !p.stalled
}
