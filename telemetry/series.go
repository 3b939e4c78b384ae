package telemetry

import (
	"slices"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/jms"
)

// maxSeries bounds the cache, for a program that makes up destinations as it goes.
const maxSeries = 4096

type operation uint8

const (
	sending operation = iota
	receiving
	processing
)

var operations = [...]struct {
	kind attribute.KeyValue
	span trace.SpanKind
}{
	sending:    {semconv.MessagingOperationTypeSend, trace.SpanKindProducer},
	receiving:  {semconv.MessagingOperationTypeReceive, trace.SpanKindClient},
	processing: {semconv.MessagingOperationTypeProcess, trace.SpanKindConsumer},
}

// subject is all that the attributes of a metric depend on.
type subject struct {
	operation operation
	// destination is empty for a temporary one, since there is no end to their names.
	destination, server, listener, subscription string
}

func about(op operation, d jms.Destination, factory *jms.ConnectionFactory) subject {
	s := subject{operation: op}
	if !d.IsTemporary() {
		s.destination = d.Name()
	}
	if factory != nil {
		s.server = framework.BrokerHost(factory)
	}
	return s
}

// series is a subject as OpenTelemetry takes it. Making a set of attributes
// costs more than recording with it, so each is made once.
type series struct {
	spanName   string
	attributes []attribute.KeyValue
	start      []trace.SpanStartOption
	add        []metric.AddOption
	record     []metric.RecordOption
}

func newSeries(s subject) *series {
	op := operations[s.operation]
	name := op.kind.Value.AsString()
	attributes := []attribute.KeyValue{semconv.MessagingSystemJMS, op.kind, semconv.MessagingOperationName(name)}
	if s.destination == "" {
		attributes = append(attributes, semconv.MessagingDestinationTemporary(true))
	} else {
		name += " " + s.destination
	}
	for _, a := range []attribute.KeyValue{
		semconv.MessagingDestinationName(s.destination), semconv.ServerAddress(s.server),
		listenerKey.String(s.listener), semconv.MessagingDestinationSubscriptionName(s.subscription),
	} {
		if a.Value.AsString() != "" {
			attributes = append(attributes, a)
		}
	}
	attributes = slices.Clip(attributes)
	made := measuredBy(attributes)
	made.spanName, made.attributes = name, attributes
	made.start = []trace.SpanStartOption{trace.WithSpanKind(op.span), trace.WithAttributes(attributes...)}
	return made
}

func measuredBy(attributes []attribute.KeyValue) *series {
	set := metric.WithAttributes(attributes...)
	return &series{add: []metric.AddOption{set}, record: []metric.RecordOption{set}}
}

// finish ends the span, and returns the series to measure its outcome in.
func (s *series) finish(span trace.Span, err error) *series {
	defer span.End()
	if err == nil {
		return s
	}
	kind := semconv.ErrorType(err)
	span.SetAttributes(kind)
	span.SetStatus(codes.Error, err.Error())
	return measuredBy(append(s.attributes, kind))
}

type seriesCache struct {
	mu    sync.RWMutex
	known map[subject]*series
}

func (c *seriesCache) of(s subject) *series {
	c.mu.RLock()
	found := c.known[s]
	c.mu.RUnlock()
	if found != nil {
		return found
	}
	made := newSeries(s)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.known == nil || len(c.known) == maxSeries {
		c.known = map[subject]*series{}
	}
	c.known[s] = made
	return made
}
