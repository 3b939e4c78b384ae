package mqtt

import (
	"fmt"
	"hash/maphash"
	"sync"

	"github.com/petrel/petrel/broker/internal/core"
)

// A persistent session keeps its unfinished handshakes while its client is away.
// Once all have maxLeftOpen together, a connection may have only narrowWindow
// in each direction, which is more than most clients use.
const (
	maxLeftOpen  = 250_000
	narrowWindow = 100
)

// registry is what a broker's MQTT connectors have in common: the persistent
// sessions, and who has each client id.
type registry struct {
	// turns make the logins of one client id happen one after another.
	turns    [64]sync.Mutex
	seed     maphash.Seed
	received storedReceived

	mu       sync.Mutex
	sessions map[string]*session
	holders  map[string]*client
	// leftOpen is the sum of the sessions' own.
	leftOpen int
}

func loadRegistry(c *core.Core) (*registry, error) {
	sessions, err := loadSessions(c)
	if err != nil {
		return nil, fmt.Errorf("load the MQTT sessions: %w", err)
	}
	r := &registry{seed: maphash.MakeSeed(), sessions: sessions, holders: map[string]*client{}}
	for _, s := range sessions {
		r.recountLocked(s)
	}
	return r, nil
}

// logIn returns once the client id's last holder has let go of its session.
func (r *registry) logIn(c *client, login core.Login) error {
	if login.ClientID == "" {
		return c.core.Login(login)
	}
	// Other clients share the turn, and must not wait while a directory checks this one.
	if err := c.conn.Core().Verify(&login); err != nil {
		return err
	}
	turn := &r.turns[maphash.String(r.seed, login.ClientID)%uint64(len(r.turns))]
	turn.Lock()
	defer turn.Unlock()
	if err := c.core.Login(login); err != nil {
		return err
	}
	c.clientID, c.released = login.ClientID, make(chan struct{})
	r.mu.Lock()
	old := r.holders[c.clientID]
	r.holders[c.clientID] = c
	r.mu.Unlock()
	if old != nil {
		// The core has told it too, but its writer may be stuck on a dead network.
		cause := fmt.Errorf("%w: the same client has connected again", core.ErrClosed)
		old.core.Abort(cause)
		old.conn.Abort(cause)
		<-old.released
	}
	return nil
}

func (r *registry) logOut(c *client) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.holders[c.clientID] == c {
		delete(r.holders, c.clientID)
	}
	if s := c.session; s != nil && s.persistent {
		r.recountLocked(s)
		s.leftAfterRead = r.received.reads.Load()
	}
	close(c.released)
}

func (r *registry) recountLocked(s *session) {
	open := len(s.received) + len(s.flights)
	r.leftOpen, s.leftOpen = r.leftOpen-s.leftOpen+open, open
}

// uncount lasts until the session's client logs out again.
func (r *registry) uncount(s *session) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.leftOpen, s.leftOpen = r.leftOpen-s.leftOpen, 0
}

func (r *registry) crowded() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.leftOpen >= maxLeftOpen
}

func (r *registry) find(clientID string) *session {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.sessions[clientID]
}

func (r *registry) add(clientID string, s *session, maxSessions int) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.sessions) >= maxSessions {
		return fmt.Errorf("%w: a broker may have %d persistent MQTT sessions (maximumPersistentSessions)", core.ErrLimit, maxSessions)
	}
	r.sessions[clientID] = s
	return nil
}

func (r *registry) remove(clientID string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.leftOpen -= r.sessions[clientID].leftOpen
	delete(r.sessions, clientID)
}
