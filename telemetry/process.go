package telemetry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
)

const (
	listenerKey      = attribute.Key("petrel.listener.name")
	deliveryCountKey = attribute.Key("petrel.message.delivery_count")
)

// Middleware is for container.Use. It runs each handler call in a "process"
// span: a child of the message's "send" span or, for a batch, linked to each.
func (t *Telemetry) Middleware(next container.Handler) container.Handler {
	return container.HandlerFunc(func(ctx context.Context, d *container.Delivery) error {
		start, subject := time.Now(), about(processing, d.Destination(), d.Factory())
		subject.listener = d.Listener()
		_, subject.subscription = d.Subscription()
		series := t.series.of(subject)
		var links []trace.Link
		if d.Batch != nil {
			links = t.senders(d.Batch)
		} else {
			// Only a context that the message brought is a link, never one that the listener runs in.
			outer := trace.SpanContextFromContext(ctx)
			ctx = t.propagator.Extract(ctx, carrier{d.Message})
			if sender := trace.SpanContextFromContext(ctx); sender.IsValid() && !sender.Equal(outer) {
				links = []trace.Link{{SpanContext: sender}}
			}
		}
		ctx, span := t.tracer.Start(ctx, series.spanName, append(series.start, trace.WithLinks(links...))...)
		if d.Batch == nil {
			describeMessage(span, d.Message.ID, d.Message, deliveryCountKey.Int(d.Message.DeliveryCount))
		} else {
			span.SetAttributes(semconv.MessagingBatchMessageCount(len(d.Batch)))
		}
		t.consumed.Add(ctx, int64(max(len(d.Batch), 1)), series.add...)

		err := next.Handle(ctx, d) // the container has made any panic an error
		t.processDuration.Record(ctx, time.Since(start).Seconds(), series.finish(span, err).record...)
		return err
	})
}

func (t *Telemetry) senders(messages []*jms.Message) []trace.Link {
	var links []trace.Link
	for _, m := range messages {
		if link := trace.LinkFromContext(t.propagator.Extract(context.Background(), carrier{m})); link.SpanContext.IsValid() {
			links = append(links, link)
		}
	}
	return links
}

// Observe reports the listeners' workers, waiting messages, probing and dead letters as
// metrics named petrel.listener.*, until the registration is undone.
func (t *Telemetry) Observe(listeners ...*container.Container) (metric.Registration, error) {
	var errs []error
	gauge := func(name, unit, description string) metric.Int64Observable {
		g, err := t.meter.Int64ObservableUpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return g
	}
	counter := func(name, description string) metric.Int64Observable {
		c, err := t.meter.Int64ObservableCounter(name, metric.WithUnit("{message}"), metric.WithDescription(description))
		errs = append(errs, err)
		return c
	}
	workers := gauge("petrel.listener.workers", "{worker}", "Workers, busy or idle.")
	active := gauge("petrel.listener.active", "{worker}", "Workers that are in a handler.")
	waiting := gauge("petrel.listener.waiting", "{message}", "Messages that wait for a worker.")
	retrying := gauge("petrel.listener.retrying", "{message}", "Messages that wait in this process for a retry.")
	probing := gauge("petrel.listener.probing", "{listener}", "1 while different messages keep failing, so that tries are postponed.")
	dead := counter("petrel.listener.dead_letters", "Messages that the listener gave up on.")
	dropped := counter("petrel.listener.dropped", "Unhandled messages that brokers do not keep by default.")
	if err := errors.Join(errs...); err != nil {
		return nil, fmt.Errorf("make instruments: %w", err)
	}
	return t.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		for _, listener := range listeners {
			stats, name := listener.Stats(), metric.WithAttributes(listenerKey.String(listener.Name()))
			o.ObserveInt64(workers, int64(stats.Workers), name)
			o.ObserveInt64(active, int64(stats.Active), name)
			o.ObserveInt64(waiting, int64(stats.Waiting), name)
			o.ObserveInt64(retrying, int64(stats.Retrying), name)
			var isProbing int64
			if stats.State == container.Probing {
				isProbing = 1
			}
			o.ObserveInt64(probing, isProbing, name)
			o.ObserveInt64(dead, int64(stats.DeadLettered), name)
			o.ObserveInt64(dropped, int64(stats.Dropped), name)
		}
		return nil
	}, workers, active, waiting, retrying, probing, dead, dropped)
}
