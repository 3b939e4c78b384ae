package cluster

import (
	"io"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// network is a proxy in front of each node. It knows a caller by the loopback
// address that it dials from. A cut link delays its bytes until it heals, and
// tells neither side, as a real partition does.
type network struct {
	mu      sync.Mutex
	changed *sync.Cond
	// cuts has the pairs of hosts between which nothing moves, from the first to the second.
	cuts map[[2]string]bool
}

func newNetwork(t testing.TB) *network {
	n := &network{cuts: map[[2]string]bool{}}
	n.changed = sync.NewCond(&n.mu)
	t.Cleanup(n.heal)
	return n
}

func host(address string) string {
	name, _, _ := net.SplitHostPort(address)
	return name
}

func (n *network) cut(from, to *node) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cuts[[2]string{host(from.bind), host(to.bind)}] = true
}

func (n *network) heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	clear(n.cuts)
	n.changed.Broadcast()
}

func (n *network) awaitOpen(from, to string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for n.cuts[[2]string{from, to}] {
		n.changed.Wait()
	}
}

// proxy returns the address that stands for a node's.
func (n *network) proxy(t testing.TB, target string) string {
	listener, err := net.Listen("tcp", host(target)+":0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			go n.relay(caller, target)
		}
	}()
	return listener.Addr().String()
}

func (n *network) relay(caller net.Conn, target string) {
	from, to := host(caller.RemoteAddr().String()), host(target)
	n.awaitOpen(from, to)
	callee, err := net.Dial("tcp", target)
	if err != nil {
		caller.Close()
		return
	}
	go n.pump(caller, callee, from, to)
	n.pump(callee, caller, to, from)
}

func (n *network) pump(source io.Reader, sink io.WriteCloser, from, to string) {
	defer sink.Close()
	for buffer := make([]byte, 64<<10); ; {
		size, err := source.Read(buffer)
		n.awaitOpen(from, to)
		if _, writeErr := sink.Write(buffer[:size]); err != nil || writeErr != nil {
			return
		}
	}
}
