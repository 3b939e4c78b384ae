package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

// framework is Petrel as applications use it: a template and listener containers.
type framework struct{ url string }

// plainJMS is the layer beneath the framework.
type plainJMS struct{ url string }

func newFactory(s *scope, url string, persistent bool) (*jms.ConnectionFactory, error) {
	factory, err := jms.NewConnectionFactory(url, jms.Persistent(persistent), jms.OnError(s.check))
	if err == nil {
		s.atEnd(factory.Close)
	}
	return factory, err
}

// destinations returns where to send, and what to consume.
func destinations(w workload, name string) (to []jms.Destination, from jms.Destination) {
	if w.feature == virtualTopic {
		name = "VirtualTopic." + name
	}
	switch {
	case w.topic:
		return []jms.Destination{jms.Topic(name)}, jms.Topic(name)
	case w.queues == 1:
		return []jms.Destination{jms.Queue(name)}, jms.Queue(name)
	}
	for i := range w.queues {
		to = append(to, jms.Queue(fmt.Sprint(name, ".", i)))
	}
	return to, jms.Queue(name + ".>")
}

func callback(s *scope, confirmed func()) func(jms.SendResult, error) {
	return func(_ jms.SendResult, err error) {
		s.check(err)
		confirmed()
	}
}

func (f framework) listen(s *scope, from jms.Destination, h container.Handler, opts ...container.Option) error {
	factory, err := newFactory(s, f.url, true)
	if err != nil {
		return err
	}
	listener, err := container.New(factory, from, h, append(opts, container.ErrorHandler(func(f container.Failure) {
		if !errors.Is(f.Err, errOnPurpose) {
			s.fail(f.Err)
		}
	}))...)
	if err != nil {
		return err
	}
	s.background(listener.Run)
	for listener.Ready() != nil && s.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	return s.Err()
}

func (f framework) template(s *scope, persistent bool, opts ...template.Option) (*template.Template, error) {
	factory, err := newFactory(s, f.url, persistent)
	if err != nil {
		return nil, err
	}
	if _, err := factory.Shared(s, jms.ForSending); err != nil {
		return nil, err
	}
	return template.New(factory, opts...)
}

func (f framework) echo(s *scope, name string) (func([]byte) ([]byte, error), error) {
	err := f.listen(s, jms.Queue(name), echoHandler)
	if err != nil {
		return nil, err
	}
	tmpl, err := f.template(s, false)
	return func(body []byte) ([]byte, error) { return template.Request[[]byte](s, tmpl, jms.Queue(name), body) }, err
}

func (p plainJMS) session(s *scope, w workload) (*jms.Session, error) {
	factory, err := newFactory(s, p.url, w.persistent())
	if err != nil {
		return nil, err
	}
	conn, err := factory.Connect(s)
	if err != nil {
		return nil, err
	}
	s.atEnd(conn.Close)
	if w.mode == transacted {
		return conn.NewSession(jms.Transacted)
	}
	return conn.NewSession(jms.AutoAcknowledge)
}

func (p plainJMS) consume(s *scope, w workload, name string, _ int, handle func([]byte) error) error {
	session, err := p.session(s, w)
	if err != nil {
		return err
	}
	_, from := destinations(w, name)
	handled := 0
	return listenPlainly(s, session, from, func(_ context.Context, m *jms.Message) error {
		body, err := m.Body.Bytes()
		if err != nil {
			return err
		}
		handled++
		if w.mode == transacted && handled%commitEvery == 0 {
			s.check(session.Commit(s))
		}
		return handle(body)
	})
}

func listenPlainly(s *scope, session *jms.Session, from jms.Destination, handle func(context.Context, *jms.Message) error) error {
	consumer, err := session.NewConsumer(s, from)
	if err != nil {
		return err
	}
	s.background(func(ctx context.Context) error {
		return consumer.Listen(ctx, func(ctx context.Context, m *jms.Message) error {
			s.check(handle(ctx, m))
			return nil
		})
	})
	return nil
}

func (p plainJMS) producer(s *scope, w workload) (*jms.Session, *jms.Producer, error) {
	session, err := p.session(s, w)
	if err != nil {
		return nil, nil, err
	}
	sender, err := session.NewProducer(s, jms.Destination{})
	return session, sender, err
}

func (p plainJMS) produce(s *scope, w workload, name string, confirmed func()) (producer, error) {
	session, sender, err := p.producer(s, w)
	to, _ := destinations(w, name)
	done := callback(s, confirmed)
	return producer{
		send: func(ctx context.Context, queue int, body []byte) error {
			if w.mode == withCallback {
				return sender.SendAsyncTo(ctx, to[queue], jms.NewBytesMessage(body), done)
			}
			_, err := sender.SendTo(ctx, to[queue], jms.NewBytesMessage(body))
			return err
		},
		transact: func(ctx context.Context, work func(context.Context) error) error {
			if err := work(ctx); err != nil {
				return err
			}
			return session.Commit(ctx)
		},
	}, err
}

func (p plainJMS) echo(s *scope, name string) (func([]byte) ([]byte, error), error) {
	w := workload{mode: requestReply}
	server, replier, err := p.producer(s, w)
	if err != nil {
		return nil, err
	}
	err = listenPlainly(s, server, jms.Queue(name), func(_ context.Context, m *jms.Message) error {
		_, err := replier.SendTo(s, m.ReplyTo, &jms.Message{Body: m.Body, CorrelationID: m.CorrelationID})
		return err
	})
	if err != nil {
		return nil, err
	}
	session, sender, err := p.producer(s, w)
	if err != nil {
		return nil, err
	}
	replyTo, err := session.Connection().NewTemporaryQueue(s)
	if err != nil {
		return nil, err
	}
	replies, err := session.NewConsumer(s, replyTo)
	requests := 0
	return func(body []byte) ([]byte, error) {
		ctx, cancel := context.WithTimeout(s, stallAfter)
		defer cancel()
		requests++
		if _, err := sender.SendTo(ctx, jms.Queue(name), &jms.Message{Body: jms.Bytes(body), ReplyTo: replyTo, CorrelationID: fmt.Sprint(requests)}); err != nil {
			return nil, err
		}
		reply, err := replies.Receive(ctx)
		if err != nil {
			return nil, err
		}
		return reply.Body.Bytes()
	}, err
}
