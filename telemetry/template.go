package telemetry

import (
	"context"
	"errors"
	"time"

	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

// TemplateOptions give each of a template's sends a span that ends when the
// broker has answered, and each Receive one that is linked to the message's
// send. The context travels in the message, if the protocol has properties.
func (t *Telemetry) TemplateOptions() []template.Option {
	return []template.Option{
		template.PerFactory(func(f *jms.ConnectionFactory) template.Option { return template.Intercept(client{t, f}.send) }),
		template.PerFactory(func(f *jms.ConnectionFactory) template.Option {
			return template.InterceptReceives(client{t, f}.receive)
		}),
	}
}

// client reports the calls of one factory's templates.
type client struct {
	*Telemetry
	factory *jms.ConnectionFactory
}

func (t client) send(ctx context.Context, out template.Outgoing) func(jms.SendResult, error) {
	start, m := time.Now(), out.Message
	series := t.series.of(about(sending, out.To, t.factory))
	ctx, span := t.tracer.Start(ctx, series.spanName, series.start...)
	for _, name := range t.properties { // a forwarded message still has its first sender's
		delete(m.Properties, name)
	}
	if out.Capabilities.Has(jms.MessageProperties) {
		t.propagator.Inject(ctx, carrier{m})
	}
	return func(sent jms.SendResult, err error) {
		describeMessage(span, sent.MessageID, m)
		outcome := series.finish(span, err)
		t.sent.Add(ctx, 1, outcome.add...)
		t.operationDuration.Record(ctx, time.Since(start).Seconds(), outcome.record...)
	}
}

func (t client) receive(ctx context.Context, from jms.Destination) func(*jms.Message, error) {
	start, series := time.Now(), t.series.of(about(receiving, from, t.factory))
	ctx, span := t.tracer.Start(ctx, series.spanName, series.start...)
	return func(m *jms.Message, err error) {
		if m != nil {
			describeMessage(span, m.ID, m)
			for _, link := range t.senders([]*jms.Message{m}) {
				span.AddLink(link)
			}
			t.consumed.Add(ctx, 1, series.add...)
		} else if errors.Is(err, jms.ErrNoMessage) {
			err = nil // an empty queue is no failure
		}
		t.operationDuration.Record(ctx, time.Since(start).Seconds(), series.finish(span, err).record...)
	}
}
