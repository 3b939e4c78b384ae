package stomp

import (
	"bytes"
	"errors"
	"io"
	"strconv"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/internal/protocol"
	"github.com/petrel/petrel/broker/internal/protocol/payload"
	"github.com/petrel/petrel/internal/wire/extension"
	"github.com/petrel/petrel/internal/wire/primitive"
	wire "github.com/petrel/petrel/internal/wire/stomp"
)

// failure is the Ref of the token for an ERROR frame.
type failure struct {
	receipt string
	err     error
	// last says that the reader has stopped.
	last bool
}

// browseEnd is the Ref of the token for the end of a browse that had to wait for its receipt.
type browseEnd struct{ *subscription }

func (c *client) encode(out *protocol.Output, event *core.Event) error {
	switch event.Kind {
	case core.Delivery:
		c.encodeDelivery(out, event)
	case core.Receipt, core.Posted:
		return c.encodeAnswer(out, event)
	case core.BrowseEnd:
		c.encodeBrowseEnd(out, event.Consumer.Attachment().(*subscription))
	case core.ConsumerClosed, core.Closed:
		// STOMP cannot end one subscription, and a client must not stay connected but deaf.
		c.encodeError(out, "", event.Err)
		return event.Err
	case core.Drained:
	}
	return nil
}

func (c *client) encodeAnswer(out *protocol.Output, event *core.Event) error {
	receipt, _ := event.Token.Ref.(receiptID)
	if event.Err != nil {
		c.encodeError(out, string(receipt), event.Err)
		return nil
	}
	switch ref := event.Token.Ref.(type) {
	case receiptID:
		c.encodeReceipt(out, ref)
	case *failure:
		c.encodeError(out, ref.receipt, ref.err)
		if ref.last {
			return io.EOF
		}
	case *subscription:
		c.encodeReceipt(out, ref.receipt.Ref.(receiptID))
		ref.awaitsReceipt = false
		if ref.consumer.Prefetch() == 0 { // else a policy has chosen one
			ref.consumer.SetPrefetch(ref.prefetch)
		}
		if ref.browseEnded {
			c.session.Post(core.Token{Ref: browseEnd{ref}})
		}
	case browseEnd:
		c.encodeBrowseEnd(out, ref.subscription)
	}
	return nil
}

func (c *client) encodeReceipt(out *protocol.Output, id receiptID) {
	e := wire.Encode(out.Buf, c.version, wire.Receipt)
	e.Header(wire.HeaderReceiptID, string(id))
	out.Buf = e.End(nil)
}

var refusals = []struct {
	cause error
	code  wire.Refusal
}{
	{core.ErrLogin, wire.RefusedLogin},
	{core.ErrDenied, wire.RefusedForbidden},
	{core.ErrClientID, wire.RefusedClientID},
	{core.ErrDestination, wire.RefusedDestination},
	{core.ErrNoDestination, wire.RefusedDestination},
	{core.ErrNoSubscription, wire.RefusedDestination},
	{core.ErrSelector, wire.RefusedSelector},
	{core.ErrNoSpace, wire.RefusedFull},
	{core.ErrRolledBack, wire.RefusedRolledBack},
	{wire.ErrTooLarge, wire.RefusedTooLarge},
}

func refusalOf(err error) wire.Refusal {
	for _, known := range refusals {
		if errors.Is(err, known.cause) {
			return known.code
		}
	}
	return wire.RefusedOther
}

func (c *client) encodeError(out *protocol.Output, receipt string, err error) {
	version := c.version
	if errors.Is(err, core.ErrLogin) || errors.Is(err, core.ErrClientID) && c.session.ID() == "" {
		version = 0 // The client has not learnt the version, so it reads no escapes.
	}
	text := err.Error()
	e := wire.Encode(out.Buf, version, wire.Error)
	e.Header(wire.HeaderMessage, text)
	e.Optional(wire.HeaderReceiptID, receipt)
	e.Header(wire.HeaderRefusal, string(refusalOf(err)))
	if errors.Is(err, errVersion) {
		e.Header(wire.HeaderVersion, wire.SupportedVersions)
	}
	e.Header(wire.HeaderContentType, "text/plain")
	e.Int(wire.HeaderContentLength, int64(len(text)))
	out.Buf = e.End([]byte(text))
}

func (c *client) encodeBrowseEnd(out *protocol.Output, sub *subscription) {
	sub.browseEnded = true
	if sub.awaitsReceipt {
		return
	}
	e := wire.Encode(out.Buf, c.version, wire.Message)
	e.Optional(wire.HeaderSubscription, sub.id)
	e.Header(wire.HeaderBrowser, "end")
	e.Header(wire.HeaderDestination, "")
	// It is no message, but a client may acknowledge it like one.
	id := string(appendAckID(nil, sub, 0))
	e.Header(wire.HeaderMessageID, id)
	if c.version == wire.V12 && sub.ack != wire.AckAuto {
		e.Header(wire.HeaderAck, id)
	}
	out.Buf = e.End(nil)
}

func (c *client) encodeDelivery(out *protocol.Output, event *core.Event) {
	sub := event.Consumer.Attachment().(*subscription)
	frame, body, err := c.messageHead(out.Buf, sub, event)
	if err != nil {
		cause := "the message cannot be decoded for STOMP: " + err.Error()
		// If this fails the consumer has closed, and the next one finds the same fault.
		_ = event.Consumer.Settle(core.Settlement{Last: core.Ref{Seq: event.Seq}, Single: true, Outcome: core.Poisoned, Cause: cause})
		return
	}
	c.mu.Lock()
	closed := sub.closed
	if !closed {
		sub.lastSent = event.Seq
	}
	c.mu.Unlock()
	if closed {
		return
	}
	out.Buf = frame
	out.Body(body)
	out.Buf = append(out.Buf, wire.Terminator...)
	if sub.ack == wire.AckAuto && !sub.unsettled {
		sub.unsettled, c.unsettled = true, append(c.unsettled, event.Consumer)
	}
}

// settleWritten acknowledges, in auto mode, what the socket has taken.
func (c *client) settleWritten() {
	for _, consumer := range c.unsettled {
		sub := consumer.Attachment().(*subscription)
		sub.unsettled = false
		settleUpTo(consumer, sub.lastSent) // Only the writer changes lastSent.
	}
	clear(c.unsettled)
	c.unsettled = c.unsettled[:0]
}

// messageHead appends a MESSAGE frame up to its body.
func (c *client) messageHead(buf []byte, sub *subscription, event *core.Event) (head, body []byte, err error) {
	m := event.Message
	var scratch [128]byte
	e := wire.Encode(buf, c.version, wire.Message)
	e.Optional(wire.HeaderSubscription, sub.id)
	c.encodeAddress(&e, wire.HeaderDestination, m.Destination)
	e.Bytes([]byte(wire.HeaderMessageID), c.appendMessageID(scratch[:0], m.ID))
	if c.version == wire.V12 && sub.ack != wire.AckAuto {
		e.Bytes([]byte(wire.HeaderAck), appendAckID(scratch[:0], sub, event.Seq))
	}
	if event.Redeliveries > 0 {
		e.Header(wire.HeaderRedelivered, "true")
		e.Int(wire.HeaderDeliveryCount, int64(event.Redeliveries)+1)
	}
	if c.extended && (event.Failures > 0 || event.Wait > 0) {
		e.Int(wire.HeaderFailures, int64(event.Failures))
		e.Int(wire.HeaderWait, extension.Millis(event.Wait))
	}
	c.encodeFields(&e, m)

	body, form, err := payload.Of(m)
	if err != nil {
		return nil, nil, err
	}
	var mediaType string
	if form == payload.JSON {
		body, mediaType, err = transformOutbound(&e, m, sub.transformation, body)
		if err != nil {
			return nil, nil, err
		}
	}
	// ActiveMQ's clients take a body with a length for bytes.
	if hasNUL := form != payload.Bytes && bytes.IndexByte(body, 0) >= 0; hasNUL || form == payload.Bytes {
		e.Int(wire.HeaderContentLength, int64(len(body)))
		if hasNUL {
			e.Header(wire.HeaderBodyType, "text")
		}
	}
	if err := encodeUserHeaders(&e, m, mediaType); err != nil {
		return nil, nil, err
	}
	return e.EndHeaders(), body, nil
}

// appendMessageID gives older versions the form that protocol.ParseMessageID reads, as they acknowledge by it.
func (c *client) appendMessageID(buf []byte, id message.ID) []byte {
	if id.Text != "" && c.version == wire.V12 {
		return append(buf, id.String()...)
	}
	buf = append(buf, id.Producer.Connection...)
	for _, n := range [...]int64{id.Producer.Session, id.Producer.Value, id.Sequence} {
		buf = strconv.AppendInt(append(buf, ':'), n, 10)
	}
	return buf
}

func (c *client) encodeFields(e *wire.Encoder, m *message.Message) {
	e.Int(wire.HeaderTimestamp, m.Timestamp)
	e.Int(wire.HeaderExpires, m.Expiration)
	e.Int(wire.HeaderPriority, int64(m.Priority))
	if m.Persistent {
		e.Header(wire.HeaderPersistent, "true")
	}
	e.Optional(wire.HeaderCorrelationID, m.CorrelationID)
	e.Optional(wire.HeaderType, m.Type)
	e.Optional(wire.HeaderUserID, m.UserID)
	e.Optional(wire.HeaderGroupID, m.GroupID)
	if m.GroupSequence != 0 {
		e.Int(wire.HeaderGroupSeq, int64(m.GroupSequence))
	}
	c.encodeAddress(e, wire.HeaderReplyTo, m.ReplyTo)
	c.encodeAddress(e, wire.HeaderOriginalDestination, m.OriginalDestination)
}

// encodeUserHeaders adds the properties. mediaType, if set, is that of a body
// which the broker has converted, and replaces the sender's.
func encodeUserHeaders(e *wire.Encoder, m *message.Message, mediaType string) error {
	converted, hasContentType := mediaType != "", false
	err := primitive.EachAsText(m.Properties, func(name, value []byte) {
		switch string(name) {
		case "":
			return
		case wire.HeaderContentType:
			hasContentType = !converted
			if converted {
				return
			}
		case wire.HeaderMediaType:
			if converted || m.NativeFormat == message.FormatSTOMP {
				return
			}
			mediaType = string(value)
		case wire.HeaderBrowser:
			if string(value) == "end" {
				return
			}
		case wire.HeaderTransformation:
			if converted {
				return
			}
		default:
			if !mayPass(m, name) {
				return
			}
		}
		e.Bytes(name, value)
	})
	if !hasContentType {
		e.Optional(wire.HeaderContentType, mediaType)
	}
	return err
}

// mayPass reports whether a property can be a header without posing as one of the broker's.
func mayPass(m *message.Message, name []byte) bool {
	switch string(name) {
	case wire.HeaderReplyTo:
		return m.ReplyTo.IsZero()
	case wire.HeaderType:
		return m.Type == ""
	case wire.HeaderCorrelationID:
		return m.CorrelationID == ""
	default:
		return !wire.IsReserved(string(name))
	}
}
