package broker

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/protocol"
	"github.com/petrel/petrel/broker/internal/protocol/network"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/internal/transport"
)

// acceptPause follows a failed accept, which is usually for want of file descriptors.
const acceptPause = 100 * time.Millisecond

// term is all that lasts from acquiring the store until losing or closing it.
type term struct {
	protocol.Term
	store store.Store
	log   *slog.Logger

	network *network.Network

	// listeners is guarded by the Broker's opening lock.
	listeners []net.Listener
	accepting sync.WaitGroup
	serving   sync.WaitGroup

	mu    sync.Mutex
	conns map[*protocol.Conn]struct{}
}

func newTerm(c *core.Core, s store.Store, log *slog.Logger) *term {
	return &term{Term: protocol.Term{Core: c}, store: s, log: log, conns: map[*protocol.Conn]struct{}{}}
}

func (t *term) ended() bool {
	select {
	case <-t.Core.Done():
		return true
	case <-t.store.Lost():
		return true
	default:
		return false
	}
}

func (t *term) open(c *connector) error {
	listener, err := c.listen(t.Core)
	if err != nil {
		return fmt.Errorf("open %s: %w", c.url(), err)
	}
	port := c.port
	port.URI, port.Term = c.url(), &t.Term
	t.listeners = append(t.listeners, listener)
	t.accepting.Go(func() { t.accept(listener, c, &port) })
	t.log.Info("listening", "connector", c.name, "uri", port.URI)
	return nil
}

func (t *term) accept(listener net.Listener, c *connector, port *protocol.Port) {
	for {
		socket, err := listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			c.warn("cannot accept a connection", "error", err)
			time.Sleep(acceptPause)
		case !c.admit():
			transport.Abort(socket)
		default:
			t.start(protocol.NewConn(port, socket), c)
		}
	}
}

func (t *term) start(conn *protocol.Conn, c *connector) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.conns[conn] = struct{}{}
	t.serving.Go(func() {
		conn.Serve()
		c.release()
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.conns, conn)
	})
}

func (t *term) connections() []*protocol.Conn {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.conns))
}

// close stops the core before the connections, so that clients are told why.
func (t *term) close() error {
	for _, listener := range t.listeners {
		listener.Close()
	}
	t.accepting.Wait()
	t.network.Close()
	t.Core.Close()
	for _, conn := range t.connections() {
		conn.Close(nil)
	}
	t.serving.Wait()
	return t.store.Close()
}
