package jms

import (
	"fmt"
	"slices"
	"time"

	"github.com/petrel/petrel/clock"
	"github.com/petrel/petrel/jms/driver"
)

// SendResult identifies a send, whether it succeeded or not.
type SendResult struct {
	// MessageID is empty only if the send failed before anything left.
	MessageID   string
	Destination Destination
	Timestamp   time.Time
	// Message is the one that was given.
	Message *Message

	settings *sendSettings
}

// SendError is how [OnError] hears of a failed send that had no callback.
type SendError struct {
	SendResult
	Err error
}

func (e *SendError) Error() string { return fmt.Sprintf("message %s: %v", e.MessageID, e.Err) }

func (e *SendError) Unwrap() error { return e.Err }

func sendError(d Destination, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("send to %s: %w", d, err)
}

// forMessage returns the settings for one send: s itself, unless opts or m override it.
func (s *sendSettings) forMessage(m *Message, opts []SendOption) (*sendSettings, error) {
	if m == nil {
		return s, fmt.Errorf("%w: it is nil", ErrInvalidMessage)
	}
	if overrides := m.overrides(); overrides != nil {
		opts = slices.Concat(opts, overrides)
	}
	if len(opts) == 0 {
		return s, nil
	}
	own := *s
	return &own, applyAll(&own, opts, SendOption.configureSend)
}

// toDriver fills in out, and returns what the protocol must be able to do to carry it.
func (r *SendResult) toDriver(out *driver.Send, clock clock.Clock) (Capabilities, error) {
	needs, err := r.Message.toDriver(r.Destination, out)
	if err != nil {
		return 0, err
	}
	s := r.settings
	out.ID, out.Destination, out.Timestamp = r.MessageID, r.Destination.toDriver(), r.Timestamp
	out.Persistent, out.Priority, out.Expiration = s.persistent, s.priority, s.expiration
	out.Schedule, out.Compress = s.schedule, s.compress
	if s.timeToLive > 0 && s.expiration.IsZero() {
		out.Expiration = r.Timestamp.Add(s.timeToLive)
	}
	if !s.deliverAt.IsZero() {
		out.Schedule.Delay = max(s.deliverAt.Sub(clock.Now()), 0)
	}
	return needs | s.needs() | r.Destination.needs(), nil
}
