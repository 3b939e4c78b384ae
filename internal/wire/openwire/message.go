package openwire

import "github.com/petrel/petrel/internal/wire/extension"

// Message is a message of any of the seven kinds.
type Message struct {
	Header
	Kind                  Code // from CodePlainMessage to CodeBlobMessage
	ProducerID            ProducerID
	Destination           Destination
	TransactionID         TransactionID
	OriginalDestination   Destination
	MessageID             MessageID
	OriginalTransactionID TransactionID
	GroupID               string
	GroupSequence         int32
	CorrelationID         string
	Persistent            bool
	Expiration            int64 // Unix ms, as all its times; 0 is never
	Priority              int8
	ReplyTo               Destination
	Timestamp             int64
	Type                  string
	Content               []byte        // in the form of package primitive
	Properties            []byte        // a primitive map
	DataStructure         DataStructure // what an advisory reports
	TargetConsumerID      ConsumerID
	Compressed            bool
	RedeliveryCounter     int32
	BrokerPath            []BrokerID
	Arrival               int64
	UserID                string
	ReceivedByDFBridge    bool
	Droppable             bool
	Cluster               []BrokerID
	BrokerInTime          int64
	BrokerOutTime         int64
	GroupFirstForConsumer bool
	RemoteBlobURL         string
	MimeType              string
	DeletedByBroker       bool
}

// Code implements [DataStructure].
func (m *Message) Code() Code { return m.Kind }

func (m *Message) fields(c *codec) {
	if !c.steady(m) {
		m.eachField(c)
	}
}

func (m *Message) eachField(c *codec) {
	m.Header.fields(c)
	c.cachedProducerID(&m.ProducerID)
	c.cachedDestination(&m.Destination)
	c.cachedTransactionID(&m.TransactionID)
	c.cachedDestination(&m.OriginalDestination)
	c.messageID(&m.MessageID)
	c.cachedTransactionID(&m.OriginalTransactionID)
	c.name(&m.GroupID)
	c.int32(&m.GroupSequence)
	c.string(&m.CorrelationID)
	c.bool(&m.Persistent)
	c.long(&m.Expiration)
	c.int8(&m.Priority)
	c.destination(&m.ReplyTo)
	c.long(&m.Timestamp)
	c.name(&m.Type)
	c.body(&m.Content)
	c.body(&m.Properties)
	c.nested(&m.DataStructure)
	c.cachedConsumerID(&m.TargetConsumerID)
	c.bool(&m.Compressed)
	c.int32(&m.RedeliveryCounter)
	array(c, &m.BrokerPath)
	c.long(&m.Arrival)
	c.name(&m.UserID)
	c.bool(&m.ReceivedByDFBridge)
	if c.version >= 2 {
		c.bool(&m.Droppable)
	}
	if c.version >= 3 {
		array(c, &m.Cluster)
		c.long(&m.BrokerInTime)
		c.long(&m.BrokerOutTime)
	}
	if c.version >= 10 {
		c.bool(&m.GroupFirstForConsumer)
	}
	if m.Kind == CodeBlobMessage {
		c.string(&m.RemoteBlobURL)
		c.string(&m.MimeType)
		c.bool(&m.DeletedByBroker)
	}
}

// WindowSize is what the message costs in a producer's window.
func (m *Message) WindowSize() int { return 1024 + len(m.Content) + len(m.Properties) }

// MessageDispatch delivers a message to a consumer.
type MessageDispatch struct {
	Header
	ConsumerID        ConsumerID
	Destination       Destination
	Message           *Message // nil ends a browse or a pull
	RedeliveryCounter int32
	// In an extended format, Failures and Wait (in ms) are what is stored of the last retry.
	Failures int32
	Wait     int64
}

// Code implements [DataStructure].
func (*MessageDispatch) Code() Code { return CodeMessageDispatch }

func (m *MessageDispatch) fields(c *codec) {
	m.Header.fields(c)
	c.cachedConsumerID(&m.ConsumerID)
	c.cachedDestination(&m.Destination)
	c.message(&m.Message)
	c.int32(&m.RedeliveryCounter)
	if c.extended && c.flag(m.Failures != 0 || m.Wait != 0) {
		c.int32(&m.Failures)
		c.long(&m.Wait)
	}
}

// AckType says what an acknowledgement means.
type AckType int8

// The kinds of acknowledgement.
const (
	AckDelivered   AckType = iota // handed over but not consumed: widens the window
	AckPoison                     // to be dead-lettered
	AckStandard                   // the range is consumed
	AckRedelivered                // about to be retried by the client
	AckIndividual                 // the last message alone is consumed
	AckUnmatched                  // internal to broker networks
	AckExpired                    // expired in the client's buffer
)

// The kinds that an extended format adds. Each is for the last message alone.
const (
	AckRetry  AckType = 64 + iota // failed, and to be tried again
	AckReplay                     // a dead letter, to go back where it failed
)

// MessageAck acknowledges a range of messages, in dispatch order.
type MessageAck struct {
	Header
	Destination    Destination
	TransactionID  TransactionID
	ConsumerID     ConsumerID
	AckType        AckType
	FirstMessageID MessageID // zero means from the oldest
	LastMessageID  MessageID
	MessageCount   int32
	PoisonCause    *Throwable
	// In an extended format, DeadLetterQueue goes with AckPoison and Retry with AckRetry.
	DeadLetterQueue string
	Retry           extension.Retry
}

// Code implements [DataStructure].
func (*MessageAck) Code() Code { return CodeMessageAck }

func (m *MessageAck) fields(c *codec) {
	m.Header.fields(c)
	c.cachedDestination(&m.Destination)
	c.cachedTransactionID(&m.TransactionID)
	c.cachedConsumerID(&m.ConsumerID)
	c.int8((*int8)(&m.AckType))
	c.messageID(&m.FirstMessageID)
	c.messageID(&m.LastMessageID)
	c.int32(&m.MessageCount)
	if c.version >= 7 {
		c.throwable(&m.PoisonCause)
	}
	switch {
	case !c.extended:
	case m.AckType == AckPoison:
		c.name(&m.DeadLetterQueue)
	case m.AckType == AckRetry:
		c.name(&m.Retry.Mode)
		c.int32(&m.Retry.Failures)
		c.long(&m.Retry.Delay)
	}
}

// MessagePull asks for one message for a consumer with no prefetch.
type MessagePull struct {
	Header
	ConsumerID    ConsumerID
	Destination   Destination
	Timeout       int64 // ms; 0 waits for ever and -1 not at all
	CorrelationID string
	MessageID     MessageID
}

// Code implements [DataStructure].
func (*MessagePull) Code() Code { return CodeMessagePull }

func (m *MessagePull) fields(c *codec) {
	m.Header.fields(c)
	c.cachedConsumerID(&m.ConsumerID)
	c.cachedDestination(&m.Destination)
	c.long(&m.Timeout)
	if c.version >= 3 {
		c.string(&m.CorrelationID)
		c.messageID(&m.MessageID)
	}
}

// ProducerAck gives bytes back to a producer's window.
type ProducerAck struct {
	Header
	ProducerID ProducerID
	Size       int32
}

// Code implements [DataStructure].
func (*ProducerAck) Code() Code { return CodeProducerAck }

func (p *ProducerAck) fields(c *codec) {
	p.Header.fields(c)
	c.producerID(&p.ProducerID)
	c.int32(&p.Size)
}
