package mqtt

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"time"

	paho "github.com/eclipse/paho.mqtt.golang"

	wire "github.com/petrel/petrel/internal/wire/mqtt"
	"github.com/petrel/petrel/jms/driver"
	"github.com/petrel/petrel/jms/internal/drivers"
)

const (
	// maxWaitingBytes is how much a consumer reads beyond its prefetch. Then it
	// stops reading its link, and the broker's rules for slow subscribers apply.
	maxWaitingBytes = 1 << 20
	// maxUnacknowledged is how many packet identifiers there are.
	maxUnacknowledged = math.MaxUint16
	// arrivalOverhead is counted for each message, so that empty ones add up too.
	arrivalOverhead = 256
)

// consumer is one subscription on a link of its own. MQTT 3.1.1 has no
// prefetch, so the window is kept here.
type consumer struct {
	conn    *conn
	link    *link
	filter  string
	durable string
	sink    driver.Sink
	pump    sync.WaitGroup
	// full is signalled when the consumer stops reading.
	full chan struct{}

	mu sync.Mutex
	// changed wakes both paho's router and the pump.
	changed sync.Cond
	// waiting are the messages that the sink has not had.
	waiting      []*arrival
	waitingBytes int
	// unacknowledged are the messages of QoS 1 and 2, in arrival order.
	unacknowledged []*arrival
	// inWindow counts the deliveries that take up the prefetch.
	inWindow, prefetch int
	// arrived counts the messages that paho has handed over.
	arrived            uint64
	delivering, closed bool
}

// arrival is a message and its tag.
type arrival struct {
	// message is dropped once the sink has it, since the tag may wait long for its turn to be acknowledged.
	message           paho.Message
	id                uint16
	qos               wire.QoS
	inWindow, settled bool
	// oversize is why the payload was skipped, if it was.
	oversize error
}

func (a *arrival) size() int { return len(a.message.Payload()) + arrivalOverhead }

func (c *conn) Subscribe(ctx context.Context, spec driver.ConsumerSpec, sink driver.Sink) (driver.Consumer, error) {
	filter, err := c.topicOf(spec.Destination, wire.CheckFilter)
	if err != nil {
		return nil, err
	}
	s := &consumer{conn: c, filter: withoutShare(filter), durable: spec.Durable, sink: sink, prefetch: spec.Prefetch, full: make(chan struct{}, 1)}
	s.changed.L = &s.mu
	sessionID, err := c.claim(spec.Durable)
	if err != nil {
		return nil, err
	}
	s.link, err = c.openLink(ctx, linkSpec{login: c.login, clientID: sessionID, resume: sessionID != "", onMessage: s.enqueue, onLost: c.link.fail})
	if err != nil {
		s.stop() // paho's router may be waiting in enqueue
		c.release(spec.Durable)
		return nil, err
	}
	c.mu.Lock()
	c.consumers[s] = struct{}{}
	c.mu.Unlock()
	if err := s.subscribe(ctx, filter); err != nil {
		_ = s.Close(ctx, nil) // The first error is the one that explains.
		return nil, err
	}
	s.pump.Go(s.deliver)
	return s, nil
}

// withoutShare drops the "$share/group/" by which some brokers share a subscription.
func withoutShare(filter string) string {
	if parts := strings.SplitN(filter, "/", 3); len(parts) == 3 && parts[0] == "$share" {
		return parts[2]
	}
	return filter
}

// claim reserves a durable subscription's name and returns its session's client
// id. An empty name needs neither.
func (c *conn) claim(durable string) (sessionID string, err error) {
	if durable == "" {
		return "", nil
	}
	if c.login.ClientID == "" {
		return "", fmt.Errorf("%w: a durable subscription needs a client id", driver.ErrInvalidOption)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.durables[durable] {
		return "", fmt.Errorf("%w: the durable subscription %q has an active consumer", driver.ErrClientIDInUse, durable)
	}
	c.durables[durable] = true
	return c.login.ClientID + ":" + durable, nil
}

func (c *conn) release(durable string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.durables, durable)
}

// Unsubscribe discards the subscription's session by connecting with a clean one.
func (c *conn) Unsubscribe(ctx context.Context, name string) error {
	sessionID, err := c.claim(name)
	if err != nil {
		return err
	}
	defer c.release(name)
	l, err := c.openLink(ctx, linkSpec{login: c.login, clientID: sessionID, onLost: func(error) {}})
	if err != nil {
		return err
	}
	return l.close(ctx)
}

// subscribe does not wait for a SUBACK that is behind more messages than the
// consumer has room for, as a resumed session's may be. They show that it works.
func (s *consumer) subscribe(ctx context.Context, filter string) error {
	token := s.link.client.Subscribe(filter, byte(s.conn.qos), nil).(*paho.SubscribeToken)
	select {
	case <-s.full:
		s.link.workers.Go(func() {
			if err := s.awaitSuback(context.Background(), token, filter); errors.Is(err, driver.ErrForbidden) {
				s.sink.Lost(err)
			}
		})
		return nil
	case <-token.Done():
	case <-ctx.Done():
	case <-s.link.done:
	}
	return s.awaitSuback(ctx, token, filter)
}

func (s *consumer) awaitSuback(ctx context.Context, token *paho.SubscribeToken, filter string) error {
	if err := s.link.await(ctx, token); err != nil {
		return err
	}
	// To paho a refusal is a result like any other.
	for _, code := range token.Result() {
		if code == wire.SubscriptionRefused {
			return &driver.BrokerError{Kind: driver.ErrForbidden, Text: fmt.Sprintf("the subscription to %q was refused", filter)}
		}
	}
	return nil
}

// enqueue runs on paho's router, which reads nothing more until it returns.
func (s *consumer) enqueue(l *link, m paho.Message) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.waitingBytes >= maxWaitingBytes && !s.closed {
		select {
		case s.full <- struct{}{}:
		default:
		}
		s.changed.Wait()
	}
	if s.closed {
		return nil
	}
	if len(s.unacknowledged) >= maxUnacknowledged {
		return driver.ErrOverflow
	}
	s.arrived++
	s.changed.Broadcast()
	a := &arrival{id: m.MessageID(), qos: wire.QoS(m.Qos())}
	if m.Qos() > 0 {
		s.unacknowledged = append(s.unacknowledged, a)
	}
	if size, skipped := l.socket.oversize.LoadAndDelete(s.arrived); skipped {
		a.oversize = fmt.Errorf("%d bytes, and wireFormat.maxFrameSize is %d", size, l.socket.maxSize)
	}
	if s.isOfOldFilter(m.Topic()) {
		a.settled = true
		return s.acknowledgeLocked(l)
	}
	a.message = m
	s.waiting = append(s.waiting, a)
	s.waitingBytes += a.size()
	return nil
}

// isOfOldFilter finds the messages of a durable subscription's former topic, whose
// filter is still in its session. A filter that starts with "$" may mean anything
// to the broker, as "$queue/a" does, so nothing is dropped for one.
func (s *consumer) isOfOldFilter(topic string) bool {
	return s.durable != "" && !strings.HasPrefix(s.filter, "$") && !wire.Matches(s.filter, topic)
}

func (s *consumer) deliver() {
	var d driver.Delivery
	for a := s.next(); a != nil; a = s.next() {
		m := a.message
		a.message = nil
		d = driver.Delivery{Tag: a, Size: len(m.Payload()), Message: driver.Message{
			Destination: s.conn.destinationOf(m.Topic()),
			Persistent:  m.Qos() > 0,
			Priority:    drivers.DefaultPriority,
			Body:        driver.Body{Kind: driver.BytesBody, Data: m.Payload()},
		}}
		if a.oversize != nil {
			drivers.MarkOversize(&d, a.oversize)
		}
		if m.Duplicate() {
			d.Redeliveries = 1
		}
		if err := s.sink.Deliver(&d); err != nil {
			s.conn.link.fail(err)
			return
		}
	}
}

func (s *consumer) canDeliverLocked() bool { return len(s.waiting) > 0 && s.inWindow < s.prefetch }

// next waits for a message and room in the window. It returns nil once the consumer is closed.
func (s *consumer) next() *arrival {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.delivering = false
	if !s.canDeliverLocked() {
		s.changed.Broadcast()
	}
	for !s.closed && !s.canDeliverLocked() {
		s.changed.Wait()
	}
	if s.closed {
		return nil
	}
	a := s.waiting[0]
	s.waiting[0], s.waiting = nil, s.waiting[1:]
	s.waitingBytes -= a.size()
	a.inWindow, s.delivering = true, true
	s.inWindow++
	s.changed.Broadcast()
	return a
}

func (s *consumer) Ack(ack driver.Ack) error {
	if ack.Kind == driver.Poison {
		return unsupported(driver.DeadLetters)
	}
	select {
	case <-s.link.done:
		return s.link.err
	default:
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, tag := range ack.Tags {
		a := tag.(*arrival)
		if a.inWindow {
			a.inWindow = false
			s.inWindow--
		}
		a.settled = a.settled || ack.Kind != driver.Delivered
	}
	s.changed.Broadcast()
	return s.acknowledgeLocked(s.link)
}

// acknowledgeLocked stops at the first unsettled message, because MQTT wants
// acknowledgements in arrival order.
func (s *consumer) acknowledgeLocked(l *link) error {
	for len(s.unacknowledged) > 0 && s.unacknowledged[0].settled {
		if err := l.acknowledge(s.unacknowledged[0].id, s.unacknowledged[0].qos); err != nil {
			return err
		}
		s.unacknowledged[0], s.unacknowledged = nil, s.unacknowledged[1:]
	}
	return nil
}

func (s *consumer) SetPrefetch(prefetch int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.prefetch = prefetch
	s.changed.Broadcast()
	return nil
}

func (*consumer) Pull(time.Duration) error { return unsupported(driver.Pulling) }

func (s *consumer) Close(ctx context.Context, _ driver.Tag) error {
	if !s.stop() {
		return nil
	}
	s.pump.Wait()
	err := s.link.close(ctx)
	s.conn.release(s.durable)
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	delete(s.conn.consumers, s)
	return err
}

// stop reports whether this is the first call. The unsettled messages will now
// never be acknowledged, so those that were waiting behind them are.
func (s *consumer) stop() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return false
	}
	for _, a := range s.unacknowledged {
		if a.settled && s.link != nil {
			_ = s.link.acknowledge(a.id, a.qos) // on a lost link the message comes again
		}
	}
	s.closed, s.waiting, s.unacknowledged = true, nil, nil
	s.changed.Broadcast()
	return true
}
