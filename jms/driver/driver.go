// Package driver is what a protocol implements to serve package jms. It is an
// extension point and is not yet stable.
//
// A driver translates; it decides nothing. Package jms owns acknowledgement
// modes, buffering, redelivery delays and limits, expiry, the window of
// unconfirmed sends and all recovery. A [Conn] is one network connection: when
// that fails the driver calls [Events.Closed], and jms connects again.
//
// Package jms never asks for something outside an endpoint's [Capabilities].
// Every method may be called from several goroutines at once unless it says
// otherwise. Each one that takes a context returns when that ends or the
// connection does; the others never wait for the network. After the connection
// has ended they return an error that wraps [ErrConnectionLost].
package driver

import (
	"context"
	"log/slog"
	"net"
	"time"

	"github.com/petrel/petrel/internal/wellknown"
)

// Driver is one protocol. It takes its options from a target, without connecting.
type Driver func(target Target) (Endpoint, error)

// Target is one broker URL, with its transport already understood.
type Target struct {
	// Scheme is the whole scheme in lower case, such as "stomp+ssl".
	Scheme string
	Host   string
	// Dial opens a byte stream to the broker, whatever carries it.
	Dial func(ctx context.Context) (net.Conn, error)
	// Options may be read only until the Driver returns.
	Options Options
	Logger  *slog.Logger
}

// Options reads a URL's options. Each typed method stores the value and returns
// true if it is present and valid. Package jms reports bad values, and options
// that nobody asked for.
type Options interface {
	String(name string, target *string) bool
	Bool(name string, target *bool) bool
	Int(name string, target *int, least int) bool
	Int64(name string, target *int64, least int64) bool
	// Duration reads milliseconds or a Go duration; -1 gives a negative one.
	Duration(name string, target *time.Duration) bool
	OneOf(name string, target *string, choices ...string) bool
	// Ignore accepts options that have no effect, and logs why.
	Ignore(why string, names ...string)
	// Reject records that an option's value cannot be used.
	Reject(name, why string)
}

// Endpoint is one broker address.
type Endpoint interface {
	// Capabilities are the most that a broker at this address may have. A
	// connection that is a [Recognizer] says what the one it met really has.
	Capabilities() Capabilities
	// Connect dials and logs in. The context bounds only the call. If it fails,
	// events is not called.
	Connect(ctx context.Context, login Login, events Events) (Conn, error)
}

// Login identifies a connection.
type Login struct {
	// ConnectionID is unique everywhere and the same after a reconnect.
	ConnectionID string
	// ClientID is empty unless the program chose one.
	ClientID       string
	User, Password string
	// Reconnect is set on every connection but the first with this ConnectionID.
	Reconnect bool
}

// Events is how a connection reports to jms. No method blocks or runs a
// program's code, so the socket reader may call them; but hold no lock that a
// method of Conn, Producer or Consumer takes.
type Events interface {
	// Failed reports an error that belongs to no call and that the connection survives.
	Failed(err error)
	// Redirected passes on the broker's list of addresses, and whether it asks
	// the client to move to one of them now.
	Redirected(urls []string, move bool)
	// Closed says why the connection ended. Further calls, and one that follows
	// Conn.Close, are ignored.
	Closed(err error)
}

// Conn is one connection to a broker. What one goroutine asks of it, its
// producers and its consumers reaches the broker in that order.
type Conn interface {
	NewProducer(ctx context.Context, spec ProducerSpec) (Producer, error)
	// Subscribe returns once the broker has accepted the consumer. It may use
	// sink before then.
	Subscribe(ctx context.Context, spec ConsumerSpec, sink Sink) (Consumer, error)
	// Unsubscribe deletes a durable subscription that has no active consumer.
	Unsubscribe(ctx context.Context, name string) error

	// CreateTemporary makes a temporary destination that jms has named. If the
	// broker picks its own address, the driver maps the name to it wherever the
	// destination is used on this connection, reply-to included.
	CreateTemporary(ctx context.Context, d Destination) error
	// DeleteDestination deletes a temporary destination or, with
	// DestinationRemoval, any other.
	DeleteDestination(ctx context.Context, d Destination) error

	Begin(tx TxID) error
	// Commit returns the broker's answer. After Rollback or a failed Commit, the
	// deliveries acknowledged in tx are still this connection's to settle.
	Commit(ctx context.Context, tx TxID) error
	Rollback(ctx context.Context, tx TxID) error

	// Ping makes one round trip, after all that was asked before.
	Ping(ctx context.Context) error

	// Close says goodbye, so that all that was sent has been taken in, for as
	// long as ctx allows. It then always frees the socket and the goroutines.
	// It is called exactly once, also after Events.Closed.
	Close(ctx context.Context) error
}

// TxID numbers a connection's transactions from 1. Zero is no transaction.
type TxID int64

// ProducerSpec describes a producer.
type ProducerSpec struct {
	// Number is unique within the ConnectionID and the same after a reconnect.
	Number int64
	// Destination is zero for a producer that sends anywhere.
	Destination Destination
	// Window is how many bytes of sends with no Receipt may await the broker; 0 is no limit.
	Window int
}

// Producer sends messages.
type Producer interface {
	// Send queues s for writing, without waiting for the broker's answer. It
	// blocks only for room: in the write buffer, link credit or the window. An
	// error means that nothing was sent and that the Receipt will not be used.
	// Calls on one producer never overlap. Neither s nor the memory it refers
	// to may be changed, or kept after the call.
	Send(ctx context.Context, s *Send) error
	Close(ctx context.Context) error
}

// Send is an outgoing message. Its ID is ConnectionID:1:Number:Sequence.
type Send struct {
	Message
	Properties Properties
	// Sequence rises from 1 for each producer.
	Sequence int64
	// Resent marks a message that keeps the ID that another producer gave it.
	Resent   bool
	Tx       TxID
	Schedule Schedule
	Compress bool
	// Receipt is nil for a one-way send.
	Receipt Receipt
}

// Repeats reports whether the send asks for a series of deliveries, by its Schedule or by ActiveMQ's properties.
func (s *Send) Repeats() bool {
	has := func(property string) bool { return s.Properties.Get(property) != nil }
	return s.Schedule.Period > 0 || s.Schedule.Repeat != 0 || s.Schedule.Cron != "" ||
		has(wellknown.ScheduledPeriod) || has(wellknown.ScheduledRepeat) || has(wellknown.ScheduledCron)
}

// Receipt takes the broker's answer to one send.
type Receipt interface {
	// Confirm is called at most once, in any order among sends, on the terms of
	// [Events]; it may be called from within Send. Leave it uncalled if the
	// connection ends first.
	Confirm(err error)
}

// ConsumerSpec describes a consumer or a browser.
type ConsumerSpec struct {
	Destination Destination
	// Prefetch is how many unsettled deliveries the broker may have outstanding.
	// With 0 it sends only in answer to Pull.
	Prefetch int
	// WindowBytes, an extension, stops deliveries while the unsettled ones come
	// to this size. One always fits, and 0 is no limit.
	WindowBytes int64
	Selector    string
	// Durable names a durable subscription.
	Durable string
	// Browser asks for copies of a queue's messages, followed by Sink.Drained.
	// They are acknowledged as usual, which deletes nothing.
	Browser     bool
	NoLocal     bool
	Exclusive   bool
	Retroactive bool
	Priority    int8
	// PendingLimit caps what the broker keeps for a slow topic subscriber; 0 leaves it to the broker.
	PendingLimit int
	// DispatchAsync and OptimizeAcknowledge are hints, which a protocol may drop.
	DispatchAsync       bool
	OptimizeAcknowledge bool
}

// Sink takes one consumer's events, on the terms of [Events].
type Sink interface {
	// Deliver takes the next message. It copies *d, which may be reused, and
	// keeps the memory that d refers to. It refuses with [ErrOverflow] when the
	// broker has sent far more than the prefetch.
	Deliver(d *Delivery) error
	// Drained says that a Pull ended with no message, or that a browse is complete.
	Drained()
	// PrefetchChanged says that the broker has replaced the prefetch.
	PrefetchChanged(prefetch int)
	// Lost says that the broker ended this consumer but not the connection.
	// Consumer.Close follows.
	Lost(err error)
}

// Tag is a driver's own handle on a delivery, which jms hands back to settle it.
type Tag any

// Consumer is a subscription at the broker. Calls of Ack, SetPrefetch and Pull
// never overlap, and must not call the Sink or Events themselves: jms holds a lock.
type Consumer interface {
	// Ack must not keep a.Tags.
	Ack(a Ack) error
	SetPrefetch(prefetch int) error
	// Pull asks for one message, on a consumer with prefetch 0. Exactly one
	// Deliver or Drained answers it. A wait of 0 means only if one is ready.
	Pull(wait time.Duration) error
	// Close ends the consumer, keeps a durable subscription, and gives back all
	// that is unsettled. lastSeen is the last such delivery that the program
	// saw, or nil: later ones should keep their delivery count.
	Close(ctx context.Context, lastSeen Tag) error
}

// Ack reports on a run of deliveries: in arrival order, with no unsettled one
// between them. An earlier one may still be unsettled.
type Ack struct {
	Kind AckKind
	Tags []Tag
	// Tx is set only with Consumed.
	Tx TxID
	// Cause is set only with Poison.
	Cause string
	// DeadLetterQueue, an extension, names the queue that Poison sends to. If it
	// is empty, the broker's policy chooses.
	DeadLetterQueue string
}

// AckKind is what became of a delivery.
type AckKind uint8

const (
	// Consumed settles deliveries as handled.
	Consumed AckKind = iota
	// Poison settles them by sending them to the dead-letter queue.
	Poison
	// Expired settles ones that outlived their time. A protocol with no word
	// for that treats it as Consumed.
	Expired
	// Delivered settles nothing. The program holds these, so the broker may
	// send as many more. A protocol with no word for that ignores it.
	Delivered
	// Withdrawn forgets ones that the broker took back for a [RetryWithGroup].
	// The broker is not told. It may be reported from within Sink.Deliver.
	Withdrawn
)
