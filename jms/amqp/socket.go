package amqp

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/petrel/petrel/internal/transport"
	wire "github.com/petrel/petrel/internal/wire/amqp"
)

// goodbyeTimeout bounds the wait for a broker that go-amqp has given up on.
const goodbyeTimeout = time.Second

// socket lies between go-amqp and the network, and makes up for three things.
// go-amqp makes a system call for each frame; here they are gathered. It ends
// the connection when one call's deadline passes during a write; here write
// deadlines are dropped. And it forgets credit that it has not yet sent when it
// is told to drain; here a link can learn that its credit has left.
type socket struct {
	net.Conn
	writer *transport.Writer

	mu sync.Mutex
	// first is the start of what the broker sent.
	first []byte
	// answered, once set, is closed when the next read returns.
	answered chan struct{}
	// watchers are by link name until the link attaches, and then by channel,
	// as each link has a session of its own.
	unattached map[string]chan<- struct{}
	watchers   map[uint16]chan<- struct{}
}

func newSocket(conn net.Conn) *socket {
	return &socket{
		Conn: conn,
		// A failed write closes conn, so go-amqp hears of it from its reader.
		writer:     transport.NewWriter(conn, func(error) {}),
		unattached: map[string]chan<- struct{}{},
		watchers:   map[uint16]chan<- struct{}{},
	}
}

func (s *socket) Read(p []byte) (int, error) {
	const kept = 96
	n, err := s.Conn.Read(p)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.first = append(s.first, p[:min(n, kept-len(s.first))]...)
	if s.answered != nil {
		close(s.answered)
		s.answered = nil
	}
	return n, err
}

func (s *socket) opening() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return string(s.first)
}

// Write takes one whole frame, which is how go-amqp writes.
func (s *socket) Write(p []byte) (int, error) {
	err := s.writer.Append(context.Background(), func(b []byte) ([]byte, error) { return append(b, p...), nil })
	if err != nil {
		return 0, err
	}
	if frame, err := wire.ParseFrame(p); err == nil && frame.Kind != wire.KindTransfer && frame.Kind != wire.KindDisposition {
		s.notice(frame)
	}
	return len(p), nil
}

func (s *socket) notice(frame wire.Frame) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch frame.Kind {
	case wire.KindAttach:
		var attach wire.Attach
		if attach.Decode(frame.Fields) == nil {
			s.watchers[frame.Channel] = s.unattached[attach.Name]
			delete(s.unattached, attach.Name)
		}
	case wire.KindFlow:
		var flow wire.Flow
		if flow.Decode(frame.Fields) == nil && flow.LinkCredit.Value > 0 {
			signal(s.watchers[frame.Channel])
		}
	case wire.KindDetach, wire.KindEnd:
		if watcher := s.watchers[frame.Channel]; watcher != nil {
			close(watcher)
		}
		delete(s.watchers, frame.Channel)
	}
}

// watchCredit signals sent whenever credit leaves for the named link, and closes
// it when the link ends. The link must attach before attached is called.
func (s *socket) watchCredit(link string, sent chan<- struct{}) (attached func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unattached[link] = sent
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.unattached, link)
	}
}

func (s *socket) SetWriteDeadline(time.Time) error { return nil }

// expectAnswer makes Close wait for the broker to answer the close frame, by
// when it has let go of the client id. go-amqp alone would not wait.
func (s *socket) expectAnswer() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answered = make(chan struct{})
}

func (s *socket) Close() error {
	s.mu.Lock()
	answered := s.answered
	s.mu.Unlock()
	if answered != nil {
		ctx, cancel := context.WithTimeout(context.Background(), goodbyeTimeout)
		defer cancel()
		select {
		case <-answered:
		case <-ctx.Done():
		}
	}
	s.abort()
	return nil
}

func (s *socket) abort() { s.writer.Close() }

// signal wakes whoever waits on a channel of capacity one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
