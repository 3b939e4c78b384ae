package telemetry_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	_ "github.com/petrel/petrel/jms/mqtt"
	"github.com/petrel/petrel/telemetry"
	"github.com/petrel/petrel/template"
	"github.com/petrel/petrel/testbroker"
)

var orders, invoices = jms.Queue("orders"), jms.Queue("invoices")

type fixture struct {
	*testing.T
	broker  *testbroker.Broker
	otel    *telemetry.Telemetry
	tmpl    *template.Template
	spans   *tracetest.SpanRecorder
	metrics *sdkmetric.ManualReader
}

func setUp(t *testing.T, options ...telemetry.Option) fixture {
	f := fixture{T: t, broker: testbroker.Start(t), spans: tracetest.NewSpanRecorder(), metrics: sdkmetric.NewManualReader()}
	var err error
	f.otel, err = telemetry.New(append(options,
		telemetry.TracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(f.spans))),
		telemetry.MeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(f.metrics))))...)
	require.NoError(t, err)
	f.tmpl, err = template.New(f.broker.Factory(), f.otel.TemplateOptions()...)
	require.NoError(t, err)
	return f
}

func (f fixture) send(ctx context.Context, v any) jms.SendResult {
	sent, err := f.tmpl.Send(ctx, orders, v)
	require.NoError(f, err)
	return sent
}

func (f fixture) span(name string) sdktrace.ReadOnlySpan {
	for _, span := range f.spans.Ended() {
		if span.Name() == name {
			return span
		}
	}
	require.FailNow(f, "no span is named "+name)
	return nil
}

// totals gives each sum's value and each histogram's count.
func (f fixture) totals() map[string]int64 {
	var collected metricdata.ResourceMetrics
	require.NoError(f, f.metrics.Collect(f.Context(), &collected))
	totals := map[string]int64{}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, point := range data.DataPoints {
				totals[m.Name] += point.Value
			}
		case metricdata.Histogram[float64]:
			for _, point := range data.DataPoints {
				totals[m.Name] += int64(point.Count)
			}
		}
	}
	return totals
}

func TestProbingShowsInTheMetrics(t *testing.T) {
	f := setUp(t)
	listener := f.broker.Listen(orders, container.Handle(func(context.Context, string) error {
		return container.RetryAfter(time.Hour, errors.New("down"))
	}), container.Concurrency("2"))
	_, err := f.otel.Observe(listener)
	require.NoError(t, err)
	for _, want := range []int64{0, 0, 0, 0, 1} {
		f.send(t.Context(), "x")
		f.broker.Settle()
		assert.Equal(t, want, f.totals()["petrel.listener.probing"])
	}
}

func TestTraceFollowsAMessageAndItsReply(t *testing.T) {
	f := setUp(t)
	listener := f.broker.Listen(orders, container.Reply(func(ctx context.Context, _ string) (string, error) {
		return baggage.FromContext(ctx).Member("tenant").Value(), nil
	}), container.Use(f.otel.Middleware), container.ReplyTemplate(f.tmpl), container.SendTo(invoices))
	_, err := f.otel.Observe(listener)
	require.NoError(t, err)
	tenant, err := baggage.Parse("tenant=acme")
	require.NoError(t, err)

	sent := f.send(baggage.ContextWithBaggage(t.Context(), tenant), "x")
	f.broker.WaitUntilHandled(orders)

	assert.Equal(t, "acme", testbroker.Receive[string](f.broker, invoices))
	send, process := f.span("send orders"), f.span("process orders")
	assert.Equal(t, send.SpanContext().SpanID(), process.Parent().SpanID())
	assert.Equal(t, process.SpanContext().SpanID(), f.span("send invoices").Parent().SpanID())
	assert.Equal(t, trace.SpanKindProducer, send.SpanKind())
	assert.Equal(t, trace.SpanKindConsumer, process.SpanKind())
	for _, span := range []sdktrace.ReadOnlySpan{send, process} {
		assert.Subset(t, span.Attributes(), []attribute.KeyValue{
			attribute.String("messaging.system", "jms"),
			attribute.String("messaging.destination.name", "orders"),
			attribute.String("messaging.message.id", sent.MessageID),
		})
	}
	assert.Subset(t, f.totals(), map[string]int64{
		"messaging.client.sent.messages": 2, "messaging.client.operation.duration": 2,
		"messaging.client.consumed.messages": 1, "messaging.process.duration": 1, "petrel.listener.workers": 1,
	})
}

func TestSpansAndMetricsNameTheServerAndTheSubscription(t *testing.T) {
	f, news := setUp(t), jms.Topic("news")
	factory, err := jms.NewConnectionFactory("failover:(" + f.broker.URL() + "," + f.broker.URL() + "?connectionTimeout=9000)")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, factory.Close()) })
	listener, err := container.New(factory, news, container.Handle(func(context.Context, string) error { return nil }),
		container.Durable("audit"), container.ClientID("billing"), container.Use(f.otel.Middleware))
	require.NoError(t, err)
	f.broker.Run(listener)
	tmpl, err := template.New(factory, f.otel.TemplateOptions()...)
	require.NoError(t, err)
	_, err = tmpl.Send(t.Context(), news, "x")
	require.NoError(t, err)
	f.broker.WaitFor("the message", func() bool { return listener.Stats().Handled == 1 })

	server, subscription := attribute.String("server.address", "127.0.0.1"), attribute.String("messaging.destination.subscription.name", "audit")
	assert.Contains(t, f.span("send news").Attributes(), server)
	assert.Subset(t, f.span("process news").Attributes(), []attribute.KeyValue{server, subscription})
	var collected metricdata.ResourceMetrics
	require.NoError(t, f.metrics.Collect(t.Context(), &collected))
	var consumed attribute.Set
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if m.Name == "messaging.client.consumed.messages" {
			consumed = m.Data.(metricdata.Sum[int64]).DataPoints[0].Attributes
		}
	}
	assert.Subset(t, consumed.ToSlice(), []attribute.KeyValue{server, subscription})
}

func TestFailuresAndPanicsMarkTheSpan(t *testing.T) {
	for want, handle := range map[string]func(context.Context, string) error{
		"out of stock": func(context.Context, string) error { return errors.New("out of stock") },
		"panic: oops":  func(context.Context, string) error { panic("oops") },
	} {
		f := setUp(t)
		f.broker.Listen(orders, container.Handle(handle), container.Use(f.otel.Middleware), container.Redelivery(jms.RedeliveryPolicy{}))
		f.send(t.Context(), "x")
		f.broker.WaitForDeadLetter(orders)
		assert.Equal(t, sdktrace.Status{Code: codes.Error, Description: want}, f.span("process orders").Status())
	}
}

func TestAsynchronousSendEndsWithTheBrokersAnswer(t *testing.T) {
	f := setUp(t)
	f.broker.RefuseSends(orders)
	require.NoError(t, f.tmpl.SendAsync(t.Context(), orders, "x", func(jms.SendResult, error) {}))
	require.NoError(t, f.tmpl.Flush(t.Context()))
	assert.Equal(t, codes.Error, f.span("send orders").Status().Code)
}

func TestBatchIsLinkedToEachSender(t *testing.T) {
	f := setUp(t)
	f.broker.Listen(orders, container.HandleBatch(func(context.Context, []string) error { return nil }),
		container.Use(f.otel.Middleware), container.BatchSize(2), container.BatchWait(time.Hour))
	f.send(t.Context(), "a")
	f.send(t.Context(), "b")
	f.broker.WaitUntilHandled(orders)

	process := f.span("process orders")
	assert.Len(t, process.Links(), 2)
	assert.False(t, process.Parent().IsValid())
	assert.EqualValues(t, 2, f.totals()["messaging.client.consumed.messages"])
}

// hyphenated names its field as the B3 propagator does.
type hyphenated struct{ seen chan string }

func (hyphenated) Fields() []string                                       { return []string{"x-b3-traceid"} }
func (hyphenated) Inject(_ context.Context, c propagation.TextMapCarrier) { c.Set("x-b3-traceid", "7") }

func (h hyphenated) Extract(ctx context.Context, c propagation.TextMapCarrier) context.Context {
	h.seen <- c.Keys()[0] + "=" + c.Get("x-b3-traceid")
	return ctx
}

func TestContextTravelsInLegalPropertyNames(t *testing.T) {
	propagator := hyphenated{make(chan string, 2)}
	f := setUp(t, telemetry.Propagator(propagator))
	f.send(t.Context(), "x")
	assert.Equal(t, jms.Properties{"x__dash__b3__dash__traceid": "7"}, f.broker.Peek(orders)[0].Properties)

	f.broker.Listen(orders, container.Handle(func(context.Context, string) error { return nil }), container.Use(f.otel.Middleware))
	assert.Equal(t, "x-b3-traceid=7", <-propagator.seen)
}

func TestForwardedMessageLosesItsOldContext(t *testing.T) {
	f := setUp(t)
	f.send(t.Context(), &jms.Message{Properties: jms.Properties{"baggage": "tenant=old"}})
	assert.NotContains(t, f.broker.Peek(orders)[0].Properties, "baggage")
}

func TestWithoutPropagationAddsNothing(t *testing.T) {
	f := setUp(t, telemetry.WithoutPropagation())
	f.send(t.Context(), "x")
	assert.Empty(t, f.broker.Peek(orders)[0].Properties)
}

func TestAReceiveIsLinkedToItsSend(t *testing.T) {
	f := setUp(t)
	f.send(t.Context(), "x")
	_, err := template.Receive[string](t.Context(), f.tmpl, orders)
	require.NoError(t, err)
	links := f.span("receive orders").Links()
	require.Len(t, links, 1)
	assert.Equal(t, f.span("send orders").SpanContext().SpanID(), links[0].SpanContext.SpanID())

	_, err = template.Receive[string](t.Context(), f.tmpl, invoices, template.NoWait())
	require.ErrorIs(t, err, jms.ErrNoMessage)
	assert.Equal(t, codes.Unset, f.span("receive invoices").Status().Code)
	assert.EqualValues(t, 1, f.totals()["messaging.client.consumed.messages"])
}

func TestOverMQTTASendIsTracedWithNoSetting(t *testing.T) {
	f := setUp(t)
	tmpl, err := template.New(testbroker.Start(t, testbroker.Over(testbroker.MQTT)).Factory(), f.otel.TemplateOptions()...)
	require.NoError(t, err)
	_, err = tmpl.Send(t.Context(), jms.Topic("news"), "x")
	assert.NoError(t, err)
	assert.Equal(t, trace.SpanKindProducer, f.span("send news").SpanKind())
}
