package bench

import (
	"bytes"
	"context"
	"errors"
	"math"
	"time"

	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

type producer struct {
	shared   *run
	index    int
	template *template.Template
	targets  []jms.Destination
	// sent counts up to quota.
	sent, quota int64
	// woke is when the last wait for a message's turn ended.
	woke      time.Duration
	latency   *histogram
	onConfirm func(jms.SendResult, error)
}

func (r *run) newProducer(ctx context.Context, index int) (*producer, error) {
	factory, err := r.newFactory()
	if err != nil {
		return nil, err
	}
	persistent := r.Mode != NonPersistent && r.Mode != Request
	tmpl, err := template.New(factory, template.Defaults(template.Persistent(persistent)))
	if err != nil {
		return nil, err
	}
	p := &producer{shared: r, index: index, template: tmpl, quota: math.MaxUint32}
	p.onConfirm = func(_ jms.SendResult, err error) {
		if err != nil {
			r.fail(err)
		}
	}
	if r.Count > 0 {
		p.quota = (r.Count + int64(r.Producers-1-index)) / int64(r.Producers)
	}
	if r.Mode == Request {
		p.latency = new(histogram)
		r.latencies = append(r.latencies, p.latency)
	}
	for i := range r.Destinations {
		p.targets = append(p.targets, r.target(i))
	}
	// Connecting now keeps it out of the measurement.
	_, err = factory.Shared(ctx, jms.ForSending)
	return p, err
}

func (p *producer) run(ctx context.Context) error {
	r := p.shared
	lead := r.lead()
	hasRoom := func() bool { return r.sent.Load()-r.received() < lead }
	for p.sent < p.quota && (r.Count > 0 || max(r.now(), p.turn())-r.began < r.Duration) {
		err := await(ctx, hasRoom)
		switch {
		case err != nil:
		case r.Mode == Transacted:
			err = p.template.Transact(ctx, p.sendBatch)
		default:
			err = p.send(ctx)
		}
		if err != nil {
			return err
		}
	}
	return p.template.Flush(ctx)
}

func (p *producer) sendBatch(ctx context.Context) error {
	for range min(int64(p.shared.Batch), p.quota-p.sent) {
		if err := p.send(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (p *producer) send(ctx context.Context) error {
	r := p.shared
	due, err := p.awaitTurn(ctx)
	if err != nil {
		return err
	}
	round, target := p.sent/int64(len(p.targets)), int(p.sent%int64(len(p.targets)))
	to := p.targets[target]
	body := stamp{stream: uint32(p.index*len(p.targets) + target), sequence: uint32(round), due: due}.body(r.filler)
	p.sent++
	r.sent.Add(1)
	switch r.Mode {
	case Async:
		return p.template.SendAsync(ctx, to, body, p.onConfirm)
	case Request:
		reply, err := template.Request[[]byte](ctx, p.template, to, body)
		p.latency.record(r.now() - due)
		if err == nil && !bytes.Equal(reply, body) {
			return errors.New("a reply does not match its request")
		}
		return err
	}
	_, err = p.template.Send(ctx, to, body)
	return err
}

// turn is when the next message is due at a fixed rate.
func (p *producer) turn() time.Duration {
	r := p.shared
	if r.Rate == 0 {
		return 0
	}
	nth := p.sent*int64(r.Producers) + int64(p.index)
	return r.began + time.Duration(float64(nth)/r.Rate*float64(time.Second))
}

// awaitTurn returns the time from which the next message's latency counts. Being
// late because the broker was slow counts, but a timer that fires late does not.
func (p *producer) awaitTurn(ctx context.Context) (time.Duration, error) {
	now, turn := p.shared.now(), p.turn()
	if p.shared.Rate == 0 {
		return now, ctx.Err()
	}
	if turn > now {
		select {
		case <-time.After(turn - now):
			p.woke = p.shared.now()
		case <-ctx.Done():
		}
	}
	return max(turn, p.woke), ctx.Err()
}
