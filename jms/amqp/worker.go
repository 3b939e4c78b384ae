package amqp

import (
	"context"
	"sync"
)

// worker handles items in order on a goroutine that exists only while there are
// any. It lets a caller that must not wait use go-amqp, whose calls all do.
type worker[T any] struct {
	handle func(T)

	mu    sync.Mutex
	queue []job[T]
	busy  bool
}

// job is an item, or a mark whose channel is closed when its turn comes.
type job[T any] struct {
	item    T
	reached chan struct{}
}

func (w *worker[T]) add(item T) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queue = append(w.queue, job[T]{item: item})
	if !w.busy {
		w.busy = true
		go w.run()
	}
}

// wait returns once all earlier items have been handled.
func (w *worker[T]) wait(ctx context.Context) error {
	w.mu.Lock()
	if !w.busy {
		w.mu.Unlock()
		return nil
	}
	reached := make(chan struct{})
	w.queue = append(w.queue, job[T]{reached: reached})
	w.mu.Unlock()
	select {
	case <-reached:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (w *worker[T]) run() {
	var batch []job[T]
	for {
		clear(batch)
		w.mu.Lock()
		batch, w.queue = w.queue, batch[:0]
		w.busy = len(batch) > 0
		w.mu.Unlock()
		if len(batch) == 0 {
			return
		}
		for _, j := range batch {
			if j.reached != nil {
				close(j.reached)
			} else {
				w.handle(j.item)
			}
		}
	}
}
