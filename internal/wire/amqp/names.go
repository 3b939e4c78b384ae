package amqp

import "encoding/binary"

// Message annotations that JMS clients and brokers agree on.
const (
	// AnnotationBodyType holds a BodyType.
	AnnotationBodyType = "x-opt-jms-msg-type"
	// AnnotationDestinationType and AnnotationReplyToType hold a NodeType.
	AnnotationDestinationType = "x-opt-jms-dest"
	AnnotationReplyToType     = "x-opt-jms-reply-to"

	AnnotationDeliveryTime   = "x-opt-delivery-time"
	AnnotationDeliveryDelay  = "x-opt-delivery-delay"
	AnnotationDeliveryPeriod = "x-opt-delivery-period"
	AnnotationDeliveryRepeat = "x-opt-delivery-repeat"
	AnnotationDeliveryCron   = "x-opt-delivery-cron"

	// AnnotationOriginalAddress is where a dead letter was first sent.
	AnnotationOriginalAddress = "x-opt-ORIG-ADDRESS"
)

// BodyType is the JMS message type that a body stands for.
type BodyType int8

// The JMS message types.
const (
	BodyNone BodyType = iota
	BodyObject
	BodyMap
	BodyBytes
	BodyStream
	BodyText
)

// JavaObject is the content type of a serialized Java object.
const JavaObject = "application/x-java-serialized-object"

// NodeType is the kind of JMS destination that an address stands for.
type NodeType int8

// The kinds of JMS destination.
const (
	NodeQueue NodeType = iota
	NodeTopic
	NodeTempQueue
	NodeTempTopic
)

// Capability is how a source or target states the type.
func (t NodeType) Capability() Symbol {
	return [...]Symbol{"queue", "topic", "temporary-queue", "temporary-topic"}[t]
}

// Prefix is how an address states the type to ActiveMQ and Petrel.
func (t NodeType) Prefix() string {
	return [...]string{"queue://", "topic://", "temp-queue://", "temp-topic://"}[t]
}

// Apache's filters, each with a symbolic and a numeric descriptor.
const (
	SelectorFilter            = "apache.org:selector-filter:string"
	SelectorFilterCode uint64 = 0x0000468c00000004
	NoLocalFilter             = "apache.org:no-local-filter:list"
	NoLocalFilterCode  uint64 = 0x0000468c00000003
)

// SoleConnection, as a connection's desired capability or true property, asks
// that no other connection use its container id.
const SoleConnection = "sole-connection-for-container"

// ConnectionID is a connection property for Petrel. It names a client across
// its reconnects, and says that its message ids have OpenWire's form, so that
// one sent again is dropped.
const ConnectionID = "petrel:connection-id"

// Expired, as the condition of a rejection, tells Petrel that the message
// outlived its time at the receiver.
const Expired Symbol = "petrel:expired"

// DeliveryTag is Petrel's tag for a delivery. It starts with the broker's number
// for the stored message, by which a client knows it again after a reconnect.
func DeliveryTag(sequence uint64, deliveryID uint32) (tag [12]byte) {
	binary.BigEndian.PutUint64(tag[:], sequence)
	binary.BigEndian.PutUint32(tag[8:], deliveryID)
	return tag
}

// TagSequence returns the number in a DeliveryTag.
func TagSequence(tag []byte) uint64 { return bigEndian(tag[:min(len(tag), 8)]) }

// TagDeliveryID returns the delivery id in a DeliveryTag.
func TagDeliveryID(tag []byte) uint32 { return uint32(bigEndian(tag[max(len(tag)-4, 0):])) }

// Product is what Petrel's broker and client call themselves when they connect.
const Product = "Petrel"

// Link properties that Petrel reads.
const (
	// LinkPriority is a consumer's priority. Artemis reads it too.
	LinkPriority    = "priority"
	LinkExclusive   = "petrel:exclusive"
	LinkRetroactive = "petrel:retroactive"
	// LinkPendingLimit caps the backlog of a slow topic subscriber.
	LinkPendingLimit = "petrel:pending-limit"
	// LinkNodeName is the name wanted for a dynamic node.
	LinkNodeName = "petrel:node-name"
)

// Message annotations that only Petrel's broker may set.
const (
	// AnnotationAddress is where a message is, if that is not the link's source.
	AnnotationAddress = "x-opt-petrel-address"
	// AnnotationUser is the sender, as the broker authenticated it.
	AnnotationUser         = "x-opt-petrel-user"
	AnnotationFirstInGroup = "x-opt-petrel-first-in-group"
)

// The names of package extension.
const (
	// Extensions, as a property of both open frames, offers them and holds their version.
	Extensions = "petrel:extensions"
	// LinkWindowBytes, as a property of an attach or a flow, bounds the size of the unsettled messages.
	LinkWindowBytes = "petrel:window-bytes"
	// InfoDeadLetterQueue, in a rejection's error, is the name of the queue to move the message to.
	InfoDeadLetterQueue = "petrel:dead-letter-queue"

	// AnnotationRetry makes a modified outcome a retry, and holds the mode.
	AnnotationRetry = "x-opt-petrel-retry"
	// AnnotationFailures and AnnotationWait (in ms) are on a retry, and on a message that has had one.
	AnnotationFailures = "x-opt-petrel-failures"
	AnnotationWait     = "x-opt-petrel-wait"
	// AnnotationReplay makes a modified outcome return a dead letter to where it failed.
	AnnotationReplay = "x-opt-petrel-replay"
	// AnnotationWithdrawn makes a modified outcome settle a delivery that a retry took back.
	AnnotationWithdrawn = "x-opt-petrel-withdrawn"
)
