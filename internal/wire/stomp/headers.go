package stomp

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
	HeaderGroupID             = "JMSXGroupID"
	HeaderGroupSeq            = "JMSXGroupSeq"
	HeaderNoLocal             = "activemq.noLocal"
	HeaderOriginalDestination = "original-destination"
	HeaderPendingLimit        = "activemq.maximumPendingMessageLimit"
	HeaderPersistent          = "persistent"
	HeaderPrefetch            = "activemq.prefetchSize"
	HeaderPriority            = "priority"
	HeaderRedelivered         = "redelivered"
	HeaderReplyTo             = "reply-to"
	HeaderRetroactive         = "activemq.retroactive"
	HeaderSelector            = "selector"
	HeaderSubscriptionName    = "activemq.subscriptionName"
	HeaderTimestamp           = "timestamp"
	HeaderTransformation      = "transformation"
	HeaderType                = "type"
	HeaderUserID              = "JMSXUserID"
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
	// HeaderSoftRefusals, on CONNECT, asks that the connection outlive the ERROR
	// for a frame that was well formed but refused.
	HeaderSoftRefusals = "petrel.soft-refusals"
	// HeaderConnectionID, on CONNECT, names the connection across reconnects. The
	// client then names its messages too, and one that it sends twice is dropped.
	HeaderConnectionID = "petrel.connection-id"
	// HeaderMediaType is the property that holds content-type on every protocol.
	HeaderMediaType = "contentType"
	// HeaderRefusal holds a Refusal, on ERROR.
	HeaderRefusal = "petrel.refusal"
	// HeaderDeleteTemporary, on UNSUBSCRIBE, names a temporary destination to delete.
	HeaderDeleteTemporary = "petrel.delete"
	// HeaderPing, on BEGIN, makes it a frame that does nothing but get its receipt.
	HeaderPing = "petrel.ping"
	// HeaderDeliveryCount is on a MESSAGE that was delivered before.
	HeaderDeliveryCount = "JMSXDeliveryCount"
	// HeaderCause, on NACK, is recorded in the dead letter.
	HeaderCause = "dlqDeliveryFailureCause"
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
		HeaderReplyTo, HeaderSubscription, HeaderTimestamp, HeaderTransaction, HeaderType, HeaderUserID:
		return true
	}
	return false
}
