package transport

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
)

// vmListeners maps a name to its *Backlog. Nothing here blocks or holds a
// channel of its own, so each synctest bubble sees only what it made.
var vmListeners sync.Map

var vmSerial atomic.Uint64

func newVMName() string { return fmt.Sprintf("broker-%d", vmSerial.Add(1)) }

type vmAddr string

func (vmAddr) Network() string  { return string(VM) }
func (a vmAddr) String() string { return string(a) }

func listenVM(name string) (net.Listener, error) {
	backlog := NewBacklog(vmAddr(name), func() error {
		vmListeners.Delete(name)
		return nil
	})
	if _, taken := vmListeners.LoadOrStore(name, backlog); taken {
		return nil, fmt.Errorf("vm://%s is already in use in this process", name)
	}
	return backlog, nil
}

func dialVM(ctx context.Context, name string) (net.Conn, error) {
	listener, found := vmListeners.Load(name)
	if !found {
		return nil, fmt.Errorf("no broker named %q is running in this process", name)
	}
	client, server := Pipe(vmAddr(fmt.Sprintf("%s#%d", name, vmSerial.Add(1))), vmAddr(name))
	if err := listener.(*Backlog).Offer(ctx, server); err != nil {
		return nil, err
	}
	return client, nil
}

// Backlog is a net.Listener for connections that are made in this process.
type Backlog struct {
	addr    net.Addr
	offered chan net.Conn
	closed  chan struct{}
	close   func() error
}

// NewBacklog returns a listener whose Close calls release, once.
func NewBacklog(addr net.Addr, release func() error) *Backlog {
	b := &Backlog{addr: addr, offered: make(chan net.Conn), closed: make(chan struct{})}
	b.close = sync.OnceValue(func() error {
		close(b.closed)
		return release()
	})
	return b
}

// Offer waits until Accept has taken conn.
func (b *Backlog) Offer(ctx context.Context, conn net.Conn) error {
	select {
	case b.offered <- conn:
		return nil
	case <-b.closed:
		return net.ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Accept waits for the next Offer.
func (b *Backlog) Accept() (net.Conn, error) {
	select {
	case conn := <-b.offered:
		return conn, nil
	case <-b.closed:
		return nil, net.ErrClosed
	}
}

// Close fails every waiting and later Offer and Accept.
func (b *Backlog) Close() error { return b.close() }

// Addr returns the address given to NewBacklog.
func (b *Backlog) Addr() net.Addr { return b.addr }
