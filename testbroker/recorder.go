package testbroker

import (
	"context"

	"github.com/petrel/petrel/jms"
)

// Subscribe starts keeping what is published to a topic, for [Broker.Peek] and
// [Broker.Receive]. Dropped connections and restarts leave no gap in it.
func (b *Broker) Subscribe(topic jms.Destination) {
	b.t.Helper()
	if !topic.IsTopic() {
		b.t.Fatalf("testbroker: Subscribe to %s: a queue keeps its messages anyway", topic)
	}
	if b.topics.recordings == nil {
		b.topics.recordings = map[jms.Destination]*recording{}
	}
	if b.topics.recordings[topic] == nil {
		b.topics.recordings[topic] = &recording{}
	}
	b.must("Subscribe to "+topic.String(), b.subscribeAll())
}

func (b *Broker) recording(topic jms.Destination) *recording {
	b.t.Helper()
	r := b.topics.recordings[topic]
	if r == nil {
		b.t.Fatalf("testbroker: a topic keeps nothing, so call Subscribe before anything is published to %s", topic)
	}
	return r
}

// recorder holds the subscriptions of Subscribe, on a connection of their own.
type recorder struct {
	connection *jms.Connection
	recordings map[jms.Destination]*recording
}

type recording struct {
	consumer *jms.Consumer // nil while the broker is stopped
	messages []*jms.Message
}

func (b *Broker) subscribeAll() (err error) {
	ctx, cancel := b.deadline()
	defer cancel()
	r := &b.topics
	for topic, recording := range r.recordings {
		if r.connection == nil {
			r.connection, err = b.tmpl.Factory().Connect(ctx)
			if err != nil {
				return err
			}
		}
		if recording.consumer != nil {
			continue
		}
		session, err := r.connection.NewSession(jms.AutoAcknowledge)
		if err != nil {
			return err
		}
		recording.consumer, err = session.NewConsumer(ctx, topic, jms.Prefetch(32767), jms.CheckExpiry(false))
		if err != nil {
			return err
		}
	}
	return nil
}

// collect takes what has arrived, and reports whether there was anything.
func (r *recorder) collect() (found bool) {
	for _, recording := range r.recordings {
		for recording.consumer != nil {
			m := recording.consumer.Poll()
			if m == nil {
				break
			}
			recording.messages, found = append(recording.messages, m), true
		}
	}
	return found
}

// catchUp takes all that the broker has for the subscriptions.
func (r *recorder) catchUp(ctx context.Context) error {
	for r.connection != nil {
		if err := r.connection.Ping(ctx); err != nil || !r.collect() {
			return err
		}
	}
	return nil
}

func (r *recorder) disconnect() {
	if r.connection != nil {
		_ = r.connection.Close() // it has nothing left to lose
	}
	r.connection = nil
	for _, recording := range r.recordings {
		recording.consumer = nil
	}
}

func (r *recording) take(ctx context.Context) (*jms.Message, error) {
	if len(r.messages) > 0 {
		m := r.messages[0]
		r.messages = r.messages[1:]
		return m, nil
	}
	if r.consumer == nil {
		return nil, errStopped
	}
	return r.consumer.Receive(ctx)
}
