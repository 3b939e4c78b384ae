package container

import (
	"slices"
	"sync"

	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/jms"
)

// idleChecks is how many times in an IdleTimeout idle workers are looked for.
const idleChecks = 4

// worker is a place for one running handler, and its session if it is transacted.
// Between take and put it belongs to one goroutine.
type worker struct {
	jobs       []job
	messages   []*jms.Message // those of the jobs that are not stale
	transactor *framework.Transactor
	timed      bool
	// mayQueue lets the handler leave its reply here, for the reply queue.
	// behindReplies is set if that queue held any when the jobs started.
	mayQueue, behindReplies bool
	reply                   *reply
	place                   int // in the pool's busy list
	lastUsed                int // in idle ticks
}

// pool holds a subscription's workers. The container's lock guards it.
type pool struct {
	busy      []*worker
	free      []*worker // the most recently used last
	idleTicks int
	closed    bool
	retiring  sync.WaitGroup
}

func (p *pool) active() int { return len(p.busy) }

func (p *pool) size() int { return len(p.busy) + len(p.free) }

func (p *pool) take() *worker {
	var w *worker
	if last := len(p.free) - 1; last >= 0 {
		w, p.free = p.free[last], p.free[:last]
	} else {
		w = &worker{}
	}
	w.place, p.busy = len(p.busy), append(p.busy, w)
	return w
}

// put takes back a worker, and retires it if there are most without it.
func (p *pool) put(w *worker, most int) {
	clear(w.jobs)
	w.lastUsed = p.idleTicks
	last := len(p.busy) - 1
	p.busy[w.place], p.busy[last].place = p.busy[last], w.place
	p.busy = slices.Delete(p.busy, last, last+1)
	if p.size() < most && !p.closed {
		p.free = append(p.free, w)
	} else {
		p.retire(w)
	}
}

func (p *pool) resize(least, most int) {
	for p.size() < least {
		p.free = append(p.free, &worker{lastUsed: p.idleTicks})
	}
	p.retireWhile(func(*worker) bool { return p.size() > most })
}

// tick retires the surplus workers that have been idle for idleChecks ticks.
func (p *pool) tick(least int) {
	p.idleTicks++
	p.retireWhile(func(w *worker) bool { return p.size() > least && p.idleTicks-w.lastUsed >= idleChecks })
}

func (p *pool) close() {
	p.retireWhile(func(*worker) bool { return true })
	p.closed = true
}

// retireWhile retires free workers, the longest unused first.
func (p *pool) retireWhile(surplus func(*worker) bool) {
	for len(p.free) > 0 && surplus(p.free[0]) {
		p.retire(p.free[0])
		p.free = slices.Delete(p.free, 0, 1)
	}
}

// retire closes a worker's session in the background, because that waits for
// the broker and the caller holds the lock.
func (p *pool) retire(w *worker) {
	if w.transactor == nil {
		return
	}
	end := func() { _ = w.transactor.Close() } // between transactions it holds nothing to lose
	if p.closed {
		go end() // its handler outlived the subscription
	} else {
		p.retiring.Go(end)
	}
}
