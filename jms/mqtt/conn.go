package mqtt

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	paho "github.com/eclipse/paho.mqtt.golang"

	wire "github.com/petrel/petrel/internal/wire/mqtt"
	"github.com/petrel/petrel/jms/driver"
	"github.com/petrel/petrel/jms/internal/drivers"
)

// maxUnconfirmed bounds a connection's sends in flight, well below the 65,535
// packet identifiers.
const maxUnconfirmed = 4096

// conn is a link for sending, and one more for each consumer. A delivery does
// not say which subscription it is for, and a session is resumed or discarded
// whole, so consumers that shared a link could not be told apart. The links
// fail together.
type conn struct {
	*endpoint
	login  driver.Login
	events driver.Events
	link   *link
	// room has an element for each send that unconfirmed holds or is about to.
	room        chan struct{}
	unconfirmed chan publication

	mu        sync.Mutex
	consumers map[*consumer]struct{}
	// durables holds the names that are in use.
	durables map[string]bool
}

type publication struct {
	token   paho.Token
	receipt driver.Receipt
}

func (e *endpoint) Connect(ctx context.Context, login driver.Login, events driver.Events) (driver.Conn, error) {
	l, err := e.openLink(ctx, linkSpec{login: login, clientID: login.ClientID, onLost: events.Closed})
	if err != nil {
		return nil, err
	}
	c := &conn{
		endpoint: e, login: login, events: events, link: l,
		room: make(chan struct{}, maxUnconfirmed), unconfirmed: make(chan publication, maxUnconfirmed),
		consumers: map[*consumer]struct{}{}, durables: map[string]bool{},
	}
	l.workers.Go(c.confirmSends)
	return c, nil
}

func (c *conn) confirmSends() {
	for {
		select {
		case <-c.link.done:
			return
		case p := <-c.unconfirmed:
			// MQTT has no refusal, so a failure is always the connection's.
			if err := c.link.await(context.Background(), p.token); err != nil {
				c.link.fail(err)
				return
			}
			<-c.room
			if p.receipt != nil {
				p.receipt.Confirm(nil)
			}
		}
	}
}

// producer remembers its last topic, to translate and check it only once.
type producer struct {
	*conn
	destination driver.Destination
	topic       string
}

func (c *conn) NewProducer(context.Context, driver.ProducerSpec) (driver.Producer, error) {
	return &producer{conn: c}, nil
}

func (*producer) Close(context.Context) error { return nil }

func (p *producer) Send(ctx context.Context, s *driver.Send) error {
	if s.Destination != p.destination {
		topic, err := p.topicOf(s.Destination, wire.CheckTopic)
		if err != nil {
			return err
		}
		p.destination, p.topic = s.Destination, topic
	}
	if size := len(p.topic) + len(s.Body.Data) + 4; size > p.maxPacketSize {
		return fmt.Errorf("%w: a packet of %d bytes exceeds wireFormat.maxFrameSize, %d", driver.ErrTooLarge, size, p.maxPacketSize)
	}
	if err := p.awaitRoom(ctx); err != nil {
		return err
	}
	// Only QoS 1 and 2 are confirmed.
	qos := wire.AtMostOnce
	if s.Persistent || s.Receipt != nil {
		qos = p.qos
	}
	// paho reads the payload after Publish has returned.
	token := p.link.client.Publish(p.topic, byte(qos), p.retain, bytes.Clone(s.Body.Data))
	p.unconfirmed <- publication{token, s.Receipt}
	return nil
}

func (c *conn) awaitRoom(ctx context.Context) error {
	err := c.link.socket.writer.Append(ctx, func(buf []byte) ([]byte, error) { return buf, nil })
	if err != nil && !errors.Is(err, ctx.Err()) {
		return drivers.Lost(err)
	} else if err != nil {
		return err
	}
	select {
	case c.room <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-c.link.done:
		return c.link.err
	}
}

func (c *conn) allConsumers() []*consumer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.consumers))
}

func (c *conn) Close(ctx context.Context) error {
	var errs []error
	for _, s := range c.allConsumers() {
		errs = append(errs, s.Close(ctx, nil))
	}
	return errors.Join(append(errs, c.link.close(ctx))...)
}

func (*conn) CreateTemporary(context.Context, driver.Destination) error {
	return unsupported(driver.TemporaryDestinations)
}

func (*conn) DeleteDestination(context.Context, driver.Destination) error {
	return unsupported(driver.DestinationRemoval)
}

func (*conn) Begin(driver.TxID) error { return unsupported(driver.Transactions) }

func (*conn) Commit(context.Context, driver.TxID) error { return unsupported(driver.Transactions) }

func (*conn) Rollback(context.Context, driver.TxID) error { return unsupported(driver.Transactions) }
