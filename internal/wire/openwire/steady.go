package openwire

import (
	"encoding/binary"
	"math"
	"slices"
)

// Most messages of a stream are steady: their ids and destinations are in the
// cache already, and they have no text header or rare field. This file moves
// such a message in one go, faster than [Message.eachField] and with the same bytes.

// The flags of a message in tight encoding. A long has two, which give its size.
const (
	bitResponse       = 0
	bitHasID          = 5
	bitsSequence      = 8
	bitsBrokerSeq     = 10
	bitPersistent     = 15
	bitsExpiration    = 16
	bitsTimestamp     = 19
	bitContent        = 22
	bitProperties     = 23
	bitsBrokerInTime  = 34
	bitsBrokerOutTime = 36
	messageBits       = 39

	// steadyBits are those that differ between steady messages.
	steadyBits = 1<<bitResponse | 3<<bitsSequence | 3<<bitsBrokerSeq | 1<<bitPersistent | 3<<bitsExpiration | 3<<bitsTimestamp |
		1<<bitContent | 1<<bitProperties | 3<<bitsBrokerInTime | 3<<bitsBrokerOutTime

	// The fields before the content take at most headSize bytes, and those after the properties at most tailSize.
	headSize = 54
	tailSize = 22
)

func (c *codec) steady(m *Message) bool {
	switch {
	case !c.tight || c.cacheSize == 0 || c.version < 10 || m.Kind == CodeBlobMessage || c.oversize != nil:
		return false
	case c.decoding:
		return c.readSteady(m)
	}
	return c.writeSteady(m)
}

func (m *Message) hasOnlySteadyFields() bool {
	return len(m.MessageID.TextView)+len(m.GroupID)+len(m.CorrelationID)+len(m.Type)+len(m.UserID)+len(m.TargetConsumerID.ConnectionID) == 0 &&
		m.ReplyTo.Kind|m.OriginalTransactionID.Kind == 0 &&
		m.DataStructure == nil && m.BrokerPath == nil && m.Cluster == nil && m.GroupSequence == 0 && m.Arrival == 0 &&
		!m.Compressed && !m.ReceivedByDFBridge && !m.Droppable && !m.GroupFirstForConsumer &&
		m.MessageID.ProducerID == m.ProducerID
}

func (c *codec) writeSteady(m *Message) bool {
	if !c.sent.nullSent || !m.hasOnlySteadyFields() || len(c.omitted) > 0 {
		return false
	}
	producer, destination, transaction := c.sent.producers.find(&m.ProducerID), c.sent.destinations.find(&m.Destination), nullSlot
	if m.TransactionID.Kind != 0 {
		transaction = c.sent.transactions.find(&m.TransactionID)
	}
	original := nullSlot
	if m.OriginalDestination.Kind != 0 {
		original = c.sent.destinations.find(&m.OriginalDestination)
	}
	if producer == noSlot || destination == noSlot || transaction == noSlot || original == noSlot {
		return false
	}

	be := binary.BigEndian
	bits := 1<<bitHasID | asBit(m.ResponseRequired)<<bitResponse | asBit(m.Persistent)<<bitPersistent |
		asBit(m.Content != nil)<<bitContent | asBit(m.Properties != nil)<<bitProperties
	b := slices.Grow(c.buf, headSize+4+len(m.Content)+4+len(m.Properties)+tailSize)
	b = be.AppendUint32(b, uint32(m.CommandID))
	b = be.AppendUint64(b, uint64(producer)<<48|uint64(destination)<<32|uint64(transaction)<<16|uint64(original))
	b = append(b, byte(CodeMessageID), byte(producer>>8), byte(producer))
	b, bits = appendLong(b, bits, bitsSequence, m.MessageID.ProducerSequenceID)
	b, bits = appendLong(b, bits, bitsBrokerSeq, m.MessageID.BrokerSequenceID)
	b = append(b, 0, nullSlot, 0, 0, 0, 0) // no original transaction and no group sequence
	b, bits = appendLong(b, bits, bitsExpiration, m.Expiration)
	b = append(b, byte(m.Priority))
	b, bits = appendLong(b, bits, bitsTimestamp, m.Timestamp)
	for _, part := range [...][]byte{m.Content, m.Properties} {
		if part != nil {
			b = append(be.AppendUint32(b, uint32(len(part))), part...)
		}
	}
	b = be.AppendUint32(append(b, 0, nullSlot), uint32(m.RedeliveryCounter))
	b, bits = appendLong(b, bits, bitsBrokerInTime, m.BrokerInTime)
	c.buf, bits = appendLong(b, bits, bitsBrokerOutTime, m.BrokerOutTime)

	if used := c.bit & 7; used != 0 {
		last := len(c.bits) - 1
		c.bits, bits = c.bits[:last], bits<<used|uint64(c.bits[last])
	}
	c.bit += messageBits
	c.bits = binary.LittleEndian.AppendUint64(c.bits, bits)[:(c.bit+7)/8]
	return true
}

func asBit(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

// appendLong appends as few bytes as hold v, and sets the two flags that say how many.
func appendLong(b []byte, bits uint64, at uint, v int64) ([]byte, uint64) {
	switch n := uint64(v); {
	case n == 0:
		return b, bits
	case n > math.MaxUint32:
		return binary.BigEndian.AppendUint64(b, n), bits | 3<<at
	case n > math.MaxUint16:
		return binary.BigEndian.AppendUint32(b, uint32(n)), bits | 1<<at
	default:
		return binary.BigEndian.AppendUint16(b, uint16(n)), bits | 2<<at
	}
}

// longSizes is the size of a long by its two flags.
var longSizes = [4]int{0, 4, 2, 8}

// cutLong reads a long from the front of b, which has it whole.
func cutLong(b []byte, bits uint64) (int64, []byte) {
	switch bits & 3 {
	case 1:
		return int64(binary.BigEndian.Uint32(b)), b[4:]
	case 2:
		return int64(binary.BigEndian.Uint16(b)), b[2:]
	case 3:
		return int64(binary.BigEndian.Uint64(b)), b[8:]
	}
	return 0, b
}

// cutBytes reads a length and as many bytes, if the flag says that they are there.
func cutBytes(b []byte, bits uint64) (part, rest []byte, ok bool) {
	if bits&1 == 0 {
		return nil, b, true
	}
	if len(b) < 4 || int64(binary.BigEndian.Uint32(b)) > int64(len(b)-4) {
		return nil, nil, false
	}
	end := 4 + int(binary.BigEndian.Uint32(b))
	return b[4:end:end], b[end:], true
}

// readSteady changes nothing unless it reads the whole message, so whatever is
// malformed is left for [Message.eachField] to report.
func (c *codec) readSteady(m *Message) bool {
	if c.bit+messageBits > 8*uint(len(c.bits)) {
		return false
	}
	var word [8]byte
	copy(word[:], c.bits[c.bit/8:])
	bits := binary.LittleEndian.Uint64(word[:]) >> (c.bit & 7) & (1<<messageBits - 1)
	sizeAt := func(at uint) int { return longSizes[bits>>at&3] }
	head := c.buf[c.pos:]
	if bits&^steadyBits != 1<<bitHasID ||
		len(head) < headSize-4*8+sizeAt(bitsSequence)+sizeAt(bitsBrokerSeq)+sizeAt(bitsExpiration)+sizeAt(bitsTimestamp) {
		return false
	}

	be := binary.BigEndian
	producer, isProducer := c.held(head[4:]).(ProducerID)
	destination, isDestination := c.held(head[6:]).(Destination)
	transaction, inTransaction := c.held(head[8:]).(TransactionID)
	original, hasOriginal := c.held(head[10:]).(Destination)
	sequence, b := cutLong(head[15:], bits>>bitsSequence)
	brokerSequence, b := cutLong(b, bits>>bitsBrokerSeq)
	if !isProducer || !isDestination || !inTransaction && !c.holdsNull(head[8:]) || !hasOriginal && !c.holdsNull(head[10:]) ||
		Code(head[12]) != CodeMessageID || be.Uint16(head[13:]) != be.Uint16(head[4:]) || !c.holdsNull(b) || be.Uint32(b[2:]) != 0 {
		return false
	}
	expiration, b := cutLong(b[6:], bits>>bitsExpiration)
	priority := int8(b[0])
	timestamp, b := cutLong(b[1:], bits>>bitsTimestamp)
	content, b, hasContent := cutBytes(b, bits>>bitContent)
	properties, b, hasProperties := cutBytes(b, bits>>bitProperties)
	if !hasContent || !hasProperties || len(b) < tailSize-2*8+sizeAt(bitsBrokerInTime)+sizeAt(bitsBrokerOutTime) || !c.holdsNull(b) {
		return false
	}

	m.CommandID, m.ResponseRequired = int32(be.Uint32(head)), bits>>bitResponse&1 != 0
	m.ProducerID, m.Destination = producer, destination
	if inTransaction {
		m.TransactionID = transaction
	}
	if hasOriginal {
		m.OriginalDestination = original
	}
	m.MessageID.ProducerID, m.MessageID.ProducerSequenceID, m.MessageID.BrokerSequenceID = producer, sequence, brokerSequence
	m.Persistent, m.Expiration, m.Priority, m.Timestamp = bits>>bitPersistent&1 != 0, expiration, priority, timestamp
	m.Content, m.Properties = c.keep(content), c.keep(properties)
	m.RedeliveryCounter = int32(be.Uint32(b[2:]))
	m.BrokerInTime, b = cutLong(b[6:], bits>>bitsBrokerInTime)
	m.BrokerOutTime, b = cutLong(b, bits>>bitsBrokerOutTime)
	c.pos, c.bit = len(c.buf)-len(b), c.bit+messageBits
	return true
}
