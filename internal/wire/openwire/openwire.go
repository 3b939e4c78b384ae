// Package openwire turns OpenWire commands into frames and back, for clients
// and brokers, in versions 1 to 12, tight or loose, with or without the marshal
// cache. It knows nothing of sockets.
//
// Each side starts by sending [Format.AppendOffer] and calling
// [Reader.Negotiate], and gives the agreed format to [NewEncoder].
//
// Ids and destinations are comparable values, and the zero value of any field
// stands for Java's null. The exception is an empty non-nil slice, which is
// sent as empty.
package openwire

import (
	"errors"
	"strconv"
)

var (
	// ErrMalformed reports a frame that cannot be decoded. The stream is lost.
	ErrMalformed = errors.New("malformed OpenWire frame")
	// ErrFrameTooLarge reports a frame over the size limit.
	ErrFrameTooLarge = errors.New("frame is larger than wireFormat.maxFrameSize")
	// ErrNotOpenWire reports a peer whose first bytes are of another protocol.
	ErrNotOpenWire = errors.New("the peer does not speak OpenWire")
	// ErrUnencodable reports a command that has no encoding, such as one with
	// a header of more than [MaxStringSize] bytes.
	ErrUnencodable = errors.New("command cannot be encoded")
)

// A DataStructure is anything with a type code: a pointer to a command, or an
// id or destination by value.
type DataStructure interface {
	Code() Code
}

// A Command is the content of a frame.
type Command interface {
	composite
	Head() *Header
}

// A composite lists its fields once, for both encoding and decoding.
type composite interface {
	DataStructure
	fields(c *codec)
}

// Header is the part that all commands share.
type Header struct {
	CommandID        int32
	ResponseRequired bool
}

// Head returns the header, to read or to set.
func (h *Header) Head() *Header { return h }

func (h *Header) fields(c *codec) {
	c.int32(&h.CommandID)
	c.bool(&h.ResponseRequired)
}

// Code identifies a type on the wire.
type Code uint8

// The type codes.
const (
	CodeWireFormatInfo              Code = 1
	CodeBrokerInfo                  Code = 2
	CodeConnectionInfo              Code = 3
	CodeSessionInfo                 Code = 4
	CodeConsumerInfo                Code = 5
	CodeProducerInfo                Code = 6
	CodeTransactionInfo             Code = 7
	CodeDestinationInfo             Code = 8
	CodeRemoveSubscriptionInfo      Code = 9
	CodeKeepAliveInfo               Code = 10
	CodeShutdownInfo                Code = 11
	CodeRemoveInfo                  Code = 12
	CodeControlCommand              Code = 14
	CodeFlushCommand                Code = 15
	CodeConnectionError             Code = 16
	CodeConsumerControl             Code = 17
	CodeConnectionControl           Code = 18
	CodeProducerAck                 Code = 19
	CodeMessagePull                 Code = 20
	CodeMessageDispatch             Code = 21
	CodeMessageAck                  Code = 22
	CodePlainMessage                Code = 23
	CodeBytesMessage                Code = 24
	CodeMapMessage                  Code = 25
	CodeObjectMessage               Code = 26
	CodeStreamMessage               Code = 27
	CodeTextMessage                 Code = 28
	CodeBlobMessage                 Code = 29
	CodeResponse                    Code = 30
	CodeExceptionResponse           Code = 31
	CodeDataResponse                Code = 32
	CodeDataArrayResponse           Code = 33
	CodeIntegerResponse             Code = 34
	CodeSubscriptionInfo            Code = 55
	CodeMessageDispatchNotification Code = 90
	CodeNetworkBridgeFilter         Code = 91
	CodeBrokerSubscriptionInfo      Code = 92
	CodeQueue                       Code = 100
	CodeTopic                       Code = 101
	CodeTempQueue                   Code = 102
	CodeTempTopic                   Code = 103
	CodeMessageID                   Code = 110
	CodeLocalTransactionID          Code = 111
	CodeXATransactionID             Code = 112
	CodeConnectionID                Code = 120
	CodeSessionID                   Code = 121
	CodeConsumerID                  Code = 122
	CodeProducerID                  Code = 123
	CodeBrokerID                    Code = 124
)

func (c Code) String() string { return "type " + strconv.Itoa(int(c)) }

func (c Code) isMessage() bool { return c >= CodePlainMessage && c <= CodeBlobMessage }

// mayBePremarshalled reports whether a nested value of this type has a flag,
// in tight encoding, for being a whole frame.
func (c Code) mayBePremarshalled() bool { return c == CodeWireFormatInfo || c.isMessage() }

// newComposite returns an empty value of a type, or nil for an id, a
// destination or an unknown code.
func newComposite(code Code) composite {
	if code.isMessage() {
		return &Message{Kind: code}
	}
	switch code {
	case CodeWireFormatInfo:
		return new(WireFormatInfo)
	case CodeBrokerInfo:
		return new(BrokerInfo)
	case CodeConnectionInfo:
		return new(ConnectionInfo)
	case CodeSessionInfo:
		return new(SessionInfo)
	case CodeConsumerInfo:
		return new(ConsumerInfo)
	case CodeProducerInfo:
		return new(ProducerInfo)
	case CodeTransactionInfo:
		return new(TransactionInfo)
	case CodeDestinationInfo:
		return new(DestinationInfo)
	case CodeRemoveSubscriptionInfo:
		return new(RemoveSubscriptionInfo)
	case CodeKeepAliveInfo:
		return new(KeepAliveInfo)
	case CodeShutdownInfo:
		return new(ShutdownInfo)
	case CodeRemoveInfo:
		return new(RemoveInfo)
	case CodeControlCommand:
		return new(ControlCommand)
	case CodeFlushCommand:
		return new(FlushCommand)
	case CodeConnectionError:
		return new(ConnectionError)
	case CodeConsumerControl:
		return new(ConsumerControl)
	case CodeConnectionControl:
		return new(ConnectionControl)
	case CodeProducerAck:
		return new(ProducerAck)
	case CodeMessagePull:
		return new(MessagePull)
	case CodeMessageDispatch:
		return new(MessageDispatch)
	case CodeMessageAck:
		return new(MessageAck)
	case CodeResponse:
		return new(Response)
	case CodeExceptionResponse:
		return new(ExceptionResponse)
	case CodeDataResponse:
		return new(DataResponse)
	case CodeDataArrayResponse:
		return new(DataArrayResponse)
	case CodeIntegerResponse:
		return new(IntegerResponse)
	case CodeSubscriptionInfo:
		return new(SubscriptionInfo)
	case CodeMessageDispatchNotification:
		return new(MessageDispatchNotification)
	case CodeNetworkBridgeFilter:
		return new(NetworkBridgeFilter)
	case CodeBrokerSubscriptionInfo:
		return new(BrokerSubscriptionInfo)
	}
	return nil
}
