package core

import (
	"time"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
)

// Token is an adapter's own mark on a request, which comes back in its Receipt.
// The zero Token asks for no receipt unless the request fails.
type Token struct {
	N   uint64
	Ref any
}

func (t Token) isZero() bool { return t.N == 0 && t.Ref == nil }

// EventKind says what an Event is, and so which of its fields count.
type EventKind uint8

// The kinds of event.
const (
	// Delivery gives Consumer the Message, which Seq identifies.
	Delivery EventKind = iota + 1
	// Receipt answers the request with Token; Err is nil if it succeeded.
	// Receipts come in the order of their requests, but for parked sends.
	Receipt
	// Drained says that Consumer's Pull or Drain found no more. Seq is the limit
	// given to Allow, all of which now counts as used.
	Drained
	// BrowseEnd follows a browser's last message.
	BrowseEnd
	// ConsumerClosed says that the Core has closed Consumer, because of Err.
	ConsumerClosed
	// Posted returns a Token given to Post.
	Posted
	// Closed says that the Core has ended the connection, because of Err. The
	// adapter may tell the client, and then closes the socket.
	Closed
)

// Event is something for a connection's writer to send.
type Event struct {
	Consumer *Consumer
	Message  *message.Message
	// Queue, if set, is the destination to show, and Message's own is then the original
	// one: the queues of a virtual topic share a message. See Conn.ShowsQueues.
	Queue *address.Address
	// Seq is unique among a consumer's deliveries and, for a stored message,
	// the same after a restart.
	Seq          uint64
	Token        Token
	Err          error
	Redeliveries int32
	// Failures is the count that the last Retry stored, and Wait what is left of its delay.
	Failures int32
	Wait     time.Duration
	Kind     EventKind
	// FirstInGroup marks the message that gives its group to this consumer.
	FirstInGroup bool
}
