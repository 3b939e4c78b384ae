package bench

import (
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
)

const (
	// stallLimit is how long nothing may move before the run fails.
	stallLimit = 30 * time.Second
	// pollInterval paces the waits for consumers, which would cost them more to signal.
	pollInterval     = 200 * time.Microsecond
	progressInterval = time.Second
)

// Connect returns a new factory, which the run closes.
type Connect func() (*jms.ConnectionFactory, error)

type run struct {
	Workload
	connect Connect
	fail    context.CancelCauseFunc

	name   string
	filler []byte
	// epoch is what stamps count from, and began when after it the first send was due.
	epoch time.Time
	began time.Duration

	factories []*jms.ConnectionFactory
	listening sync.WaitGroup
	tallies   []*tally
	latencies []*histogram
	sent      atomic.Int64
}

// Run runs the workload and calls report, unless nil, every second. It fails if
// a message is lost, repeated, reordered or altered.
func Run(ctx context.Context, connect Connect, w Workload, report func(Progress)) (Result, error) {
	if err := w.Validate(); err != nil {
		return Result{}, err
	}
	ctx, fail := context.WithCancelCause(ctx)
	r := &run{Workload: w, connect: connect, fail: fail, name: w.Prefix + "." + rand.Text()[:8], filler: make([]byte, w.Size), epoch: time.Now()}
	rand.Read(r.filler)

	took, err := r.measure(ctx, report)
	if cause := context.Cause(ctx); err != nil && cause != nil {
		err = cause
	}
	fail(nil)
	r.listening.Wait()
	if err == nil && r.Consumers > 0 {
		r.tidy(context.WithoutCancel(ctx))
	}
	for _, factory := range r.factories {
		_ = factory.Close() // every message is accounted for already
	}
	if err != nil {
		return Result{}, err
	}
	var latency histogram
	for _, h := range r.latencies {
		latency.add(h)
	}
	sent := r.sent.Load()
	return Result{
		Workload: w, Destination: r.source().String(), Messages: sent,
		Seconds: took.Seconds(), PerSecond: float64(sent) / took.Seconds(), Latency: latency.latency(),
	}, nil
}

func (r *run) measure(ctx context.Context, report func(Progress)) (time.Duration, error) {
	for range r.Consumers {
		if err := r.startConsumer(ctx); err != nil {
			return 0, err
		}
	}
	producers := make([]*producer, r.Producers)
	for i := range producers {
		var err error
		producers[i], err = r.newProducer(ctx, i)
		if err != nil {
			return 0, err
		}
	}

	r.began = r.now()
	r.listening.Go(func() { r.watch(ctx, report) })
	var sending sync.WaitGroup
	for _, p := range producers {
		sending.Go(func() {
			if err := p.run(ctx); err != nil {
				r.fail(err)
			}
		})
	}
	sending.Wait()
	if err := await(ctx, func() bool { return r.received() >= r.sent.Load() }); err != nil {
		return 0, err
	}
	return r.now() - r.began, ctx.Err()
}

// tidy deletes the run's destinations, which are empty, if the protocol and the
// user's permissions allow it.
func (r *run) tidy(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, stallLimit)
	defer cancel()
	if conn, err := r.factories[0].Shared(ctx, jms.ForReceiving); err == nil {
		_ = conn.DeleteDestination(ctx, r.source())
	}
}

func (r *run) now() time.Duration { return time.Since(r.epoch) }

// received is unbounded when nobody is meant to receive.
func (r *run) received() int64 {
	least := int64(math.MaxInt64)
	for _, t := range r.tallies {
		least = min(least, t.count.Load())
	}
	return least
}

// watch reports progress, and fails the run when there is none.
func (r *run) watch(ctx context.Context, report func(Progress)) {
	ticker := time.NewTicker(progressInterval)
	defer ticker.Stop()
	patience := stallLimit
	if r.Rate > 0 {
		patience += time.Duration(float64(time.Second) * float64(r.Producers*r.Batch) / r.Rate)
	}
	var moved Progress
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		now := Progress{Elapsed: r.now() - r.began, Sent: r.sent.Load()}
		if r.Consumers > 0 {
			now.Received = r.received()
		}
		if report != nil {
			report(now)
		}
		if now.Sent != moved.Sent || now.Received != moved.Received {
			moved = now
		} else if now.Elapsed-moved.Elapsed > patience {
			r.fail(fmt.Errorf("nothing moved for %v, with %d messages sent and %d received", stallLimit, now.Sent, now.Received))
		}
	}
}

func await(ctx context.Context, done func() bool) error {
	for !done() {
		if err := ctx.Err(); err != nil {
			return err
		}
		time.Sleep(pollInterval)
	}
	return nil
}

func (r *run) newFactory() (*jms.ConnectionFactory, error) {
	factory, err := r.connect()
	if err == nil {
		r.factories = append(r.factories, factory)
	}
	return factory, err
}

func (r *run) destination(suffix string) jms.Destination {
	name := r.name
	if r.Destinations > 1 {
		name += "." + suffix
	}
	if r.Topic {
		return jms.Topic(name)
	}
	return jms.Queue(name)
}

func (r *run) source() jms.Destination      { return r.destination("*") }
func (r *run) target(i int) jms.Destination { return r.destination(strconv.Itoa(i)) }

func (r *run) startConsumer(ctx context.Context) error {
	factory, err := r.newFactory()
	if err != nil {
		return err
	}
	streams := r.Producers * r.Destinations
	if r.Topic || len(r.tallies) == 0 {
		r.tallies = append(r.tallies, &tally{seen: make([][]uint64, streams)})
	}
	in := &receiver{tally: r.tallies[len(r.tallies)-1], filler: r.filler, next: make([]uint32, streams)}
	r.latencies = append(r.latencies, &in.latency)
	handler, opts := r.handler(in)
	opts = append(opts, container.ErrorHandler(func(f container.Failure) { r.fail(f.Err) }))
	listener, err := container.New(factory, r.source(), handler, opts...)
	if err != nil {
		return err
	}
	r.listening.Go(func() { r.fail(listener.Run(ctx)) })
	return await(ctx, func() bool { return listener.Ready() == nil })
}

func (r *run) handler(in *receiver) (container.Handler, []container.Option) {
	receive := func(_ context.Context, body []byte) error {
		s, err := in.check(body)
		in.latency.record(r.now() - s.due)
		return err
	}
	switch r.Mode {
	case Request:
		return container.Reply(func(_ context.Context, body []byte) ([]byte, error) {
			_, err := in.check(body)
			return body, err
		}), nil
	case Transacted:
		return container.HandleBatch(func(ctx context.Context, bodies [][]byte) error {
			for _, body := range bodies {
				if err := receive(ctx, body); err != nil {
					return err
				}
			}
			return nil
		}), []container.Option{container.Transacted(true), container.BatchSize(r.Batch)}
	}
	return container.Handle(receive), nil
}
