package transport

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"
)

// udpSocketBuffer is asked of the kernel, which may grant less. Java sends a
// large message in one burst and can replay only its last 50 datagrams.
const udpSocketBuffer = 8 << 20

func dialUDP(ctx context.Context, address string) (net.Conn, error) {
	socket, err := new(net.Dialer).DialContext(ctx, "udp", address)
	if err != nil {
		return nil, err
	}
	buf := make(datagram, datagramSize+1)
	if err := greet(ctx, socket, buf); err != nil {
		socket.Close()
		return nil, err
	}
	conn, pipe := Pipe(socket.LocalAddr(), socket.RemoteAddr())
	l := startLink(petrelPeer, pipe,
		func(d datagram) { _, _ = socket.Write(d) }, // a failed write is a lost datagram
		func() { socket.Close() })
	go func() {
		for {
			n, err := socket.Read(buf)
			if err != nil {
				l.close(err)
				return
			}
			if buf[:n].valid() {
				l.receive(buf[:n])
			}
		}
	}()
	return conn, nil
}

// greet repeats the opening status until the broker answers in kind.
func greet(ctx context.Context, socket net.Conn, buf datagram) error {
	for ctx.Err() == nil {
		if _, err := socket.Write(newStatus(1)); err != nil {
			return err
		}
		if err := socket.SetReadDeadline(time.Now().Add(4 * linkTick)); err != nil {
			return err
		}
		n, err := socket.Read(buf)
		if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		if buf[:n].valid() {
			if next, ok := buf[:n].status(); ok && next == 1 {
				return socket.SetReadDeadline(time.Time{})
			}
		}
	}
	return ctx.Err()
}

// udpListener serves all its peers from one socket.
type udpListener struct {
	socket  *net.UDPConn
	backlog *Backlog
	stopped chan struct{}
	// links maps a netip.AddrPort to its *link.
	links sync.Map
}

func listenUDP(address string) (net.Listener, error) {
	socket, err := net.ListenPacket("udp", address)
	if err != nil {
		return nil, err
	}
	u := &udpListener{socket: socket.(*net.UDPConn), stopped: make(chan struct{})}
	_ = u.socket.SetReadBuffer(udpSocketBuffer) // some systems refuse instead of granting less
	u.backlog = NewBacklog(socket.LocalAddr(), u.close)
	go u.run()
	return u.backlog, nil
}

func (u *udpListener) close() error {
	_ = u.socket.SetReadDeadline(time.Now())
	<-u.stopped
	for _, l := range u.links.Range {
		l.(*link).close(net.ErrClosed)
	}
	return u.socket.Close()
}

func (u *udpListener) run() {
	defer close(u.stopped)
	buf := make(datagram, 64<<10) // Windows fails a read that is too short for the datagram
	for {
		n, from, err := u.socket.ReadFromUDPAddrPort(buf)
		if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil && buf[:n].valid() {
			u.route(buf[:n], from)
		}
	}
}

func (u *udpListener) route(d datagram, from netip.AddrPort) {
	transmit := func(d datagram) { _, _ = u.socket.WriteToUDPAddrPort(d, from) } // a failed write is a lost datagram
	next, isStatus := d.status()
	greeting := isStatus && next == 1
	known, found := u.links.Load(from)
	switch {
	case found:
		known.(*link).receive(d)
	case greeting:
		u.open(petrelPeer, from, transmit)
	case isStatus && next > 1:
		transmit(newStatus(0)) // its link was with an earlier broker
	case d.kind() == typeConnectionInfo && d.underFailover():
		u.open(javaFailoverPeer, from, transmit).receive(d)
	case d.kind() == typeConnectionInfo && d.id() == 1:
		u.open(javaPeer, from, transmit).receive(d)
	}
	if greeting {
		transmit(newStatus(1))
	}
}

func (u *udpListener) open(peer peerKind, from netip.AddrPort, transmit func(datagram)) *link {
	conn, pipe := Pipe(u.socket.LocalAddr(), net.UDPAddrFromAddrPort(from))
	l := startLink(peer, pipe, transmit, func() { u.links.Delete(from) })
	u.links.Store(from, l)
	if u.backlog.Offer(context.Background(), conn) != nil {
		conn.Close()
	}
	return l
}
