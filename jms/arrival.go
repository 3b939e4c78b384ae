package jms

import (
	"errors"
	"maps"
	"time"

	"github.com/petrel/petrel/internal/wellknown"
	"github.com/petrel/petrel/jms/driver"
)

// arrival is a message as it came, kept in case it has to be handed out again.
// There is one for every message received, so it holds only what differs between
// the messages of a stream.
type arrival struct {
	*headers
	id         string
	body       Body
	properties Properties
	timestamp  int64 // Unix ms, or 0
}

// headers is shared by neighbours that have the same, and no rare ones.
type headers struct {
	destination Destination
	contentType string
	rare        *rareHeaders
	priority    uint8
	persistent  bool
}

type rareHeaders struct {
	// expand, if set, replaces the body when the program first gets the message.
	expand                              func() driver.Body
	correlationID, typ, groupID, userID string
	replyTo, originalDestination        Destination
	expiration                          time.Time
	advisory                            *driver.Advisory
	key                                 any // the value of wellknown.DeduplicationKey
	groupSequence                       int32
	firstInGroup                        bool
}

// fromDriver takes the headers of the arrival before, or nil.
func (a *arrival) fromDriver(d *driver.Delivery, before *headers) {
	a.id, a.properties, a.body = d.ID, d.Properties, bodyFrom(&d.Body)
	if !d.Timestamp.IsZero() {
		a.timestamp = d.Timestamp.UnixMilli()
	}
	h := headers{destinationFrom(d.Destination), d.ContentType, nil, min(d.Priority, maxPriority), d.Persistent}
	switch rare, has := rareHeadersOf(d); {
	case has:
		both := &struct { // in one allocation
			headers
			rareHeaders
		}{h, rare}
		a.headers, both.rare = &both.headers, &both.rareHeaders
	case before != nil && *before == h:
		a.headers = before
	default:
		a.headers = new(h)
	}
}

func rareHeadersOf(d *driver.Delivery) (rare rareHeaders, has bool) {
	origin := destinationFrom(d.OriginalDestination)
	if name, ok := d.Properties[wellknown.DeadLetterOrigin].(string); ok && origin.IsZero() {
		origin, _ = ParseDestination(name) // zero, for unknown, if it is no name
	}
	key := d.Properties[wellknown.DeduplicationKey]
	if key == nil && d.Expand == nil && d.CorrelationID == "" && d.Type == "" && d.GroupID == "" && d.UserID == "" &&
		d.ReplyTo == (driver.Destination{}) && origin.IsZero() &&
		d.Expiration.IsZero() && d.Advisory == nil && d.GroupSequence == 0 && !d.FirstInGroup {
		return rare, false
	}
	return rareHeaders{
		expand: d.Expand, correlationID: d.CorrelationID, typ: d.Type, groupID: d.GroupID, userID: d.UserID,
		replyTo: destinationFrom(d.ReplyTo), originalDestination: origin,
		expiration: d.Expiration, advisory: d.Advisory, key: key, groupSequence: d.GroupSequence, firstInGroup: d.FirstInGroup,
	}, true
}

func (a *arrival) expand() {
	if x := a.rare; x != nil && x.expand != nil {
		a.body = bodyFrom(new(x.expand()))
		x.expand = nil
	}
}

// tooLarge reports whether the body was left behind because it is over the connection's limit.
func (a *arrival) tooLarge() bool {
	a.expand()
	return a.body.rest != nil && errors.Is(a.body.rest.err, ErrTooLarge)
}

// expiration is zero for a message that never expires.
func (h *headers) expiration() time.Time {
	if h.rare == nil {
		return time.Time{}
	}
	return h.rare.expiration
}

// message returns a message for the program, which may change it. Unless that
// is the last one, it gets Properties and a map or stream of its own.
func (d *delivery) message(last bool) *Message {
	m := &Message{arrived: d.headers}
	m.Body, m.ID, m.ContentType, m.Destination = d.body, d.id, d.contentType, d.destination
	m.Persistent, m.Priority, m.DeliveryCount = d.persistent, int(d.priority), int(d.count)
	if d.timestamp != 0 {
		m.Timestamp = time.UnixMilli(d.timestamp)
	}
	m.Properties = d.properties
	if !last {
		m.Properties = maps.Clone(d.properties)
		if d.body.rest != nil {
			if content, _, err := d.body.toDriver(); err == nil { // which copies a map or a stream
				m.Body = bodyFrom(&content)
			}
		}
	}
	if x := d.rare; x != nil {
		m.CorrelationID, m.Type, m.GroupID, m.UserID = x.correlationID, x.typ, x.groupID, x.userID
		m.ReplyTo, m.OriginalDestination, m.Expiration = x.replyTo, x.originalDestination, x.expiration
		m.GroupSequence, m.FirstInGroup = int(x.groupSequence), x.firstInGroup
	}
	return m
}

// original undoes what the program has set on a received message, in a copy.
func (m *Message) original() *Message {
	d := m.delivery
	if d == nil {
		return m
	}
	c := d.sub.consumer
	c.mu.Lock()
	defer c.mu.Unlock()
	if d.automatic {
		return m
	}
	original := d.message(false)
	original.delivery, original.DeliveryCount = d, m.DeliveryCount
	return original
}
