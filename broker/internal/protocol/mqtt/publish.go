package mqtt

import (
	"bytes"
	"fmt"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
	wire "github.com/petrel/petrel/internal/wire/mqtt"
	"github.com/petrel/petrel/internal/wire/primitive"
)

// ActiveMQ's properties for what a PUBLISH says of its message.
const (
	qosProperty    = "ActiveMQ.MQTT.QoS"
	retainProperty = "ActiveMQ.Retain"
)

const defaultPriority = 4

// The only six sets of properties, by QoS, which all messages share.
var plainProperties, retainProperties = encodeProperties(false), encodeProperties(true)

func encodeProperties(retain bool) (byQoS [3][]byte) {
	for qos := range byQoS {
		properties := map[string]any{qosProperty: int32(qos)}
		if retain {
			properties[retainProperty] = true
		}
		encoded, _ := primitive.EncodeMap(properties) // Both types have an encoding.
		byQoS[qos] = encoded[:len(encoded):len(encoded)]
	}
	return byQoS
}

func newMessage(to address.Address, payload []byte, qos wire.QoS, retain bool) *message.Message {
	m := &message.Message{
		Destination: to, Kind: message.BodyBytes, Body: bytes.Clone(payload),
		Properties: plainProperties[qos], Persistent: qos > wire.AtMostOnce, Priority: defaultPriority,
	}
	if retain {
		m.Properties = retainProperties[qos]
	}
	return m
}

func (c *client) stamp(m *message.Message) {
	m.ID, m.Timestamp = c.core.NewMessageID(), c.conn.Core().Now().UnixMilli()
}

// qosOf gives a persistent message of another protocol QoS 1. ActiveMQ gives it 0.
func qosOf(m *message.Message) wire.QoS {
	switch m.Property(qosProperty) {
	case int32(0), int64(0), "0":
		return wire.AtMostOnce
	case int32(1), int64(1), "1":
		return wire.AtLeastOnce
	case int32(2), int64(2), "2":
		return wire.ExactlyOnce
	}
	if m.Persistent {
		return wire.AtLeastOnce
	}
	return wire.AtMostOnce
}

func (c *client) publish(packet wire.Packet) error {
	p, err := packet.Message()
	if err != nil {
		return err
	}
	if string(p.Topic) != c.lastTopic || c.lastTopic == "" {
		topic := string(p.Topic)
		if err := wire.CheckTopic(topic); err != nil {
			return err
		}
		c.lastTopic, c.lastAddress = topic, c.addressOf(topic)
	}
	var send core.Send
	switch p.QoS {
	case wire.AtMostOnce:
	case wire.AtLeastOnce:
		send.Token = answer(wire.Puback, p.ID)
	case wire.ExactlyOnce:
		send.Token = answer(wire.Pubrec, p.ID)
		c.mu.Lock()
		_, known := c.session.received[p.ID]
		if c.narrow && !known && len(c.session.received) >= narrowWindow {
			c.mu.Unlock()
			return fmt.Errorf("%w: sessions have left %d handshakes unfinished, so each may have %d", core.ErrLimit, maxLeftOpen, narrowWindow)
		}
		accepted, repeated := c.session.noteReceived(p.ID)
		c.mu.Unlock()
		if accepted {
			c.core.Confirm(send.Token)
		}
		if repeated { // If it is not accepted yet, the first one's PUBREC is still to come.
			return nil
		}
		if c.session.persistent {
			send.Values = []store.Value{receivedValue(c.clientID, p.ID)}
		}
	}
	send.Message = newMessage(c.lastAddress, p.Payload, p.QoS, p.Retain)
	c.stamp(send.Message)
	c.core.Send(send)
	return nil
}

// release answers PUBREL. The identifier must be forgotten on disk before the
// client may use it again, or a crash would make a new message look like a repeat.
func (c *client) release(id uint16) error {
	c.mu.Lock()
	forgotten := c.session.forgetReceived(id)
	c.mu.Unlock()
	if forgotten && c.session.persistent {
		if err := c.core.SetValues(deletion(receivedValue(c.clientID, id))); err != nil {
			return err
		}
	}
	c.core.Confirm(answer(wire.Pubcomp, id))
	return nil
}
