package jms

import (
	"context"
	"errors"
	"iter"
)

// Browser reads a queue's messages without consuming them. Goroutines may share it.
type Browser struct {
	conn     *Connection
	queue    Destination
	settings consumerSettings
}

// NewBrowser returns a browser for a queue. Nothing is asked of the broker
// until its messages are.
func (s *Session) NewBrowser(queue Destination, opts ...ConsumerOption) (*Browser, error) {
	return s.conn.newBrowser(queue, opts)
}

func (c *Connection) newBrowser(queue Destination, opts []ConsumerOption) (*Browser, error) {
	settings := c.settings.consumer
	settings.browser, settings.exclusive = true, false
	settings, err := c.factory.consumerSettings(settings, queue, opts)
	if err != nil {
		return nil, err
	}
	return &Browser{conn: c, queue: queue, settings: settings}, nil
}

// Browse is [Browser.Messages] in one call.
func (c *Connection) Browse(ctx context.Context, queue Destination, opts ...ConsumerOption) iter.Seq2[*Message, error] {
	b, err := c.newBrowser(queue, opts)
	if err != nil {
		return func(yield func(*Message, error) bool) { yield(nil, err) }
	}
	return b.Messages(ctx)
}

// Messages yields the queue's messages in order, afresh each time it is ranged
// over. An error, such as a lost connection, is the last thing it yields.
func (b *Browser) Messages(ctx context.Context) iter.Seq2[*Message, error] {
	return func(yield func(*Message, error) bool) {
		session, err := b.conn.NewSession(AutoAcknowledge)
		if err != nil {
			yield(nil, err)
			return
		}
		defer session.Close()
		consumer, err := session.subscribe(ctx, b.queue, b.settings)
		if err != nil {
			yield(nil, err)
			return
		}
		for m, err := range consumer.Messages(ctx) {
			if errors.Is(err, errBrowsed) || !yield(m, err) {
				return
			}
		}
	}
}
