package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/trace"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	_ "github.com/petrel/petrel/jms/stomp"
	"github.com/petrel/petrel/telemetry"
	"github.com/petrel/petrel/template"
)

var errOnPurpose = errors.New("this message fails once")

// consume starts consumer number n of a workload.
func (f framework) consume(s *scope, w workload, name string, n int, handle func([]byte) error) error {
	_, from := destinations(w, name)
	handler := container.Handle(func(_ context.Context, body []byte) error { return handle(body) })
	var opts []container.Option
	if w.workers > 0 {
		opts = append(opts, container.ConcurrentConsumers(w.workers))
	}
	if w.json {
		handler = orderHandler(w, handle)
	}
	if w.mode == transacted {
		handler = batchHandler(s, handle)
		opts = append(opts, container.Transacted(true), container.BatchSize(commitEvery))
	}
	switch w.feature {
	case orderBy:
		opts = append(opts, container.OrderBy(func(o order) string { return o.Customer }))
	case openTelemetry:
		otel, err := newTelemetry(s)
		if err != nil {
			return err
		}
		opts = append(opts, container.Use(otel.Middleware))
	case reply, transactedReply:
		replies := jms.Queue(name + ".replies")
		if err := f.listen(s, from, echoHandler, container.SendTo(replies), container.Transacted(w.feature == transactedReply)); err != nil {
			return err
		}
		from = replies
	case receiveLoop:
		return f.receiveInLoop(s, from, handle)
	case noPrefetch:
		opts = append(opts, container.Prefetch(0))
	case retries:
		handler = failingHandler(handle)
	case selectors:
		opts = append(opts, container.Selector("shard = "+strconv.Itoa(n)))
	case virtualTopic:
		from = jms.Queue(fmt.Sprintf("Consumer.%d.%s", n, from.Name()))
	}
	return f.listen(s, from, handler, opts...)
}

var echoHandler = container.Reply(func(_ context.Context, body []byte) ([]byte, error) { return body, nil })

// orderHandler also checks that each customer's orders come in order, which is all that OrderBy keeps.
func orderHandler(w workload, handle func([]byte) error) container.Handler {
	want := w.order()
	var next [groups]atomic.Int64
	return container.Handle(func(_ context.Context, o order) error {
		if next[uint(o.Number)%groups].Swap(int64(o.Number)+1) > int64(o.Number) {
			return fmt.Errorf("order %d came after a later one of its customer", o.Number)
		}
		return want.handleAs(o, handle)
	})
}

func batchHandler(s *scope, handle func([]byte) error) container.Handler {
	return container.HandleBatch(func(_ context.Context, bodies [][]byte) error {
		for _, body := range bodies {
			s.check(handle(body))
		}
		return nil
	})
}

func failingHandler(handle func([]byte) error) container.Handler {
	return container.Handle(func(ctx context.Context, body []byte) error {
		if numberOf(body)%failEvery == 0 && !container.DeliveryFrom(ctx).Message.Redelivered() {
			return errOnPurpose
		}
		return handle(body)
	})
}

func (f framework) receiveInLoop(s *scope, from jms.Destination, handle func([]byte) error) error {
	tmpl, err := f.template(s, true)
	if err != nil {
		return err
	}
	s.background(func(ctx context.Context) error {
		for {
			body, err := template.Receive[[]byte](ctx, tmpl, from)
			if ctx.Err() != nil {
				return nil
			}
			if err != nil {
				return err
			}
			s.check(handle(body))
		}
	})
	return nil
}

// newTelemetry records every span and metric with the SDK, and exports none.
func newTelemetry(s *scope) (*telemetry.Telemetry, error) {
	tracers, meters := trace.NewTracerProvider(), sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))
	s.atEnd(func() error {
		return errors.Join(tracers.Shutdown(context.Background()), meters.Shutdown(context.Background()))
	})
	return telemetry.New(telemetry.TracerProvider(tracers), telemetry.MeterProvider(meters))
}

func (f framework) produce(s *scope, w workload, name string, confirmed func()) (producer, error) {
	var opts []template.Option
	if w.feature == openTelemetry {
		otel, err := newTelemetry(s)
		if err != nil {
			return producer{}, err
		}
		opts = otel.TemplateOptions()
	}
	tmpl, err := f.template(s, w.persistent(), opts...)
	if err != nil {
		return producer{}, err
	}
	to, _ := destinations(w, name)
	if w.mode == batched {
		return batchProducer(tmpl, to[0]), nil
	}
	done, sample := callback(s, confirmed), w.order()
	return producer{transact: tmpl.Transact, send: func(ctx context.Context, queue int, body []byte) error {
		switch n := numberOf(body); {
		case w.json:
			return sendWithHeaders(ctx, tmpl, to[queue], sample.numbered(n), headersOf(n), done)
		case w.headers:
			return sendWithHeaders(ctx, tmpl, to[queue], body, headersOf(n), done)
		case w.feature == selectors:
			return tmpl.SendAsync(ctx, to[queue], body, done, template.Property("shard", n%w.consumers))
		case w.mode == withCallback:
			return tmpl.SendAsync(ctx, to[queue], body, done)
		}
		_, err := tmpl.Send(ctx, to[queue], body)
		return err
	}}, nil
}

func sendWithHeaders(ctx context.Context, tmpl *template.Template, to jms.Destination, v any, h headers, done func(jms.SendResult, error)) error {
	opts := append(make([]template.SendOption, 0, 3+len(h.properties)),
		template.CorrelationID(h.correlationID), template.Type(orderType), template.Group(h.group))
	for _, p := range h.properties {
		opts = append(opts, template.Property(p.name, p.value))
	}
	return tmpl.SendAsync(ctx, to, v, done, opts...)
}

// batchProducer gathers what one call of transact sends into one SendBatch.
func batchProducer(tmpl *template.Template, to jms.Destination) producer {
	var bodies [][]byte
	return producer{
		send: func(_ context.Context, _ int, body []byte) error {
			bodies = append(bodies, body)
			return nil
		},
		transact: func(ctx context.Context, work func(context.Context) error) error {
			bodies = bodies[:0]
			if err := work(ctx); err != nil {
				return err
			}
			_, err := template.SendBatch(ctx, tmpl, to, bodies)
			return err
		},
	}
}
