package amqp

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/petrel/petrel/internal/transport"
	wire "github.com/petrel/petrel/internal/wire/amqp"
	"github.com/petrel/petrel/jms/internal/drivers"
)

const (
	batchBytes = 256 << 10
	// batchLinger is the longest that a frame is kept back.
	batchLinger = 3 * time.Millisecond
)

// batcher gathers go-amqp's frames. Each passes through three goroutines, so
// they come too slowly to meet in the writer's queue, and would cost both ends a
// system call apiece. A transfer waits only while another send is under way. An
// acceptance, for which nobody waits, joins a range and leaves with the next write.
type batcher struct {
	writer *transport.Writer
	idle   chan struct{}
	linger *time.Timer
	// backedUp is set while the socket does not keep up. unread counts what the
	// broker has sent meanwhile, which may call for answers.
	backedUp atomic.Bool
	unread   atomic.Int64

	mu      sync.Mutex
	pending []byte
	// accepted is a range that follows pending, if its Settled is set.
	accepted        wire.Disposition
	acceptedChannel uint16
	sends           int
	lingering       bool
	// leaving says that the close frame has been taken, and none may follow.
	leaving bool
}

func newBatcher(conn net.Conn) *batcher {
	b := &batcher{
		// A failed write closes conn, so go-amqp hears of it from its reader.
		writer: transport.NewWriter(conn, func(error) {}),
		idle:   make(chan struct{}, 1),
		linger: time.NewTimer(batchLinger),
	}
	b.linger.Stop()
	return b
}

// run sends what was kept back, until done is closed.
func (b *batcher) run(done <-chan struct{}) {
	for {
		select {
		case <-done:
			return
		case <-b.idle:
			b.mu.Lock()
			busy := b.sends > 0
			b.mu.Unlock()
			if busy {
				continue
			}
		case <-b.linger.C:
		}
		_ = b.flush() // the reader reports a broken connection
	}
}

// beginSend and endSend go around a call that writes transfers.
func (b *batcher) beginSend() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sends++
}

func (b *batcher) endSend() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sends--
	if b.sends == 0 {
		signal(b.idle)
	}
}

// write takes one encoded frame, which is parsed unless it is a protocol header.
func (b *batcher) write(encoded []byte, frame wire.Frame) error {
	if b.keep(encoded, frame) {
		return nil
	}
	return b.flush()
}

// keep adds a frame, and reports whether it may wait.
func (b *batcher) keep(encoded []byte, frame wire.Frame) bool {
	var d wire.Disposition
	accepts := frame.Kind == wire.KindDisposition && d.Decode(frame.Fields) == nil && d.Settled && d.State.Outcome == wire.KindAccepted
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.leaving:
		return true
	case accepts && b.accepted.Settled && frame.Channel == b.acceptedChannel && d.First == b.accepted.Last+1:
		b.accepted.Last = d.Last
	case accepts:
		b.endRangeLocked()
		b.accepted, b.acceptedChannel = d, frame.Channel
	default:
		b.endRangeLocked()
		b.pending = append(b.pending, encoded...)
		b.leaving = frame.Kind == wire.KindClose
	}
	if !accepts && frame.Kind != wire.KindTransfer || len(b.pending) >= batchBytes {
		return false
	}
	if !b.lingering {
		b.lingering = true
		b.linger.Reset(batchLinger)
	}
	return true
}

func (b *batcher) endRangeLocked() {
	if b.accepted.Settled {
		b.pending = wire.AppendFrame(b.pending, wire.FrameAMQP, b.acceptedChannel, b.accepted)
		b.accepted.Settled = false
	}
}

var errHasRoom = errors.New("there is room")

// awaitRoom holds a send back while the socket does not keep up.
func (b *batcher) awaitRoom(ctx context.Context) error {
	if !b.backedUp.Load() {
		return nil
	}
	// The error keeps the writer from queueing anything.
	err := b.writer.Append(ctx, func(out []byte) ([]byte, error) {
		b.noteBacklog(len(out))
		return out, errHasRoom
	})
	switch {
	case errors.Is(err, errHasRoom):
		return nil
	case errors.Is(err, ctx.Err()):
		return err
	}
	return drivers.Lost(err)
}

func (b *batcher) noteBacklog(bytes int) {
	b.backedUp.Store(bytes >= batchBytes)
	if bytes < batchBytes {
		b.unread.Store(0)
	}
}

// flush never waits, because a call that is inside go-amqp's write cannot be interrupted.
func (b *batcher) flush() error {
	return b.writer.AppendNow(func(out []byte) ([]byte, error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.endRangeLocked()
		out, b.pending = append(out, b.pending...), b.pending[:0]
		if cap(b.pending) > 4*batchBytes {
			b.pending = nil
		}
		b.lingering = false
		b.linger.Stop()
		b.noteBacklog(len(out))
		return out, nil
	})
}
