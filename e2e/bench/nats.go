package main

import (
	"context"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// natsClient uses core NATS for what is not persistent, and otherwise a
// JetStream work queue in files, with explicit acknowledgements.
type natsClient struct{ url string }

func (n natsClient) connect(s *scope) (*nats.Conn, error) {
	conn, err := nats.Connect(n.url, nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { s.fail(err) }))
	if err == nil {
		s.atEnd(func() error { conn.Close(); return nil })
	}
	return conn, err
}

func (n natsClient) subscribe(s *scope, subject string, handle nats.MsgHandler) error {
	conn, err := n.connect(s)
	if err != nil {
		return err
	}
	if _, err := conn.Subscribe(subject, handle); err != nil {
		return err
	}
	return conn.Flush()
}

func (n natsClient) consume(s *scope, w workload, name string, handle func([]byte) error) error {
	if !w.persistent() {
		return n.subscribe(s, name, func(m *nats.Msg) { s.check(handle(m.Data)) })
	}
	conn, err := n.connect(s)
	if err != nil {
		return err
	}
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	stream, err := js.CreateOrUpdateStream(s, jetstream.StreamConfig{
		Name: strings.ReplaceAll(name, ".", "_"), Subjects: []string{name}, Retention: jetstream.WorkQueuePolicy, Storage: jetstream.FileStorage,
	})
	if err != nil {
		return err
	}
	consumer, err := stream.CreateOrUpdateConsumer(s, jetstream.ConsumerConfig{Durable: "bench", AckPolicy: jetstream.AckExplicitPolicy})
	if err != nil {
		return err
	}
	running, err := consumer.Consume(func(m jetstream.Msg) {
		s.check(m.Ack())
		s.check(handle(m.Data()))
	})
	if err != nil {
		return err
	}
	s.atEnd(func() error {
		running.Stop()
		<-running.Closed()
		return conn.Flush()
	})
	return conn.Flush()
}

func (n natsClient) produce(s *scope, w workload, name string, confirmed func()) (producer, error) {
	conn, err := n.connect(s)
	if err != nil {
		return producer{}, err
	}
	js, err := jetstream.New(conn,
		jetstream.WithPublishAsyncAckHandler(func(jetstream.JetStream, *nats.Msg, *jetstream.PubAck) { confirmed() }),
		jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, _ *nats.Msg, err error) { s.fail(err) }))
	return producer{send: func(ctx context.Context, _ int, body []byte) (err error) {
		switch w.mode {
		case withCallback:
			_, err = js.PublishAsync(name, body)
		case synchronous:
			_, err = js.Publish(ctx, name, body)
		default:
			err = conn.Publish(name, body)
		}
		return err
	}}, err
}

func (n natsClient) echo(s *scope, name string) (func([]byte) ([]byte, error), error) {
	if err := n.subscribe(s, name, func(m *nats.Msg) { s.check(m.Respond(m.Data)) }); err != nil {
		return nil, err
	}
	conn, err := n.connect(s)
	return func(body []byte) ([]byte, error) {
		reply, err := conn.Request(name, body, stallAfter)
		if err != nil {
			return nil, err
		}
		return reply.Data, nil
	}, err
}
