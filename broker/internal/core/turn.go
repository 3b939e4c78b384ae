package core

import (
	"cmp"
	"errors"
	"slices"

	"github.com/petrel/petrel/broker/internal/commit"
	"github.com/petrel/petrel/broker/policy"
)

// copiesPerLock is how many backlogs one hold of the lock gives a message to, before
// others get a turn. One fan-out or transaction is never cut short.
const copiesPerLock = 2048

// requestsPerStreak is how many requests a connection makes between two looks at the clock.
const requestsPerStreak = 32

// turns is a connection's standing with the stores.
type turns struct {
	disk, spill, acks commit.Client
	// paused says that its consumers get nothing until the batch that their acks have filled is on its way.
	paused bool
	// tickets is the places that its requests have in line.
	tickets []*commit.Ticket
	// streak counts its requests towards requestsPerStreak, and yieldedMS is when it last let others run.
	streak    int
	yieldedMS int64
}

// notYet says that a request has changed nothing, and must wait for its turn at a store.
type notYet struct {
	pipeline *pipeline
	client   *commit.Client
	cost     int64
}

func (*notYet) Error() string { return "the request waits for its turn at the store" }

// checkTurn returns a notYet unless the client may stage so much for the disk now.
// What a request will spill is not known beforehand, so only its earlier ones count there.
func (c *Core) checkTurn(t *turns, cost int64) *notYet {
	switch {
	case !c.disk.HasTurn(&t.disk, cost):
		return &notYet{c.disk, &t.disk, cost}
	case !c.spill.HasTurn(&t.spill, 0):
		return &notYet{c.spill, &t.spill, 0}
	}
	return nil
}

// checkTurnToSend is checkTurn for a request that can be parked. It is parked while
// the store is stalled, so that its connection's acks are still read.
func (c *Core) checkTurnToSend(t *turns, cost int64) error {
	wait := c.checkTurn(t, cost)
	switch {
	case wait == nil:
		return nil
	case wait.pipeline.IsStalled():
		return c.waitOrFail(wait.pipeline.errFull(), &policy.Destination{})
	}
	return wait
}

// stageAs runs a request, and counts what it stages against a client.
func (c *Core) stageAs(t *turns, request func() error) error {
	disk, spill := c.disk.Mark(), c.spill.Mark()
	err := request()
	c.disk.Charge(&t.disk, disk)
	c.spill.Charge(&t.spill, spill)
	return err
}

// asNotYet returns nil for any other error.
func asNotYet(err error) *notYet {
	if err == nil {
		return nil
	}
	wait, _ := errors.AsType[*notYet](err)
	return wait
}

// unlockUntilServed runs a request, and again after a wait in line each time that it
// returns a notYet. A client that does not read its answers waits for that first.
func (conn *Conn) unlockUntilServed(request func() error) error {
	c := conn.core
	if err := conn.unlockWhileAnswersPileUp(); err != nil {
		return err
	}
	for {
		err := c.stageAs(&conn.turns, request)
		wait := asNotYet(err)
		if wait == nil {
			return err
		}
		if err := conn.unlockUntilTurn(wait); err != nil {
			return err
		}
	}
}

func (conn *Conn) unlockUntilTurn(wait *notYet) error {
	p, t := wait.pipeline, &conn.turns
	if p.IsStalled() {
		err := conn.core.unlockUntil(func() bool { return !p.IsStalled() || conn.evicted != nil })
		return cmp.Or(err, conn.evicted)
	}
	ticket := p.Join(wait.client, wait.cost)
	t.tickets = append(t.tickets, ticket)
	err := p.unlockUntilCalled(wait.client, ticket)
	t.tickets = slices.DeleteFunc(t.tickets, func(other *commit.Ticket) bool { return other == ticket })
	return err
}

// pauseDeliveries keeps a consumer that is faster than the store from making ever larger batches of acks.
func (conn *Conn) pauseDeliveries() {
	c, t := conn.core, &conn.turns
	if t.paused {
		return
	}
	t.paused = true
	ticket := c.disk.Join(nil, 0)
	c.spawn(func() {
		_ = c.disk.unlockUntilCalled(nil, ticket) // after a stop nothing is delivered
		t.paused = false
		conn.feedStarved()
	})
}

// unlockAfterSlice notes that a request went to so many backlogs, and lets others have the lock if that ends a slice.
func (c *Core) unlockAfterSlice(copies int) {
	c.sliceCopies += copies
	if c.sliceCopies >= copiesPerLock {
		c.sliceCopies = 0
		c.yieldLock()
	}
}

// unlockAfterStreak has a client that streams requests let others run about once a millisecond. Its goroutine
// never blocks, so when every core is busy Go would keep those that it has woken waiting for 10 ms, at each of their steps.
func (conn *Conn) unlockAfterStreak(requests int) {
	c, t := conn.core, &conn.turns
	t.streak += requests
	if t.streak < requestsPerStreak {
		return
	}
	t.streak = 0
	if t.yieldedMS != c.now() {
		t.yieldedMS = c.now()
		c.yieldLock()
	}
}

// unlockWhileStoresAreBusy has background work, such as a sweep, wait for its turn at the stores.
func (c *Core) unlockWhileStoresAreBusy() error {
	return cmp.Or(c.disk.unlockWhileBusy(), c.spill.unlockWhileBusy())
}
