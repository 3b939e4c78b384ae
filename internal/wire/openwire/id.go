package openwire

import (
	"strconv"
	"strings"
)

// Destination is a queue or a topic. Commas in the name make a composite.
type Destination struct {
	Kind Code // CodeQueue, CodeTopic, CodeTempQueue or CodeTempTopic
	Name string
}

// Code implements [DataStructure].
func (d Destination) Code() Code { return d.Kind }

// String gives the qualified name, such as queue://orders.
func (d Destination) String() string {
	switch d.Kind {
	case CodeQueue:
		return "queue://" + d.Name
	case CodeTopic:
		return "topic://" + d.Name
	case CodeTempQueue:
		return "temp-queue://" + d.Name
	case CodeTempTopic:
		return "temp-topic://" + d.Name
	}
	return d.Name
}

// ConnectionID names a connection. The client makes it up.
type ConnectionID string

// Code implements [DataStructure].
func (ConnectionID) Code() Code { return CodeConnectionID }

// BrokerID names a broker.
type BrokerID string

// Code implements [DataStructure].
func (BrokerID) Code() Code { return CodeBrokerID }

// SessionID names a session.
type SessionID struct {
	ConnectionID ConnectionID
	Value        int64
}

// Code implements [DataStructure].
func (SessionID) Code() Code { return CodeSessionID }

func (id SessionID) String() string { return joinID(id.ConnectionID, id.Value) }

// ProducerID names a producer.
type ProducerID struct {
	ConnectionID ConnectionID
	SessionID    int64
	Value        int64
}

// Code implements [DataStructure].
func (ProducerID) Code() Code { return CodeProducerID }

func (id ProducerID) String() string { return joinID(id.ConnectionID, id.SessionID, id.Value) }

// ConsumerID names a consumer.
type ConsumerID struct {
	ConnectionID ConnectionID
	SessionID    int64
	Value        int64
}

// Code implements [DataStructure].
func (ConsumerID) Code() Code { return CodeConsumerID }

func (id ConsumerID) String() string { return joinID(id.ConnectionID, id.SessionID, id.Value) }

// MessageID names a message. Its producer and producer sequence alone decide
// whether two ids are the same.
type MessageID struct {
	TextView           string // the id that another protocol gave the message
	ProducerID         ProducerID
	ProducerSequenceID int64
	BrokerSequenceID   int64
}

// Code implements [DataStructure].
func (MessageID) Code() Code { return CodeMessageID }

// String gives the JMSMessageID.
func (id MessageID) String() string {
	switch {
	case id.TextView == "":
		p := id.ProducerID
		return joinID(p.ConnectionID, p.SessionID, p.Value, id.ProducerSequenceID)
	case strings.HasPrefix(id.TextView, "ID:"):
		return id.TextView
	}
	return "ID:" + id.TextView
}

// ParseMessageID reads "connection:session:producer:sequence". The result shares text's memory.
func ParseMessageID(text string) (id MessageID, ok bool) {
	for _, field := range [...]*int64{&id.ProducerSequenceID, &id.ProducerID.Value, &id.ProducerID.SessionID} {
		colon := strings.LastIndexByte(text, ':')
		n, err := strconv.ParseInt(text[colon+1:], 10, 64)
		if colon < 1 || err != nil {
			return MessageID{}, false
		}
		*field, text = n, text[:colon]
	}
	id.ProducerID.ConnectionID = ConnectionID(text)
	return id, true
}

// TransactionID names a local or an XA transaction.
type TransactionID struct {
	Kind Code // CodeLocalTransactionID or CodeXATransactionID

	// The parts of a local id.
	ConnectionID ConnectionID
	Value        int64

	// The parts of an XA id. The strings hold arbitrary bytes.
	FormatID            int32
	GlobalTransactionID string
	BranchQualifier     string
}

// LocalTransaction returns the id of a connection's nth transaction.
func LocalTransaction(connection ConnectionID, n int64) TransactionID {
	return TransactionID{Kind: CodeLocalTransactionID, ConnectionID: connection, Value: n}
}

// Code implements [DataStructure].
func (id TransactionID) Code() Code { return id.Kind }

func joinID(connection ConnectionID, numbers ...int64) string {
	text := append(make([]byte, 0, 96), connection...)
	for _, n := range numbers {
		text = strconv.AppendInt(append(text, ':'), n, 10)
	}
	return string(text)
}

// maxXIDPart bounds each part of an XA id, which the XA standard limits to 64 bytes.
const maxXIDPart = 1024

func (d *Destination) fields(c *codec)   { c.name(&d.Name) }
func (id *ConnectionID) fields(c *codec) { c.name((*string)(id)) }
func (id *BrokerID) fields(c *codec)     { c.name((*string)(id)) }

func (id *SessionID) fields(c *codec) {
	id.ConnectionID.fields(c)
	c.long(&id.Value)
}

func (id *ProducerID) fields(c *codec) {
	id.ConnectionID.fields(c)
	c.long(&id.Value)
	c.long(&id.SessionID)
}

func (id *ConsumerID) fields(c *codec) {
	id.ConnectionID.fields(c)
	c.long(&id.SessionID)
	c.long(&id.Value)
}

func (id *MessageID) fields(c *codec) {
	if c.version >= 10 {
		c.string(&id.TextView)
	}
	c.cachedProducerID(&id.ProducerID)
	c.long(&id.ProducerSequenceID)
	c.long(&id.BrokerSequenceID)
}

func (id *TransactionID) fields(c *codec) {
	if id.Kind == CodeLocalTransactionID {
		c.long(&id.Value)
		c.cachedConnectionID(&id.ConnectionID)
		return
	}
	c.int32(&id.FormatID)
	c.xidPart(&id.GlobalTransactionID)
	c.xidPart(&id.BranchQualifier)
}

func (c *codec) xidPart(part *string) {
	if !c.decoding {
		b := append([]byte{}, *part...)
		c.bytes(&b)
		return
	}
	b := c.readBytes()
	if len(b) > maxXIDPart {
		c.failf("an XA id has a part of %d bytes", len(b))
		return
	}
	*part = string(b)
}
