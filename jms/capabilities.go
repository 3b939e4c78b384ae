package jms

import "github.com/petrel/petrel/jms/driver"

// Capabilities is a set of things that a protocol can do. OpenWire has them all.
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
)
