package core

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/dedup"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
)

// maxIdentifier bounds connection ids, client ids and subscription names, in bytes.
const maxIdentifier = 1024

// Login is how a client introduces itself.
type Login struct {
	Credentials
	// ID is unique everywhere; the Core makes one up if it is empty. The same
	// user coming again with the same ID takes over from the old connection.
	ID string
	// ClientID owns durable subscriptions. It may be empty.
	ClientID string
	// TakeOver evicts the same user's holder of ClientID instead of being refused.
	TakeOver bool
	// MayResend says that the client resends after a reconnect, so that the Core
	// must remember its message ids and drop those that it has had.
	MayResend bool
	// OrderedSends parks every send behind a parked one, whatever its
	// destination, so that their receipts are always in order.
	OrderedSends bool
	// Blameless says that losing this connection is no evidence against the messages that it held.
	Blameless bool
	// Protocol and RemoteAddress are for operators.
	Protocol, RemoteAddress string
}

// Conn is one client's connection.
type Conn struct {
	core      *Core
	lastOwnID atomic.Int64

	// Fixed by Login.
	login Login
	who   Identity
	since time.Time

	outbox
	open bool
	// evicted is why the Core ended the connection, if it did.
	evicted     error
	consumers   map[*Consumer]struct{}
	producers   map[message.ProducerID]*producer
	temporary   map[*destination]struct{}
	txs         map[*Tx]struct{}
	lines       map[address.Address]*line
	parked      int
	scope       dedup.Scope
	receiptsDue int
	// lastBatch holds the connection's latest change to the store.
	lastBatch uint64
}

// Open starts a connection, which can only Post until it has logged in. The Core
// calls wake, which must not block, when the outbox stops being empty.
func (c *Core) Open(wake func()) *Conn {
	return &Conn{core: c, outbox: outbox{wake: wake}}
}

// Login authenticates the connection and registers it. After Close it may log in again.
func (conn *Conn) Login(login Login) error {
	c := conn.core
	if len(login.ID) > maxIdentifier || len(login.ClientID) > maxIdentifier {
		return fmt.Errorf("%w: it is longer than %d bytes", ErrClientID, maxIdentifier)
	}
	who, err := c.Authenticate(login.Credentials)
	if err != nil {
		c.log.Warn("login refused", "user", login.User, "from", login.RemoteAddress)
		return err
	}
	login.Credentials = Credentials{User: strings.Clone(login.User[:min(len(login.User), maxIdentifier)])}

	c.lock()
	defer c.dispatchAndUnlock()
	if err := cmp.Or(c.err, conn.evicted); err != nil {
		return err
	}
	if conn.open || len(conn.lines) > 0 {
		return fmt.Errorf("%w: this connection has logged in already, or still has parked sends", ErrInUse)
	}
	if login.ID == "" {
		login.ID = c.id + "-" + strconv.FormatInt(c.newMessageID().Sequence, 10)
	}
	ghost, holder := c.conns[login.ID], c.clientIDs[login.ClientID]
	if ghost != nil && nameOf(ghost.who) != nameOf(who) {
		return fmt.Errorf("%w: connection id %q belongs to another user", ErrDenied, login.ID)
	}
	if holder != nil && holder != ghost && (!login.TakeOver || nameOf(holder.who) != nameOf(who)) {
		return fmt.Errorf("%w: client %q is already connected from %s", ErrClientID, login.ClientID, holder.login.RemoteAddress)
	}
	for _, old := range []*Conn{ghost, holder} {
		if old != nil {
			old.evict(fmt.Errorf("%w: the same client has connected again from %s", ErrClosed, login.RemoteAddress))
		}
	}
	conn.login, conn.who, conn.since, conn.open = login, who, c.Now(), true
	if who != nil {
		conn.scope = dedup.ScopeOf(who.Name())
	}
	c.conns[login.ID] = conn
	if login.ClientID != "" {
		c.clientIDs[login.ClientID] = conn
	}
	c.totals.Connections++
	c.changed = true
	c.advise(conn.advisory(false))
	return nil
}

// ID is the connection's id, once it has logged in.
func (conn *Conn) ID() string { return conn.login.ID }

// User is the name that the connection logged in under; "" on a broker without users.
func (conn *Conn) User() string { return nameOf(conn.who) }

// Permit returns ErrDenied unless the connection's user may do this.
func (conn *Conn) Permit(op Operation, a address.Address) error { return permit(conn.who, op, a) }

// NewMessageID names a message for a protocol whose clients do not.
func (conn *Conn) NewMessageID() message.ID {
	return message.ID{Producer: message.ProducerID{Connection: conn.login.ID, Session: -1, Value: 1}, Sequence: conn.lastOwnID.Add(1)}
}

// change runs one request of an open connection, and notes for Confirm whether
// it changed the store. It takes the lock.
func (conn *Conn) change(request func() error) error {
	c := conn.core
	c.lock()
	defer c.dispatchAndUnlock()
	if !conn.open {
		return cmp.Or(conn.evicted, ErrClosed)
	}
	before := c.disk.Mark()
	err := request()
	if c.disk.ChangedSince(before) {
		conn.lastBatch = c.disk.Gathering()
	}
	return err
}

// Close ends a connection whose client said goodbye. Open transactions roll
// back, temporary destinations go, and each consumer closes with lastSeen.
func (conn *Conn) Close(lastSeen uint64) {
	_ = conn.change(func() error { // closing twice does nothing
		if conn.login.MayResend && len(conn.lines) == 0 {
			conn.core.producers.Forget(&conn.scope, conn.login.ID)
		}
		conn.end(lastSeen, false)
		return nil
	})
}

// Lost ends a connection whose socket broke. It does nothing after Close.
func (conn *Conn) Lost() {
	_ = conn.change(func() error {
		conn.end(SeenAll, !conn.login.Blameless)
		return nil
	})
}

// Abort ends the connection from the broker's side with a Closed event, and
// releases a reader that the Core is holding back.
func (conn *Conn) Abort(cause error) {
	conn.core.lock()
	defer conn.core.dispatchAndUnlock()
	conn.evict(cause)
}

func (conn *Conn) evict(cause error) {
	if conn.evicted != nil {
		return
	}
	conn.evicted = cause
	if conn.open {
		conn.end(SeenAll, false)
	}
	conn.emit(Event{Kind: Closed, Err: cause})
	conn.core.progress.Broadcast()
}

func (conn *Conn) end(lastSeen uint64, crashed bool) {
	c := conn.core
	conn.open = false
	delete(c.conns, conn.login.ID)
	delete(c.clientIDs, conn.login.ClientID)
	for tx := range conn.txs {
		tx.abandon()
	}
	for _, consumer := range conn.sortedConsumers() {
		consumer.close(lastSeen, crashed)
	}
	for id := range conn.producers {
		conn.removeProducer(id)
	}
	for d := range conn.temporary {
		c.removeDestination(d)
	}
	c.changed = true
	c.progress.Broadcast()
	c.advise(conn.advisory(true))
}

func (conn *Conn) sortedConsumers() []*Consumer {
	return slices.SortedFunc(maps.Keys(conn.consumers), func(a, b *Consumer) int { return cmp.Compare(a.number, b.number) })
}

// SetValues stores an adapter's own state; nil Data deletes. Confirm says when it is durable.
// It also works once the connection has ended. The writer must not call it.
func (conn *Conn) SetValues(values ...store.Value) error {
	c := conn.core
	c.lock()
	defer c.dispatchAndUnlock()
	if err := cmp.Or(checkValues(values), conn.waitForRoom()); err != nil {
		return err
	}
	for _, v := range values {
		c.disk.StageValue(v)
		conn.lastBatch = c.disk.Gathering()
	}
	return nil
}

func checkValues(values []store.Value) error {
	for _, v := range values {
		if len(v.Name) > store.MaxValueName {
			return fmt.Errorf("%w: a stored name is longer than %d bytes", ErrLimit, store.MaxValueName)
		}
	}
	return nil
}

// Values reads one space of adapters' state, with all that was set before the
// call. The spaces that start with "core" are the Core's own.
func (c *Core) Values(space string, visit func(name string, value []byte) error) error {
	c.lock()
	err := c.disk.unlockUntilApplied()
	c.dispatchAndUnlock()
	if err != nil {
		return err
	}
	return c.cfg.Store.Values(space, visit)
}

// addTo adds a key to a set that is made at first need, to keep idle connections small.
func addTo[K comparable](set *map[K]struct{}, key K) {
	if *set == nil {
		*set = map[K]struct{}{}
	}
	(*set)[key] = struct{}{}
}
