// Package drivers is what the drivers have in common.
package drivers

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strings"

	"github.com/petrel/petrel/internal/wellknown"
	"github.com/petrel/petrel/internal/wire/extension"
	"github.com/petrel/petrel/jms/driver"
)

// DefaultPriority is the priority of a message that states none.
const DefaultPriority = 4

// Lost returns the error of a connection that ended for this cause.
func Lost(cause error) error {
	if errors.Is(cause, driver.ErrConnectionLost) {
		return cause
	}
	return fmt.Errorf("%w: %w", driver.ErrConnectionLost, cause)
}

// When returns the capability if a request uses it, and otherwise none.
func When(used bool, capability driver.Capabilities) driver.Capabilities {
	if used {
		return capability
	}
	return 0
}

// ConsumerNeeds returns what a consumer's options ask of the broker.
func ConsumerNeeds(spec driver.ConsumerSpec) driver.Capabilities {
	return When(spec.Prefetch == 0, driver.Pulling) |
		When(spec.Selector != "", driver.Selectors) |
		When(spec.Durable != "", driver.DurableSubscriptions) |
		When(spec.Browser, driver.Browsing) |
		When(spec.NoLocal, driver.NoLocalConsumers) |
		When(spec.Exclusive, driver.ExclusiveConsumers) |
		When(spec.Retroactive, driver.RetroactiveConsumers) |
		When(spec.Priority != 0, driver.ConsumerPriorities) |
		When(spec.PendingLimit != 0, driver.PendingLimits) |
		When(spec.Destination.Kind == driver.Queue && HasWildcard(spec.Destination.Name), driver.QueueWildcards) |
		When(spec.Destination.Kind == driver.Queue && virtualTopicQueue.MatchString(spec.Destination.Name), driver.VirtualTopics)
}

var virtualTopicQueue = regexp.MustCompile(`^Consumer\.[^.]+\.VirtualTopic\.`)

// IsAdvisory reports whether d is one of ActiveMQ's advisory topics. On another
// broker it is an ordinary topic, to which nothing is ever sent.
func IsAdvisory(d driver.Destination) bool {
	return d.Kind == driver.Topic && strings.HasPrefix(d.Name, wellknown.AdvisoryPrefix)
}

var wildcard = regexp.MustCompile(`(^|[.,/])[*>]([.,]|$)`)

// HasWildcard reports whether a name, or a part of a composite one, is a pattern.
func HasWildcard(name string) bool { return wildcard.MatchString(name) }

// NoLocalSelector keeps a selector whole for Artemis, which appends an AND to that of a no-local consumer.
func NoLocalSelector(spec driver.ConsumerSpec) string {
	if spec.NoLocal && spec.Selector != "" {
		return "(" + spec.Selector + ")"
	}
	return spec.Selector
}

// SendNeeds returns what a message asks of the broker. It counts ActiveMQ's
// scheduling properties that were set by hand, which others pass on at once.
func SendNeeds(s *driver.Send) driver.Capabilities {
	return When(s.Repeats(), driver.Schedules) |
		When(s.Schedule.Delay > 0 || s.Properties.Get(wellknown.ScheduledDelay) != nil, driver.Delays) |
		When(s.Priority != DefaultPriority, driver.Priorities) |
		When(!s.Expiration.IsZero(), driver.Expiry) |
		When(s.GroupID != "", driver.Groups)
}

// Require refuses what a broker lacks.
func Require(broker driver.Broker, needs driver.Capabilities) error {
	if missing := needs &^ broker.Capabilities; missing != 0 {
		return fmt.Errorf("%w: %s lacks %s", driver.ErrUnsupported, broker.Name, missing)
	}
	return nil
}

// ErrNotExtended is for an extension that is used on a connection without them.
var ErrNotExtended = fmt.Errorf("%w: the broker does not have Petrel's extensions", driver.ErrUnsupported)

var retryModes = [...]string{driver.RetryKeep: extension.Keep, driver.RetryWithGroup: extension.WithGroup, driver.RetryAlone: extension.Alone}

// WireRetry puts a retry in the terms that all protocols share.
func WireRetry(r driver.Retry) extension.Retry {
	return extension.Retry{Mode: retryModes[r.Mode], Failures: int32(min(r.Failures, math.MaxInt32)), Delay: extension.Millis(r.Delay)}
}

// MaxSkipped is the largest message that a driver reads past. Beyond it the
// broker is taken to be sending garbage, and the connection ends.
const MaxSkipped = 1 << 30

// MarkOversize makes a delivery unreadable, because its body was over the limit and was skipped.
func MarkOversize(d *driver.Delivery, cause error) {
	d.Body, d.Expand = driver.Body{Kind: d.Body.Kind, Err: fmt.Errorf("%w: %w", driver.ErrTooLarge, cause)}, nil
}

// WithRestWildcard writes a final ">", which matches all further segments, as another broker does.
func WithRestWildcard(name, wildcard string) string {
	if name == ">" || strings.HasSuffix(name, ".>") {
		return name[:len(name)-1] + wildcard
	}
	return name
}
