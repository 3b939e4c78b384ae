package web

import (
	"crypto/rand"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/petrel/petrel/internal/transport"
)

// sessionTimeout ends a session whose client has stopped making requests.
const sessionTimeout = 3 * transport.TunnelWait

// maxParting is how many sessions that the broker has closed are kept, for their
// clients to fetch its last words. They no longer count as connections.
const maxParting = 256

const javaTunnelRefusal = "ActiveMQ's HTTP tunnel (XStream XML) is not served. " +
	"Connect Java clients with tcp:// or ssl://; this port serves Petrel's clients and /api/message."

// Tunnel serves the HTTP tunnel on any path, and gives other requests to next.
// Browsers cannot reach it from another site: its header needs a preflight,
// which nothing here grants.
func Tunnel(listener net.Listener, next http.Handler, origins Origins, log *slog.Logger) net.Listener {
	t := &tunnelServer{next: next, origins: origins, log: log}
	return serve(listener, log, func(backlog *transport.Backlog) http.Handler {
		t.backlog = backlog
		return t
	})
}

type tunnelServer struct {
	backlog *transport.Backlog
	next    http.Handler
	origins Origins
	log     *slog.Logger
	// sessions maps a secret name to its *session.
	sessions sync.Map

	mu sync.Mutex
	// parting names the sessions that the broker closed last, oldest first.
	parting []string
}

// session is the HTTP end of the pipe whose other end the broker holds.
type session struct {
	pipe   *transport.PipeEnd
	expiry *time.Timer

	sending sync.Mutex
	// accepted counts the client's bytes that are in the pipe.
	accepted int64

	receiving sync.Mutex
	// unconfirmed is the last answer, which starts at confirmed. It is kept
	// until the next request shows that it arrived.
	unconfirmed []byte
	confirmed   int64
}

// tunnelConn is the broker's end, with the TLS identity of the opening request.
type tunnelConn struct {
	*transport.PipeEnd
	state tls.ConnectionState
	// closed runs its function only once.
	closed func()
}

func (c *tunnelConn) Close() error {
	defer c.closed()
	return c.PipeEnd.Close()
}

func (c *tunnelConn) ConnectionState() tls.ConnectionState { return c.state }

func (t *tunnelServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	action := r.Header.Get(transport.TunnelAction)
	switch {
	case action == "" && r.Header.Get("clientID") != "":
		t.log.Warn(javaTunnelRefusal, "remote", r.RemoteAddr)
		http.Error(w, javaTunnelRefusal, http.StatusNotImplemented)
		return
	case action == "":
		t.next.ServeHTTP(w, r)
		return
	}
	if err := t.origins.Check(r); err != nil {
		http.Error(w, err.Error(), http.StatusForbidden)
		return
	}
	w.Header().Set("Cache-Control", "no-store, no-transform")
	w.Header().Set("Content-Type", "application/octet-stream")
	switch action {
	case transport.TunnelOpen:
		t.open(w, r)
	case transport.TunnelSend:
		t.inSession(w, r, (*session).send)
	case transport.TunnelReceive:
		t.inSession(w, r, (*session).receive)
	case transport.TunnelClose:
		t.end(r.Header.Get(transport.TunnelSession))
	default:
		http.Error(w, "unknown tunnel action; the client may be newer than this broker", http.StatusBadRequest)
	}
}

func (t *tunnelServer) open(w http.ResponseWriter, r *http.Request) {
	socket := socketOf(r)
	near, far := transport.Pipe(socket.RemoteAddr(), socket.LocalAddr())
	name := rand.Text()
	t.sessions.Store(name, &session{pipe: near, expiry: time.AfterFunc(sessionTimeout, func() { t.end(name) })})
	conn := &tunnelConn{PipeEnd: far, closed: sync.OnceFunc(func() { t.part(name) })}
	if r.TLS != nil {
		conn.state = *r.TLS
	}
	if err := t.backlog.Offer(r.Context(), conn); err != nil {
		t.end(name)
		http.Error(w, "the broker is stopping", http.StatusServiceUnavailable)
		return
	}
	w.Header().Set(transport.TunnelSession, name)
}

func (t *tunnelServer) part(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.parting = append(t.parting, name)
	if len(t.parting) > maxParting {
		t.end(t.parting[0])
		t.parting = t.parting[1:]
	}
}

func (t *tunnelServer) end(name string) {
	if found, ok := t.sessions.LoadAndDelete(name); ok {
		found.(*session).expiry.Stop()
		found.(*session).pipe.Close()
	}
}

var errOutOfStep = errors.New("the offset does not follow on from the last request")

type sessionAction func(s *session, offset int64, body []byte) (reached int64, answer []byte, err error)

func (t *tunnelServer) inSession(w http.ResponseWriter, r *http.Request, act sessionAction) {
	found, ok := t.sessions.Load(r.Header.Get(transport.TunnelSession))
	if !ok {
		http.Error(w, "no such session", http.StatusGone)
		return
	}
	s := found.(*session)
	s.expiry.Reset(sessionTimeout)
	offset, offsetErr := strconv.ParseInt(r.Header.Get(transport.TunnelOffset), 10, 64)
	body, bodyErr := io.ReadAll(http.MaxBytesReader(w, r.Body, transport.TunnelChunk))
	if err := errors.Join(offsetErr, bodyErr); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	switch reached, answer, err := act(s, offset, body); {
	case errors.Is(err, errOutOfStep):
		http.Error(w, err.Error(), http.StatusConflict)
	case err != nil && !errors.Is(err, os.ErrDeadlineExceeded):
		http.Error(w, "the connection is closed", http.StatusGone)
	default:
		w.Header().Set(transport.TunnelOffset, strconv.FormatInt(reached, 10))
		w.Header().Set("Content-Length", strconv.Itoa(len(answer)))
		_, _ = w.Write(answer) // a client that missed it asks again
	}
}

func (s *session) send(offset int64, body []byte) (int64, []byte, error) {
	s.sending.Lock()
	defer s.sending.Unlock()
	repeated := s.accepted - offset
	if repeated < 0 || repeated > int64(len(body)) {
		return 0, nil, errOutOfStep
	}
	_ = s.pipe.SetWriteDeadline(time.Now().Add(transport.TunnelWait))
	n, err := s.pipe.Write(body[repeated:])
	s.accepted += int64(n)
	return s.accepted, nil, err
}

func (s *session) receive(offset int64, _ []byte) (int64, []byte, error) {
	s.receiving.Lock()
	defer s.receiving.Unlock()
	var err error
	if offset == s.confirmed+int64(len(s.unconfirmed)) {
		s.confirmed = offset
		s.unconfirmed, err = s.nextChunk()
	} else if offset != s.confirmed {
		return 0, nil, errOutOfStep
	}
	return s.confirmed + int64(len(s.unconfirmed)), s.unconfirmed, err
}

// nextChunk holds no buffer while it waits.
func (s *session) nextChunk() ([]byte, error) {
	_ = s.pipe.SetReadDeadline(time.Now().Add(transport.TunnelWait))
	ready, err := s.pipe.AwaitData()
	if err != nil {
		return nil, err
	}
	chunk := make([]byte, min(ready, transport.TunnelChunk))
	n, err := s.pipe.Read(chunk)
	return chunk[:n], err
}
