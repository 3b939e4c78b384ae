// Package wellknown has the names of the properties and destinations that mean
// something to a broker or a client. They are ActiveMQ's unless noted.
package wellknown

import "strings"

// The properties that JMS defines.
const (
	GroupID       = "JMSXGroupID"
	GroupSequence = "JMSXGroupSeq"
	UserID        = "JMSXUserID"
	DeliveryCount = "JMSXDeliveryCount"
)

// The properties that schedule a message. The delay and the period are in milliseconds.
const (
	ScheduledPrefix = "AMQ_SCHEDULED_"
	ScheduledDelay  = ScheduledPrefix + "DELAY"
	ScheduledPeriod = ScheduledPrefix + "PERIOD"
	ScheduledRepeat = ScheduledPrefix + "REPEAT"
	ScheduledCron   = ScheduledPrefix + "CRON"
	// JobID is set by the broker on each message that a job delivers.
	JobID = "scheduledJobId"
)

// The properties of a request to the [SchedulerTopic].
const (
	SchedulerAction = "AMQ_SCHEDULER_ACTION"
	ActionStartTime = "ACTION_START_TIME"
	ActionEndTime   = "ACTION_END_TIME"
	// ActionUnchanged, Petrel's, asks for each job with its own id, type and delivery mode. The
	// answers have the expiration in a property of this name, where it cannot make them expire.
	ActionUnchanged = "petrelUnchanged"
)

// The properties that a message gains as it becomes a dead letter.
const (
	DeadLetterCause      = "dlqDeliveryFailureCause"
	OriginalExpiration   = "originalExpiration"
	OriginalDeliveryMode = "originalDeliveryMode"
	// DeadLetterOrigin, Petrel's, is the original destination of a dead letter that a client sent.
	DeadLetterOrigin = "dlqOriginalDestination"
	// OriginalClientID and OriginalSubscription, Petrel's, name the durable subscription where it failed.
	OriginalClientID     = "originalClientId"
	OriginalSubscription = "originalSubscriptionName"
)

// Other properties.
const (
	// ContentType carries a body's media type on OpenWire, which has no header for it.
	ContentType = "contentType"
	// DeduplicationKey, Artemis's, holds a send's own key.
	DeduplicationKey = "_AMQ_DUPL_ID"
	// OriginalID, Petrel's, carries a message's first id on a copy that has a new one.
	OriginalID = "petrelOriginalId"
	// AcceptsError, Petrel's, marks a request whose sender can tell an error from a
	// reply. ResponderError is the text of that error.
	AcceptsError   = "petrelAcceptsError"
	ResponderError = "petrelError"
)

// Destinations, and the beginnings of their names.
const (
	DeadLetterQueue  = "ActiveMQ.DLQ"
	SchedulerTopic   = "ActiveMQ.Scheduler.Management"
	AdvisoryPrefix   = "ActiveMQ.Advisory."
	StatisticsPrefix = "ActiveMQ.Statistics."
	// LinkSubscriptionPrefix begins the name of a durable subscription that a network link makes for itself.
	LinkSubscriptionPrefix = "NC-DS_"
)

// maxCause, in bytes, fits in a header of every protocol.
const maxCause = 4096

// TrimCause returns as much of an error's text as may travel with a message.
func TrimCause(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), maxCause)], "")
}
