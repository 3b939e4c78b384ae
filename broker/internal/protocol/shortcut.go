package protocol

import (
	"time"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/internal/transport"
)

// shortcut lets the goroutine that caused an event write it, since waking the
// writer takes longer than the write. The writer's turn guards it.
type shortcut struct {
	events []core.Event
	// left and err are what the writer has to finish.
	left *Output
	err  error
}

func (c *Conn) offerShortcut(session *core.Conn) {
	if c.direct != nil {
		c.writer.turn.Lock()
		defer c.writer.turn.Unlock()
		c.writer.shortcut = new(shortcut)
		session.WriteWith(func() {
			if !c.takeShortcut(session) {
				c.wake()
			}
		})
	}
}

// takeShortcut never blocks. It reports whether it left the writer nothing to do.
func (c *Conn) takeShortcut(session *core.Conn) bool {
	w := &c.writer
	if !w.turn.TryLock() {
		return false
	}
	defer w.turn.Unlock()
	served := w.served.Load()
	if w.streaming || c.closing.Load() || w.broken.Load() || c.age()-time.Duration(w.lastWrite.Load()) < transport.BurstGap ||
		!w.wakes.CompareAndSwap(served, served+1) {
		return false
	}

	s, out := w.shortcut, smallOutputs.get(false)
	s.events = session.Take(s.events)
	few := len(s.events) <= core.FewEvents
	s.err = c.encodeAll(out, s.events)
	clear(s.events)
	if !few {
		s.events = nil
	} else if s.err == nil && len(out.shared) == 0 && len(out.Buf) > 0 {
		out.Buf = out.Buf[:copy(out.Buf, out.Buf[c.direct.TryWrite(out.Buf):])]
		w.lastWrite.Store(int64(c.age()))
	}
	if s.err != nil || out.size() > 0 {
		s.left = out
		return false
	}
	out.free()
	w.served.Store(served + 1)
	return true
}

func (c *Conn) encodeAll(out *Output, events []core.Event) (err error) {
	defer c.contain(&err)
	for i := 0; i < len(events) && err == nil; i++ {
		err = c.encode(out, &events[i])
	}
	if err == nil && c.writer.encoder.EndBatch != nil {
		c.writer.encoder.EndBatch(out)
	}
	return err
}

// finishShortcut returns an error if the connection is to close.
func (c *Conn) finishShortcut() error {
	s := c.writer.shortcut
	if s == nil || s.left == nil {
		return nil
	}
	c.writeOut(s.left)
	s.left.free()
	s.left = nil
	return s.err
}
