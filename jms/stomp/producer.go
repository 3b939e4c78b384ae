package stomp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/petrel/petrel/internal/wire/primitive"
	wire "github.com/petrel/petrel/internal/wire/stomp"
	"github.com/petrel/petrel/jms/driver"
	"github.com/petrel/petrel/jms/internal/drivers"
)

// producer has no state of its own, as STOMP has no producers.
type producer struct{ *conn }

func (c *conn) NewProducer(context.Context, driver.ProducerSpec) (driver.Producer, error) {
	return producer{c}, nil
}

func (producer) Close(context.Context) error { return nil }

func (p producer) Send(ctx context.Context, s *driver.Send) error {
	if err := p.check(s); err != nil {
		return err
	}
	to, err := p.pathOf(s.Destination)
	if err != nil {
		return err
	}
	if p.dialect == rabbitMQ {
		to, err = p.declare(ctx, to)
		if err != nil {
			return err
		}
	}
	var replyTo path
	if s.ReplyTo.Kind != 0 {
		replyTo, err = p.pathOf(s.ReplyTo)
		if err != nil {
			return err
		}
		if p.dialect == artemis {
			replyTo.prefix = artemisReplyPrefix(s.ReplyTo)
		}
	}
	var receipt int64
	if s.Receipt != nil {
		receipt = p.expect(s.Receipt)
	}
	err = p.writer.Append(ctx, func(buf []byte) ([]byte, error) {
		e := wire.Encode(buf, p.version, wire.Send)
		e.Prefixed(wire.HeaderDestination, to.prefix, to.name)
		if replyTo.name != "" {
			e.Prefixed(wire.HeaderReplyTo, replyTo.prefix, replyTo.name)
		}
		if receipt != 0 {
			e.Int(wire.HeaderReceipt, receipt)
		}
		p.encodeHeaders(&e, s)
		p.encodeBodyType(&e, s.Body)
		frame := e.EndHeaders()
		if size := len(frame) - len(buf) + len(s.Body.Data) + 1; size > p.maxFrameSize {
			return nil, fmt.Errorf("%w: a frame of %d bytes exceeds wireFormat.maxFrameSize, %d", driver.ErrTooLarge, size, p.maxFrameSize)
		}
		return append(append(frame, s.Body.Data...), wire.Terminator...), nil
	})
	if err == nil {
		return nil
	}
	p.takeReceipt(receipt)
	if errors.Is(err, driver.ErrTooLarge) || errors.Is(err, ctx.Err()) {
		return err
	}
	return drivers.Lost(err)
}

func (p producer) check(s *driver.Send) error {
	if p.dialect != activeMQ {
		if err := p.require(drivers.SendNeeds(s)); err != nil {
			return err
		}
	}
	if !carriable(s.CorrelationID) || !carriable(s.Type) || !carriable(s.GroupID) || !carriable(s.ContentType) {
		return fmt.Errorf("%w: a STOMP header must be UTF-8 without NUL", driver.ErrInvalidMessage)
	}
	for _, property := range s.Properties {
		name := property.Key
		if wire.IsReserved(name) {
			return fmt.Errorf("%w: STOMP has a header of its own named %q, so no property can be", driver.ErrInvalidMessage, name)
		}
		if text, _ := property.Value.(string); !carriable(name) || !carriable(text) {
			return fmt.Errorf("%w: property %q: a STOMP header must be UTF-8 without NUL", driver.ErrInvalidMessage, name)
		}
	}
	return nil
}

func carriable(text string) bool { return utf8.ValidString(text) && strings.IndexByte(text, 0) < 0 }

func (p producer) encodeHeaders(e *wire.Encoder, s *driver.Send) {
	if s.Tx != 0 {
		e.Int(wire.HeaderTransaction, int64(s.Tx))
	}
	// Without this header brokers take a message as not persistent.
	if s.Persistent {
		e.Header(wire.HeaderPersistent, "true")
	}
	if s.Priority != drivers.DefaultPriority {
		e.Int(wire.HeaderPriority, int64(s.Priority))
	}
	if !s.Timestamp.IsZero() {
		e.Int(wire.HeaderTimestamp, s.Timestamp.UnixMilli())
	}
	if !s.Expiration.IsZero() {
		e.Int(wire.HeaderExpires, s.Expiration.UnixMilli())
		if p.dialect == rabbitMQ {
			e.Int(rabbitTimeToLive, max(s.Expiration.Sub(s.Timestamp).Milliseconds(), 0))
		}
	}
	e.Optional(wire.HeaderCorrelationID, s.CorrelationID)
	e.Optional(wire.HeaderType, s.Type)
	if p.dialect == activeMQ {
		e.Optional(wire.HeaderMediaType, s.ContentType)
	}
	if p.dialect == artemis {
		e.Header(artemisRoutingType, routingType(s.Destination))
	}
	if p.petrel { // It keeps the id, and adds content-type itself.
		e.Header(wire.HeaderMessageID, s.ID)
	} else {
		e.Optional(wire.HeaderContentType, s.ContentType)
	}
	e.Optional(wire.HeaderGroupID, s.GroupID)
	if s.GroupSequence != 0 {
		e.Int(wire.HeaderGroupSeq, int64(s.GroupSequence))
	}
	encodeProperties(e, s.Schedule.Properties())
	encodeProperties(e, s.Properties)
}

// encodeProperties leaves out a nil, which JMS reads the same as an absent property.
func encodeProperties(e *wire.Encoder, properties driver.Properties) {
	for _, p := range properties {
		if p.Value != nil {
			e.Header(p.Key, primitive.Format(p.Value))
		}
	}
}

// encodeBodyType marks text as text. ActiveMQ takes a body with no length for
// text, and would show the explicit mark to Java consumers as a property. Artemis
// does the same, but adds a length on delivery, so it needs the mark as well.
func (p producer) encodeBodyType(e *wire.Encoder, body driver.Body) {
	if body.Kind == driver.TextBody {
		needsLength := bytes.IndexByte(body.Data, 0) >= 0 || p.dialect != activeMQ && p.dialect != artemis
		if needsLength || p.dialect == artemis {
			e.Header(wire.HeaderBodyType, "text")
		}
		if !needsLength {
			return
		}
	}
	e.Int(wire.HeaderContentLength, int64(len(body.Data)))
}
