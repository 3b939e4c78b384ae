package framework

import (
	"context"
	"time"

	"github.com/petrel/petrel/internal/framework/hook"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/jms/driver"
)

// Own takes over the settling of an individual-acknowledge consumer's messages.
// Call it before the first is received. Lost is called, on a goroutine of its
// own, whenever the messages in hand have become stale.
func Own(c *jms.Consumer, lost func()) (Owner, error) {
	owner, err := own(c, lost)
	if err != nil {
		return nil, err
	}
	return owner.(Owner), nil
}

var own = hook.Own.(func(*jms.Consumer, func()) (any, error))

// Owner settles a consumer's messages for the handlers that it calls. On those
// messages Acknowledge does nothing, and DeadLetter and Retry only leave a
// request. Calls about one message must not overlap.
type Owner interface {
	// Wanted reports whether m should still be handled. It should not if it is
	// stale or acknowledged, or if a copy from before a reconnect has been acknowledged
	// since m was received. In that case m is acknowledged too.
	Wanted(m *jms.Message) bool
	// Unreadable says why m's body was lost on the way in, as when it is over the
	// connection's frame limit. It returns nil if the body is whole.
	Unreadable(m *jms.Message) error
	// History returns what is known of m's failures, here or at the broker.
	History(m *jms.Message) hook.History
	// TakeRequest returns and clears the handler's request about m, or nil.
	TakeRequest(m *jms.Message) *hook.Request

	// Acknowledge consumes m.
	Acknowledge(m *jms.Message) error
	// AcknowledgeIn has a session's transaction consume m.
	AcknowledgeIn(s *jms.Session, m *jms.Message) error
	// Flush sends the acknowledgements that wait for a batch.
	Flush()
	// DeadLetter has the broker move m to a queue of the owner's choice or, if that
	// is zero, of the broker's. Only Petrel's broker takes a choice, and only of one
	// queue: otherwise the error is jms.ErrUnsupported, and m is unsettled as before.
	DeadLetter(m *jms.Message, cause error, to jms.Destination) error
	// Retry sets m's history: so many failures in all, and the next try after delay.
	// It reports whether m is still the owner's to try again. That is so with
	// RetryKeep, and in every mode unless the broker is Petrel's. RetryWithGroup waits
	// for that broker to agree, and the group's later messages in hand become stale.
	// RetryAlone does not wait: if it is refused, m is received again.
	// The history of a stale message is kept for when it comes again.
	Retry(ctx context.Context, m *jms.Message, failures int, delay time.Duration, mode driver.RetryMode) (kept bool)
	// Returning reports whether the broker has yet to answer a Retry that gives it a message.
	Returning() bool
	// Extended reports whether the broker is Petrel's.
	Extended() bool

	// LimitBytes bounds the unsettled messages at about limit bytes, but lets in as
	// many as floor whatever their size. Petrel's broker keeps to the limit itself.
	// On others the prefetch shrinks as soon as large messages arrive.
	LimitBytes(limit int64, floor int)
	// Fits is how many messages like the latest LimitBytes lets in.
	Fits() int
	// Snapshot returns a copy of a reply that shares no memory which the program
	// could change, and the size of its body.
	Snapshot(reply *jms.Message) (*jms.Message, int, error)
}
