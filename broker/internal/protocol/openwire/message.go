package openwire

import (
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

var (
	addressKinds = [...]address.Kind{
		wire.CodeQueue: address.KindQueue, wire.CodeTopic: address.KindTopic,
		wire.CodeTempQueue: address.KindTempQueue, wire.CodeTempTopic: address.KindTempTopic,
	}
	destinationCodes = [...]wire.Code{
		address.KindQueue: wire.CodeQueue, address.KindTopic: wire.CodeTopic,
		address.KindTempQueue: wire.CodeTempQueue, address.KindTempTopic: wire.CodeTempTopic,
	}
	bodyKinds = [...]message.BodyKind{
		wire.CodePlainMessage: message.BodyNone, wire.CodeBytesMessage: message.BodyBytes, wire.CodeMapMessage: message.BodyMap,
		wire.CodeObjectMessage: message.BodyObject, wire.CodeStreamMessage: message.BodyStream, wire.CodeTextMessage: message.BodyText,
		wire.CodeBlobMessage: message.BodyNone,
	}
	messageCodes = [...]wire.Code{
		message.BodyNone: wire.CodePlainMessage, message.BodyBytes: wire.CodeBytesMessage, message.BodyMap: wire.CodeMapMessage,
		message.BodyObject: wire.CodeObjectMessage, message.BodyStream: wire.CodeStreamMessage, message.BodyText: wire.CodeTextMessage,
	}
)

func toAddress(d wire.Destination) address.Address {
	return address.Address{Kind: addressKinds[d.Kind], Name: d.Name}
}

func fromAddress(a address.Address) wire.Destination {
	if a.Name == "" { // Java cannot read a destination without a name
		return wire.Destination{}
	}
	return wire.Destination{Kind: destinationCodes[a.Kind], Name: a.Name}
}

func toProducerID(id wire.ProducerID) message.ProducerID {
	return message.ProducerID{Connection: string(id.ConnectionID), Session: id.SessionID, Value: id.Value}
}

func fromProducerID(id message.ProducerID) wire.ProducerID {
	return wire.ProducerID{ConnectionID: wire.ConnectionID(id.Connection), SessionID: id.Session, Value: id.Value}
}

func toMessageID(id *wire.MessageID) message.ID {
	return message.ID{Producer: toProducerID(id.ProducerID), Sequence: id.ProducerSequenceID, Text: id.TextView}
}

// toMessage converts the fields that every protocol has.
func toMessage(m *wire.Message) *message.Message {
	return &message.Message{
		ID:                  toMessageID(&m.MessageID),
		Destination:         toAddress(m.Destination),
		OriginalDestination: toAddress(m.OriginalDestination),
		ReplyTo:             toAddress(m.ReplyTo),
		CorrelationID:       m.CorrelationID,
		Type:                m.Type,
		UserID:              m.UserID,
		GroupID:             m.GroupID,
		GroupSequence:       m.GroupSequence,
		Timestamp:           m.Timestamp,
		Expiration:          m.Expiration,
		Properties:          m.Properties,
		Body:                m.Content,
		Redeliveries:        max(m.RedeliveryCounter, 0),
		Kind:                bodyKinds[m.Kind],
		Priority:            uint8(max(m.Priority, 0)),
		Persistent:          m.Persistent,
		Compressed:          m.Compressed,
	}
}

// fromMessage sets the fields that every protocol has, in a zero message.
func fromMessage(to *wire.Message, m *message.Message) {
	to.Kind = messageCodes[m.Kind]
	to.ProducerID = fromProducerID(m.ID.Producer)
	to.MessageID = wire.MessageID{TextView: m.ID.Text, ProducerID: to.ProducerID, ProducerSequenceID: m.ID.Sequence}
	to.Destination = fromAddress(m.Destination)
	to.OriginalDestination = fromAddress(m.OriginalDestination)
	to.ReplyTo = fromAddress(m.ReplyTo)
	to.CorrelationID, to.Type, to.UserID = m.CorrelationID, m.Type, m.UserID
	to.GroupID, to.GroupSequence = m.GroupID, m.GroupSequence
	to.Timestamp, to.Expiration, to.BrokerInTime = m.Timestamp, m.Expiration, m.Arrival
	to.Properties, to.Content = m.Properties, m.Body
	to.RedeliveryCounter, to.Priority = m.Redeliveries, int8(m.Priority)
	to.Persistent, to.Compressed = m.Persistent, m.Compressed
}
