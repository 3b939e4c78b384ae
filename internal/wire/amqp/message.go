package amqp

import "math"

// DefaultPriority is the priority of a message that states none.
const DefaultPriority = 4

// Header is the section that each hop may change.
type Header struct {
	Durable  bool
	Priority uint8
	// TTL is in milliseconds; zero is for ever.
	TTL           uint32
	FirstAcquirer bool
	// DeliveryCount is the number of earlier attempts that failed.
	DeliveryCount uint32
}

func (h *Header) decode(list Value) error {
	f := openList(list)
	h.Durable = f.bool()
	h.Priority = f.ubyte(DefaultPriority, math.MaxUint8)
	h.TTL = f.uint()
	h.FirstAcquirer = f.bool()
	h.DeliveryCount = f.uint()
	return f.err
}

// Append appends the section.
func (h Header) Append(b []byte) []byte {
	w := beginList(b, KindHeader)
	w.bool(h.Durable)
	w.ubyte(h.Priority)
	w.nonzero(h.TTL)
	w.flag(h.FirstAcquirer)
	w.nonzero(h.DeliveryCount)
	return w.end()
}

// Properties is the section with the standard fields of a message.
type Properties struct {
	// MessageID and CorrelationID are a string, a binary, a ulong or a uuid.
	MessageID, CorrelationID     Value
	UserID                       []byte
	To, Subject, ReplyTo         string
	ContentType, ContentEncoding Symbol
	// AbsoluteExpiry and Creation are in Unix milliseconds; zero is absent.
	AbsoluteExpiry, Creation int64
	GroupID, ReplyToGroupID  string
	GroupSequence            Optional[uint32]
}

func (p *Properties) decode(list Value) error {
	f := openList(list)
	p.MessageID = f.checked()
	p.UserID = f.binary()
	p.To, p.Subject, p.ReplyTo = f.string(), f.string(), f.string()
	p.CorrelationID = f.checked()
	p.ContentType, p.ContentEncoding = f.symbol(), f.symbol()
	p.AbsoluteExpiry, p.Creation = f.timestamp(), f.timestamp()
	p.GroupID, p.GroupSequence, p.ReplyToGroupID = f.string(), f.optional(), f.string()
	return f.finish()
}

// Append appends the section.
func (p *Properties) Append(b []byte) []byte {
	w := beginList(b, KindProperties)
	w.value(p.MessageID)
	w.binary(p.UserID)
	w.string(p.To)
	w.string(p.Subject)
	w.string(p.ReplyTo)
	w.value(p.CorrelationID)
	w.symbol(p.ContentType)
	w.symbol(p.ContentEncoding)
	w.timestamp(p.AbsoluteExpiry)
	w.timestamp(p.Creation)
	w.string(p.GroupID)
	w.optional(p.GroupSequence)
	w.string(p.ReplyToGroupID)
	return w.end()
}

// Message is a message taken apart. Delivery annotations, which are for one
// hop only, are left out.
type Message struct {
	Header Header
	// Annotations and ApplicationProperties are maps.
	Annotations           Value
	Properties            Properties
	ApplicationProperties Value
	// BodyKind is KindData, KindSequence, KindValue, or zero for no body.
	BodyKind Kind
	// Body is the content of the first of Sections body sections.
	Body     Value
	Sections int

	// Head, Bodies and Footer are the encoded message, in that order: from the
	// properties up to the body, all the body sections, and what follows.
	Head, Bodies, Footer []byte
}

// Decode takes b apart and checks every value in it, so that whatever is
// passed on can be read by its receiver.
func (m *Message) Decode(b []byte) error {
	*m = Message{Header: Header{Priority: DefaultPriority}}
	checker := newWalker(len(b))
	var previous Kind
	var head, bodies int // where they end
	start := 0           // of the head
	for rest := b; len(rest) > 0; {
		section, after, err := cutValue(rest)
		if err != nil {
			return err
		}
		kind, content, err := section.Kind()
		if err != nil {
			return err
		}
		if kind < previous || kind == previous && kind != KindData && kind != KindSequence {
			return malformed("section %s follows %s", kind, previous)
		}
		err = m.section(kind, content)
		if err == nil && kind != KindHeader && kind != KindProperties {
			err = checker.checkPart(content)
		}
		if err != nil {
			return err
		}
		previous, rest = kind, after
		end := len(b) - len(rest)
		if kind < KindProperties {
			start = end
		}
		if kind < KindData {
			head = end
		}
		if kind < KindFooter {
			bodies = end
		}
	}
	m.Head, m.Bodies, m.Footer = b[start:head], b[head:bodies], b[bodies:]
	return nil
}

func (m *Message) section(kind Kind, content Value) error {
	switch kind {
	case KindHeader:
		return m.Header.decode(content)
	case KindProperties:
		return m.Properties.decode(content)
	case KindMessageAnnotations:
		m.Annotations = content
		return checkMap(kind, content)
	case KindApplicationProperties:
		m.ApplicationProperties = content
		return checkMap(kind, content)
	case KindDeliveryAnnotations, KindFooter:
		return checkMap(kind, content)
	case KindData:
		if _, ok := content.Binary(); !ok && !content.IsNull() {
			return malformed("section %s is not a binary", kind)
		}
	case KindSequence:
		if err := openList(content).err; err != nil {
			return err
		}
	case KindValue:
	default:
		return unexpected(kind, "a message section")
	}
	if m.Sections == 0 {
		m.BodyKind, m.Body = kind, content
	} else if kind != m.BodyKind {
		return malformed("section %s follows %s", kind, m.BodyKind)
	}
	m.Sections++
	return nil
}

func checkMap(kind Kind, content Value) error {
	if !content.IsNull() && content[0]&^wide != codeMap8 {
		return malformed("section %s is not a map", kind)
	}
	return nil
}

// eachBody yields the content of each body section of a decoded message.
func (m *Message) eachBody(yield func(Value) bool) {
	for rest := m.Bodies; len(rest) > 0; {
		var section Value
		section, rest, _ = cutValue(rest) // Decode has checked them
		if _, content, _ := section.Described(); !yield(content) {
			return
		}
	}
}

// AppendDataPrefix starts a data section. Its size bytes come next.
func AppendDataPrefix(b []byte, size int) []byte {
	return appendSize(AppendDescriptor(b, KindData), codeBinary8, size)
}

// AppendTextPrefix starts an amqp-value section that holds a string. Its size
// bytes come next.
func AppendTextPrefix(b []byte, size int) []byte {
	return appendSize(AppendDescriptor(b, KindValue), codeString8, size)
}

// AppendBinaryPrefix starts an amqp-value section that holds a binary. Its size
// bytes come next.
func AppendBinaryPrefix(b []byte, size int) []byte {
	return appendSize(AppendDescriptor(b, KindValue), codeBinary8, size)
}
