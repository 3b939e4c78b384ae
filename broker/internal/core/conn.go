package core

import (
	"cmp"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/dedup"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
)

// maxIdentifier bounds connection ids, client ids and subscription names, in bytes.
const maxIdentifier = 1024

// connMemory is about the heap that an idle connection takes, with its adapter and socket.
const connMemory = 3 << 10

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
	// RetriesByCount says that the client takes each earlier delivery for a failed try, as
	// ActiveMQ's Java client does. Its lost connections then raise a count only once.
	RetriesByCount bool
	// Protocol and RemoteAddress are for operators.
	Protocol, RemoteAddress string

	// Set by Verify.
	who      Identity
	verified bool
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
	receipts
	turns turns

	open   bool
	ending *ending
	// evicted is why the Core ended the connection, if it did.
	evicted   error
	consumers map[*Consumer]struct{}
	producers map[message.ProducerID]*producer
	temporary map[*destination]struct{}
	txs       map[*Tx]struct{}
	lines     map[address.Address]*line
	parked    int
	scope     dedup.Scope
	visits    *visits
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
	if err := c.Verify(&login); err != nil {
		return err
	}

	c.lock()
	defer c.dispatchAndUnlock()
	if login.ID == "" {
		login.ID = c.id + "-" + strconv.FormatInt(c.newMessageID().Sequence, 10)
	}
	for {
		if err := login.catchUp(); err != nil {
			return err
		}
		old, err := conn.predecessor(&login, login.who)
		if err != nil {
			return err
		}
		if old == nil {
			break
		}
		if old.open {
			old.evict(fmt.Errorf("%w: the same client has connected again from %s", ErrClosed, login.RemoteAddress))
		}
		old.unlockUntilEnded()
	}
	who := newCurrentUser(login.who)
	login.who = nil // it would keep an old version of the users in memory
	conn.login, conn.who, conn.since, conn.open = login, who, c.Now(), true
	if who != nil {
		conn.scope = dedup.ScopeOf(who.Name())
	}
	c.conns[login.ID] = conn
	if login.ClientID != "" {
		c.clientIDs[login.ClientID] = conn
	}
	c.ledger.Charge(memory.Clients, conn.memory())
	c.totals.Connections++
	c.changed = true
	c.advise(conn.advisory(false))
	return nil
}

// predecessor returns a connection that must end before this one may log in, if there is one.
func (conn *Conn) predecessor(login *Login, who Identity) (*Conn, error) {
	c := conn.core
	if err := cmp.Or(c.err, conn.evicted); err != nil {
		return nil, err
	}
	if conn.open || len(conn.lines) > 0 {
		return nil, fmt.Errorf("%w: this connection has logged in already, or still has parked sends", ErrInUse)
	}
	sameID, sameClient := c.conns[login.ID], c.clientIDs[login.ClientID]
	for _, old := range []*Conn{conn, sameID, sameClient} {
		if old != nil && old.ending != nil {
			return old, nil
		}
	}
	if sameID != nil && nameOf(sameID.who) != nameOf(who) {
		return nil, fmt.Errorf("%w: connection id %q belongs to another user", ErrDenied, login.ID)
	}
	if sameClient != nil && sameClient != sameID && (!login.TakeOver || nameOf(sameClient.who) != nameOf(who)) {
		return nil, fmt.Errorf("%w: client %q is already connected from %s", ErrClientID, login.ClientID, sameClient.login.RemoteAddress)
	}
	return cmp.Or(sameID, sameClient), nil
}

func (conn *Conn) memory() int64 {
	return int64(connMemory + len(conn.login.ID) + len(conn.login.ClientID) + len(conn.login.User))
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
	disk, spill := c.disk.Mark(), c.spill.Mark()
	err := request()
	conn.noteChange(disk)
	if c.spill.ChangedSince(spill) {
		c.spill.StandAlone(spill)
	}
	conn.unlockAfterStreak(1)
	return err
}

// addTo adds a key to a set that is made at first need, to keep idle connections small.
func addTo[K comparable](set *map[K]struct{}, key K) {
	if *set == nil {
		*set = map[K]struct{}{}
	}
	(*set)[key] = struct{}{}
}
