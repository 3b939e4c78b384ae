package core

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/petrel/petrel/broker/address"
)

// logins is the part of a Core that keeps open connections in step with the users.
type logins struct {
	// reviewing lets one ReviewLogins run at a time. It comes before the Core's lock.
	reviewing sync.Mutex
	recent    RecentLogins
}

// Renewable is an Identity whose user may have changed since it logged in.
type Renewable interface {
	// Renew returns the user as it is now, or nil if nothing has changed. An error says
	// that it may no longer log in. The Core calls it with its lock held.
	Renew() (Identity, error)
}

// currentUser is a connection's Identity, which a review replaces while others read it without the lock.
type currentUser struct{ atomic.Pointer[Identity] }

func newCurrentUser(who Identity) Identity {
	if who == nil {
		return nil
	}
	user := new(currentUser)
	user.Store(&who)
	return user
}

func (u *currentUser) Name() string                             { return (*u.Load()).Name() }
func (u *currentUser) May(op Operation, a address.Address) bool { return (*u.Load()).May(op, a) }

// versionOf returns a value that differs after who has been renewed.
func versionOf(who Identity) *Identity {
	if user, ok := who.(*currentUser); ok {
		return user.Load()
	}
	return nil
}

func renew(who Identity) (Identity, error) {
	if user, ok := who.(Renewable); ok {
		return user.Renew()
	}
	return nil, nil
}

// ReviewLogins asks again who each connection's user is. It ends the connections of users
// who are gone, and closes the consumers that read what their users no longer may.
func (c *Core) ReviewLogins() {
	c.logins.reviewing.Lock()
	defer c.logins.reviewing.Unlock()
	c.lock()
	defer c.dispatchAndUnlock()
	work := &slicedWork{core: c}
	for _, conn := range c.connsUnlocked(work) {
		if user, ok := conn.who.(*currentUser); ok && conn.open {
			conn.reviewUnlocked(work, user)
		}
		work.unlockIfDue(1 + len(conn.consumers))
	}
}

// catchUp renews a login that has been verified, since a review may have passed meanwhile.
func (login *Login) catchUp() error {
	renewed, err := renew(login.who)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrLogin, err)
	}
	if renewed != nil {
		login.who = renewed
	}
	return nil
}

func (conn *Conn) reviewUnlocked(work *slicedWork, user *currentUser) {
	c := conn.core
	renewed, err := renew(*user.Load())
	if renewed == nil && err == nil {
		return
	}
	if err != nil {
		c.log.Warn("closing a connection", "user", user.Name(), "from", conn.login.RemoteAddress, "why", err)
		conn.evict(fmt.Errorf("%w: %w", ErrClosed, err))
		return
	}
	conn.becomeUnlocked(work, user, renewed)
}

// Resume gives an open connection the rights of a later, verified login by the same user.
func (conn *Conn) Resume(login Login) {
	c := conn.core
	c.logins.reviewing.Lock()
	defer c.logins.reviewing.Unlock()
	c.lock()
	defer c.dispatchAndUnlock()
	if user, ok := conn.who.(*currentUser); ok && conn.open && login.who != nil && login.catchUp() == nil {
		conn.becomeUnlocked(&slicedWork{core: c}, user, login.who)
	}
}

func (conn *Conn) becomeUnlocked(work *slicedWork, user *currentUser, renewed Identity) {
	// The lock is held from here until the consumers that lost their permission are closed.
	// Otherwise a durable subscription would discard its backlog as one that may not be read.
	user.Store(&renewed)
	consumers := conn.sortedConsumers()
	for _, consumer := range consumers {
		consumer.reviewRequest()
	}
	for _, consumer := range consumers {
		if !consumer.starting {
			consumer.reviewWildcardsUnlocked(work)
		}
	}
}

// startAndReview is start, which may release the lock, and so may overlap a review of its user.
func (consumer *Consumer) startAndReview() error {
	who := consumer.conn.who
	checked := versionOf(who)
	consumer.starting = true
	err := consumer.start()
	for err == nil && checked != versionOf(who) {
		checked = versionOf(who)
		consumer.reviewRequest()
		consumer.reviewWildcardsUnlocked(&slicedWork{core: consumer.conn.core})
	}
	consumer.starting = false
	return err
}

func (consumer *Consumer) reviewRequest() {
	for _, part := range consumer.parts {
		consumer.dismissUnlessPermitted(part)
	}
}

func (consumer *Consumer) dismissUnlessPermitted(a address.Address) {
	if err := permit(consumer.who, Read, a); err != nil && !consumer.closed {
		consumer.conn.core.log.Warn("closing a consumer", "from", consumer.conn.login.RemoteAddress, "why", err)
		consumer.dismiss(err)
	}
}

// reviewWildcardsUnlocked closes a wildcard consumer that reads a queue which is now
// forbidden, and otherwise joins it to the queues that are newly permitted.
func (consumer *Consumer) reviewWildcardsUnlocked(work *slicedWork) {
	if !consumer.wildcard || consumer.closed {
		return
	}
	c := consumer.conn.core
	newest := c.lastOwnID // a later queue finds the consumer itself
	reading := map[*destination]bool{}
	for _, d := range consumer.queuesInUse() {
		reading[d] = true
		consumer.dismissUnlessPermitted(d.address)
		work.unlockIfDue(1)
	}
	if consumer.options.Browse {
		return
	}
	for _, d := range consumer.queuesUnlocked(work) {
		if !consumer.closed && !d.removed && !reading[d] && d.number <= newest {
			consumer.attachQueue(d)
			c.wildcardQueues.outgrown = c.wildcardQueues.matched > c.matchLimit()
		}
		work.unlockIfDue(1)
	}
	c.virtualTopics.generation++ // its virtual topics may now make queues that it could not have
}

// queuesInUse returns those that the consumer reads, or has still to browse.
func (consumer *Consumer) queuesInUse() (queues []*destination) {
	for _, r := range consumer.readers {
		queues = append(queues, r.backlog.destination)
	}
	if consumer.own != nil {
		for _, cur := range consumer.own.pager.browser.cursors {
			if !cur.isDone() {
				queues = append(queues, cur.extent[0].lane.backlog.destination)
			}
		}
	}
	return slices.DeleteFunc(queues, func(d *destination) bool { return d == nil })
}
