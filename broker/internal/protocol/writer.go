package protocol

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/internal/transport"
)

// writerLinger is how long the writer's goroutine outlives its work. A busy
// connection keeps one, and an idle one has none.
const writerLinger = 20 * time.Millisecond

// Encoder turns the core's events into frames. Its functions run on the writer,
// one call at a time, and may call the core but must not wait for the reader.
type Encoder struct {
	// Event appends the frames for one event. An error closes the connection
	// once what has been appended is written; io.EOF does so without a log line.
	// After a Closed event the connection closes anyway.
	Event func(out *Output, event *core.Event) error
	// EndBatch, if set, may append more after the last event that was ready.
	EndBatch func(out *Output)
	// Written, if set, runs when the socket has taken all that was appended.
	Written func()
	// Anywhere says that the functions share no state and no lock with anything
	// else, so that the goroutine which caused an event may run them. Written
	// must then be nil.
	Anywhere bool
}

// lastReceipt marks the receipt that follows all of a connection's others.
type lastReceipt struct{}

type writer struct {
	// encoder is set before session.
	encoder Encoder
	session atomic.Pointer[core.Conn]
	// direct holds the frames given to Send, under the Conn's lock.
	direct [][]byte

	// turn is held to take events and write them, and guards what follows it.
	turn sync.Mutex
	// streaming says that the last batch had more than a few events.
	streaming bool
	shortcut  *shortcut

	due chan struct{}
	// running stays true once the writer has hung up, and done is then closed.
	running atomic.Bool
	done    chan struct{}
	// wakes counts the calls of wake, and served those that have been dealt with.
	wakes, served atomic.Uint64
	// broken says that nothing more can reach the client.
	broken    atomic.Bool
	lastWrite atomic.Int64
	// deadline is the age at which the socket's write deadline passes.
	deadline time.Duration
}

func (w *writer) init() { w.due, w.done = make(chan struct{}, 1), make(chan struct{}) }

// Open makes the core's side of the connection, whose events go to encoder.
// Call it once.
func (c *Conn) Open(encoder Encoder) *core.Conn {
	session := c.Core().Open(c.wake)
	if encoder.Anywhere {
		c.offerShortcut(session)
	}
	c.writer.encoder = encoder
	c.writer.session.Store(session)
	return session
}

// Send queues a finished frame ahead of the events that wait, and keeps it. It
// is for the few frames of a handshake: nothing bounds its queue, so use the
// core's Post for any frame that a client can ask for again and again.
func (c *Conn) Send(frame []byte) {
	c.mu.Lock()
	c.writer.direct = append(c.writer.direct, frame)
	c.mu.Unlock()
	c.wake()
}

func (c *Conn) sendIfIdle(frame []byte) {
	if !c.writer.busy() {
		c.Send(frame)
	}
}

func (w *writer) busy() bool { return w.wakes.Load() != w.served.Load() }

// Activity changes whenever a connection reads or writes.
type Activity uint64

// Idle reports whether the broker has dealt with all that it has read, and has
// nothing to write. Over vm:// it also says that the client has read it all.
func (c *Conn) Idle() (Activity, bool) {
	pipe, inMemory := c.socket.(*transport.PipeEnd)
	idle := (!inMemory || pipe.Drained()) && c.readingSince.Load() != 0 && !c.writer.busy()
	return Activity(c.reads.Load() + c.writer.wakes.Load()), idle
}

func (c *Conn) wake() {
	w := &c.writer
	w.wakes.Add(1)
	select {
	case w.due <- struct{}{}:
	default:
	}
	if !w.running.Load() && w.running.CompareAndSwap(false, true) {
		go c.write()
	}
}

func (c *Conn) write() {
	w := &c.writer
	quiet := time.NewTicker(writerLinger)
	defer quiet.Stop()
	var events []core.Event
	for worked := true; ; {
		select {
		case <-w.due:
			worked = true
			var closing bool
			events, closing = c.takeAndWrite(events)
			if closing {
				c.hangUp()
				close(w.done)
				return
			}
		case <-quiet.C:
			if worked {
				worked = false
				continue
			}
			if session := w.session.Load(); session != nil {
				session.Trim()
			}
			w.running.Store(false)
			if len(w.due) == 0 || !w.running.CompareAndSwap(false, true) {
				return
			}
		}
	}
}

// takeAndWrite returns the events' slice for reuse, and whether to hang up.
func (c *Conn) takeAndWrite(events []core.Event) ([]core.Event, bool) {
	w := &c.writer
	w.turn.Lock()
	defer w.turn.Unlock()
	wakes, closing := w.wakes.Load(), c.closing.Load()
	err := c.finishShortcut()
	if err == nil {
		if session := w.session.Load(); session != nil {
			events = session.Take(events)
		}
		w.streaming = len(events) > core.FewEvents
		err = c.writeBatch(events)
	}
	if err != nil || closing {
		c.Close(err)
		return events, true
	}
	w.served.Store(wakes)
	return events, false
}

// writeBatch returns an error if the connection is to close.
func (c *Conn) writeBatch(events []core.Event) (err error) {
	defer c.contain(&err)
	w := &c.writer
	pool, large := largeOutputs, &c.port.Term.largeOutputs
	if large.Add(1) <= maxLargeOutputs {
		defer large.Add(-1)
	} else {
		large.Add(-1)
		pool = smallOutputs
	}
	out := pool.get(transport.FramePerWrite(c.socket))
	c.mu.Lock()
	direct := w.direct
	w.direct = nil
	c.mu.Unlock()
	for _, frame := range direct {
		out.Buf = append(out.Buf, frame...)
		c.writeIfFull(out)
	}
	for i := 0; i < len(events) && err == nil; i++ {
		err = c.encode(out, &events[i])
		c.writeIfFull(out)
	}
	if len(events) > 0 && err == nil && w.encoder.EndBatch != nil && !w.broken.Load() {
		w.encoder.EndBatch(out)
	}
	c.writeOut(out)
	out.free()
	return err
}

func (c *Conn) encode(out *Output, event *core.Event) (err error) {
	if _, last := event.Token.Ref.(lastReceipt); last {
		return io.EOF
	}
	if !c.writer.broken.Load() {
		err = c.writer.encoder.Event(out, event)
	}
	if event.Kind == core.Closed {
		return cmp.Or(event.Err, io.EOF)
	}
	return err
}

func (c *Conn) writeIfFull(out *Output) {
	if out.contiguous || out.size() >= out.pool.batchSize {
		c.writeOut(out)
	}
}

func (c *Conn) writeOut(out *Output) {
	w := &c.writer
	if out.size() == 0 || w.broken.Load() {
		out.reset()
		return
	}
	now := c.age()
	timeout := cmp.Or(c.port.WriteTimeout, DefaultWriteTimeout)
	if timeout > 0 && w.deadline-now < timeout { // moved now and then, not for each write
		w.deadline = now + timeout + timeout/8
		_ = c.socket.SetWriteDeadline(c.born.Add(w.deadline))
	}
	if len(out.Buf) > 2*smallOutputs.batchSize { // a client that does not read keeps the buffer
		messaging, bytes := c.port.Term.Core, int64(cap(out.Buf))
		messaging.CountWriteBuffer(bytes)
		defer messaging.CountWriteBuffer(-bytes)
	}
	err := out.writeTo(c.socket, c.direct)
	w.lastWrite.Store(int64(c.age()))
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		c.Abort(fmt.Errorf("the client has not read what it was sent for %v", timeout))
	case err != nil:
		// The reader goes on, for the sends and acks that the client left behind.
		w.broken.Store(true)
		c.abortAfter(flushTimeout, err)
	case w.session.Load() != nil && w.encoder.Written != nil:
		w.encoder.Written()
	}
}
