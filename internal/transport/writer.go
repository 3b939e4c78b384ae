package transport

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync"
	"time"
)

const (
	// writerLimit is the queued bytes at which Append waits.
	writerLimit = 256 << 10
	// writerKeep is the largest buffer that is kept for the next batch.
	writerKeep = 4 << 20
	// maxOverrun bounds what is queued beyond writerLimit by calls that cannot wait.
	// Each counts as overrunFrame at most, so that a large message is no overrun.
	maxOverrun   = 64 << 20
	overrunFrame = 4 << 10
	// burstWrite is how much a sender gathers before it writes by itself. The goroutine
	// may not get a processor until the burst ends, and the broker could start on it.
	burstWrite = 32 << 10
	// BurstGap tells a conversation from a stream: a frame that follows a write
	// sooner than this is likely to have more behind it, and is worth batching.
	BurstGap = 15 * time.Microsecond
)

var errUnread = errors.New("the broker goes on sending, but does not read the answers")

// Writer is a client's only way onto its socket. Whatever is queued during one
// write leaves in the next, so a busy connection makes few system calls and a
// quiet one adds no delay. Goroutines may share it.
type Writer struct {
	conn    net.Conn
	onError func(error)
	// separate says that each Append must be a write of its own.
	separate bool
	wake     chan struct{}
	stopped  chan struct{}
	born     time.Time

	mu      sync.Mutex
	pending []byte
	// deferred, if set, follows pending. unencodable is why one was left out.
	deferred    Deferred
	unencodable error
	// direct is nil if only the goroutine can write. While that is writing, or its
	// last write had several frames, there is a stream, which is left to it.
	direct    *Direct
	streaming bool
	writing   bool
	frames    int
	lastWrite time.Duration
	// lengths holds the size of each pending Append, if they are separate.
	lengths []int
	// overrun is how much of pending counts against maxOverrun.
	overrun int
	// queued and written count bytes since the start.
	queued, written uint64
	// progress, if anyone waits, is closed when pending, written or err changes.
	progress chan struct{}
	err      error
}

// NewWriter starts writing to conn. If a write fails before Close, it closes
// conn and then calls onError, once, which may call Close.
func NewWriter(conn net.Conn, onError func(error)) *Writer {
	w := &Writer{conn: conn, onError: onError, wake: make(chan struct{}, 1), stopped: make(chan struct{})}
	w.separate, w.direct, w.born = FramePerWrite(conn), NewDirect(conn), time.Now()
	go w.run()
	return w
}

// Append waits for room and then calls encode, which appends whole frames to
// the buffer. Calls of encode never overlap and their order is the order on the
// wire, so encode may number frames and use a connection's cache. If Append
// returns an error, encode's included, nothing was queued.
func (w *Writer) Append(ctx context.Context, encode func([]byte) ([]byte, error)) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.pending) >= writerLimit && w.err == nil {
		if err := w.waitLocked(ctx); err != nil {
			return err
		}
	}
	if w.direct == nil || w.streaming || !w.emptyLocked() || time.Since(w.born)-w.lastWrite < BurstGap {
		err := w.appendLocked(encode)
		if err == nil && w.direct != nil && !w.writing && len(w.pending) >= burstWrite {
			w.tryWriteLocked()
		}
		return err
	}
	// A frame that comes by itself is written here, which saves waking the goroutine.
	err := w.encodeLocked(encode)
	if err == nil {
		w.tryWriteLocked()
	}
	return err
}

// tryWriteLocked writes what the socket takes at once, and leaves the rest to the goroutine.
func (w *Writer) tryWriteLocked() {
	taken := w.direct.TryWrite(w.pending)
	w.written += uint64(taken)
	w.lastWrite = time.Since(w.born)
	w.pending = w.pending[:copy(w.pending, w.pending[taken:])]
	if len(w.pending) > 0 {
		w.signal()
	} else {
		w.frames = 0
		if cap(w.pending) > writerKeep {
			w.pending = nil
		}
	}
	w.announceLocked()
}

// AppendNow is Append without the wait, for acks and heart-beats, which are
// small and must not be held up by blocked producers.
func (w *Writer) AppendNow(encode func([]byte) ([]byte, error)) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.appendLocked(encode)
}

// Deferred is a frame that is encoded as late as it can be, so that it can
// cover more until then.
type Deferred interface {
	Encode(frames []byte) ([]byte, error)
}

// Defer is AppendNow for a Deferred frame, and delays it no more than that. If
// frame is still the last in the queue, amend may change it and return true.
// Otherwise start makes it anew. Neither overlaps another call or an encode. An
// error from Encode ends the writer.
func (w *Writer) Defer(frame Deferred, amend func() bool, start func()) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err != nil || w.deferred == frame && amend() {
		return w.err
	}
	if w.emptyLocked() {
		w.signal()
	}
	w.settleLocked()
	start()
	w.deferred = frame
	return nil
}

func (w *Writer) emptyLocked() bool { return len(w.pending) == 0 && w.deferred == nil }

// settleLocked encodes the deferred frame.
func (w *Writer) settleLocked() {
	if frame := w.deferred; frame != nil {
		w.deferred = nil
		w.unencodable = cmp.Or(w.unencodable, w.encodeLocked(frame.Encode))
	}
}

func (w *Writer) appendLocked(encode func([]byte) ([]byte, error)) error {
	wasEmpty := w.emptyLocked()
	w.settleLocked()
	err := w.encodeLocked(encode)
	if wasEmpty && err == nil {
		w.signal()
	}
	return err
}

func (w *Writer) encodeLocked(encode func([]byte) ([]byte, error)) error {
	if w.err != nil {
		return w.err
	}
	before := len(w.pending)
	if before < writerLimit {
		w.overrun = 0
	} else if w.overrun > maxOverrun {
		w.endLocked(errUnread)
		go w.conn.Close() // which may wait
		return errUnread
	}
	grown, err := encode(w.pending)
	if err != nil {
		return err
	}
	w.pending = grown
	w.overrun += min(len(grown)-before, overrunFrame)
	w.queued += uint64(len(grown) - before)
	w.frames++
	if w.separate {
		w.lengths = append(w.lengths, len(grown)-before)
	}
	return nil
}

// Queued counts the bytes ever appended. A heart-beat is due when it stands still.
func (w *Writer) Queued() uint64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.queued
}

// Flush waits until the socket has taken all that was appended before the call.
func (w *Writer) Flush(ctx context.Context) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.settleLocked()
	for target := w.queued; w.written < target; {
		if w.err != nil {
			return w.err
		}
		if err := w.waitLocked(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Close closes the connection, drops what is still queued and wakes all who
// wait. Call Flush first to lose nothing.
func (w *Writer) Close() {
	w.fail(net.ErrClosed)
	<-w.stopped
}

func (w *Writer) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *Writer) waitLocked(ctx context.Context) error {
	if w.progress == nil {
		w.progress = make(chan struct{})
	}
	progress := w.progress
	w.mu.Unlock()
	defer w.mu.Lock()
	select {
	case <-progress:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (w *Writer) announceLocked() {
	if w.progress != nil {
		close(w.progress)
		w.progress = nil
	}
}

func (w *Writer) endLocked(err error) {
	w.err, w.pending = err, nil
	w.announceLocked()
	w.signal()
}

// fail ends the writer, and reports whether err is the first cause.
func (w *Writer) fail(err error) bool {
	w.mu.Lock()
	first := w.err == nil
	if first {
		w.endLocked(err)
	}
	w.mu.Unlock()
	if first {
		w.conn.Close()
	}
	return first
}

func (w *Writer) run() {
	err := w.writeBatches()
	first := w.fail(err)
	close(w.stopped)
	if first || errors.Is(w.err, errUnread) { // w.err no longer changes
		w.onError(w.err)
	}
}

func (w *Writer) writeBatches() error {
	var batch []byte
	for frames := 0; ; {
		sent := len(batch)
		if cap(batch) > writerKeep {
			batch = nil
		}
		w.mu.Lock()
		w.written += uint64(sent)
		w.settleLocked()
		if len(w.pending) == 0 && sent > 0 {
			w.streaming, w.lastWrite = frames > 1, time.Since(w.born)
		} else if len(w.pending) > 0 {
			w.streaming, frames, w.frames = true, w.frames, 0
		}
		batch, w.pending = w.pending, batch[:0]
		w.writing = len(batch) > 0
		lengths := w.lengths
		w.lengths = nil
		w.announceLocked()
		err := cmp.Or(w.err, w.unencodable)
		w.mu.Unlock()
		if err != nil {
			return err
		}
		if len(batch) == 0 {
			<-w.wake
		} else if err := w.write(batch, lengths); err != nil {
			return err
		}
	}
}

func (w *Writer) write(batch []byte, lengths []int) error {
	if !w.separate {
		_, err := w.direct.Or(w.conn).Write(batch)
		return err
	}
	for _, n := range lengths {
		if _, err := w.conn.Write(batch[:n]); err != nil {
			return err
		}
		batch = batch[n:]
	}
	return nil
}
