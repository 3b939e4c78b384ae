package driver

import (
	"time"

	"github.com/petrel/petrel/internal/wellknown"
	"github.com/petrel/petrel/internal/wire/extension"
	"github.com/petrel/petrel/internal/wire/primitive"
)

// DestinationKind tells queues from topics.
type DestinationKind uint8

// The kinds of destination. The zero value is no destination.
const (
	Queue DestinationKind = iota + 1
	Topic
	TempQueue
	TempTopic
)

// Destination is a queue or topic. The name is in ActiveMQ's form, with no
// prefix or options: "." separates segments, "*" and ">" are wildcards, and ","
// joins the parts of a composite, where a part of another kind has its prefix.
type Destination struct {
	Kind DestinationKind
	Name string
}

// Message is what travels in both directions.
type Message struct {
	ID            string
	Destination   Destination
	ReplyTo       Destination
	CorrelationID string
	Type          string
	// ContentType is a media type. A protocol with no place for one drops it.
	ContentType   string
	GroupID       string
	GroupSequence int32
	Persistent    bool
	Priority      uint8 // 0 to 9
	Timestamp     time.Time
	Expiration    time.Time // zero for never
	Body          Body
}

// Properties are those of a [Send], in order of their keys. They hold nil, bool,
// int8, int16, int32, int64, float32, float64 or string.
type Properties = primitive.Entries

// Property is one of the [Properties].
type Property = primitive.Entry

// BodyKind is one of JMS's message types.
type BodyKind uint8

// The kinds of body.
const (
	NoBody BodyKind = iota
	TextBody
	BytesBody
	MapBody
	StreamBody
	ObjectBody
)

// Body is a message's content. The values of a map or stream are those of a
// property, Char, []byte, and nested map[string]any and []any.
type Body struct {
	Kind BodyKind
	// Data is valid UTF-8 for text, the bytes, or a serialized Java object.
	Data   []byte
	Map    map[string]any
	Stream []any
	// Err says why a received message's content could not be decoded. Deliver
	// such a message all the same, so that it can be dead-lettered. For a
	// message over the frame limit it wraps [ErrTooLarge], and headers may be missing.
	Err error
}

// Char is Java's char: a uint16 that holds one UTF-16 code unit.
type Char = primitive.Char

// Schedule says when the broker delivers a message. The zero value is at once.
type Schedule struct {
	Delay  time.Duration
	Period time.Duration
	Repeat int // further deliveries after the first; negative for ever
	Cron   string
}

// Properties returns s as ActiveMQ's AMQ_SCHEDULED_ properties.
func (s Schedule) Properties() (properties Properties) {
	if s.Cron != "" {
		properties = append(properties, Property{Key: wellknown.ScheduledCron, Value: s.Cron})
	}
	if s.Delay > 0 {
		properties = append(properties, Property{Key: wellknown.ScheduledDelay, Value: extension.Millis(s.Delay)})
	}
	if s.Period > 0 {
		properties = append(properties, Property{Key: wellknown.ScheduledPeriod, Value: extension.Millis(s.Period)})
	}
	if s.Repeat != 0 {
		properties = append(properties, Property{Key: wellknown.ScheduledRepeat, Value: int32(s.Repeat)})
	}
	return properties
}

// Delivery is an incoming message.
type Delivery struct {
	Message
	// Properties may hold whatever a Body may.
	Properties map[string]any
	Tag        Tag
	// Size is about how many bytes the body and the properties took on the wire.
	Size int
	// Expand, if set, replaces Body just before the program first gets the message.
	Expand func() Body
	// Redeliveries is how often the broker says it was delivered before.
	Redeliveries int
	// Failures and Wait, an extension, are what the last [Retry] stored: the
	// count, and how much of its delay was left when the broker sent this.
	Failures int
	Wait     time.Duration
	// BrokerSequence, with the ID, tells this stored copy from any other, even
	// after a reconnect. It is 0 if the protocol has nothing like it.
	BrokerSequence int64
	// OriginalDestination is where a dead letter was first sent.
	OriginalDestination Destination
	// UserID is the sender, if the broker vouches for one.
	UserID       string
	FirstInGroup bool
	Advisory     *Advisory
}

// Advisory is the event that an advisory message reports.
type Advisory struct {
	// Removed is set when the subject went away rather than appeared.
	Removed bool
	// ID is that of the connection, consumer, producer or message concerned.
	ID          string
	ClientID    string
	Destination Destination
	Selector    string
}
