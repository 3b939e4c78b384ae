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
	HeaderCorrelationID       = "correlation-id"
	HeaderExclusive           = "activemq.exclusive"
	HeaderExpires             = "expires"
	HeaderGroupID             = "JMSXGroupID"
	HeaderGroupSeq            = "JMSXGroupSeq"
	HeaderNoLocal             = "activemq.noLocal"
	HeaderOriginalDestination = "original-destination"
	HeaderPersistent          = "persistent"
	HeaderPrefetch            = "activemq.prefetchSize"
	HeaderPriority            = "priority"
	HeaderRedelivered         = "redelivered"
	HeaderReplyTo             = "reply-to"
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
