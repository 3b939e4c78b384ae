package jms

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/petrel/petrel/jms/driver"
)

// Capabilities is a set of things that a protocol and a broker can do. Petrel
// has them all over OpenWire.
type Capabilities = driver.Capabilities

// The capabilities, which package driver describes. Join them with "|".
const (
	Queues                = driver.Queues
	TemporaryDestinations = driver.TemporaryDestinations
	CompositeDestinations = driver.CompositeDestinations
	DestinationRemoval    = driver.DestinationRemoval
	Headers               = driver.Headers
	MessageIDs            = driver.MessageIDs
	MessageProperties     = driver.MessageProperties
	TypedProperties       = driver.TypedProperties
	TextBodies            = driver.TextBodies
	StructuredBodies      = driver.StructuredBodies
	ObjectBodies          = driver.ObjectBodies
	Priorities            = driver.Priorities
	Expiry                = driver.Expiry
	Groups                = driver.Groups
	Delays                = driver.Delays
	Schedules             = driver.Schedules
	JobManagement         = driver.JobManagement
	Compression           = driver.Compression
	ProducerWindows       = driver.ProducerWindows
	Transactions          = driver.Transactions
	Selectors             = driver.Selectors
	DurableSubscriptions  = driver.DurableSubscriptions
	NoLocalConsumers      = driver.NoLocalConsumers
	ExclusiveConsumers    = driver.ExclusiveConsumers
	ConsumerPriorities    = driver.ConsumerPriorities
	RetroactiveConsumers  = driver.RetroactiveConsumers
	PendingLimits         = driver.PendingLimits
	Browsing              = driver.Browsing
	Pulling               = driver.Pulling
	PrefetchChanges       = driver.PrefetchChanges
	DeadLetters           = driver.DeadLetters
	DeadLetterCauses      = driver.DeadLetterCauses
	DeliveryCounts        = driver.DeliveryCounts
	Advisories            = driver.Advisories
	Statistics            = driver.Statistics
	VirtualTopics         = driver.VirtualTopics
	QueueWildcards        = driver.QueueWildcards
)

// knownCapabilities is what all of a factory's brokers can do, as far as is
// known. It only shrinks, since failover may return to any broker that was met.
type knownCapabilities struct {
	lacking atomic.Uint64

	mu sync.Mutex
	// limits are the protocol and then each broker that took something away.
	limits []driver.Broker
}

func (k *knownCapabilities) load() Capabilities {
	return driver.AllCapabilities &^ Capabilities(k.lacking.Load())
}

func (k *knownCapabilities) Has(wanted Capabilities) bool { return k.load().Has(wanted) }

func (k *knownCapabilities) narrow(to driver.Broker) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !to.Capabilities.Has(k.load()) {
		k.limits = append(k.limits, to)
		k.lacking.Or(uint64(^to.Capabilities))
	}
}

func (k *knownCapabilities) require(needs Capabilities) error {
	if k.Has(needs) {
		return nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, limit := range k.limits {
		if missing := needs &^ limit.Capabilities; missing != 0 {
			return fmt.Errorf("%w: %s lacks %s", ErrUnsupported, limit.Name, missing)
		}
	}
	return fmt.Errorf("%w: %#x is no set of capabilities", ErrUnsupported, uint64(needs))
}

// Capabilities returns what the URL's protocol can do, less what any broker that
// the factory has connected to lacks. Ask after connecting to learn the latter.
func (f *ConnectionFactory) Capabilities() Capabilities { return f.capabilities.load() }

// require returns an [ErrUnsupported] that names the needs which the factory lacks, or nil.
func (f *ConnectionFactory) require(needs Capabilities) error { return f.capabilities.require(needs) }

func (c *Connection) extended() bool {
	l := c.link.Load()
	return l != nil && driver.Extended(l.conn)
}

// recognize takes in what a new connection has learned of its broker.
func (f *ConnectionFactory) recognize(l *link) {
	if conn, ok := l.conn.(driver.Recognizer); ok {
		broker := conn.Broker()
		if broker.Name == activeMQ {
			l.scheduler = new(schedulerCheck)
		}
		broker.Name += " over " + l.endpoint.uri.Scheme + "://"
		f.capabilities.narrow(broker)
	}
}
