// Package logqueue puts a bounded queue before a slog handler, so that a log
// which cannot be written holds up nobody.
package logqueue

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const (
	// maxBytes bounds the records that wait. Errors may take twice as much, so
	// that a flood of lesser records does not hide them.
	maxBytes = 4 << 20
	// recordBytes stands for a record without its text.
	recordBytes = 512
	// flushLimit is the longest that Flush waits.
	flushLimit = 2 * time.Second
)

// Handler passes records on in order, from a goroutine that runs only while some
// wait. It drops a record that does not fit, and logs how many it has dropped.
// A value that is logged must not change afterwards.
type Handler struct {
	next  slog.Handler
	queue *queue
}

// New returns a Handler before next, or next itself if that is a Handler.
func New(next slog.Handler) *Handler {
	if h, ok := next.(*Handler); ok {
		return h
	}
	return &Handler{next, &queue{root: next}}
}

// Enabled implements slog.Handler.
func (h *Handler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.next.Enabled(ctx, level)
}

// WithAttrs implements slog.Handler. The result shares the queue.
func (h *Handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &Handler{h.next.WithAttrs(attrs), h.queue}
}

// WithGroup implements slog.Handler. The result shares the queue.
func (h *Handler) WithGroup(name string) slog.Handler {
	return &Handler{h.next.WithGroup(name), h.queue}
}

// Handle implements slog.Handler, and never blocks.
func (h *Handler) Handle(ctx context.Context, record slog.Record) error {
	h.queue.add(item{ctx: ctx, to: h.next, record: record.Clone(), bytes: sizeOf(record)})
	return nil
}

// Flush waits until nothing is left to write, for two seconds at most.
func (h *Handler) Flush() {
	h.queue.mu.Lock()
	drained := h.queue.drained
	h.queue.mu.Unlock()
	if drained == nil {
		return
	}
	select {
	case <-drained:
	case <-time.After(flushLimit):
	}
}

func sizeOf(record slog.Record) int {
	size := recordBytes + len(record.Message)
	for attr := range record.Attrs {
		if attr.Value.Kind() == slog.KindString {
			size += len(attr.Value.String())
		} else if err, ok := attr.Value.Any().(error); ok {
			size += len(err.Error())
		}
	}
	return size
}

type item struct {
	ctx    context.Context
	to     slog.Handler
	record slog.Record
	bytes  int
	// droppedAfter counts the records that were dropped between this and the next.
	droppedAfter int
}

type queue struct {
	root slog.Handler

	mu sync.Mutex
	// items starts with the one that is being written.
	items []item
	bytes int
	// drained is closed when the writer ends, and is nil while there is none.
	drained chan struct{}
}

func (q *queue) add(it item) {
	limit := maxBytes
	if it.record.Level >= slog.LevelError {
		limit *= 2
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.items) > 0 && q.bytes+it.bytes > limit {
		q.items[len(q.items)-1].droppedAfter++
		return
	}
	q.items = append(q.items, it)
	q.bytes += it.bytes
	if q.drained == nil {
		q.drained = make(chan struct{})
		go q.write(it)
	}
}

func (q *queue) write(it item) {
	for more := true; more; it, more = q.advance() {
		_ = it.to.Handle(it.ctx, it.record) // a log that fails has nowhere to say so
	}
}

// advance replaces the item that has been written with the next one to write.
func (q *queue) advance() (next item, more bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	written := q.items[0]
	q.bytes -= written.bytes
	if written.droppedAfter > 0 {
		report := slog.NewRecord(time.Now(), slog.LevelError, "log records were dropped, because the log was written too slowly", 0)
		report.AddAttrs(slog.Int("count", written.droppedAfter))
		q.items[0] = item{ctx: context.Background(), to: q.root, record: report}
		return q.items[0], true
	}
	q.items[0] = item{}
	q.items = q.items[1:]
	if len(q.items) > 0 {
		return q.items[0], true
	}
	close(q.drained)
	q.items, q.drained = nil, nil
	return item{}, false
}
