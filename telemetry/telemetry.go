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
	// properties are those in which the propagator puts context.
	properties []string
	series     seriesCache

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
	var properties []string
	for _, field := range c.propagator.Fields() {
		properties = append(properties, propertyOf(field))
	}
	return &Telemetry{
		tracer: c.tracers.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL)), meter: meter, propagator: c.propagator, properties: properties,
		sent: sent.Inst(), consumed: consumed.Inst(), operationDuration: operationDuration.Inst(), processDuration: processDuration.Inst(),
	}, nil
}

// describeMessage sets all the attributes together, since each call takes the span's lock and grows its list.
func describeMessage(span trace.Span, id string, m *jms.Message, more ...attribute.KeyValue) {
	if !span.IsRecording() {
		return
	}
	attributes := append(make([]attribute.KeyValue, 0, len(more)+1), more...)
	if id != "" {
		attributes = append(attributes, semconv.MessagingMessageID(id))
	}
	if m.CorrelationID != "" {
		attributes = append(attributes, semconv.MessagingMessageConversationID(m.CorrelationID))
	}
	span.SetAttributes(attributes...)
}
