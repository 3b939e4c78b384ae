package mqtt

import "encoding/binary"

// SubscriptionRefused is the SUBACK return code for a failure.
const SubscriptionRefused = 0x80

// AppendHeader appends all of a PUBLISH packet but its payload, which the
// caller writes next. The message must fit: see Fits.
func (m *Message) AppendHeader(buf []byte) []byte {
	first := byte(Publish)<<4 | byte(m.QoS)<<1
	if m.Retain {
		first |= flagRetain
	}
	if m.Dup {
		first |= flagDup
	}
	buf = binary.AppendUvarint(append(buf, first), uint64(m.remainingLength()))
	buf = append(binary.BigEndian.AppendUint16(buf, uint16(len(m.Topic))), m.Topic...)
	if m.QoS > AtMostOnce {
		buf = binary.BigEndian.AppendUint16(buf, m.ID)
	}
	return buf
}

// Fits reports whether the protocol can state the message's lengths.
func (m *Message) Fits() bool {
	return len(m.Topic) <= MaxTopicLength && m.remainingLength() <= MaxRemainingLength
}

func (m *Message) remainingLength() int {
	length := 2 + len(m.Topic) + len(m.Payload)
	if m.QoS > AtMostOnce {
		length += 2
	}
	return length
}

// AppendAck appends a PUBACK, PUBREC, PUBREL, PUBCOMP or UNSUBACK packet.
func AppendAck(buf []byte, t Type, id uint16) []byte {
	return append(buf, byte(t)<<4|t.flags(), 2, byte(id>>8), byte(id))
}

// AppendConnack appends a CONNACK packet.
func AppendConnack(buf []byte, sessionPresent bool, returnCode byte) []byte {
	var flags byte
	if sessionPresent {
		flags = 1
	}
	return append(buf, byte(Connack)<<4, 2, flags, returnCode)
}

// AppendSuback appends a SUBACK packet.
func AppendSuback(buf []byte, id uint16, returnCodes []byte) []byte {
	buf = binary.AppendUvarint(append(buf, byte(Suback)<<4), uint64(2+len(returnCodes)))
	return append(binary.BigEndian.AppendUint16(buf, id), returnCodes...)
}

// AppendPingresp appends a PINGRESP packet.
func AppendPingresp(buf []byte) []byte { return append(buf, byte(Pingresp)<<4, 0) }
