package main

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// queue is a destination that may outlive a run, and how far its one stream has come.
type queue struct {
	name           string
	sent, received int
}

// stream is one run of producers and consumers.
type stream struct {
	*scope
	workload
	queue *queue

	tallies         []tally
	sent, confirmed atomic.Int64
	// stopping tells the producers to stop, and ending that they have.
	stopping, ending atomic.Bool
	// wakeEvery is how many messages share one wake-up of those who wait for room.
	wakeEvery int64

	mu       sync.Mutex
	progress sync.Cond
}

func newStream(s *scope, w workload, q *queue) *stream {
	r := &stream{scope: s, workload: w, queue: q, wakeEvery: max(w.window()/10, 1)}
	r.progress.L = &r.mu
	stop := context.AfterFunc(s, r.wake)
	s.atEnd(func() error { stop(); return nil })
	s.background(r.watchForStall)
	return r
}

// timeStream sends for a while. The clock runs until every message is confirmed and received.
func timeStream(ctx context.Context, c client, broker *server, w workload, q *queue, length time.Duration) (result sample, err error) {
	var r *stream
	err = within(ctx, func(s *scope) error {
		r = newStream(s, w, q)
		if err := r.subscribe(c, q.sent > q.received); err != nil {
			return err
		}
		send, err := r.connect(c)
		if err != nil {
			return err
		}
		if w.rampUp() > 0 {
			result = r.timeSteadyPart(broker, send, length)
			return nil
		}
		watch := startStopwatch(broker)
		defer time.AfterFunc(length, func() { r.stopping.Store(true) }).Stop()
		send(math.MaxInt)
		r.await(func() bool { return r.slowest() >= r.sent.Load() })
		result = watch.stop(r.sent.Load())
		return nil
	})
	if err != nil {
		return result, err
	}
	backlog := q.sent - q.received
	q.sent += int(r.sent.Load())
	q.received += int(r.tallies[0].count.Load())
	for i := range r.tallies {
		if got := r.tallies[i].count.Load(); backlog == 0 && got != r.sent.Load() {
			return result, fmt.Errorf("%d messages arrived, but %d were sent", got, r.sent.Load())
		}
	}
	return result, nil
}

// timeSteadyPart leaves out the start and the end, in which only some messages
// flow because the others wait for a retry.
func (r *stream) timeSteadyPart(broker *server, send func(messages int), length time.Duration) (result sample) {
	var timing sync.WaitGroup
	timing.Go(func() {
		time.Sleep(r.rampUp())
		watch, before := startStopwatch(broker), r.slowest()
		time.Sleep(length)
		result = watch.stop(max(r.slowest()-before, 1))
		r.stopping.Store(true)
	})
	send(math.MaxInt)
	timing.Wait()
	r.await(func() bool { return r.slowest() >= r.sent.Load() })
	return result
}

// fill adds messages that nobody consumes yet.
func fill(ctx context.Context, c client, w workload, q *queue, messages int) error {
	return within(ctx, func(s *scope) error {
		r := newStream(s, w, q)
		send, err := r.connect(c)
		if err == nil {
			send(messages)
			q.sent += int(r.sent.Load())
		}
		return err
	})
}

// timeDrain empties a queue. The clock runs from its first message to its last.
func timeDrain(ctx context.Context, c client, broker *server, w workload, q *queue) (result sample, err error) {
	err = within(ctx, func(s *scope) error {
		r := newStream(s, w, q)
		r.tallies = make([]tally, 1)
		r.ending.Store(true)
		messages := int64(q.sent - q.received)
		consumer := checker{&r.tallies[0], filler(w.size), []int{q.received}}
		var watch stopwatch
		err := c.consume(s, w, q.name, 0, func(body []byte) error {
			if consumer.count.Load() == 0 {
				watch = startStopwatch(broker)
			}
			err := consumer.check(body)
			if consumer.count.Load() == messages-1 {
				result = watch.stop(messages)
				defer r.wake()
			}
			consumer.count.Add(1)
			return err
		})
		if err == nil {
			r.await(func() bool { return r.slowest() >= messages })
		}
		return err
	})
	return result, err
}

// subscribe starts the consumers. On a backlog they keep pace with the producers, so that it stays as deep.
func (r *stream) subscribe(c client, onBacklog bool) error {
	r.tallies = make([]tally, 1)
	if r.topic {
		r.tallies = make([]tally, r.consumers)
	}
	r.tallies[0].shared = !r.topic && r.consumers > 1
	r.tallies[0].unordered = r.workers > 1
	want := r.body()
	for i := range r.consumers {
		consumer := checker{&r.tallies[i%len(r.tallies)], want, make([]int, r.producers*r.queues)}
		consumer.next[0] = r.queue.received
		isBehind := func() bool { return consumer.count.Load() < r.sent.Load()+r.lead() || r.ending.Load() }
		err := c.consume(r.scope, r.workload, r.queue.name, i, func(body []byte) error {
			if onBacklog {
				r.await(isBehind)
			}
			err := consumer.check(body)
			r.advance(&consumer.count)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// connect opens the producers. The function that it returns has each send up to a number of messages.
func (r *stream) connect(c client) (send func(messages int), err error) {
	senders := make([]sender, r.producers)
	for i := range senders {
		s := &senders[i]
		s.producer, err = c.produce(r.scope, r.workload, r.queue.name, func() { r.advance(&r.confirmed) })
		if err != nil {
			return nil, err
		}
		s.stream, s.firstStream, s.bodies = r, i*r.queues, [][]byte{r.body()}
		// A body must stay as it is until its callback has run.
		for len(s.bodies) < r.buffers() {
			s.bodies = append(s.bodies, bytes.Clone(s.bodies[0]))
		}
	}
	return func(messages int) {
		var running sync.WaitGroup
		for i := range senders {
			running.Go(func() { r.check(senders[i].run(messages)) })
		}
		running.Wait()
		r.ending.Store(true)
		r.wake()
		r.await(func() bool { return r.mode != withCallback || r.confirmed.Load() == r.sent.Load() })
	}, nil
}

type sender struct {
	*stream
	producer
	firstStream, count int
	bodies             [][]byte
}

func (s *sender) run(messages int) (err error) {
	for s.count < messages && !s.stopping.Load() && err == nil {
		if s.mode == transacted || s.mode == batched {
			err = s.transact(s.scope, s.sendBatch)
		} else {
			err = s.sendOne(s.scope)
		}
	}
	return err
}

func (s *sender) sendBatch(ctx context.Context) (err error) {
	for i := 0; i < commitEvery && err == nil; i++ {
		err = s.sendOne(ctx)
	}
	return err
}

func (s *sender) sendOne(ctx context.Context) error {
	s.await(s.hasRoom)
	if s.Err() != nil {
		return s.Err()
	}
	queue, seq := s.count%s.queues, s.queue.sent+s.count/s.queues
	body := stamp(s.bodies[s.count%len(s.bodies)], s.firstStream+queue, seq)
	s.count++
	s.sent.Add(1)
	return s.send(ctx, queue, body)
}

func (r *stream) hasRoom() bool {
	sent := r.sent.Load()
	return sent-r.slowest() < r.lead() && (r.mode != withCallback || sent-r.confirmed.Load() < r.window())
}

func (r *stream) slowest() int64 {
	least := int64(math.MaxInt64)
	for i := range r.tallies {
		least = min(least, r.tallies[i].count.Load())
	}
	return least
}

func (r *stream) advance(counter *atomic.Int64) {
	if counter.Add(1)%r.wakeEvery == 0 || r.ending.Load() {
		r.wake()
	}
}

func (r *stream) wake() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.progress.Broadcast()
}

// await returns when ready holds or the run has failed.
func (r *stream) await(ready func() bool) {
	if ready() {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for !ready() && r.Err() == nil {
		r.progress.Wait()
	}
}

// watchForStall is how the loss of a stream's last messages shows.
func (r *stream) watchForStall(ctx context.Context) error {
	for before := [3]int64{-1}; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(stallAfter):
		}
		now := [3]int64{r.sent.Load(), r.confirmed.Load(), r.slowest()}
		if now == before {
			return fmt.Errorf("nothing moved for %v, with %d sent, %d callbacks run and %d received", stallAfter, now[0], now[1], now[2])
		}
		before = now
	}
}
