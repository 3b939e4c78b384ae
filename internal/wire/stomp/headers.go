package stomp

import "github.com/petrel/petrel/internal/wellknown"

// The headers that the specification defines.
const (
	HeaderAcceptVersion = "accept-version"
	HeaderAck           = "ack"
	HeaderContentLength = "content-length"
	HeaderContentType   = "content-type"
	HeaderDestination   = "destination"
	HeaderHeartBeat     = "heart-beat"
	HeaderHost          = "host"
	HeaderID            = "id"
	HeaderLogin         = "login"
	HeaderMessage       = "message"
	HeaderMessageID     = "message-id"
	HeaderPasscode      = "passcode"
	HeaderReceipt       = "receipt"
	HeaderReceiptID     = "receipt-id"
	HeaderServer        = "server"
	HeaderSession       = "session"
	HeaderSubscription  = "subscription"
	HeaderTransaction   = "transaction"
	HeaderVersion       = "version"
)

// The headers that ActiveMQ adds.
const (
	HeaderBodyType            = "amq-msg-type"
	HeaderBrowser             = "browser"
	HeaderClientID            = "client-id"
	HeaderConsumerPriority    = "activemq.priority"
	HeaderCorrelationID       = "correlation-id"
	HeaderExclusive           = "activemq.exclusive"
	HeaderExpires             = "expires"
	HeaderGroupID             = wellknown.GroupID
	HeaderGroupSeq            = wellknown.GroupSequence
	HeaderNoLocal             = "activemq.noLocal"
	HeaderOriginalDestination = "original-destination"
	HeaderPendingLimit        = "activemq.maximumPendingMessageLimit"
	HeaderPersistent          = "persistent"
	HeaderPrefetch            = "activemq.prefetchSize"
	HeaderPriority            = "priority"
	HeaderRedelivered         = "redelivered"
	HeaderReplyTo             = "reply-to"
	HeaderRequestID           = "request-id"
	HeaderResponseID          = "response-id"
	HeaderRetroactive         = "activemq.retroactive"
	HeaderSelector            = "selector"
	HeaderSubscriptionName    = "activemq.subscriptionName"
	HeaderTimestamp           = "timestamp"
	HeaderTransformation      = "transformation"
	HeaderTransformationError = "transformation-error"
	HeaderType                = "type"
	HeaderUserID              = wellknown.UserID
)

// The values of a SUBSCRIBE frame's ack header.
const (
	AckAuto       = "auto"
	AckClient     = "client"
	AckIndividual = "client-individual"
)

// The prefixes that give a destination's kind.
const (
	QueuePrefix           = "/queue/"
	TopicPrefix           = "/topic/"
	TempQueuePrefix       = "/temp-queue/"
	TempTopicPrefix       = "/temp-topic/"
	RemoteTempQueuePrefix = "/remote-temp-queue/"
	RemoteTempTopicPrefix = "/remote-temp-topic/"
)

// The headers that Petrel adds. Other brokers ignore them or carry them as properties.
const (
	// HeaderSoftRefusals, on CONNECT, asks that the connection outlive the ERROR for a
	// frame that was well formed but refused. Only Petrel's first release needs to be asked.
	HeaderSoftRefusals = "petrel.soft-refusals"
	// HeaderConnectionID, on CONNECT, names the connection across reconnects. The
	// client then names its messages too, and one that it sends twice is dropped.
	HeaderConnectionID = "petrel.connection-id"
	// HeaderMediaType is the property that holds content-type on every protocol.
	HeaderMediaType = wellknown.ContentType
	// HeaderRefusal holds a Refusal, on ERROR.
	HeaderRefusal = "petrel.refusal"
	// HeaderDeleteTemporary, on UNSUBSCRIBE, names a temporary destination to delete.
	HeaderDeleteTemporary = "petrel.delete"
	// HeaderPing, on BEGIN, makes it a frame that does nothing but get its receipt.
	HeaderPing = "petrel.ping"
	// HeaderDeliveryCount is on a MESSAGE that was delivered before.
	HeaderDeliveryCount = wellknown.DeliveryCount
	// HeaderCause, on NACK, is recorded in the dead letter.
	HeaderCause = wellknown.DeadLetterCause
)

// The headers of package extension.
const (
	// HeaderExtensions, on CONNECT and CONNECTED, offers them and holds their version.
	HeaderExtensions = "petrel.extensions"
	// HeaderRetry, on NACK, makes it a retry and holds the mode.
	HeaderRetry = "petrel.retry"
	// HeaderFailures and HeaderWait (in ms) are on a retry, and on a MESSAGE that has had one.
	HeaderFailures = "petrel.failures"
	HeaderWait     = "petrel.wait"
	// HeaderReplay, on NACK, returns a dead letter to where it failed.
	HeaderReplay = "petrel.replay"
	// HeaderDeadLetterQueue, on NACK, is the name of the queue to move the message to.
	HeaderDeadLetterQueue = "petrel.dead-letter-queue"
	// HeaderWindowBytes, on SUBSCRIBE, bounds the size of the unacknowledged messages.
	HeaderWindowBytes = "petrel.window-bytes"
	// HeaderResize, on SUBSCRIBE, is the id of a subscription to give a new window.
	HeaderResize = "petrel.resize"
	// HeaderLastSeen, on UNSUBSCRIBE, is the ack header of the last message that
	// the program saw, or empty for none. Later ones keep their delivery count.
	HeaderLastSeen = "petrel.last-seen"
)

// Refusal is the sort of reason for which Petrel refused a frame.
type Refusal string

// The refusals.
const (
	RefusedLogin       Refusal = "login"
	RefusedForbidden   Refusal = "forbidden"
	RefusedClientID    Refusal = "client-id"
	RefusedDestination Refusal = "destination"
	RefusedSelector    Refusal = "selector"
	RefusedFull        Refusal = "full"
	RefusedTooLarge    Refusal = "too-large"
	RefusedRolledBack  Refusal = "rolled-back"
	RefusedOther       Refusal = "other"
)

// IsReserved reports whether a header of SEND or MESSAGE has a meaning of its
// own, so that it cannot also be a message property.
func IsReserved(name string) bool {
	switch name {
	case HeaderAck, HeaderBodyType, HeaderContentLength, HeaderCorrelationID, HeaderDeliveryCount,
		HeaderDestination, HeaderExpires, HeaderGroupID, HeaderGroupSeq, HeaderMessageID,
		HeaderOriginalDestination, HeaderPersistent, HeaderPriority, HeaderReceipt, HeaderRedelivered,
		HeaderReplyTo, HeaderSubscription, HeaderTimestamp, HeaderTransaction, HeaderType, HeaderUserID,
		HeaderFailures, HeaderWait:
		return true
	}
	return false
}
