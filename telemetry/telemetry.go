// Package telemetry reports sends, receives and handler calls as OpenTelemetry
// traces and metrics, by the semantic conventions for messaging.
//
// Give [Telemetry.TemplateOptions] to a template and [Telemetry.Middleware] to a
// container. A trace then follows each message from its sender to its handler.
package telemetry

import (
	"errors"
	"fmt"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
	"go.opentelemetry.io/otel/semconv/v1.43.0/messagingconv"
	"go.opentelemetry.io/otel/trace"

	"github.com/petrel/petrel/jms"
)

const scope = "github.com/petrel/petrel/telemetry"

// Telemetry holds the instruments. Goroutines, templates and containers may share one.
type Telemetry struct {
	tracer     trace.Tracer
	meter      metric.Meter
	propagator propagation.TextMapPropagator

	sent, consumed                     metric.Int64Counter
	operationDuration, processDuration metric.Float64Histogram
}

type config struct {
	tracers    trace.TracerProvider
	meters     metric.MeterProvider
	propagator propagation.TextMapPropagator
}

// Option changes a default of [New].
type Option func(*config)

// TracerProvider takes the place of OpenTelemetry's global one.
func TracerProvider(p trace.TracerProvider) Option { return func(c *config) { c.tracers = p } }

// MeterProvider takes the place of OpenTelemetry's global one.
func MeterProvider(p metric.MeterProvider) Option { return func(c *config) { c.meters = p } }

// Propagator says how context travels in a message's properties. The default is
// OpenTelemetry's global one or, if none is set, W3C trace context and baggage.
func Propagator(p propagation.TextMapPropagator) Option { return func(c *config) { c.propagator = p } }

// WithoutPropagation adds nothing to messages, and reads nothing from them.
func WithoutPropagation() Option { return Propagator(propagation.NewCompositeTextMapPropagator()) }

// New makes the instruments.
func New(options ...Option) (*Telemetry, error) {
	c := config{otel.GetTracerProvider(), otel.GetMeterProvider(), otel.GetTextMapPropagator()}
	if len(c.propagator.Fields()) == 0 {
		c.propagator = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})
	}
	for _, option := range options {
		option(&c)
	}
	meter := c.meters.Meter(scope, metric.WithSchemaURL(semconv.SchemaURL))
	seconds := metric.WithExplicitBucketBoundaries(0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10)
	sent, sentErr := messagingconv.NewClientSentMessages(meter)
	consumed, consumedErr := messagingconv.NewClientConsumedMessages(meter)
	operationDuration, operationErr := messagingconv.NewClientOperationDuration(meter, seconds)
	processDuration, processErr := messagingconv.NewProcessDuration(meter, seconds)
	if err := errors.Join(sentErr, consumedErr, operationErr, processErr); err != nil {
		return nil, fmt.Errorf("make instruments: %w", err)
	}
	return &Telemetry{
		tracer: c.tracers.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL)), meter: meter, propagator: c.propagator,
		sent: sent.Inst(), consumed: consumed.Inst(), operationDuration: operationDuration.Inst(), processDuration: processDuration.Inst(),
	}, nil
}

// describe returns the span's name, and the attributes that suit metrics too.
// A temporary destination's name is left out, since there is no end to them.
func describe(operation attribute.KeyValue, d jms.Destination) (string, []attribute.KeyValue) {
	name := operation.Value.AsString()
	attributes := []attribute.KeyValue{semconv.MessagingSystemJMS, operation, semconv.MessagingOperationName(name)}
	if d.IsTemporary() {
		return name, append(attributes, semconv.MessagingDestinationTemporary(true))
	}
	return name + " " + d.Name(), append(attributes, semconv.MessagingDestinationName(d.Name()))
}

func describeMessage(span trace.Span, id string, m *jms.Message) {
	if id != "" {
		span.SetAttributes(semconv.MessagingMessageID(id))
	}
	if m.CorrelationID != "" {
		span.SetAttributes(semconv.MessagingMessageConversationID(m.CorrelationID))
	}
}

// finish ends the span, and returns attributes with the kind of error added.
func finish(span trace.Span, attributes []attribute.KeyValue, err error) []attribute.KeyValue {
	defer span.End()
	if err == nil {
		return attributes
	}
	kind := semconv.ErrorType(err)
	span.SetAttributes(kind)
	span.SetStatus(codes.Error, err.Error())
	return append(attributes, kind)
}
