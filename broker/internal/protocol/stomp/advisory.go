package stomp

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"strconv"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/message"
)

// element is a Java object or one of its fields, as XStream writes them. ActiveMQ
// sends an advisory to STOMP as the command that it would send to Java.
type element struct {
	name string
	// class is set where the field's type does not tell it.
	class string
	// literal is a number or a boolean, and text a string. An element has one of them, or fields.
	literal, text string
	fields        []element
}

func object(name string, fields ...element) element { return element{name: name, fields: fields} }

func literal[T bool | uint8 | int | int32 | int64](name string, value T) element {
	return element{name: name, literal: fmt.Sprint(value)}
}

// optional gives the zero element, which is left out, for Java's null.
func optional(name, text string) element {
	if text == "" {
		return element{}
	}
	return element{name: name, text: text}
}

var (
	destinationClasses = [...]string{
		address.KindQueue: "ActiveMQQueue", address.KindTopic: "ActiveMQTopic",
		address.KindTempQueue: "ActiveMQTempQueue", address.KindTempTopic: "ActiveMQTempTopic",
	}
	messageClasses = map[message.BodyKind]string{
		message.BodyNone: "ActiveMQMessage", message.BodyText: "ActiveMQTextMessage", message.BodyBytes: "ActiveMQBytesMessage",
		message.BodyMap: "ActiveMQMapMessage", message.BodyStream: "ActiveMQStreamMessage", message.BodyObject: "ActiveMQObjectMessage",
	}
	null = element{name: "null"}
)

func destinationField(name string, a address.Address) element {
	if a.IsZero() {
		return element{}
	}
	return element{name: name, class: destinationClasses[a.Kind], fields: []element{optional("string", a.Name), null}}
}

func idField(name string, id message.ProducerID) element {
	return object(name, optional("connectionId", id.Connection), literal("sessionId", id.Session), literal("value", id.Value))
}

func bytesField(name string, data []byte) element {
	if len(data) == 0 {
		return element{}
	}
	encoded := element{name: "data", text: base64.StdEncoding.EncodeToString(data)}
	return object(name, encoded, literal("offset", 0), literal("length", len(data)))
}

func command(class string, fields ...element) element {
	return object(class, append([]element{literal("commandId", 0), literal("responseRequired", false)}, fields...)...)
}

func removal(class string, id element) element {
	id.name, id.class = "objectId", class
	return command("RemoveInfo", id, literal("lastDeliveredSequenceId", -2))
}

func advisoryCommand(a *core.Advisory) element {
	switch {
	case a == nil:
	case a.Connection != nil:
		facts := a.Connection
		id := object("connectionId", optional("value", facts.ID))
		if a.Removed {
			return removal("ConnectionId", id)
		}
		return command("ConnectionInfo", id, optional("clientId", facts.ClientID), optional("clientIp", "tcp://"+facts.RemoteAddress),
			optional("userName", facts.User), element{name: "password"})
	case a.Consumer != nil:
		facts := a.Consumer
		id := idField("consumerId", facts.ID)
		if a.Removed {
			return removal("ConsumerId", id)
		}
		return command("ConsumerInfo", id, destinationField("destination", facts.Destination), literal("prefetchSize", facts.Prefetch),
			literal("browser", facts.Browse), optional("selector", facts.Selector), optional("clientId", facts.ClientID),
			optional("subscriptionName", facts.Subscription), literal("noLocal", facts.NoLocal), literal("exclusive", facts.Exclusive),
			literal("retroactive", facts.Retroactive), literal("priority", facts.Priority))
	case a.Producer != nil:
		id := idField("producerId", a.Producer.ID)
		if a.Removed {
			return removal("ProducerId", id)
		}
		return command("ProducerInfo", id, destinationField("destination", a.Producer.Destination))
	case a.Message != nil:
		return messageCommand(a.Message)
	case !a.Destination.IsZero():
		operation := 0
		if a.Removed {
			operation = 1
		}
		var owner element
		if a.Owner != "" {
			owner = object("connectionId", optional("value", a.Owner))
		}
		return command("DestinationInfo", owner, destinationField("destination", a.Destination), literal("operationType", operation))
	}
	return null
}

func messageCommand(m *message.Message) element {
	producer := idField("producerId", m.ID.Producer)
	return command(messageClasses[m.Kind], object("messageId", producer, literal("producerSequenceId", m.ID.Sequence)), producer,
		destinationField("destination", m.Destination), destinationField("originalDestination", m.OriginalDestination),
		literal("expiration", m.Expiration), literal("timestamp", m.Timestamp), literal("brokerInTime", m.Arrival),
		optional("correlationId", m.CorrelationID), destinationField("replyTo", m.ReplyTo), literal("persistent", m.Persistent),
		optional("type", m.Type), literal("priority", m.Priority), optional("groupID", m.GroupID), literal("groupSequence", m.GroupSequence),
		literal("compressed", m.Compressed), optional("userID", m.UserID), bytesField("content", m.Body),
		bytesField("marshalledProperties", m.Properties), literal("redeliveryCounter", m.Redeliveries))
}

func (e element) appendJSON(buf []byte) []byte {
	buf = append(strconv.AppendQuote(buf, e.name), ':')
	text, _ := json.Marshal(e.text) // a string cannot fail
	switch {
	case e.literal != "":
		return append(buf, e.literal...)
	case e.name == "data": // XStream writes Java's byte[] as a list
		return fmt.Appendf(buf, "[%s]", text)
	case e.fields == nil:
		return append(buf, text...)
	}
	separator := byte('{')
	for _, field := range append([]element{optional("@class", e.class)}, e.fields...) {
		if field.name != "" {
			buf, separator = field.appendJSON(append(buf, separator)), ','
		}
	}
	return append(buf, '}')
}

// MarshalXML implements [xml.Marshaler].
func (e element) MarshalXML(encoder *xml.Encoder, _ xml.StartElement) error {
	start := xml.StartElement{Name: xml.Name{Local: e.name}}
	if e.class != "" {
		start.Attr = []xml.Attr{{Name: xml.Name{Local: "class"}, Value: e.class}}
	}
	switch {
	case e.name == "":
		return nil
	case e.fields == nil:
		return encoder.EncodeElement(e.literal+e.text, start)
	}
	return encoder.EncodeElement(struct{ Fields []element }{e.fields}, start)
}

// encodeAdvisory returns an advisory's body, in JSON unless the subscription asked for XML.
func encodeAdvisory(m *message.Message, asXML bool) ([]byte, error) {
	root := advisoryCommand(core.AdvisoryOf(m))
	if asXML {
		body, err := xml.MarshalIndent(root, "", "  ")
		return bytes.ReplaceAll(body, []byte("<null></null>"), []byte("<null/>")), err
	}
	return append(root.appendJSON([]byte{'{'}), '}'), nil
}
