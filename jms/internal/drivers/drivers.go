// Package drivers is what the STOMP, MQTT and AMQP drivers have in common.
package drivers

import (
	"fmt"

	"github.com/petrel/petrel/jms/driver"
)

// DefaultPriority is the priority of a message that states none.
const DefaultPriority = 4

// Lost returns the error of a connection that ended for this cause.
func Lost(cause error) error { return fmt.Errorf("%w: %w", driver.ErrConnectionLost, cause) }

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
		When(spec.PendingLimit != 0, driver.PendingLimits)
}
