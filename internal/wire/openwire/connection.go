package openwire

// BrokerInfo is the broker's greeting. From a client it marks a broker network link.
type BrokerInfo struct {
	Header
	BrokerID                   BrokerID
	BrokerURL                  string
	PeerBrokerInfos            []*BrokerInfo
	BrokerName                 string
	SlaveBroker                bool
	MasterBroker               bool
	FaultTolerantConfiguration bool
	DuplexConnection           bool
	NetworkConnection          bool
	ConnectionID               int64
	BrokerUploadURL            string
	NetworkProperties          string
}

// Code implements [DataStructure].
func (*BrokerInfo) Code() Code { return CodeBrokerInfo }

func (b *BrokerInfo) fields(c *codec) {
	b.Header.fields(c)
	c.cachedBrokerID(&b.BrokerID)
	c.string(&b.BrokerURL)
	array(c, &b.PeerBrokerInfos)
	c.string(&b.BrokerName)
	c.bool(&b.SlaveBroker)
	c.bool(&b.MasterBroker)
	c.bool(&b.FaultTolerantConfiguration)
	if c.version >= 2 {
		c.bool(&b.DuplexConnection)
		c.bool(&b.NetworkConnection)
		c.long(&b.ConnectionID)
	}
	if c.version >= 3 {
		c.string(&b.BrokerUploadURL)
		c.string(&b.NetworkProperties)
	}
}

// ConnectionInfo logs a connection in.
type ConnectionInfo struct {
	Header
	ConnectionID          ConnectionID
	ClientID              string
	Password              string
	UserName              string
	BrokerPath            []BrokerID
	BrokerMasterConnector bool
	Manageable            bool
	ClientMaster          bool
	FaultTolerant         bool
	FailoverReconnect     bool // the client is replaying its state after a break
	ClientIP              string
}

// Code implements [DataStructure].
func (*ConnectionInfo) Code() Code { return CodeConnectionInfo }

func (v *ConnectionInfo) fields(c *codec) {
	v.Header.fields(c)
	c.cachedConnectionID(&v.ConnectionID)
	c.string(&v.ClientID)
	c.string(&v.Password)
	c.string(&v.UserName)
	array(c, &v.BrokerPath)
	c.bool(&v.BrokerMasterConnector)
	c.bool(&v.Manageable)
	if c.version >= 2 {
		c.bool(&v.ClientMaster)
	}
	if c.version >= 6 {
		c.bool(&v.FaultTolerant)
		c.bool(&v.FailoverReconnect)
	}
	if c.version >= 8 {
		c.string(&v.ClientIP)
	}
}

// SessionInfo adds a session.
type SessionInfo struct {
	Header
	SessionID SessionID
}

// Code implements [DataStructure].
func (*SessionInfo) Code() Code { return CodeSessionInfo }

func (s *SessionInfo) fields(c *codec) {
	s.Header.fields(c)
	c.cachedSessionID(&s.SessionID)
}

// ConsumerInfo adds a consumer or a browser.
type ConsumerInfo struct {
	Header
	ConsumerID                 ConsumerID
	Browser                    bool
	Destination                Destination
	PrefetchSize               int32
	MaximumPendingMessageLimit int32
	DispatchAsync              bool
	Selector                   string
	ClientID                   string
	SubscriptionName           string
	NoLocal                    bool
	Exclusive                  bool
	Retroactive                bool
	Priority                   int8
	BrokerPath                 []BrokerID
	AdditionalPredicate        *NetworkBridgeFilter
	NetworkSubscription        bool
	OptimizedAcknowledge       bool
	NoRangeAcks                bool
	NetworkConsumerPath        []ConsumerID
	WindowBytes                int64 // in an extended format
}

// Code implements [DataStructure].
func (*ConsumerInfo) Code() Code { return CodeConsumerInfo }

func (v *ConsumerInfo) fields(c *codec) {
	v.Header.fields(c)
	c.cachedConsumerID(&v.ConsumerID)
	c.bool(&v.Browser)
	c.cachedDestination(&v.Destination)
	c.int32(&v.PrefetchSize)
	c.int32(&v.MaximumPendingMessageLimit)
	c.bool(&v.DispatchAsync)
	c.string(&v.Selector)
	if c.version >= 10 {
		c.string(&v.ClientID)
	}
	c.string(&v.SubscriptionName)
	c.bool(&v.NoLocal)
	c.bool(&v.Exclusive)
	c.bool(&v.Retroactive)
	c.int8(&v.Priority)
	array(c, &v.BrokerPath)
	pointer(c, &v.AdditionalPredicate)
	c.bool(&v.NetworkSubscription)
	c.bool(&v.OptimizedAcknowledge)
	c.bool(&v.NoRangeAcks)
	if c.version >= 4 {
		array(c, &v.NetworkConsumerPath)
	}
	if c.extended {
		c.long(&v.WindowBytes)
	}
}

// ProducerInfo adds a producer.
type ProducerInfo struct {
	Header
	ProducerID    ProducerID
	Destination   Destination
	BrokerPath    []BrokerID
	DispatchAsync bool
	WindowSize    int32
	Placement     *Placement // in an extended format
}

// Placement is that of a producer which moves messages from another broker, in local
// transactions. They are stored as they come, each in its queue unless a field says otherwise.
type Placement struct {
	// Subscription gets the messages, and is created if it is missing.
	Subscription *SubscriptionInfo
	// Due, in Unix ms, is when the jobs in their properties fire next.
	Due int64
}

// Code implements [DataStructure].
func (*ProducerInfo) Code() Code { return CodeProducerInfo }

func (p *ProducerInfo) fields(c *codec) {
	p.Header.fields(c)
	c.cachedProducerID(&p.ProducerID)
	c.cachedDestination(&p.Destination)
	array(c, &p.BrokerPath)
	if c.version >= 2 {
		c.bool(&p.DispatchAsync)
	}
	if c.version >= 3 {
		c.int32(&p.WindowSize)
	}
	if c.extended && c.flag(p.Placement != nil) {
		if c.decoding {
			p.Placement = new(Placement)
		}
		pointer(c, &p.Placement.Subscription)
		c.long(&p.Placement.Due)
	}
}

// TransactionOp is a step of a transaction.
type TransactionOp int8

// The steps of a transaction.
const (
	TxBegin TransactionOp = iota
	TxPrepare
	TxCommitOnePhase
	TxCommitTwoPhase
	TxRollback
	TxRecover
	TxForget
	TxEnd
)

// TransactionInfo takes a transaction one step on.
type TransactionInfo struct {
	Header
	ConnectionID  ConnectionID
	TransactionID TransactionID
	Type          TransactionOp
}

// Code implements [DataStructure].
func (*TransactionInfo) Code() Code { return CodeTransactionInfo }

func (t *TransactionInfo) fields(c *codec) {
	t.Header.fields(c)
	c.cachedConnectionID(&t.ConnectionID)
	c.cachedTransactionID(&t.TransactionID)
	c.int8((*int8)(&t.Type))
}

// DestinationOp says what happens to a destination.
type DestinationOp int8

// The operations on a destination.
const (
	DestinationAdd DestinationOp = iota
	DestinationRemove
)

// DestinationInfo adds or removes a destination.
type DestinationInfo struct {
	Header
	ConnectionID  ConnectionID
	Destination   Destination
	OperationType DestinationOp
	Timeout       int64 // ms
	BrokerPath    []BrokerID
}

// Code implements [DataStructure].
func (*DestinationInfo) Code() Code { return CodeDestinationInfo }

func (d *DestinationInfo) fields(c *codec) {
	d.Header.fields(c)
	c.cachedConnectionID(&d.ConnectionID)
	c.cachedDestination(&d.Destination)
	c.int8((*int8)(&d.OperationType))
	c.long(&d.Timeout)
	array(c, &d.BrokerPath)
}

// RemoveSubscriptionInfo deletes a durable subscription.
type RemoveSubscriptionInfo struct {
	Header
	ConnectionID     ConnectionID
	SubscriptionName string
	ClientID         string
}

// Code implements [DataStructure].
func (*RemoveSubscriptionInfo) Code() Code { return CodeRemoveSubscriptionInfo }

func (r *RemoveSubscriptionInfo) fields(c *codec) {
	r.Header.fields(c)
	c.cachedConnectionID(&r.ConnectionID)
	c.string(&r.SubscriptionName)
	c.string(&r.ClientID)
}

// Values of [RemoveInfo.LastDeliveredSequenceID] that name no message.
const (
	NothingDelivered = -1
	UnknownDelivered = -2
)

// RemoveInfo removes a connection, session, producer or consumer.
type RemoveInfo struct {
	Header
	ObjectID                DataStructure // a ConnectionID, SessionID, ProducerID or ConsumerID
	LastDeliveredSequenceID int64         // a broker sequence, NothingDelivered or UnknownDelivered
}

// Code implements [DataStructure].
func (*RemoveInfo) Code() Code { return CodeRemoveInfo }

func (r *RemoveInfo) fields(c *codec) {
	r.Header.fields(c)
	c.cachedID(&r.ObjectID)
	if c.version >= 5 {
		c.long(&r.LastDeliveredSequenceID)
	}
}

// KeepAliveInfo shows that a quiet peer is alive.
type KeepAliveInfo struct {
	Header
}

// Code implements [DataStructure].
func (*KeepAliveInfo) Code() Code { return CodeKeepAliveInfo }

// ShutdownInfo announces that the socket is about to close.
type ShutdownInfo struct {
	Header
}

// Code implements [DataStructure].
func (*ShutdownInfo) Code() Code { return CodeShutdownInfo }

// CheckUnlinked, before another broker's name, is a [ControlCommand] that Petrel refuses if it may have a link to that broker.
const CheckUnlinked = "petrel-check-unlinked "

// ControlCommand is a free-form order that ActiveMQ ignores.
type ControlCommand struct {
	Header
	Command string
}

// Code implements [DataStructure].
func (*ControlCommand) Code() Code { return CodeControlCommand }

func (v *ControlCommand) fields(c *codec) {
	v.Header.fields(c)
	c.string(&v.Command)
}

// FlushCommand has no effect beyond its response.
type FlushCommand struct {
	Header
}

// Code implements [DataStructure].
func (*FlushCommand) Code() Code { return CodeFlushCommand }

// ConnectionError reports the failure of a command that asked for no response.
type ConnectionError struct {
	Header
	Exception    *Throwable
	ConnectionID ConnectionID
}

// Code implements [DataStructure].
func (*ConnectionError) Code() Code { return CodeConnectionError }

func (v *ConnectionError) fields(c *codec) {
	v.Header.fields(c)
	c.throwable(&v.Exception)
	c.connectionID(&v.ConnectionID)
}

// ConsumerControl changes a consumer's prefetch, or closes it.
type ConsumerControl struct {
	Header
	Destination Destination
	Close       bool
	ConsumerID  ConsumerID
	Prefetch    int32
	Flush       bool
	Start       bool
	Stop        bool
	// In an extended format, SetsWindow changes WindowBytes and nothing else.
	SetsWindow  bool
	WindowBytes int64
}

// Code implements [DataStructure].
func (*ConsumerControl) Code() Code { return CodeConsumerControl }

func (v *ConsumerControl) fields(c *codec) {
	v.Header.fields(c)
	if c.version >= 6 {
		c.destination(&v.Destination)
	}
	c.bool(&v.Close)
	c.consumerID(&v.ConsumerID)
	c.int32(&v.Prefetch)
	if c.version >= 2 {
		c.bool(&v.Flush)
		c.bool(&v.Start)
		c.bool(&v.Stop)
	}
	if c.extended {
		c.bool(&v.SetsWindow)
		c.long(&v.WindowBytes)
	}
}

// ConnectionControl tells a failover client of other brokers.
type ConnectionControl struct {
	Header
	Close               bool
	Exit                bool
	FaultTolerant       bool
	Resume              bool
	Suspend             bool
	ConnectedBrokers    string
	ReconnectTo         string
	RebalanceConnection bool
	Token               []byte
}

// Code implements [DataStructure].
func (*ConnectionControl) Code() Code { return CodeConnectionControl }

func (v *ConnectionControl) fields(c *codec) {
	v.Header.fields(c)
	c.bool(&v.Close)
	c.bool(&v.Exit)
	c.bool(&v.FaultTolerant)
	c.bool(&v.Resume)
	c.bool(&v.Suspend)
	if c.version >= 6 {
		c.string(&v.ConnectedBrokers)
		c.string(&v.ReconnectTo)
		c.bool(&v.RebalanceConnection)
	}
	if c.version >= 8 {
		c.bytes(&v.Token)
	}
}
