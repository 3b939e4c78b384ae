package framework

import (
	"context"
	"errors"

	"github.com/petrel/petrel/jms"
)

// Source is what a [Receiver] reads.
type Source struct {
	From     jms.Destination
	Selector string
}

// Receiver is a consumer that takes no more from the broker than it must. Its
// messages are acknowledged one by one.
type Receiver struct {
	Consumer *jms.Consumer
	source   Source
	session  *jms.Session
}

// NewReceiver subscribes on conn, which came from factory.
func NewReceiver(ctx context.Context, factory *jms.ConnectionFactory, conn *jms.Connection, source Source) (*Receiver, error) {
	session, err := conn.NewSession(jms.IndividualAcknowledge)
	if err != nil {
		return nil, err
	}
	opts := []jms.ConsumerOption{LeastPrefetch(factory), StrictPrefetch}
	if source.Selector != "" {
		opts = append(opts, jms.Selector(source.Selector))
	}
	consumer, err := session.NewConsumer(ctx, source.From, opts...)
	if err != nil {
		return nil, errors.Join(err, session.Close())
	}
	return &Receiver{Consumer: consumer, source: source, session: session}, nil
}

// LeastPrefetch is 0 if the factory's brokers allow that, and otherwise 1.
func LeastPrefetch(factory *jms.ConnectionFactory) jms.ConsumerOption {
	if factory.Capabilities().Has(jms.Pulling) {
		return jms.Prefetch(0)
	}
	return jms.Prefetch(1)
}

// Close ignores a failure: all that can be lost is an acknowledgement, and the
// message then comes again.
func (r *Receiver) Close() { _ = r.session.Close() }
