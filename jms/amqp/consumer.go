package amqp

import (
	"cmp"
	"container/list"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	goamqp "github.com/Azure/go-amqp"

	wire "github.com/petrel/petrel/internal/wire/amqp"
	"github.com/petrel/petrel/jms/driver"
	"github.com/petrel/petrel/jms/internal/drivers"
)

// consumer manages credit itself. go-amqp would return credit only as messages
// are settled, which stalls a program that acknowledges more than its prefetch
// at a time, and cannot pull.
type consumer struct {
	conn    *conn
	spec    driver.ConsumerSpec
	sink    driver.Sink
	session *goamqp.Session
	link    *goamqp.Receiver

	tap *tap
	// roomMade wakes a browser when the program has taken messages.
	roomMade chan struct{}
	pulls    chan time.Duration
	stop     context.CancelFunc
	stopped  chan struct{}
	// delivered counts the messages that the sink has had.
	delivered gauge
	// order is held to deliver a message or confirm a request, so that the two keep the broker's order.
	order sync.Mutex

	mu sync.Mutex
	// window is the prefetch. It is filled by credit, which is what the broker
	// may still send, and by the deliveries that are held.
	window, credit, held int
	closing              bool
	unsettled            list.List // of *delivery, in arrival order
	// taken counts the messages that have come out of go-amqp.
	taken uint32
	// refill, while it is set, will give the credit that was too little to send.
	refill *time.Timer
}

// delivery is the driver.Tag of a message.
type delivery struct {
	message *goamqp.Message
	place   *list.Element
	// held says that it takes up room in the window.
	held bool
}

func (c *conn) receiverOptions(spec driver.ConsumerSpec) *goamqp.ReceiverOptions {
	options := &goamqp.ReceiverOptions{
		Name:                      rand.Text(),
		Credit:                    -1,
		RequestedSenderSettleMode: goamqp.SenderSettleModeUnsettled.Ptr(),
		SourceCapabilities:        capabilityOf(spec.Destination),
		SourceExpiryPolicy:        goamqp.ExpiryPolicyLinkDetach,
		Properties:                map[string]any{},
	}
	if spec.Destination.Kind == driver.Queue {
		options.SourceDurability = c.dialect.queueDurability
	}
	if spec.Durable != "" {
		options.Name = spec.Durable
		options.SourceDurability, options.SourceExpiryPolicy = goamqp.DurabilityUnsettledState, goamqp.ExpiryPolicyNever
	}
	if spec.Browser {
		options.SourceDistributionMode = goamqp.SourceDistributionModeCopy
	}
	if c.dialect.extendsSelector {
		spec.Selector = drivers.NoLocalSelector(spec)
	}
	if spec.Selector != "" {
		options.Filters = append(options.Filters, goamqp.NewSelectorFilter(spec.Selector))
	}
	if spec.NoLocal {
		options.Filters = append(options.Filters, goamqp.NewLinkFilter(wire.NoLocalFilter, wire.NoLocalFilterCode, []any{}))
	}
	if spec.Priority != 0 {
		options.Properties[wire.LinkPriority] = int32(spec.Priority)
	}
	if spec.Exclusive {
		options.Properties[wire.LinkExclusive] = true
	}
	if spec.Retroactive {
		options.Properties[wire.LinkRetroactive] = true
	}
	if spec.PendingLimit != 0 {
		options.Properties[wire.LinkPendingLimit] = int64(spec.PendingLimit)
	}
	// A pull or a browse would take a full window for the end of the queue.
	if c.extended && spec.WindowBytes > 0 && spec.Prefetch > 0 && !spec.Browser {
		options.Properties[wire.LinkWindowBytes] = spec.WindowBytes
	}
	return options
}

func (c *conn) Subscribe(ctx context.Context, spec driver.ConsumerSpec, sink driver.Sink) (driver.Consumer, error) {
	unadvised := drivers.IsAdvisory(spec.Destination) && !c.dialect.advises
	err := c.dialect.require(needs(spec.Destination) | drivers.ConsumerNeeds(spec) | drivers.When(unadvised, driver.Advisories))
	if err != nil {
		return nil, err
	}
	r := &consumer{
		conn: c, spec: spec, sink: sink, window: spec.Prefetch,
		roomMade: make(chan struct{}, 1),
		pulls:    make(chan time.Duration, 1), stopped: make(chan struct{}),
	}
	address, options := c.address(spec.Destination), c.receiverOptions(spec)
	if c.dialect.managed {
		address, err = c.declareSource(ctx, spec.Destination)
		if err != nil {
			return nil, err
		}
	}
	r.session, r.link, err = attach(ctx, c, func(s *goamqp.Session) (*goamqp.Receiver, error) {
		r.tap = c.sock.watch(options.Name, func() { c.confirmations.add(r) })
		return s.NewReceiver(context.Background(), address, options)
	})
	if err != nil {
		return nil, blameSelector(err, spec.Selector)
	}
	if spec.Durable != "" {
		c.mu.Lock()
		c.durables[spec.Durable] = spec
		c.mu.Unlock()
	}
	receive := r.receivePushed
	switch {
	case spec.Prefetch == 0:
		receive = r.receivePulled
	case spec.Browser:
		receive = r.browse
	default:
		// A message that is sent after Subscribe returns must find the credit there.
		if err := r.grant(ctx, spec.Prefetch); err != nil {
			_ = c.end(ctx, r.session) // err is the one that explains
			return nil, translate(err)
		}
	}
	var running context.Context
	running, r.stop = context.WithCancel(context.Background())
	c.mu.Lock()
	c.consumers[r] = struct{}{}
	c.mu.Unlock()
	c.spawn(func() {
		defer close(r.stopped)
		defer r.delivered.end()
		err := translate(receive(running))
		if err != nil && running.Err() == nil && !errors.Is(err, driver.ErrConnectionLost) {
			sink.Lost(err)
		}
	})
	return r, nil
}

func (r *consumer) receivePushed(ctx context.Context) error {
	for {
		message, err := r.link.Receive(ctx, nil)
		if err != nil {
			return err
		}
		if err := r.deliver(message); err != nil {
			return err
		}
	}
}

func (r *consumer) receivePulled(ctx context.Context) error {
	for {
		wait, err := receiveFrom(ctx, r.conn, r.pulls)
		if err != nil {
			return err
		}
		if err := r.pull(ctx, wait); err != nil {
			return err
		}
	}
}

// pull never abandons its drain, after which the credit would be unknown.
func (r *consumer) pull(ctx context.Context, wait time.Duration) error {
	if err := r.grant(ctx, 1); err != nil {
		return err
	}
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	message, err := r.link.Receive(waiting, nil)
	if errors.Is(err, context.DeadlineExceeded) {
		err = r.drain(ctx)
		message = r.link.Prefetched()
	}
	switch {
	case err != nil:
		return err
	case message == nil:
		r.sink.Drained()
		return nil
	}
	return r.deliver(message)
}

// browse asks for a window's worth at a time. A short one is the last.
func (r *consumer) browse(ctx context.Context) error {
	for {
		r.mu.Lock()
		wanted := r.window - r.held
		enough := 2*wanted >= r.window
		r.mu.Unlock()
		if !enough {
			if _, err := receiveFrom(ctx, r.conn, r.roomMade); err != nil {
				return err
			}
			continue
		}
		if err := errors.Join(r.grant(ctx, wanted), r.drain(ctx)); err != nil {
			return err
		}
		for range wanted {
			message := r.link.Prefetched()
			if message == nil {
				r.sink.Drained()
				return nil
			}
			if err := r.deliver(message); err != nil {
				return err
			}
		}
	}
}

func (r *consumer) deliver(message *goamqp.Message) error {
	tag := &delivery{message: message, held: true}
	d := r.conn.decode(message, r.spec.Destination)
	d.Tag, message.Data = tag, nil
	r.order.Lock()
	defer r.order.Unlock()
	r.mu.Lock()
	tag.place = r.unsettled.PushBack(tag)
	r.credit = max(r.credit-1, 0)
	r.held++
	r.taken++
	taken := r.taken
	r.refillLocked(false)
	r.mu.Unlock()
	if size, skipped := r.tap.oversize.LoadAndDelete(taken); skipped {
		drivers.MarkOversize(&d, fmt.Errorf("%d bytes, and wireFormat.maxFrameSize is %d", size, r.conn.endpoint.maxMessageSize))
	}
	r.confirmUpTo(taken - 1)
	defer r.delivered.set(taken)
	defer r.confirmUpTo(taken)
	return r.sink.Deliver(&d)
}

func (r *consumer) Ack(a driver.Ack) error {
	if err := r.conn.lost(); err != nil {
		return err
	}
	if a.Kind == driver.Poison {
		if err := r.conn.dialect.require(driver.DeadLetters); err != nil {
			return err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, tag := range a.Tags {
		d := tag.(*delivery)
		r.unholdLocked(d)
		if a.Kind == driver.Delivered {
			continue
		}
		r.unsettled.Remove(d.place)
		if a.Kind == driver.Withdrawn {
			r.withdraw(d)
			continue
		}
		s := settlement{link: r.link, message: d.message, outcome: wire.KindAccepted}
		if a.Kind == driver.Poison {
			s.outcome, s.condition, s.cause = wire.KindRejected, wire.InternalError, a.Cause
			if a.DeadLetterQueue != "" && r.conn.extended {
				s.info = map[string]any{wire.InfoDeadLetterQueue: a.DeadLetterQueue}
			}
		} else if a.Kind == driver.Expired && r.conn.dialect == petrel {
			s.outcome, s.condition = wire.KindRejected, wire.Expired
		}
		r.conn.settlements.add(s)
	}
	r.refillLocked(false)
	return nil
}

func (r *consumer) unholdLocked(d *delivery) {
	if d.held {
		d.held = false
		r.held--
	}
}

// SetPrefetch lets the credit that is already given run out.
func (r *consumer) SetPrefetch(prefetch int) error {
	if (prefetch == 0) != (r.spec.Prefetch == 0) {
		return fmt.Errorf("%w: changing the prefetch to or from 0 over AMQP", driver.ErrUnsupported)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.window = prefetch
	r.refillLocked(true)
	return r.conn.lost()
}

func (r *consumer) Pull(wait time.Duration) error {
	select {
	case r.pulls <- wait:
		return r.conn.lost()
	default:
		return errors.New("amqp: a pull is already waiting")
	}
}

// Close ends the session and not the link, because go-amqp's detach is a
// closing one, which deletes a durable subscription.
func (r *consumer) Close(ctx context.Context, lastSeen driver.Tag) error {
	defer r.confirmRest()
	r.mu.Lock()
	r.closing = true
	r.mu.Unlock()
	r.tap.limit.end()
	r.stop()
	<-r.stopped
	r.conn.mu.Lock()
	delete(r.conn.consumers, r)
	r.conn.mu.Unlock()
	if r.conn.dialect.capabilities.Has(driver.DeliveryCounts) && !r.spec.Browser {
		r.releaseUnseen(ctx, lastSeen)
	}
	if err := r.confirmSettlements(ctx); err != nil {
		r.conn.spawn(func() { _ = r.conn.end(context.Background(), r.session) })
		return err
	}
	var err error
	if r.conn.dialect.managed && isTopic(r.spec.Destination) {
		err = r.conn.unbind(ctx, r.link.Address(), r.spec.Destination)
	}
	return cmp.Or(r.conn.end(ctx, r.session), err)
}

// confirmSettlements waits until they are on their way, ahead of the end of the
// session. A broker that may not answer that is asked to detach instead.
func (r *consumer) confirmSettlements(ctx context.Context) error {
	if err := r.conn.settlements.wait(ctx); err != nil || !r.conn.dialect.dropsEnd {
		return err
	}
	r.stop()
	// go-amqp does not take RabbitMQ's detach, which is not a closing one, for an answer.
	r.conn.spawn(func() { _ = r.link.Close(context.Background()) })
	_, err := receiveFrom(ctx, r.conn, r.tap.detached)
	return err
}

// releaseUnseen gives back what the program never saw, with its delivery count
// unchanged. The broker counts an attempt for all else that is unsettled.
func (r *consumer) releaseUnseen(ctx context.Context, lastSeen driver.Tag) {
	// With credit left, the broker would send each straight back.
	if r.drain(ctx) != nil {
		return
	}
	release := func(message *goamqp.Message) {
		r.conn.settlements.add(settlement{link: r.link, message: message, outcome: wire.KindReleased})
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	unseen := r.unsettled.Front()
	if d, ok := lastSeen.(*delivery); ok {
		unseen = d.place.Next()
	}
	for ; unseen != nil; unseen = unseen.Next() {
		release(unseen.Value.(*delivery).message)
	}
	for message := r.link.Prefetched(); message != nil; message = r.link.Prefetched() {
		release(message)
	}
}
