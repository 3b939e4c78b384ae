package amqp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	goamqp "github.com/Azure/go-amqp"

	"github.com/petrel/petrel/jms/driver"
)

// maxLinks bounds the links of a producer that sends anywhere, on a broker
// that needs one for each destination.
const maxLinks = 32

// maxUnanswered bounds a link's sends that await an outcome, whatever its credit.
const maxUnanswered = 1 << 16

type producer struct {
	conn *conn
	// relayed says that one link with no address carries everything.
	relayed bool

	mu    sync.Mutex
	links map[driver.Destination]*sender
}

type sender struct {
	session  *goamqp.Session
	link     *goamqp.Sender
	outcomes worker[outcome]
	// room has an element for each outcome that is awaited.
	room   chan struct{}
	broken atomic.Bool
	// toExchange says that released means only that nobody subscribes, and
	// rejected only that one of the subscribers' queues did not take the message.
	toExchange bool
}

// outcome is a send that awaits the broker's answer.
type outcome struct {
	answer  goamqp.SendReceipt
	receipt driver.Receipt
}

func (c *conn) NewProducer(ctx context.Context, spec driver.ProducerSpec) (driver.Producer, error) {
	anywhere := spec.Destination == driver.Destination{}
	p := &producer{conn: c, relayed: anywhere && c.dialect.relays, links: map[driver.Destination]*sender{}}
	if err := cmp.Or(c.lost(), c.dialect.require(needs(spec.Destination))); err != nil {
		return nil, err
	}
	if !anywhere {
		if _, err := p.sender(ctx, spec.Destination); err != nil {
			return nil, err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.producers[p] = struct{}{}
	return p, nil
}

// sender returns a working link to d, which is zero for the relay.
func (p *producer) sender(ctx context.Context, d driver.Destination) (*sender, error) {
	p.mu.Lock()
	s := p.links[d]
	p.mu.Unlock()
	if s != nil && !s.broken.Load() {
		return s, nil
	}
	if err := p.makeRoom(ctx); err != nil {
		return nil, err
	}
	c := p.conn
	address, options := "", &goamqp.SenderOptions{SettlementMode: goamqp.SenderSettleModeUnsettled.Ptr()}
	if d != (driver.Destination{}) {
		address, options.TargetCapabilities = c.address(d), capabilityOf(d)
		if d.Kind == driver.Queue {
			options.TargetDurability = c.dialect.queueDurability
		}
	}
	if c.dialect.managed {
		if err := c.declareQueue(ctx, d); err != nil {
			return nil, err
		}
	}
	session, link, err := attach(ctx, c, func(s *goamqp.Session) (*goamqp.Sender, error) {
		return s.NewSender(context.Background(), address, options)
	})
	if err != nil {
		return nil, err
	}
	s = &sender{session: session, link: link, room: make(chan struct{}, maxUnanswered), toExchange: c.dialect.managed && isTopic(d)}
	s.outcomes.handle = func(o outcome) { p.report(s, o) }
	p.mu.Lock()
	defer p.mu.Unlock()
	p.links[d] = s
	return s, nil
}

// makeRoom drops the broken links and, at the limit, one more.
func (p *producer) makeRoom(ctx context.Context) error {
	return p.retire(ctx, func(s *sender, links int) bool { return s.broken.Load() || links >= maxLinks })
}

// retire ends the chosen links once their sends are answered, so that a later
// link cannot overtake them.
func (p *producer) retire(ctx context.Context, chosen func(s *sender, links int) bool) error {
	p.mu.Lock()
	retiring := map[driver.Destination]*sender{}
	for d, s := range p.links {
		if chosen(s, len(p.links)-len(retiring)) {
			retiring[d] = s
		}
	}
	p.mu.Unlock()
	for d, s := range retiring {
		if err := s.outcomes.wait(ctx); err != nil {
			return err
		}
		p.mu.Lock()
		delete(p.links, d)
		p.mu.Unlock()
		if err := p.conn.end(ctx, s.session); err != nil && !s.broken.Load() {
			return err
		}
	}
	return nil
}

func (p *producer) Send(ctx context.Context, send *driver.Send) error {
	c := p.conn
	c.sock.output.beginSend()
	defer c.sock.output.endSend()
	message, err := c.encode(send)
	if err != nil {
		return err
	}
	if err := c.settlements.wait(ctx); err != nil {
		return err
	}
	if err := c.sock.output.awaitRoom(ctx); err != nil {
		return cmp.Or(c.lost(), err)
	}
	route := send.Destination
	if p.relayed {
		route = driver.Destination{}
	}
	for fresh := false; ; fresh = true {
		s, err := p.sender(ctx, route)
		if err != nil {
			return err
		}
		select {
		case s.room <- struct{}{}: // the end of the link makes room too
		case <-ctx.Done():
			return ctx.Err()
		}
		err = p.transfer(ctx, s, message, send.Receipt)
		if err == nil {
			return nil
		}
		<-s.room
		if local, ok := err.(*goamqp.Error); ok && local.Condition == goamqp.ErrCondMessageSizeExceeded { //nolint:errorlint // a wrapped one is the broker's, and has ended the link
			return fmt.Errorf("%w: %s", driver.ErrTooLarge, local.Description)
		}
		// An interrupted send may have left half a message on the link.
		s.broken.Store(true)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		// The broker may have dropped the link while it was idle.
		err = translate(err)
		if fresh || errors.Is(err, driver.ErrConnectionLost) {
			return err
		}
	}
}

// report passes on the broker's answer. Only accepted is success: go-amqp's own
// Send also takes released and modified for it.
func (p *producer) report(s *sender, o outcome) {
	state, err := o.answer.Wait(context.Background())
	<-s.room
	if err != nil {
		s.broken.Store(true)
		err = translate(err)
		if errors.Is(err, driver.ErrConnectionLost) {
			return
		}
	} else if _, released := state.(*goamqp.StateReleased); !released || !s.toExchange {
		err = outcomeError(state)
		if _, rejected := state.(*goamqp.StateRejected); rejected && s.toExchange {
			err = fmt.Errorf("%w: one subscriber's queue was full or being deleted, and others may have the message: %w", driver.ErrOutcomeUnknown, err)
		}
		if released && p.conn.dialect.managed {
			s.broken.Store(true) // the queue is gone, and a new link declares it again
		}
	}
	p.confirm(o.receipt, err)
}

func (p *producer) confirm(receipt driver.Receipt, err error) {
	if receipt != nil {
		receipt.Confirm(err)
	} else if err != nil {
		p.conn.events.Failed(err)
	}
}

func outcomeError(state goamqp.DeliveryState) error {
	switch state := state.(type) {
	case *goamqp.StateAccepted:
		return nil
	case *goamqp.StateRejected:
		if state.Error != nil {
			return refusal(state.Error)
		}
		return &driver.BrokerError{Code: "amqp:rejected", Text: "the message was rejected with no reason"}
	case *goamqp.StateReleased:
		return &driver.BrokerError{Code: "amqp:released", Text: "the message was released, not taken"}
	case *goamqp.StateModified:
		return &driver.BrokerError{Code: "amqp:modified", Text: "the message was handed back as modified, not taken"}
	}
	return fmt.Errorf("%w: the broker settled a message without an outcome", driver.ErrProtocol)
}

func (p *producer) Close(ctx context.Context) error {
	if err := p.retire(ctx, func(*sender, int) bool { return true }); err != nil {
		return err
	}
	p.conn.mu.Lock()
	defer p.conn.mu.Unlock()
	delete(p.conn.producers, p)
	return nil
}
