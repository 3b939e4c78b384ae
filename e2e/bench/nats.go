package main

import (
	"context"
	"encoding/json"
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

func (n natsClient) consume(s *scope, w workload, name string, _ int, handle func([]byte) error) error {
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
	config := jetstream.StreamConfig{
		Name: strings.ReplaceAll(name, ".", "_"), Subjects: []string{name}, Retention: jetstream.WorkQueuePolicy, Storage: jetstream.FileStorage,
	}
	if w.feature == threeReplicas {
		config.Replicas = replicas
	}
	stream, err := js.CreateOrUpdateStream(s, config)
	if err != nil {
		return err
	}
	consumer, err := stream.CreateOrUpdateConsumer(s, jetstream.ConsumerConfig{Durable: "bench", AckPolicy: jetstream.AckExplicitPolicy})
	if err != nil {
		return err
	}
	want := w.order()
	running, err := consumer.Consume(func(m jetstream.Msg) {
		s.check(m.Ack())
		if w.json {
			s.check(want.handleJSON(m.Data(), handle))
		} else {
			s.check(handle(m.Data()))
		}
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
	sample := w.order()
	return producer{send: func(ctx context.Context, _ int, body []byte) (err error) {
		switch {
		case w.json:
			err = publishOrder(js, name, sample.numbered(numberOf(body)))
		case w.mode == withCallback:
			_, err = js.PublishAsync(name, body)
		case w.mode == synchronous:
			_, err = js.Publish(ctx, name, body)
		default:
			err = conn.Publish(name, body)
		}
		return err
	}}, err
}

func publishOrder(js jetstream.JetStream, subject string, o order) error {
	data, err := json.Marshal(o)
	if err != nil {
		return err
	}
	h := headersOf(o.Number)
	header := nats.Header{"correlationId": {h.correlationID}, "type": {orderType}, "group": {h.group}}
	for _, p := range h.properties {
		header.Set(p.name, textOf(p.value))
	}
	_, err = js.PublishMsgAsync(&nats.Msg{Subject: subject, Header: header, Data: data})
	return err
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
