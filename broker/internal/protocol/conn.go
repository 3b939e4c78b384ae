package protocol

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/internal/transport"
	"github.com/petrel/petrel/internal/wire/readbuf"
)

const (
	// receiptTimeout is how long receipts that are still due may keep a connection open.
	receiptTimeout = 10 * time.Second
	// flushTimeout is how long a closing connection may take over its last frames.
	flushTimeout = 3 * time.Second
	// hangUpTimeout is how long the peer then has to close its side. Closing a
	// socket with unread input resets it, and the peer may lose those frames.
	hangUpTimeout = 500 * time.Millisecond
	// quietTime without input makes a connection give up a large read buffer.
	quietTime       = time.Second
	largeReadBuffer = 4 << 10
)

// Conn is one client's socket, as an adapter sees it. Read belongs to the
// goroutine that runs Serve. Any goroutine may call the other methods.
type Conn struct {
	port   *Port
	socket net.Conn
	// direct is nil unless the socket is plain TCP.
	direct *transport.Direct
	born   time.Time
	speaks transport.Protocol

	// unread is what detection took from the socket.
	unread []byte
	// watchingQuiet says that a read deadline is set, and heard that input has come since.
	watchingQuiet, heard bool
	// readingSince is the age at which the current Read began, or 0 outside one.
	readingSince atomic.Int64
	reads        atomic.Uint64
	closing      atomic.Bool

	writer writer
	claim  claim

	mu    sync.Mutex
	cause error
	// deadline limits the handshake, then silence, then closing.
	deadline *time.Timer
	beats    *time.Timer
}

// NewConn takes over a socket. Call Serve next.
func NewConn(port *Port, socket net.Conn) *Conn {
	c := &Conn{port: port, socket: socket, direct: transport.NewDirect(socket), born: time.Now()}
	c.writer.init()
	return c
}

// MaxFrameSize is the largest frame that the client may send, in bytes.
func (c *Conn) MaxFrameSize() int { return cmp.Or(c.port.MaxFrameSize, DefaultMaxFrameSize) }

// RemoteAddr returns the client's address.
func (c *Conn) RemoteAddr() net.Addr { return c.socket.RemoteAddr() }

// Core returns the broker's core, which stays the same for the connection's life.
func (c *Conn) Core() *core.Core { return c.port.Term.Core }

// Port returns the connector that accepted the client.
func (c *Conn) Port() *Port { return c.port }

// PeerCertificates returns the client's verified chain, or nil.
func (c *Conn) PeerCertificates() []*x509.Certificate { return transport.PeerCertificates(c.socket) }

// Login starts a core.Login with what the socket and the credentials say.
func (c *Conn) Login(user, password string) core.Login {
	takeOver := c.speaks == transport.MQTT
	if c.port.LinkStealing != nil {
		takeOver = *c.port.LinkStealing
	}
	return core.Login{
		TakeOver:      takeOver,
		Credentials:   core.Credentials{User: user, Password: password, Certificates: c.PeerCertificates()},
		Protocol:      string(c.speaks),
		RemoteAddress: c.RemoteAddr().String(),
	}
}

// Log returns a logger that names the connection. It is made on each call, so
// that an idle connection holds none.
func (c *Conn) Log() *slog.Logger {
	return c.port.Log.With("connector", c.port.Name, "remote", c.RemoteAddr().String())
}

// age is a monotonic time that fits an atomic and is never 0.
func (c *Conn) age() time.Duration { return time.Since(c.born) + 1 }

// Read reads the socket, unbuffered. Once the connection is closing it returns
// net.ErrClosed.
func (c *Conn) Read(p []byte) (int, error) { return c.read(p, false) }

// Input is the source for a readbuf.Buffer. It is Read, except that it returns
// readbuf.ErrIdle when a large buffer has waited a while and should be let go.
func (c *Conn) Input() io.Reader { return input{c} }

type input struct{ conn *Conn }

func (in input) Read(p []byte) (int, error) {
	return in.conn.read(p, len(p) > largeReadBuffer && in.conn.survivesTimeouts())
}

func (c *Conn) read(p []byte, reportQuiet bool) (int, error) {
	if len(c.unread) > 0 {
		n := copy(p, c.unread)
		c.unread = c.unread[n:]
		return n, nil
	}
	c.beginRead()
	defer c.endRead()
	for !c.closing.Load() {
		// The deadline is set once a period, not once a read, which would cost more.
		if reportQuiet && !c.watchingQuiet {
			c.watchingQuiet, c.heard = true, false
			_ = c.socket.SetReadDeadline(time.Now().Add(quietTime))
		}
		n, err := c.direct.Or(c.socket).Read(p)
		c.heard = c.heard || n > 0
		if c.closing.Load() {
			break
		}
		if !c.watchingQuiet || !errors.Is(err, os.ErrDeadlineExceeded) {
			return n, err
		}
		c.watchingQuiet = false
		_ = c.socket.SetReadDeadline(time.Time{})
		if n > 0 {
			return n, nil
		}
		if reportQuiet && !c.heard {
			return 0, readbuf.ErrIdle
		}
	}
	return 0, net.ErrClosed
}

// beginRead and endRead surround each wait for the client, which Idle and the timeouts tell from work.
func (c *Conn) beginRead() {
	c.reads.Add(1)
	c.readingSince.Store(int64(c.age()))
}

func (c *Conn) endRead() { c.readingSince.Store(0) }

func (c *Conn) survivesTimeouts() bool { return c.port.Carrier != transport.WebSocket }

// Close sends what is queued and then closes the socket. It does not wait. The
// first cause counts, and is logged unless it is nil or an ordinary hang-up.
func (c *Conn) Close(cause error) {
	c.mu.Lock()
	if c.closing.Swap(true) {
		c.mu.Unlock()
		return
	}
	c.cause = cmp.Or(c.cause, cause)
	stopTimer(c.beats)
	c.setDeadlineLocked(flushTimeout, c.dropSocket)
	c.mu.Unlock()
	c.wake()
	c.port.Term.intake.interrupt()
}

// Abort closes the socket at once.
func (c *Conn) Abort(cause error) {
	c.writer.broken.Store(true)
	c.Close(cause)
	c.dropSocket()
}

func (c *Conn) dropSocket() { transport.Abort(c.socket) }

// abortAfter replaces the running deadline, unless the connection is closing.
func (c *Conn) abortAfter(wait time.Duration, cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closing.Load() {
		c.setDeadlineLocked(wait, func() { c.Abort(cause) })
	}
}

// hangUp is the writer's last act.
func (c *Conn) hangUp() {
	if session := c.writer.session.Load(); session != nil {
		session.Lost()
		session.Abort(net.ErrClosed) // releases a reader that the core is holding back
	}
	c.mu.Lock()
	c.setDeadlineLocked(hangUpTimeout, c.dropSocket)
	c.mu.Unlock()
	half, ok := c.socket.(interface{ CloseWrite() error })
	overSocket := c.port.Carrier == transport.TCP || c.port.Carrier == transport.WebSocket
	if !ok || !overSocket || half.CloseWrite() != nil {
		c.dropSocket()
	}
}

// finish closes the connection, waits until that is done and logs the cause.
func (c *Conn) finish(cause error) {
	c.releaseInput()
	c.mu.Lock()
	c.cause = cmp.Or(c.cause, cause)
	c.mu.Unlock()
	if session := c.writer.session.Load(); session != nil {
		c.abortAfter(receiptTimeout, nil)
		session.Lost()
		session.Confirm(core.Token{Ref: lastReceipt{}})
	} else {
		c.Close(nil)
	}
	_ = c.socket.SetReadDeadline(time.Time{})
	_, _ = io.Copy(io.Discard, c.socket) // a peer that is stuck in a write reads nothing
	<-c.writer.done
	c.dropSocket()
	c.mu.Lock()
	stopTimer(c.deadline)
	cause = c.cause
	c.mu.Unlock()
	if !isHangUp(cause) {
		c.Log().Warn("connection closed", "cause", cause)
	}
}

func isHangUp(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok && (op.Op == "read" || op.Op == "write") {
		return !op.Timeout()
	}
	return err == nil || errors.Is(err, io.EOF) || errors.Is(err, net.ErrClosed) || errors.Is(err, io.ErrClosedPipe) ||
		errors.Is(err, core.ErrClosed)
}

// contain, when deferred, turns a panic into the end of this connection alone.
func (c *Conn) contain(err *error) {
	if value := recover(); value != nil {
		c.Log().Error("panic while serving a connection", "panic", value, "stack", string(debug.Stack()))
		*err = fmt.Errorf("internal error: %v", value)
	}
}
