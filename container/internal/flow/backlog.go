// Package flow holds the rules of a listener container as plain state
// machines: what runs next, when to slow down, and how much to prefetch. They
// do no I/O, read no clock and take no lock.
package flow

import "slices"

// Job is one message's place in a Backlog.
type Job[M any] struct {
	Message M
	// Key orders jobs: those that share a non-empty key run one after another.
	Key string
	// Failures counts the attempts that have failed so far.
	Failures int
	// Tried is set once the job has run. From then on it is never part of a
	// batch, so that one bad message cannot keep failing its neighbours.
	Tried bool
}

// Backlog holds the jobs that wait to run. A job that Take hands out keeps its
// key busy until it is passed to Done or Split, across any number of Retry calls.
// The zero value is empty.
type Backlog[M any] struct {
	fresh   deque[Job[M]]
	retries deque[Job[M]]
	lanes   map[string]*lane[M]

	freshCount int  // fresh, plus the followers that could join them in a batch
	followers  int  // jobs in all lanes
	retryNext  bool // whose turn it is
}

// lane holds the jobs behind the one that has their key.
type lane[M any] struct {
	deque[Job[M]]
	headIsFresh bool
}

// Fresh is how many untried jobs one batch could take now.
func (b *Backlog[M]) Fresh() int { return b.freshCount }

// Retries is how many tried jobs could run now.
func (b *Backlog[M]) Retries() int { return b.retries.len }

// Followers is how many jobs wait behind another with their key.
func (b *Backlog[M]) Followers() int { return b.followers }

// Len is how many jobs the backlog holds.
func (b *Backlog[M]) Len() int { return b.fresh.len + b.retries.len + b.followers }

// Add appends a new job.
func (b *Backlog[M]) Add(job Job[M]) {
	if job.Key != "" {
		if l := b.lanes[job.Key]; l != nil {
			l.pushBack(job)
			b.followers++
			if l.headIsFresh {
				b.freshCount++
			}
			return
		}
		if b.lanes == nil {
			b.lanes = map[string]*lane[M]{}
		}
		b.lanes[job.Key] = &lane[M]{headIsFresh: true}
	}
	b.fresh.pushBack(job)
	b.freshCount++
}

// Take appends to out either one tried job or up to limit fresh ones. The two
// kinds take turns, so neither starves the other. A limit of 0 takes no fresh job.
func (b *Backlog[M]) Take(out []Job[M], limit int) []Job[M] {
	if b.retries.len > 0 && (b.retryNext || limit == 0 || b.fresh.len == 0) {
		b.retryNext = false
		return append(out, b.retries.popFront())
	}
	b.retryNext = true
	end := len(out) + limit
	for len(out) < end && b.fresh.len > 0 {
		job := b.fresh.popFront()
		b.freshCount--
		out = append(out, job)
		if job.Key == "" {
			continue
		}
		l := b.lanes[job.Key]
		l.headIsFresh = false
		b.freshCount -= l.len
		for len(out) < end && l.len > 0 {
			out = append(out, l.popFront())
			b.followers--
		}
	}
	return out
}

// Done frees the keys of what one Take handed out.
func (b *Backlog[M]) Done(jobs []Job[M]) {
	for i := range jobs {
		if key := jobs[i].Key; key != "" && (i == 0 || jobs[i-1].Key != key) {
			b.advance(key)
		}
	}
}

// advance lets the next job with this key run.
func (b *Backlog[M]) advance(key string) {
	l := b.lanes[key]
	if l.len == 0 {
		delete(b.lanes, key)
		return
	}
	b.followers--
	if l.front().Tried {
		b.retries.pushFront(l.popFront())
		return
	}
	l.headIsFresh = true
	b.freshCount += l.len
	b.fresh.pushBack(l.popFront())
}

// Retry makes a job that Take handed out runnable again, ahead of the other
// retries if first is set.
func (b *Backlog[M]) Retry(job Job[M], first bool) {
	job.Tried = true
	if first {
		b.retries.pushFront(job)
	} else {
		b.retries.pushBack(job)
	}
}

// Split takes back a failed batch, to be run again one job at a time, in order.
func (b *Backlog[M]) Split(jobs []Job[M]) {
	for i, job := range slices.Backward(jobs) {
		job.Tried = true
		if job.Key != "" && i > 0 && jobs[i-1].Key == job.Key {
			b.lanes[job.Key].pushFront(job)
			b.followers++
		} else {
			b.retries.pushFront(job)
		}
	}
}

// Drain empties the backlog and returns what it held, in no particular order.
// Jobs that Take handed out may still be passed to Done.
func (b *Backlog[M]) Drain() []Job[M] {
	jobs := make([]Job[M], 0, b.Len())
	empty := func(q *deque[Job[M]]) {
		for q.len > 0 {
			jobs = append(jobs, q.popFront())
		}
	}
	empty(&b.retries)
	empty(&b.fresh)
	for _, l := range b.lanes {
		empty(&l.deque)
	}
	*b = Backlog[M]{lanes: b.lanes}
	return jobs
}
