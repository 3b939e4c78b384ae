package conformance

import (
	"net"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/petrel/petrel/internal/transport"
	"github.com/petrel/petrel/internal/uri"
)

// proxy stands between a client and the broker, and fails as a network does.
type proxy struct {
	// url is the target's, but for the proxy's address.
	url string
	// deaf drops what the client sends, and mute what the broker does.
	deaf, mute atomic.Bool
	// full stops reading from the client, until the case ends.
	full atomic.Bool
	// down hangs up on every new connection.
	down atomic.Bool

	mu      sync.Mutex
	sockets []net.Conn
}

func (f *fixture) proxy() *proxy {
	f.Helper()
	u, err := uri.Parse(f.target.URL)
	f.NoError(err)
	scheme, err := transport.ParseScheme(u.Scheme)
	f.NoError(err)
	listen, broker := "tcp://127.0.0.1:0", "tcp://"+u.Address()
	switch scheme.Carrier {
	case transport.VM:
		listen, broker = "vm://", "vm://"+u.Address()
	case transport.UDP, transport.HTTP:
		f.Skipf("a %s connection is not one socket that a proxy could cut", scheme.Carrier)
	}
	listener, err := transport.Listen(listen)
	f.NoError(err)
	address := strings.TrimPrefix(listener.Addr().String(), "vm://")
	p := &proxy{url: strings.Replace(f.target.URL, u.Address(), address, 1)}

	var accepting, copying sync.WaitGroup
	ended := make(chan struct{})
	stall := func() {
		if p.full.Load() {
			<-ended
		}
	}
	accepting.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			var server net.Conn
			if !p.down.Load() {
				server, _ = transport.Dial(f.ctx, broker) // The client sees a failure as a hang-up.
			}
			if server == nil {
				client.Close()
				continue
			}
			p.mu.Lock()
			p.sockets = append(p.sockets, client, server)
			p.mu.Unlock()
			copying.Go(func() { relay(server, client, &p.deaf, stall) })
			copying.Go(func() { relay(client, server, &p.mute, func() {}) })
		}
	})
	f.Cleanup(func() {
		close(ended)
		listener.Close()
		accepting.Wait()
		p.cut()
		copying.Wait()
	})
	return p
}

func relay(to, from net.Conn, drop *atomic.Bool, stall func()) {
	defer to.Close()
	defer from.Close()
	buffer := make([]byte, 16<<10)
	for dropped := false; ; {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		stall()
		// A stream with a hole in it must not resume.
		dropped = dropped || drop.Load()
		if !dropped {
			if _, err := to.Write(buffer[:n]); err != nil {
				return
			}
		}
	}
}

// cut ends every connection, and lets new ones work.
func (p *proxy) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, socket := range p.sockets {
		socket.Close()
	}
	p.sockets = nil
	p.deaf.Store(false)
	p.mute.Store(false)
}

// failover returns a failover: URL over proxies, with options such as "timeout=10".
func failover(options string, proxies ...*proxy) string {
	urls := make([]string, len(proxies))
	for i, p := range proxies {
		urls[i] = p.url
	}
	return strings.TrimSuffix("failover:("+strings.Join(urls, ",")+")?maxReconnectDelay=100&"+options, "&")
}
