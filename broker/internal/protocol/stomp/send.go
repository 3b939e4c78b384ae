package stomp

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/internal/protocol"
	"github.com/petrel/petrel/broker/internal/protocol/payload"
	"github.com/petrel/petrel/internal/wire/primitive"
	wire "github.com/petrel/petrel/internal/wire/stomp"
)

const defaultPriority = 4

// headerDeliveryMode is JMS's name for persistence.
const headerDeliveryMode = "JMSDeliveryMode"

// jmsNames has the headers that ActiveMQ also takes from a SEND under their names in JMS.
var jmsNames = map[string]string{
	"JMSCorrelationID": wire.HeaderCorrelationID, "JMSType": wire.HeaderType, "JMSReplyTo": wire.HeaderReplyTo,
	"JMSPriority": wire.HeaderPriority, "JMSExpiration": wire.HeaderExpires, "JMSTimestamp": wire.HeaderTimestamp,
	"JMSRedelivered": wire.HeaderRedelivered, headerDeliveryMode: headerDeliveryMode,
}

// derivedMediaType is the Native of a message whose contentType property the
// broker copied from content-type, and that STOMP consumers should not see.
var derivedMediaType = []byte{1}

func (c *client) send(frame *wire.Frame) error {
	tx, err := c.transactionOf(frame)
	if err != nil {
		return err
	}
	m, err := c.decodeMessage(frame)
	if err != nil {
		return err
	}
	c.session.Send(core.Send{Message: m, Tx: tx, Token: tokenOf(frame)})
	return nil
}

func (c *client) decodeMessage(frame *wire.Frame) (*message.Message, error) {
	if len(frame.Body) > c.maxBody {
		return nil, fmt.Errorf("%w: a body of %d bytes exceeds wireFormat.maxDataLength, %d", wire.ErrTooLarge, len(frame.Body), c.maxBody)
	}
	m := &message.Message{Priority: defaultPriority}
	dropRepeats(frame)
	properties := make([]wire.Header, 0, 8)
	var overrides []wire.Header
	for _, header := range frame.Headers {
		switch {
		case strings.HasPrefix(header.Name, "JMS") && jmsNames[header.Name] != "":
			overrides = append(overrides, wire.Header{Name: jmsNames[header.Name], Value: header.Value})
		// ActiveMQ passes on a reply-to that it cannot read as a destination.
		case !wire.IsReserved(header.Name), header.Name == wire.HeaderReplyTo && !isPath(header.Value):
			properties = append(properties, header)
		default:
			if err := c.decodeHeader(m, header); err != nil {
				return nil, err
			}
		}
	}
	for _, header := range overrides {
		if header.Value == "" {
			continue
		}
		if err := c.decodeHeader(m, header); err != nil {
			return nil, err
		}
	}
	if m.Destination.IsZero() {
		return nil, fmt.Errorf("%w: SEND needs the header %q", core.ErrDestination, wire.HeaderDestination)
	}
	if m.ID.Producer.Connection == "" {
		m.ID = c.session.NewMessageID()
	}
	if m.Timestamp == 0 {
		m.Timestamp = c.conn.Core().Now().UnixMilli()
	}
	if mediaType, found := frame.Lookup(wire.HeaderContentType); found {
		if _, given := frame.Lookup(wire.HeaderMediaType); !given {
			properties = append(properties, wire.Header{Name: wire.HeaderMediaType, Value: mediaType})
			m.NativeFormat, m.Native = message.FormatSTOMP, derivedMediaType
		}
	}
	transformed, err := transformInbound(m, frame)
	if errors.Is(err, core.ErrLimit) {
		return nil, err
	} else if err != nil { // As on ActiveMQ, the message goes on as it is.
		properties = slices.DeleteFunc(properties, func(h wire.Header) bool { return h.Name == wire.HeaderTransformationError })
		properties = append(properties, wire.Header{Name: wire.HeaderTransformationError, Value: protocol.Remark(err.Error())})
	}
	m.Properties, err = encodeProperties(properties)
	if err != nil || transformed {
		return m, err
	}
	return m, decodeBody(m, frame)
}

// dropRepeats keeps the first of each header.
func dropRepeats(frame *wire.Frame) {
	const worthAMap = 24
	var seen map[string]bool
	if len(frame.Headers) > worthAMap {
		seen = make(map[string]bool, len(frame.Headers))
	}
	kept := frame.Headers[:0]
	for _, header := range frame.Headers {
		repeated := seen[header.Name]
		if seen != nil {
			seen[header.Name] = true
		} else {
			repeated = slices.ContainsFunc(kept, func(h wire.Header) bool { return h.Name == header.Name })
		}
		if !repeated {
			kept = append(kept, header)
		}
	}
	frame.Headers = kept
}

// decodeHeader ignores the reserved headers that only the broker may set.
func (c *client) decodeHeader(m *message.Message, header wire.Header) (err error) {
	var n int64
	switch header.Name {
	case wire.HeaderDestination:
		if header.Value != c.lastPath || c.lastPath == "" {
			c.lastPath = ""
			c.lastAddress, err = c.addressOf(header.Value)
			if err == nil {
				c.lastPath = strings.Clone(header.Value)
			}
		}
		m.Destination = c.lastAddress
	case wire.HeaderReplyTo:
		m.ReplyTo, err = c.addressOf(header.Value)
	case wire.HeaderCorrelationID:
		m.CorrelationID = strings.Clone(header.Value)
	case wire.HeaderType:
		m.Type = strings.Clone(header.Value)
	case wire.HeaderGroupID:
		m.GroupID = strings.Clone(header.Value)
	case wire.HeaderPersistent, headerDeliveryMode:
		var persistent bool
		persistent, err = parsePersistence(header)
		m.Persistent = m.Persistent || persistent
	case wire.HeaderExpires:
		n, err = parseInt(header, math.MinInt64, math.MaxInt64)
		m.Expiration = max(n, 0)
	case wire.HeaderTimestamp:
		m.Timestamp, err = parseInt(header, 0, math.MaxInt64)
	case wire.HeaderPriority:
		n, err = parseInt(header, math.MinInt32, math.MaxInt32)
		m.Priority = uint8(min(max(n, 0), 9)) // as ActiveMQ does
	case wire.HeaderGroupSeq:
		n, err = parseInt(header, math.MinInt32, math.MaxInt32)
		m.GroupSequence = int32(n)
	case wire.HeaderMessageID:
		if id, ok := protocol.ParseMessageID(header.Value); ok && c.namesItself {
			m.ID = id
			if id.Producer.Connection == c.session.ID() {
				m.ID.Producer.Connection = c.session.ID()
			} else {
				m.ID.Producer.Connection = strings.Clone(id.Producer.Connection)
			}
		}
	}
	return err
}

func parsePersistence(header wire.Header) (bool, error) {
	if header.Name == wire.HeaderPersistent {
		return parseBool(header)
	}
	switch strings.ToUpper(strings.TrimSpace(header.Value)) {
	case "PERSISTENT", "2", "TRUE":
		return true, nil
	case "NON_PERSISTENT", "1", "FALSE":
		return false, nil
	}
	return false, fmt.Errorf("the header %s must be PERSISTENT or NON_PERSISTENT, not %.40q", header.Name, header.Value)
}

func parseBool(header wire.Header) (bool, error) {
	value, err := strconv.ParseBool(cmp.Or(strings.ToLower(strings.TrimSpace(header.Value)), "false"))
	if err != nil {
		return false, fmt.Errorf("the header %s must be true or false, not %.40q", header.Name, header.Value)
	}
	return value, nil
}

func parseInt(header wire.Header, least, most int64) (int64, error) {
	value, err := strconv.ParseInt(strings.TrimSpace(header.Value), 10, 64)
	if err != nil || value < least || value > most {
		return 0, fmt.Errorf("the header %s must be a whole number from %d to %d, not %.40q", header.Name, least, most, header.Value)
	}
	return value, nil
}

func encodeProperties(headers []wire.Header) (encoded []byte, err error) {
	if len(headers) == 0 {
		return nil, nil
	}
	const countSize, entryOverhead = 4, 7
	size := countSize
	for _, header := range headers {
		size += entryOverhead + len(header.Name) + len(header.Value)
	}
	encoded = make([]byte, 0, size)
	for _, header := range headers {
		encoded, err = primitive.AddString(encoded, header.Name, header.Value)
		if err != nil {
			return nil, err
		}
	}
	return encoded, nil
}

// decodeBody follows ActiveMQ: a body is text if it has no length, unless
// amq-msg-type decides. But what is not UTF-8 stays bytes, so that nothing is lost.
func decodeBody(m *message.Message, frame *wire.Frame) error {
	_, isBytes := frame.Lookup(wire.HeaderContentLength)
	if kind, given := frame.Lookup(wire.HeaderBodyType); given {
		isBytes = strings.EqualFold(kind, "bytes")
		if !isBytes && !strings.EqualFold(kind, "text") {
			return fmt.Errorf("the header %s must be text or bytes, not %.40q", wire.HeaderBodyType, kind)
		}
	}
	if isBytes || !utf8.Valid(frame.Body) {
		m.Kind, m.Body = message.BodyBytes, bytes.Clone(frame.Body)
	} else {
		m.Kind, m.Body = message.BodyText, payload.TextBody(frame.Body)
	}
	return nil
}
