package container

import (
	"cmp"
	"slices"
	"time"
)

// Stage is where in a container a message is.
type Stage string

// The stages.
const (
	// StageWaiting is behind its key, a pause or a batch that has yet to fill.
	StageWaiting Stage = "waiting"
	// StageRunning is with a worker.
	StageRunning Stage = "running"
	// StageRetrying has failed, and waits here for its next try.
	StageRetrying Stage = "retrying"
	// StageReplying has been handled, and the broker has yet to confirm its reply.
	StageReplying Stage = "replying"
)

// MessageInHand is a message that a container has taken and not yet settled.
type MessageInHand struct {
	ID string
	// Key is its group, or the result of [OrderBy].
	Key   string
	Stage Stage
	// Age is the real time since a worker last started on it or, if none has, since it was taken.
	Age time.Duration
}

// InHand lists the messages that the container is working on, the oldest first.
// It leaves out what is only prefetched, and retries that wait at the broker.
func (c *Container) InHand() []MessageInHand {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.current
	if s == nil {
		return nil
	}
	var all []MessageInHand
	now := time.Since(epoch)
	// A worker changes the other fields of its jobs without the lock.
	add := func(j *job, stage Stage) {
		all = append(all, MessageInHand{ID: j.Message.id, Key: j.Key, Stage: stage, Age: now - j.Message.since})
	}
	for i := range s.replies.jobs {
		add(&s.replies.jobs[i], StageReplying)
	}
	for _, w := range s.pool.busy {
		for i := range w.jobs {
			add(&w.jobs[i], StageRunning)
		}
	}
	for _, j := range s.backlog.All() {
		if j.Failures > 0 {
			add(&j, StageRetrying)
		} else {
			add(&j, StageWaiting)
		}
	}
	slices.SortStableFunc(all, func(a, b MessageInHand) int { return cmp.Compare(b.Age, a.Age) })
	return all
}
