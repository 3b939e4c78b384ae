package broker

import (
	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/policy"
)

// Reconfigure replaces the policies, start-up destinations, virtual destinations and
// redeliveries, and reads no other setting. Existing destinations keep their messages
// and consumers. A standby serves with the new settings when it takes over.
// After an error nothing has changed.
func (b *Broker) Reconfigure(settings policy.Messaging) error {
	if err := core.Check(settings); err != nil {
		return err
	}
	b.opening.Lock()
	defer b.opening.Unlock()
	b.mu.Lock()
	b.messaging.SetRules(settings)
	b.mu.Unlock()
	if t, err := b.serving(); err == nil {
		_ = t.Core.Reconfigure(settings) // only the term's end can fail it, and the next term has the settings
	}
	return nil
}

// ReviewLogins renews the identity of each connection, if that is [Renewable]. It closes the
// connections of users who are gone, and the consumers that have lost their permission.
// Their unacknowledged messages go back to the queues. Call it after the users have changed.
func (b *Broker) ReviewLogins() {
	if t, err := b.serving(); err == nil {
		t.Core.ReviewLogins()
	}
}
