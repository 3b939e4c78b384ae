package telemetry

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/petrel/petrel/jms"
)

// Interceptor is for template.Intercept. It puts the context of a "send" span
// into each message, and ends the span when the broker has answered.
func (t *Telemetry) Interceptor(ctx context.Context, to jms.Destination, m *jms.Message) func(jms.SendResult, error) {
	start := time.Now()
	name, attributes := describe(semconv.MessagingOperationTypeSend, to)
	ctx, span := t.tracer.Start(ctx, name, trace.WithSpanKind(trace.SpanKindProducer), trace.WithAttributes(attributes...))
	for _, field := range t.propagator.Fields() { // a forwarded message still has its first sender's
		delete(m.Properties, toProperty.Replace(field))
	}
	t.propagator.Inject(ctx, carrier{m})
	return func(sent jms.SendResult, err error) {
		describeMessage(span, sent.MessageID, m)
		outcome := metric.WithAttributes(finish(span, attributes, err)...)
		t.sent.Add(ctx, 1, outcome)
		t.sendDuration.Record(ctx, time.Since(start).Seconds(), outcome)
	}
}
