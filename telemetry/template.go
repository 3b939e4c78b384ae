package telemetry

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

// TemplateOptions give each of a template's sends a span that ends when the
// broker has answered, and each Receive one that is linked to the message's
// send. The context travels in the message, if the protocol has properties.
func (t *Telemetry) TemplateOptions() []template.Option {
	return []template.Option{template.Intercept(t.send), template.InterceptReceives(t.receive)}
}

func (t *Telemetry) send(ctx context.Context, out template.Outgoing) func(jms.SendResult, error) {
	start, m := time.Now(), out.Message
	name, attributes := describe(semconv.MessagingOperationTypeSend, out.To)
	ctx, span := t.tracer.Start(ctx, name, trace.WithSpanKind(trace.SpanKindProducer), trace.WithAttributes(attributes...))
	for _, field := range t.propagator.Fields() { // a forwarded message still has its first sender's
		delete(m.Properties, toProperty.Replace(field))
	}
	if out.Capabilities.Has(jms.MessageProperties) {
		t.propagator.Inject(ctx, carrier{m})
	}
	return func(sent jms.SendResult, err error) {
		describeMessage(span, sent.MessageID, m)
		outcome := metric.WithAttributes(finish(span, attributes, err)...)
		t.sent.Add(ctx, 1, outcome)
		t.operationDuration.Record(ctx, time.Since(start).Seconds(), outcome)
	}
}

func (t *Telemetry) receive(ctx context.Context, from jms.Destination) func(*jms.Message, error) {
	start := time.Now()
	name, attributes := describe(semconv.MessagingOperationTypeReceive, from)
	ctx, span := t.tracer.Start(ctx, name, trace.WithSpanKind(trace.SpanKindClient), trace.WithAttributes(attributes...))
	return func(m *jms.Message, err error) {
		if m != nil {
			describeMessage(span, m.ID, m)
			for _, link := range t.senders([]*jms.Message{m}) {
				span.AddLink(link)
			}
			t.consumed.Add(ctx, 1, metric.WithAttributes(attributes...))
		} else if errors.Is(err, jms.ErrNoMessage) {
			err = nil // an empty queue is no failure
		}
		t.operationDuration.Record(ctx, time.Since(start).Seconds(), metric.WithAttributes(finish(span, attributes, err)...))
	}
}
