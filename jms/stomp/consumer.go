package stomp

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/petrel/petrel/internal/wire/extension"
	wire "github.com/petrel/petrel/internal/wire/stomp"
	"github.com/petrel/petrel/jms/driver"
	"github.com/petrel/petrel/jms/internal/drivers"
)

// consumer is a subscription in client-individual mode, the only one in which
// an ACK can pass an unfinished message. A delivery's tag is the string that
// acknowledges it.
type consumer struct {
	conn    *conn
	id      string
	kind    driver.DestinationKind
	browser bool
	sink    driver.Sink

	// prefetch, and the tags that were reported as Delivered, make up the window on Petrel.
	prefetch  int
	delivered map[string]struct{}

	// Under the connection's lock.
	closing bool
	// held is the unsettled tags, on RabbitMQ only.
	held map[string]struct{}
}

func (c *conn) Subscribe(ctx context.Context, spec driver.ConsumerSpec, sink driver.Sink) (driver.Consumer, error) {
	headers, err := c.subscriptionHeaders(ctx, spec)
	if err != nil {
		return nil, err
	}
	sub := &consumer{conn: c, id: strconv.FormatInt(c.lastID.Add(1), 10), kind: spec.Destination.Kind, browser: spec.Browser, sink: sink}
	sub.prefetch, sub.delivered = spec.Prefetch, map[string]struct{}{}
	if c.dialect == rabbitMQ && (sub.kind == driver.Queue || sub.kind == driver.TempQueue) {
		sub.held = map[string]struct{}{}
	}
	c.mu.Lock()
	c.consumers[sub.id] = sub
	c.mu.Unlock()
	if err := c.request(ctx, wire.Subscribe, append(headers, header(wire.HeaderID, sub.id))...); err != nil {
		sub.forget()
		if ctx.Err() != nil {
			// The broker may yet accept it, and would hold messages for nobody.
			_ = sub.Close(ctx, nil)
		}
		return nil, err
	}
	return sub, nil
}

func (c *conn) subscriptionHeaders(ctx context.Context, spec driver.ConsumerSpec) ([]wire.Header, error) {
	// ActiveMQ and Petrel send their advisories, though only as text.
	unadvised := drivers.IsAdvisory(spec.Destination) && c.dialect != activeMQ
	if err := c.require(drivers.ConsumerNeeds(spec) | drivers.When(unadvised, driver.Advisories)); err != nil {
		return nil, err
	}
	from, err := c.pathOf(spec.Destination)
	if err != nil {
		return nil, err
	}
	headers := []wire.Header{header(wire.HeaderAck, wire.AckIndividual)}
	prefetch := strconv.Itoa(spec.Prefetch)
	switch c.dialect {
	case activeMQ:
		headers = append(headers, header(wire.HeaderPrefetch, prefetch))
		if c.xmlMaps {
			headers = append(headers, header(wire.HeaderTransformation, anyAsXML))
		}
	case artemis:
		if spec.Durable != "" && spec.Selector != "" {
			return nil, fmt.Errorf("%w: over STOMP, Artemis would keep the selector that a durable subscription first had", driver.ErrUnsupported)
		}
		headers = append(headers, header("subscription-type", routingType(spec.Destination)), numberHeader("consumer-window-size", artemisWindow(spec.Prefetch)))
		from.name = drivers.WithRestWildcard(from.name, "#")
	case rabbitMQ:
		headers = append(headers, header("prefetch-count", prefetch))
		from.name = drivers.WithRestWildcard(from.name, "#")
		from, err = c.declare(ctx, from)
		if err != nil {
			return nil, err
		}
	}
	for _, option := range []struct {
		used        bool
		name, value string
	}{
		{spec.Selector != "", wire.HeaderSelector, spec.Selector},
		{spec.Durable != "", wire.HeaderSubscriptionName, spec.Durable},
		{c.extended && spec.WindowBytes > 0, wire.HeaderWindowBytes, strconv.FormatInt(spec.WindowBytes, 10)},
		{spec.Browser, wire.HeaderBrowser, "true"},
		{spec.NoLocal, wire.HeaderNoLocal, "true"},
		{spec.Exclusive, wire.HeaderExclusive, "true"},
		{spec.Retroactive, wire.HeaderRetroactive, "true"},
		{spec.Priority != 0, wire.HeaderConsumerPriority, strconv.Itoa(int(spec.Priority))},
		{spec.PendingLimit != 0, wire.HeaderPendingLimit, strconv.Itoa(spec.PendingLimit)},
	} {
		if option.used {
			headers = append(headers, header(option.name, option.value))
		}
	}
	return append(headers, header(wire.HeaderDestination, from.String())), nil
}

func (c *conn) Unsubscribe(ctx context.Context, name string) error {
	if err := c.require(driver.DurableSubscriptions); err != nil {
		return err
	}
	// The id is required, and names no subscription of this connection.
	return c.request(ctx, wire.Unsubscribe, header(wire.HeaderID, "durable"), header(wire.HeaderSubscriptionName, name))
}

// deliver passes a MESSAGE frame on, using d as scratch space.
func (c *conn) deliver(frame *wire.Frame, d *driver.Delivery) error {
	c.mu.Lock()
	sub := c.consumers[frame.Get(wire.HeaderSubscription)]
	wanted := sub != nil && !sub.closing
	if sub != nil && sub.held != nil {
		sub.held[frame.Get(wire.HeaderAck)] = struct{}{}
	}
	c.mu.Unlock()
	switch {
	case !wanted: // The broker takes the message back.
		return nil
	case sub.browser && frame.Get(wire.HeaderBrowser) == "end":
		sub.sink.Drained()
		return nil
	}
	c.decode(frame, d)
	switch {
	case c.dialect == artemis:
		decodeArtemis(frame, d, sub.kind)
	case c.dialect == rabbitMQ && sub.kind == driver.TempTopic:
		d.Destination.Kind = driver.TempTopic
	case c.xmlMaps:
		decodeTransformed(d)
	}
	if frame.Oversize != nil {
		drivers.MarkOversize(d, fmt.Errorf("%w (wireFormat.maxFrameSize)", frame.Oversize))
	}
	return sub.sink.Deliver(d)
}

func (c *conn) decode(frame *wire.Frame, d *driver.Delivery) {
	*d = driver.Delivery{Message: driver.Message{Priority: drivers.DefaultPriority}}
	var ack, bodyType string
	var hasLength bool
	// Backwards, so that the first of a repeated header counts.
	for i := len(frame.Headers) - 1; i >= 0; i-- {
		d.Size += len(frame.Headers[i].Value)
		switch name, value := frame.Headers[i].Name, frame.Headers[i].Value; {
		case name == wire.HeaderAck:
			ack = value
		case name == wire.HeaderBodyType:
			bodyType = value
		case name == wire.HeaderContentLength:
			hasLength = true
		case name == wire.HeaderContentType, name == wire.HeaderMediaType:
			d.ContentType = value
		case wire.IsReserved(name):
			decodeHeader(d, name, value)
		case c.dialect == rabbitMQ && name == rabbitTimeToLive:
		case d.Properties == nil:
			d.Properties = map[string]any{name: value}
		default:
			d.Properties[name] = value
		}
	}
	if c.version == wire.V11 {
		ack = d.ID
	}
	if !c.extended { // Another broker passes on whatever the sender wrote.
		d.Failures, d.Wait = 0, 0
	}
	d.Tag, d.Size = ack, d.Size+len(frame.Body)
	d.Body = driver.Body{Kind: driver.BytesBody, Data: bytes.Clone(frame.Body)}
	isText := !hasLength || bodyType == "text"
	if c.dialect != activeMQ { // There a length says nothing of the body.
		isText = bodyType == "text" || bodyType == "" && strings.HasPrefix(d.ContentType, "text/")
	}
	if isText && utf8.Valid(frame.Body) {
		d.Body.Kind = driver.TextBody
	}
}

// decodeHeader takes an unreadable number as absent, so that the message is still delivered.
func decodeHeader(d *driver.Delivery, name, value string) {
	number := func(bits int) int64 {
		n, _ := strconv.ParseInt(value, 10, bits)
		return n
	}
	instant := func() time.Time {
		if ms := number(64); ms > 0 {
			return time.UnixMilli(ms)
		}
		return time.Time{}
	}
	switch name {
	case wire.HeaderMessageID:
		d.ID = value
	case wire.HeaderDestination:
		d.Destination = parseDestination(value)
	case wire.HeaderReplyTo:
		d.ReplyTo = parseDestination(value)
	case wire.HeaderOriginalDestination:
		d.OriginalDestination = parseDestination(value)
	case wire.HeaderCorrelationID:
		d.CorrelationID = value
	case wire.HeaderType:
		d.Type = value
	case wire.HeaderUserID:
		d.UserID = value
	case wire.HeaderGroupID:
		d.GroupID = value
	case wire.HeaderGroupSeq:
		d.GroupSequence = int32(number(32))
	case wire.HeaderPersistent:
		d.Persistent = value == "true"
	case wire.HeaderPriority:
		d.Priority = uint8(min(max(number(8), 0), 9))
	case wire.HeaderTimestamp:
		d.Timestamp = instant()
	case wire.HeaderExpires:
		d.Expiration = instant()
	case wire.HeaderDeliveryCount:
		d.Redeliveries = max(d.Redeliveries, int(number(32))-1)
	case wire.HeaderFailures:
		d.Failures = int(number(32))
	case wire.HeaderWait:
		d.Wait = extension.Duration(number(64))
	case wire.HeaderRedelivered:
		if value == "true" {
			d.Redeliveries = max(d.Redeliveries, 1)
		}
	}
}

// Ack sends NACK only for poison, since ActiveMQ dead-letters at once on a NACK.
func (s *consumer) Ack(a driver.Ack) error {
	if err := s.follow(a.Kind, a.Tags...); err != nil {
		return err
	}
	c, command := s.conn, wire.Ack
	switch a.Kind {
	case driver.Delivered, driver.Withdrawn:
		return nil
	case driver.Poison:
		if err := c.require(driver.DeadLetters); err != nil {
			return err
		}
		command = wire.Nack
	case driver.Consumed, driver.Expired:
	}
	if s.held != nil {
		c.mu.Lock()
		for _, tag := range a.Tags {
			delete(s.held, tag.(string))
		}
		c.mu.Unlock()
	}
	return c.postEncoded(func(buf []byte) ([]byte, error) {
		for _, tag := range a.Tags {
			e := wire.Encode(buf, c.version, command)
			if c.version == wire.V11 {
				e.Header(wire.HeaderSubscription, s.id)
				e.Header(wire.HeaderMessageID, tag.(string))
			} else {
				e.Header(wire.HeaderID, tag.(string))
			}
			if a.Tx != 0 {
				e.Int(wire.HeaderTransaction, int64(a.Tx))
			}
			e.Optional(wire.HeaderCause, a.Cause)
			e.Optional(wire.HeaderDeadLetterQueue, a.DeadLetterQueue)
			buf = e.End(nil)
		}
		return buf, nil
	})
}

func (s *consumer) Pull(time.Duration) error { return s.conn.require(driver.Pulling) }

func (s *consumer) Close(ctx context.Context, lastSeen driver.Tag) error {
	defer s.forget()
	s.conn.mu.Lock()
	s.closing = true
	s.conn.mu.Unlock()
	if s.held != nil {
		return s.closeAndRequeue(ctx)
	}
	headers := []wire.Header{header(wire.HeaderID, s.id)}
	if s.conn.extended {
		seen, _ := lastSeen.(string)
		headers = append(headers, header(wire.HeaderLastSeen, seen))
	}
	return s.conn.request(ctx, wire.Unsubscribe, headers...)
}

func (s *consumer) forget() {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	delete(s.conn.consumers, s.id)
}
