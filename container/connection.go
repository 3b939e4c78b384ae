package container

import (
	"context"
	"sync"

	"github.com/petrel/petrel/internal/ctxsync"
	"github.com/petrel/petrel/jms"
)

// identified holds the connections that carry a client id. A broker allows one
// for each id, so containers with the same factory and id must share it, or all
// but the first would stand by for ever.
var identified = struct {
	sync.Mutex
	byID map[identity]*sharedConnection
}{byID: map[identity]*sharedConnection{}}

type identity struct {
	factory  *jms.ConnectionFactory
	clientID string
}

type sharedConnection struct {
	users   int           // guarded by identified
	dialing ctxsync.Mutex // guards conn while there are users
	conn    *jms.Connection
}

// connect returns a connection, and a function that gives it up once the broker
// has all the acknowledgements sent on it.
func connect(ctx context.Context, factory *jms.ConnectionFactory, clientID string) (*jms.Connection, func(context.Context) error, error) {
	if clientID == "" {
		conn, err := factory.Connect(ctx, jms.ClientID(""))
		return conn, func(context.Context) error { return conn.Close() }, err
	}

	id := identity{factory, clientID}
	shared := id.join()
	conn, err := shared.dial(ctx, id)
	if err != nil {
		_ = id.leave(shared) // at most it closes a connection that nobody needs
		return nil, nil, err
	}
	return conn, func(ctx context.Context) error {
		if conn.State() == jms.Connected {
			_ = conn.Ping(ctx) // if this fails, the unacknowledged messages come again
		}
		return id.leave(shared)
	}, nil
}

func (id identity) join() *sharedConnection {
	identified.Lock()
	defer identified.Unlock()
	shared := identified.byID[id]
	if shared == nil {
		shared = new(sharedConnection)
		identified.byID[id] = shared
	}
	shared.users++
	return shared
}

func (id identity) leave(shared *sharedConnection) error {
	identified.Lock()
	shared.users--
	last := shared.users == 0
	if last {
		delete(identified.byID, id)
	}
	identified.Unlock()
	if last && shared.conn != nil {
		return shared.conn.Close()
	}
	return nil
}

func (s *sharedConnection) dial(ctx context.Context, id identity) (_ *jms.Connection, err error) {
	if err := s.dialing.Lock(ctx); err != nil {
		return nil, err
	}
	defer s.dialing.Unlock()
	if s.conn == nil || s.conn.State() == jms.Closed {
		s.conn, err = id.factory.Connect(ctx, jms.ClientID(id.clientID))
	}
	return s.conn, err
}
