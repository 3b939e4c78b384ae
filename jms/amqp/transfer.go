package amqp

import (
	"context"
	"errors"
	"sync"
	"time"

	goamqp "github.com/Azure/go-amqp"

	"github.com/petrel/petrel/jms/driver"
)

// abandonGrace is how long go-amqp is given to notice that a context has ended.
const abandonGrace = 20 * time.Millisecond

// transfer hands a message to go-amqp. While the broker's session window is
// shut, go-amqp holds a frame and disregards the context. Such a message may
// still leave, so it counts as queued, and its receipt gets the outcome.
func (p *producer) transfer(ctx context.Context, s *sender, message *goamqp.Message, receipt driver.Receipt) error {
	send := func(ctx context.Context) error {
		answer, err := s.link.SendWithReceipt(ctx, message, nil)
		if err == nil {
			s.outcomes.add(outcome{answer, receipt})
		}
		return err
	}
	if p.conn.dialect == petrel || ctx.Done() == nil { // Petrel's window never shuts
		return send(ctx)
	}
	watched := &watchedContext{Context: ctx, consulted: make(chan struct{})}
	result, abandoned := make(chan error), make(chan struct{})
	p.conn.spawn(func() {
		err := send(watched)
		watched.consult()
		select {
		case result <- err:
		case <-abandoned:
			// go-amqp words the end of the context as if the broker had refused.
			if err != nil && !errors.Is(translate(err), driver.ErrConnectionLost) {
				p.confirm(receipt, ctx.Err())
			}
		}
	})
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
	}
	<-watched.consulted
	select {
	case err := <-result:
		return err
	case <-time.After(abandonGrace):
		s.broken.Store(true)
		close(abandoned)
		return nil
	}
}

// watchedContext tells when go-amqp first consults it. By then the message is
// encoded, and the caller may have its memory back.
type watchedContext struct {
	context.Context
	once      sync.Once
	consulted chan struct{}
}

func (c *watchedContext) consult() { c.once.Do(func() { close(c.consulted) }) }

func (c *watchedContext) Done() <-chan struct{} {
	c.consult()
	return c.Context.Done()
}
