package core

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/internal/schedule"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/internal/wellknown"
	"github.com/petrel/petrel/internal/wire/primitive"
)

// maxHeaderBytes bounds each text header, so that every protocol can pass it on.
const maxHeaderBytes = 32767

// originProperty is where a client's own dead letter names the destination that it failed in.
const originProperty = wellknown.DeadLetterOrigin

// admit checks a message and applies the broker-wide changes, without the lock.
func (conn *Conn) admit(s *Send) error {
	c, m := conn.core, s.Message
	if len(m.Properties) > c.limits.PropertyBytes {
		return fmt.Errorf("%w: the properties take %d bytes, and may take %d", ErrLimit, len(m.Properties), c.limits.PropertyBytes)
	}
	if len(m.Properties) > 0 {
		if err := primitive.CheckMap(m.Properties); err != nil {
			return fmt.Errorf("%w: its properties do not decode: %w", ErrMessage, err)
		}
	}
	if len(m.ID.Producer.Connection) > maxIdentifier {
		return fmt.Errorf("%w: its producer id is longer than %d bytes", ErrLimit, maxIdentifier)
	}
	if m.OriginalDestination.IsZero() && m.Mentions(originProperty) {
		if origin, _ := m.Property(originProperty).(string); origin != "" {
			m.OriginalDestination = address.Parse(origin, address.KindQueue)
		}
	}
	longest := max(len(m.CorrelationID), len(m.Type), len(m.GroupID), len(m.UserID), len(m.ID.Text), len(m.ReplyTo.Name), len(m.OriginalDestination.Name), len(m.Destination.Name))
	if longest > maxHeaderBytes {
		return fmt.Errorf("%w: a header has %d bytes, and may have %d", ErrLimit, longest, maxHeaderBytes)
	}
	m.Priority = min(m.Priority, store.Bands-1)
	if m.NativeFormat == message.FormatAdvisory {
		m.NativeFormat, m.Native = message.FormatNone, nil
	}
	if s.Placement != nil {
		return conn.admitPlaced(s)
	}
	if !conn.mayClaimOrigin(m) {
		m.OriginalDestination = address.Address{}
	}
	if c.cfg.StampUser {
		m.UserID = conn.stampedUser()
	}
	if c.cfg.ForcePersistent != nil {
		m.Persistent = *c.cfg.ForcePersistent
	}
	if c.cfg.Restamp != nil && (s.Forwarded.Hops == 0 || c.cfg.Restamp.Forwarded) {
		restamp(m, c.cfg.Restamp, c.Now())
	}
	// ActiveMQ does not schedule a message that has a job's id, and its own clients may count on that.
	if c.cfg.NoScheduler || conn.login.Protocol == "openwire" && m.Mentions(schedule.IDProperty) && m.Property(schedule.IDProperty) != nil {
		return nil
	}
	var err error
	m.Job, err = schedule.Parse(m, c.limits.ScheduleRepeats)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrMessage, err)
	}
	return nil
}

// mayClaimOrigin allows only an origin that the sender could write to, since an operator's retry sends a dead letter there.
func (conn *Conn) mayClaimOrigin(m *message.Message) bool {
	origin := m.OriginalDestination
	return origin.IsZero() || !slices.ContainsFunc(origin.Parts(), func(a address.Address) bool { return !may(conn.who, Write, a) })
}

func (conn *Conn) stampedUser() string { return cmp.Or(nameOf(conn.who), conn.login.User) }

func restamp(m *message.Message, rule *policy.Restamp, now time.Time) {
	life := rule.DefaultTimeToLive.Milliseconds()
	if m.Expiration > 0 {
		life = max(m.Expiration-cmp.Or(m.Timestamp, now.UnixMilli()), 1)
	}
	if ceiling := rule.MaxTimeToLive.Milliseconds(); ceiling > 0 {
		life = min(life, ceiling)
	}
	if rule.FutureOnly && now.UnixMilli()+life <= m.Expiration {
		return
	}
	m.Timestamp = now.UnixMilli()
	if life > 0 {
		m.Expiration = m.Timestamp + life
	}
}
