package openwire

import "math"

// Limits on one frame, so that a small one cannot claim much stack or memory.
const (
	maxDepth   = 100
	maxObjects = 1 << 16
)

// maxExceptionText is where an exception's text is cut, since failing to report
// a failure is worse. It leaves room for modified UTF-8 to triple it.
const maxExceptionText = 10000

// open starts a nested value of a type from first to last. It writes code, or
// reads one, and returns what is on the wire: 0 for null.
func (c *codec) open(code, first, last Code) Code {
	if !c.flag(code != 0) {
		return 0
	}
	if c.decoding {
		code = Code(c.take(1)[0])
	} else {
		c.buf = append(c.buf, byte(code))
	}
	if code < first || code > last {
		c.failf("%v is out of place", code)
		return 0
	}
	return code
}

func (c *codec) openAs(code Code, present bool) bool {
	if !present {
		return c.open(0, code, code) != 0
	}
	return c.open(code, code, code) != 0
}

func (c *codec) destination(d *Destination) {
	if code := c.open(d.Kind, CodeQueue, CodeTempTopic); code != 0 {
		if c.decoding {
			d.Kind = code
		}
		d.fields(c)
	}
}

func (c *codec) transactionID(id *TransactionID) {
	if code := c.open(id.Kind, CodeLocalTransactionID, CodeXATransactionID); code != 0 {
		if c.decoding {
			id.Kind = code
		}
		id.fields(c)
	}
}

func (c *codec) connectionID(id *ConnectionID) {
	if c.openAs(CodeConnectionID, *id != "") {
		id.fields(c)
	}
}

func (c *codec) brokerID(id *BrokerID) {
	if c.openAs(CodeBrokerID, *id != "") {
		id.fields(c)
	}
}

func (c *codec) sessionID(id *SessionID) {
	if c.openAs(CodeSessionID, id.ConnectionID != "") {
		id.fields(c)
	}
}

func (c *codec) producerID(id *ProducerID) {
	if c.openAs(CodeProducerID, id.ConnectionID != "") {
		id.fields(c)
	}
}

func (c *codec) consumerID(id *ConsumerID) {
	if c.openAs(CodeConsumerID, id.ConnectionID != "") {
		id.fields(c)
	}
}

func (c *codec) messageID(id *MessageID) {
	if c.openAs(CodeMessageID, id.ProducerID.ConnectionID != "" || *id != MessageID{}) {
		id.fields(c)
	}
}

func (c *codec) message(m **Message) {
	if !c.decoding && *m != nil && (*m).Kind.isMessage() {
		c.composite(c.open((*m).Kind, CodePlainMessage, CodeBlobMessage), *m)
	} else if c.reuse == nil {
		pointer(c, m)
	} else if code := c.open(0, CodePlainMessage, CodeBlobMessage); code != 0 {
		*m, c.reuse = c.reuse, nil
		(*m).Kind = code
		c.composite(code, *m)
	}
}

// nested is a value of any type.
func (c *codec) nested(v *DataStructure) {
	if !c.decoding {
		c.writeNested(*v)
	} else if code := c.open(0, 1, math.MaxUint8); code != 0 {
		*v = c.value(code, nil)
	}
}

func (c *codec) writeNested(v DataStructure) {
	switch {
	case v == nil:
		c.writeFlag(false)
	case v.Code() == 0:
		c.failf("a %T has no kind", v)
	default:
		c.value(c.open(v.Code(), 1, math.MaxUint8), v)
	}
}

// value moves the fields of v, or when decoding those of a new value that it returns.
func (c *codec) value(code Code, v DataStructure) DataStructure {
	switch code {
	case CodeQueue, CodeTopic, CodeTempQueue, CodeTempTopic:
		return byValue(c, v, Destination{Kind: code})
	case CodeLocalTransactionID, CodeXATransactionID:
		return byValue(c, v, TransactionID{Kind: code})
	case CodeMessageID:
		return byValue(c, v, MessageID{})
	case CodeConnectionID:
		return byValue(c, v, ConnectionID(""))
	case CodeSessionID:
		return byValue(c, v, SessionID{})
	case CodeConsumerID:
		return byValue(c, v, ConsumerID{})
	case CodeProducerID:
		return byValue(c, v, ProducerID{})
	case CodeBrokerID:
		return byValue(c, v, BrokerID(""))
	}
	object, _ := v.(composite)
	if c.decoding {
		object = newComposite(code)
	}
	if object == nil {
		c.failf("%v is unknown", code)
		return nil
	}
	c.composite(code, object)
	return object
}

func byValue[T DataStructure, P interface {
	*T
	fields(*codec)
}](c *codec, v DataStructure, value T) DataStructure {
	if !c.decoding {
		var ok bool
		value, ok = v.(T)
		if !ok {
			c.failf("a %T must be given by value", v)
		}
	}
	P(&value).fields(c)
	return value
}

func (c *codec) composite(code Code, v composite) {
	if !c.enter() {
		return
	}
	if c.tight && code.mayBePremarshalled() && c.flag(false) {
		// A whole frame follows: its size, its code again and its own flags.
		bits, bit := c.bits, c.bit
		c.take(5)
		c.readBits()
		v.fields(c)
		c.checkBits()
		c.bits, c.bit = bits, bit
	} else {
		v.fields(c)
	}
	c.depth--
}

// enter counts one more level of nesting, unless that is too many.
func (c *codec) enter() bool {
	c.depth++
	if c.depth > maxDepth {
		c.failf("values nest more than %d deep", maxDepth)
	}
	return c.err == nil
}

// typed is a nested value that must be a T. Decoding reports whether there was one.
func typed[T DataStructure](c *codec, v *T) bool {
	if !c.decoding {
		c.writeNested(*v)
		return true
	}
	var found DataStructure
	c.nested(&found)
	if found == nil {
		return false
	}
	var ok bool
	*v, ok = found.(T)
	if !ok {
		c.failf("%v is out of place", found.Code())
	}
	return ok
}

func pointer[T interface {
	comparable
	composite
}](c *codec, v *T) {
	if null := *new(T); !c.decoding && *v == null {
		c.writeFlag(false)
		return
	}
	typed(c, v)
}

// count writes or reads the length of an array.
func (c *codec) count(n int) int {
	n = c.short(n)
	if n < 0 || n > math.MaxInt16 {
		c.failf("an array has %d elements", n)
		return 0
	}
	c.objects += n
	if c.objects > maxObjects {
		c.failf("its arrays have more than %d elements", maxObjects)
		return 0
	}
	return n
}

// array leaves out null elements when decoding.
func array[T DataStructure](c *codec, v *[]T) {
	if !c.flag(*v != nil) {
		return
	}
	n := c.count(len(*v))
	if !c.decoding {
		for i := range n {
			typed(c, &(*v)[i])
		}
		return
	}
	*v = []T{}
	for ; n > 0 && c.err == nil; n-- {
		var element T
		if typed(c, &element) {
			*v = append(*v, element)
		}
	}
}

func (c *codec) throwable(v **Throwable) {
	if !c.flag(*v != nil) || !c.enter() {
		return
	}
	var t Throwable
	if !c.decoding {
		t = **v
		t.Message = t.Message[:min(len(t.Message), maxExceptionText)]
	}
	c.name(&t.Class)
	c.string(&t.Message)
	if c.stackTrace {
		for i, n := 0, c.count(len(t.Stack)); i < n && c.err == nil; i++ {
			if c.decoding {
				t.Stack = append(t.Stack, StackFrame{})
			}
			frame := &t.Stack[i]
			c.name(&frame.Class)
			c.name(&frame.Method)
			c.name(&frame.File)
			c.int32(&frame.Line)
		}
		c.throwable(&t.Cause)
	}
	if c.decoding {
		*v = &t
	}
	c.depth--
}
