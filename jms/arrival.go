package jms

import (
	"maps"
	"time"

	"github.com/petrel/petrel/jms/driver"
)

// arrival is a message as it came, kept in case it has to be handed out again.
// There is one for every message received, so what most lack is kept apart.
type arrival struct {
	id, contentType string
	destination     Destination
	timestamp       time.Time
	body            Body
	properties      Properties
	extra           *arrivalExtra
	deliveryCount   int
	priority        uint8
	persistent      bool
}

type arrivalExtra struct {
	// expand, if set, replaces the body when the program first gets the message.
	expand                              func() driver.Body
	correlationID, typ, groupID, userID string
	replyTo, originalDestination        Destination
	expiration                          time.Time
	advisory                            *driver.Advisory
	groupSequence                       int32
	firstInGroup                        bool
}

func (a *arrival) fromDriver(d *driver.Delivery) {
	a.id, a.contentType, a.destination, a.timestamp = d.ID, d.ContentType, destinationFrom(d.Destination), d.Timestamp
	a.properties, a.deliveryCount = d.Properties, max(d.Redeliveries, 0)+1
	a.priority, a.persistent = min(d.Priority, maxPriority), d.Persistent
	origin := destinationFrom(d.OriginalDestination)
	if name, ok := d.Properties[originProperty].(string); ok && origin.IsZero() {
		origin, _ = ParseDestination(name) // zero, for unknown, if it is no name
	}
	if d.Expand != nil || d.CorrelationID != "" || d.Type != "" || d.GroupID != "" || d.UserID != "" ||
		d.ReplyTo != (driver.Destination{}) || !origin.IsZero() ||
		!d.Expiration.IsZero() || d.Advisory != nil || d.GroupSequence != 0 || d.FirstInGroup {
		a.extra = &arrivalExtra{
			expand: d.Expand, correlationID: d.CorrelationID, typ: d.Type, groupID: d.GroupID, userID: d.UserID,
			replyTo: destinationFrom(d.ReplyTo), originalDestination: origin,
			expiration: d.Expiration, advisory: d.Advisory, groupSequence: d.GroupSequence, firstInGroup: d.FirstInGroup,
		}
	}
	a.body = bodyFrom(&d.Body)
}

func (a *arrival) expand() {
	if x := a.extra; x != nil && x.expand != nil {
		a.body = bodyFrom(new(x.expand()))
		x.expand = nil
	}
}

// expiration is zero for a message that never expires.
func (a *arrival) expiration() time.Time {
	if a.extra == nil {
		return time.Time{}
	}
	return a.extra.expiration
}

// message returns a message for the program, which may change it. Unless that
// is the last one, it gets Properties of its own.
func (a *arrival) message(last bool) *Message {
	m := new(Message)
	m.Body = a.body
	m.ID, m.ContentType, m.Destination, m.Timestamp = a.id, a.contentType, a.destination, a.timestamp
	m.Persistent, m.Priority, m.DeliveryCount = a.persistent, int(a.priority), a.deliveryCount
	if m.Properties = a.properties; !last {
		m.Properties = maps.Clone(a.properties)
	}
	if x := a.extra; x != nil {
		m.CorrelationID, m.Type, m.GroupID, m.UserID = x.correlationID, x.typ, x.groupID, x.userID
		m.ReplyTo, m.OriginalDestination, m.Expiration = x.replyTo, x.originalDestination, x.expiration
		m.advisory, m.GroupSequence, m.FirstInGroup = x.advisory, int(x.groupSequence), x.firstInGroup
	}
	return m
}
