package mqtt

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/eclipse/paho.mqtt.golang/packets"
)

// ErrVersion reports a CONNECT of a version other than 3.1 and 3.1.1.
var ErrVersion = errors.New("unsupported MQTT version")

// The protocol levels.
const (
	Level31  = 3
	Level311 = 4
)

// Message is the contents of a PUBLISH packet.
type Message struct {
	// Topic is not checked by Packet.Message: a server calls CheckTopic only
	// when the topic differs from the last one.
	Topic   []byte
	Payload []byte
	// ID is zero at QoS 0.
	ID          uint16
	QoS         QoS
	Retain, Dup bool
}

// Message decodes a PUBLISH packet. The result shares the packet's memory.
func (p Packet) Message() (Message, error) {
	m := Message{QoS: QoS(p.flags >> 1 & 3), Retain: p.flags&flagRetain != 0, Dup: p.flags&flagDup != 0}
	if m.QoS > ExactlyOnce || m.Dup && m.QoS == AtMostOnce {
		return m, fmt.Errorf("%w: PUBLISH has the flags %04b", ErrMalformed, p.flags)
	}
	topic, rest, ok := cutField(p.data)
	if !ok || m.QoS > AtMostOnce && len(rest) < 2 {
		return m, fmt.Errorf("%w: PUBLISH ends within its header", ErrMalformed)
	}
	if m.QoS > AtMostOnce {
		m.ID, rest = binary.BigEndian.Uint16(rest), rest[2:]
		if m.ID == 0 {
			return m, fmt.Errorf("%w: PUBLISH has the packet identifier 0", ErrMalformed)
		}
	}
	m.Topic, m.Payload = topic, rest
	return m, nil
}

func cutField(data []byte) (field, rest []byte, ok bool) {
	if len(data) < 2 {
		return nil, nil, false
	}
	end := 2 + int(binary.BigEndian.Uint16(data))
	if len(data) < end {
		return nil, nil, false
	}
	return data[2:end], data[end:], true
}

// ID returns the packet identifier of a PUBACK, PUBREC, PUBREL or PUBCOMP.
func (p Packet) ID() uint16 { return binary.BigEndian.Uint16(p.data) }

// Connect decodes a CONNECT packet.
func (p Packet) Connect() (*packets.ConnectPacket, error) {
	// Later versions lay the rest out differently, so the level comes first.
	name, rest, ok := cutField(p.data)
	if !ok || len(rest) == 0 || string(name) != "MQTT" && string(name) != "MQIsdp" {
		return nil, fmt.Errorf("%w: CONNECT does not name the protocol MQTT", ErrMalformed)
	}
	if level := rest[0]; string(name) == "MQTT" && level != Level311 || string(name) == "MQIsdp" && level != Level31 {
		return nil, fmt.Errorf("%w: protocol level %d; use 3.1 or 3.1.1", ErrVersion, level)
	}
	c := new(packets.ConnectPacket)
	if err := p.unpack(c); err != nil {
		return nil, err
	}
	switch {
	case c.ReservedBit != 0:
		return nil, fmt.Errorf("%w: CONNECT has its reserved flag set", ErrMalformed)
	case c.PasswordFlag && !c.UsernameFlag:
		return nil, fmt.Errorf("%w: CONNECT has a password but no user name", ErrMalformed)
	case QoS(c.WillQos) > ExactlyOnce:
		return nil, fmt.Errorf("%w: CONNECT has a will of QoS 3", ErrMalformed)
	case c.WillFlag:
		return c, CheckTopic(c.WillTopic)
	case c.ProtocolVersion == Level311 && (c.WillQos != 0 || c.WillRetain):
		return nil, fmt.Errorf("%w: CONNECT has a will's flags but no will", ErrMalformed)
	}
	return c, nil
}

// Subscribe decodes a SUBSCRIBE packet.
func (p Packet) Subscribe() (*packets.SubscribePacket, error) {
	s := &packets.SubscribePacket{FixedHeader: packets.FixedHeader{RemainingLength: len(p.data)}}
	if err := p.unpack(s); err != nil {
		return nil, err
	}
	for _, qos := range s.Qoss {
		if QoS(qos) > ExactlyOnce {
			return nil, fmt.Errorf("%w: SUBSCRIBE asks for QoS %d", ErrMalformed, qos)
		}
	}
	return s, p.checkFilters(s.MessageID, s.Topics)
}

// Unsubscribe decodes an UNSUBSCRIBE packet.
func (p Packet) Unsubscribe() (*packets.UnsubscribePacket, error) {
	u := &packets.UnsubscribePacket{FixedHeader: packets.FixedHeader{RemainingLength: len(p.data)}}
	if err := p.unpack(u); err != nil {
		return nil, err
	}
	return u, p.checkFilters(u.MessageID, u.Topics)
}

func (p Packet) unpack(into packets.ControlPacket) error {
	rest := bytes.NewReader(p.data)
	if err := into.Unpack(rest); err != nil {
		// The cause is not wrapped: its io.EOF would pass for the end of the stream.
		return fmt.Errorf("%w: %s: %s", ErrMalformed, p.Type, err.Error())
	}
	if rest.Len() > 0 {
		return fmt.Errorf("%w: %s has %d bytes after its last field", ErrMalformed, p.Type, rest.Len())
	}
	return nil
}

func (p Packet) checkFilters(id uint16, filters []string) error {
	if id == 0 || len(filters) == 0 {
		return fmt.Errorf("%w: %s needs a packet identifier and a topic filter", ErrMalformed, p.Type)
	}
	for _, filter := range filters {
		if err := CheckFilter(filter); err != nil {
			return err
		}
	}
	return nil
}
