// Package flow holds the rules of a listener container as plain state
// machines: what runs next, when to slow down, and how much to prefetch. They
// do no I/O, read no clock and take no lock.
package flow

import (
	"slices"
	"time"
)

// Job is one message's place in a Backlog.
type Job[M any] struct {
	Message M
	// Key orders jobs: those that share a non-empty key run one after another.
	Key string
	// Failures counts the tries that have failed. A job with any is a retry.
	Failures int
	// Due, unless zero, keeps the job waiting until Wake is given that time.
	Due time.Time
	// Alone keeps the job out of batches, so that one bad message cannot keep
	// failing its neighbours. A retry always runs alone.
	Alone bool
	// SkipsHandler marks a job that calls no handler. It goes ahead of the others.
	SkipsHandler bool
}

func (j *Job[M]) joinsBatch() bool {
	return j.Failures == 0 && !j.Alone && !j.SkipsHandler && j.Due.IsZero()
}

// Backlog holds the jobs that wait to run. A job that Take hands out keeps its
// key busy until it is passed to Done, across any number of PutBack calls.
// The zero value is empty.
type Backlog[M any] struct {
	// The first job of each key, and each job with none, is in one of these five.
	fresh, singles, retries, skipping deque[Job[M]]
	waiting                           []Job[M] // the soonest first

	lanes      map[string]*lane[M]
	freshCount int  // fresh, plus the followers that could join them in a batch
	followers  int  // jobs in all lanes
	stalled    int  // followers of a job that has failed
	retryNext  bool // whose turn it is
}

// lane holds the jobs behind the one that has their key.
type lane[M any] struct {
	deque[Job[M]]
	headIsFresh, headHasFailed bool
}

// Fresh is how many untried jobs one batch could take now, at most.
func (b *Backlog[M]) Fresh() int { return b.freshCount }

// Singles is how many jobs with no failure of their own could run now, each alone.
func (b *Backlog[M]) Singles() int { return b.singles.len }

// Retries is how many jobs that have failed are due.
func (b *Backlog[M]) Retries() int { return b.retries.len }

// SkippingHandler is how many jobs that call no handler could run now.
func (b *Backlog[M]) SkippingHandler() int { return b.skipping.len }

// Waiting is how many jobs are not due yet.
func (b *Backlog[M]) Waiting() int { return len(b.waiting) }

// Followers is how many jobs wait behind another with their key.
func (b *Backlog[M]) Followers() int { return b.followers }

// Stalled is how many of the followers wait behind a job that has failed.
func (b *Backlog[M]) Stalled() int { return b.stalled }

// Len is how many jobs the backlog holds.
func (b *Backlog[M]) Len() int {
	return b.fresh.len + b.singles.len + b.retries.len + b.skipping.len + len(b.waiting) + b.followers
}

// Add appends a new job.
func (b *Backlog[M]) Add(job Job[M]) {
	if job.Key != "" {
		if l := b.lanes[job.Key]; l != nil {
			l.pushBack(job)
			b.count(l, 1)
			return
		}
		if b.lanes == nil {
			b.lanes = map[string]*lane[M]{}
		}
		b.lanes[job.Key] = &lane[M]{}
	}
	b.place(job)
}

// count records that n followers have joined a lane.
func (b *Backlog[M]) count(l *lane[M], n int) {
	b.followers += n
	if l.headIsFresh {
		b.freshCount += n
	}
	if l.headHasFailed {
		b.stalled += n
	}
}

func (b *Backlog[M]) setHead(l *lane[M], isFresh, hasFailed bool) {
	b.count(l, -l.len)
	l.headIsFresh, l.headHasFailed = isFresh, hasFailed
	b.count(l, l.len)
}

// place queues a job that has its key.
func (b *Backlog[M]) place(job Job[M]) {
	if job.Key != "" {
		b.setHead(b.lanes[job.Key], job.joinsBatch(), job.Failures > 0)
	}
	switch {
	case !job.Due.IsZero():
		i := len(b.waiting)
		for i > 0 && b.waiting[i-1].Due.After(job.Due) {
			i--
		}
		b.waiting = slices.Insert(b.waiting, i, job)
	case job.SkipsHandler:
		b.skipping.pushBack(job)
	case job.Failures > 0:
		b.retries.pushBack(job)
	case job.Alone:
		b.singles.pushFront(job)
	default:
		b.fresh.pushBack(job)
		b.freshCount++
	}
}

// NextDue is the time that Wake is next needed, or zero.
func (b *Backlog[M]) NextDue() time.Time {
	if len(b.waiting) == 0 {
		return time.Time{}
	}
	return b.waiting[0].Due
}

// Wake lets the jobs that are due run.
func (b *Backlog[M]) Wake(now time.Time) {
	for len(b.waiting) > 0 && !b.waiting[0].Due.After(now) {
		job := b.waiting[0]
		b.waiting[0] = Job[M]{}
		b.waiting, job.Due = b.waiting[1:], time.Time{}
		b.place(job)
	}
}

// Take appends to out a job that calls no handler, a retry if that is allowed, a single or up to
// limit fresh jobs. A limit of 0 takes neither of the last two. Retries take
// turns with those, so neither starves the other.
func (b *Backlog[M]) Take(out []Job[M], limit int, retry bool) []Job[M] {
	if b.skipping.len > 0 {
		return append(out, b.skipping.popFront())
	}
	if retry && b.retries.len > 0 && (b.retryNext || limit == 0 || b.fresh.len+b.singles.len == 0) {
		b.retryNext = false
		return append(out, b.retries.popFront())
	}
	b.retryNext = true
	if limit > 0 && b.singles.len > 0 {
		return append(out, b.singles.popFront())
	}
	end := len(out) + limit
	for len(out) < end && b.fresh.len > 0 {
		job := b.fresh.popFront()
		b.freshCount--
		out = append(out, job)
		if job.Key == "" {
			continue
		}
		l := b.lanes[job.Key]
		b.setHead(l, false, false)
		for len(out) < end && l.len > 0 && l.front().joinsBatch() {
			out = append(out, l.popFront())
			b.count(l, -1)
		}
	}
	return out
}

// Done frees the keys of what one Take handed out.
func (b *Backlog[M]) Done(jobs []Job[M]) {
	for i := range jobs {
		key := jobs[i].Key
		if key == "" || i > 0 && jobs[i-1].Key == key {
			continue
		}
		if l := b.lanes[key]; l.len == 0 {
			delete(b.lanes, key)
		} else {
			b.count(l, -1)
			b.place(l.popFront())
		}
	}
}

// PutBack takes back what one Take handed out, to be run one job at a time, in order.
func (b *Backlog[M]) PutBack(jobs []Job[M]) {
	for i, job := range slices.Backward(jobs) {
		job.Alone = true
		if job.Key != "" && i > 0 && jobs[i-1].Key == job.Key {
			l := b.lanes[job.Key]
			l.pushFront(job)
			b.count(l, 1)
		} else {
			b.place(job)
		}
	}
}

// Abandon has the retries whose messages are gone skip the handler, so that they
// hold up nothing while they wait for a time that no longer matters.
func (b *Backlog[M]) Abandon(gone func(M) bool) {
	mark := func(job Job[M]) Job[M] {
		if !job.joinsBatch() && gone(job.Message) {
			job.SkipsHandler, job.Due = true, time.Time{}
		}
		return job
	}
	for _, l := range b.lanes {
		for range l.len {
			l.pushBack(mark(l.popFront()))
		}
	}
	heads := append(b.retries.appendTo(nil), b.waiting...)
	b.retries, b.waiting = deque[Job[M]]{}, nil
	for _, job := range heads {
		b.place(mark(job))
	}
}

// All returns the jobs that the backlog holds, in no particular order.
func (b *Backlog[M]) All() []Job[M] {
	jobs := b.skipping.appendTo(b.retries.appendTo(b.singles.appendTo(b.fresh.appendTo(slices.Clone(b.waiting)))))
	for _, l := range b.lanes {
		jobs = l.appendTo(jobs)
	}
	return jobs
}

// Drain empties the backlog and returns what it held, in no particular order.
// Jobs that Take handed out may still be passed to Done.
func (b *Backlog[M]) Drain() []Job[M] {
	jobs := b.All()
	for _, l := range b.lanes {
		l.deque = deque[Job[M]]{}
	}
	*b = Backlog[M]{lanes: b.lanes}
	return jobs
}
