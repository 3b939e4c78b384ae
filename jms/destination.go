package jms

import (
	"fmt"
	"strings"

	"github.com/petrel/petrel/internal/wellknown"
	"github.com/petrel/petrel/jms/driver"
)

// Destination is a queue or a topic. It is comparable, and its zero value is no
// destination.
//
// In a name "." separates segments. A consumer may use "*" for one segment and
// ">" for all the rest, and may add ActiveMQ's options, as in
// "orders?consumer.prefetchSize=10".
type Destination struct {
	kind driver.DestinationKind
	name string // with its options
}

// DeadLetterQueue is where brokers put failed and expired messages by default.
var DeadLetterQueue = Queue(wellknown.DeadLetterQueue)

var destinationPrefixes = [...]string{
	driver.Queue:     "queue://",
	driver.Topic:     "topic://",
	driver.TempQueue: "temp-queue://",
	driver.TempTopic: "temp-topic://",
}

// Queue names a destination whose messages each go to one consumer.
func Queue(name string) Destination { return Destination{driver.Queue, name} }

// Topic names a destination whose messages go to every subscriber.
func Topic(name string) Destination { return Destination{driver.Topic, name} }

// VirtualTopic names the topic that feeds each [VirtualTopicQueue] of that name.
func VirtualTopic(name string) Destination { return Topic("VirtualTopic." + name) }

// VirtualTopicQueue names the queue in which one group of consumers gets its
// copy of a [VirtualTopic].
func VirtualTopicQueue(group, name string) Destination {
	return Queue("Consumer." + group + ".VirtualTopic." + name)
}

// Composite names several destinations at once: a send goes to each of them,
// and a consumer reads them all. The options of its parts are dropped.
func Composite(first Destination, rest ...Destination) Destination {
	names := []string{first.Name()}
	for _, d := range rest {
		if d.kind == first.kind {
			names = append(names, d.Name())
		} else {
			names = append(names, destinationPrefixes[d.kind]+d.Name())
		}
	}
	return Destination{first.kind, strings.Join(names, ",")}
}

// ParseDestination reads what [Destination.String] writes. A name with no
// "queue://" or "topic://" before it is a queue.
func ParseDestination(text string) (Destination, error) {
	d := Queue(strings.TrimSpace(text))
	if scheme, name, found := strings.Cut(d.name, "://"); found && !strings.ContainsAny(scheme, ",?") {
		d = Destination{name: name}
		for kind, prefix := range destinationPrefixes {
			if strings.EqualFold(prefix, scheme+"://") {
				d.kind = driver.DestinationKind(kind)
			}
		}
		if d.kind == 0 {
			return Destination{}, fmt.Errorf("%w %q: it must start with queue:// or topic://", ErrInvalidDestination, text)
		}
	}
	if err := d.check(); err != nil {
		return Destination{}, err
	}
	return d, nil
}

// Name returns the name with no prefix or options.
func (d Destination) Name() string {
	if options := strings.IndexByte(d.name, '?'); options >= 0 {
		return d.name[:options]
	}
	return d.name
}

// String returns a form such as "queue://orders".
func (d Destination) String() string { return destinationPrefixes[d.kind] + d.name }

// IsZero reports whether d is no destination.
func (d Destination) IsZero() bool { return d == Destination{} }

// IsQueue reports whether d is a queue, temporary or not.
func (d Destination) IsQueue() bool { return d.kind == driver.Queue || d.kind == driver.TempQueue }

// IsTopic reports whether d is a topic, temporary or not.
func (d Destination) IsTopic() bool { return d.kind == driver.Topic || d.kind == driver.TempTopic }

// IsTemporary reports whether d lasts only as long as the connection that made it.
func (d Destination) IsTemporary() bool {
	return d.kind == driver.TempQueue || d.kind == driver.TempTopic
}

// MarshalText writes [Destination.String].
func (d Destination) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText calls [ParseDestination], except that empty text is no destination.
func (d *Destination) UnmarshalText(text []byte) (err error) {
	if len(text) == 0 {
		*d = Destination{}
		return nil
	}
	*d, err = ParseDestination(string(text))
	return err
}

func (d Destination) check() error {
	if d.IsZero() {
		return fmt.Errorf("%w: none was given", ErrInvalidDestination)
	}
	name := d.Name()
	if name != "" && 'A' <= name[0] && name[0] <= 'z' && strings.IndexByte(name, ',') < 0 {
		return nil // every send to any destination comes here, and most names are like this
	}
	for part := range strings.SplitSeq(name, ",") {
		if strings.TrimSpace(part) == "" {
			return fmt.Errorf("%w %q: a name is empty", ErrInvalidDestination, d)
		}
	}
	return nil
}

func (d Destination) needs() Capabilities {
	var needs Capabilities
	if d.IsQueue() {
		needs |= Queues
	}
	if d.IsTemporary() {
		needs |= TemporaryDestinations
	}
	if strings.Contains(d.Name(), ",") {
		needs |= CompositeDestinations
	}
	return needs
}

func (d Destination) toDriver() driver.Destination {
	return driver.Destination{Kind: d.kind, Name: d.Name()}
}

func destinationFrom(d driver.Destination) Destination { return Destination{d.Kind, d.Name} }

func temporaryQueue(name string) Destination { return Destination{driver.TempQueue, name} }

func temporaryTopic(name string) Destination { return Destination{driver.TempTopic, name} }

// mixed reports whether d is a composite with parts of another kind.
func (d Destination) mixed() bool { return strings.Contains(d.Name(), "://") }
