package core

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/internal/backoff"
	"github.com/petrel/petrel/internal/wellknown"
)

// The properties of a dead letter.
const (
	// CauseProperty says why a message is a dead letter.
	CauseProperty           = wellknown.DeadLetterCause
	originalExpiration      = wellknown.OriginalExpiration
	originalDeliveryMode    = wellknown.OriginalDeliveryMode
	originalClientID        = wellknown.OriginalClientID
	originalSubscription    = wellknown.OriginalSubscription
	redeliveryDelayProperty = "redeliveryDelay"
)

const (
	expiredCause   = "Message expired"
	maxCauseLength = 8000
	// rejectionPause is how long a dead letter that is rejected waits, unless a consumer comes or goes.
	rejectionPause = time.Minute
)

// reject disposes of a loaded entry that has expired, or that a consumer has given up on.
func (b *backlog) reject(e *entry, f fate) {
	c, m := b.core, b.addressed(e.msg)
	rules := c.policyFor(m.Destination).DeadLetter
	if f.outcome == Expired && (e.isExpired(c) || !c.isDeadLetter(m, rules)) {
		b.expire(e, m, rules)
		return
	}
	redelivery := b.redeliveryRule()
	switch {
	case !f.to.IsZero() && f.to != m.Destination:
		b.deadLetter(e, m, rules, f)
	case f.to == m.Destination || c.isDeadLetter(m, rules):
		b.keepRejected(e)
	case redelivery != nil && (redelivery.Max < 0 || int(m.Redeliveries) < redelivery.Max):
		b.redeliverLater(e, m, redelivery, f)
	case redelivery != nil && redelivery.Discard:
		b.discard(e, "its redeliveries are spent")
	case rules.Discard:
		b.discard(e, "its policy discards dead letters")
	case !m.Persistent && !rules.KeepNonPersistent:
		b.discard(e, "it is not persistent")
	default:
		b.deadLetter(e, m, rules, f)
	}
}

func (b *backlog) expire(e *entry, m *message.Message, rules policy.DeadLetter) {
	c := b.core
	// Subscriptions that share a dead-letter queue put one copy of an expired message there.
	shared := b.subscription != nil && (rules.Individual == nil || !rules.Individual.PerSubscriber || !b.durable)
	discarded := rules.Discard || rules.DiscardExpired || !m.Persistent && !rules.KeepNonPersistent ||
		shared && c.expired.has(e.seq) || c.isDeadLetter(m, rules)
	if !discarded && !e.moveFits() {
		e.putOff(fate{outcome: Expired})
		return
	}
	b.counts.Expired++
	c.totals.Expired++
	c.adviseOfMessage("Expired", m)
	if discarded {
		e.finish()
		return
	}
	if shared {
		c.noteExpired(e.seq)
	}
	b.deadLetter(e, m, rules, fate{outcome: Expired, cause: expiredCause})
}

// keepRejected leaves a dead letter in its queue, but out of the way of the consumer that has just rejected it.
func (b *backlog) keepRejected(e *entry) {
	c := b.core
	e.setRedeliveries(max(e.redeliveries, 1))
	e.lane.rejected.add(e)
	if !b.rejectionPause.isSet() {
		c.setAlarm(&b.rejectionPause, c.now()+rejectionPause.Milliseconds(), b.offerRejected)
	}
}

func (b *backlog) offerRejected() {
	b.rejectionPause.cancel()
	for _, l := range b.lanes {
		b.returnLine(&l.rejected)
	}
}

func (b *backlog) redeliveryRule() *policy.Redelivery {
	if b.destination == nil || b.destination.owner != nil {
		return nil
	}
	var chosen *policy.Redelivery
	for i := range b.core.cfg.Redeliveries {
		rule := &b.core.cfg.Redeliveries[i]
		switch {
		case rule.Match.IsZero():
			chosen = cmp.Or(chosen, rule)
		case rule.Match.Matches(b.destination.address) && (chosen == nil || chosen.Match.IsZero() || !chosen.Match.Narrower(rule.Match)):
			chosen = rule
		}
	}
	return chosen
}

func (b *backlog) redeliverLater(e *entry, m *message.Message, rule *policy.Redelivery, f fate) {
	if !e.moveFits() {
		e.putOff(f)
		return
	}
	m = m.Clone()
	delays := backoff.Policy{First: rule.InitialDelay, Factor: 1, Jitter: rule.Jitter}
	if rule.Multiplier > 1 {
		delays.First, delays.Factor = cmp.Or(rule.InitialDelay, rule.Delay), rule.Multiplier
		delays.Longest = cmp.Or(rule.MaxDelay, 365*24*time.Hour)
	} else if m.Redeliveries > 0 {
		delays.First = rule.Delay
	}
	delayMS := delays.Delay(int(m.Redeliveries) + 1).Milliseconds()
	m.Redeliveries++
	m.Job = &message.Job{Redelivery: true}
	m.EditProperties(map[string]any{redeliveryDelayProperty: delayMS})
	b.core.scheduler.add(m, b.core.now()+delayMS)
	e.finish()
}

func (b *backlog) discard(e *entry, why string) {
	m := b.addressed(e.msg)
	b.counts.Dropped++
	b.core.drop(m, why)
	if b.policy.Advise.Discarded {
		b.core.adviseOfMessage("MessageDiscarded", m)
	}
	e.finish()
}

// deadLetter moves a message to its dead-letter queue, in one batch.
func (b *backlog) deadLetter(e *entry, m *message.Message, rules policy.DeadLetter, f fate) {
	c := b.core
	if !e.moveFits() {
		e.putOff(f)
		return
	}
	dead := m.Redirected(cmp.Or(f.to, deadLetterAddress(m.Destination, rules, b.description.ClientID, b.description.Name)))
	properties, stale := map[string]any{}, []string{originProperty, originalClientID, originalSubscription}
	if c.isDeadLetter(m, rules) { // a consumer moves it on, and it still belongs where it first failed
		dead.OriginalDestination, stale = cmp.Or(m.OriginalDestination, m.Destination), nil
	} else if b.subscription != nil && b.durable {
		properties[originalClientID], properties[originalSubscription] = b.description.ClientID, b.description.Name
	}
	if !f.to.IsZero() {
		properties[originProperty] = dead.OriginalDestination.String()
	}
	if f.cause != "" {
		properties[CauseProperty] = strings.ToValidUTF8(f.cause, "")
	}
	if !m.Persistent {
		properties[originalDeliveryMode] = "NON_PERSISTENT"
	}
	dead.Persistent, dead.Redeliveries, dead.Expiration = true, 0, 0
	if rules.Expiration > 0 {
		dead.Expiration = c.now() + rules.Expiration.Milliseconds()
	} else {
		properties[originalExpiration] = m.Expiration
	}
	dead.EditProperties(properties, slices.DeleteFunc(stale, func(name string) bool { return properties[name] != nil })...)

	b.counts.DeadLettered++
	c.totals.DeadLettered++
	c.adviseOfMessage("MessageDLQd", m)
	d := c.destinations[dead.Destination]
	if d == nil { // whatever the limit on destinations: the message has nowhere else to go
		d = c.create(dead.Destination, nil, nil)
	}
	if d.queue != nil {
		d.queue.markAsDeadLetterQueue()
	}
	d.publish(dead)
	b.followHead(e.seq, d.queue)
	e.finish()
}

func (b *backlog) markAsDeadLetterQueue() {
	if !b.extra.DeadLetters {
		b.extra.DeadLetters = true
		b.saveDescription()
	}
}

// checkedDeadLetterQueue returns the queue that a consumer names, or the zero Address, for the policy's, if it cannot be used.
func (conn *Conn) checkedDeadLetterQueue(to address.Address) address.Address {
	if to.IsZero() {
		return to
	}
	c := conn.core
	parts, err := concreteParts(to)
	switch {
	case err != nil:
	case len(parts) > 1 || !parts[0].IsQueue():
		err = fmt.Errorf("%w: dead letters need one queue", ErrDestination)
	case parts[0] == address.Queue(policy.DefaultDeadLetterQueue): // any rejection may end there
	default:
		err = permit(conn.who, Write, parts[0])
		if err == nil {
			_, err = c.ensure(conn.who, parts[0])
		}
	}
	if err != nil {
		c.log.Warn("a consumer's dead letter goes to "+policy.DefaultDeadLetterQueue+" instead", "of", to.String(), "why", err)
		return address.Queue(policy.DefaultDeadLetterQueue)
	}
	return parts[0]
}

// isAddressedDeadLetter reports whether a consumer has sent m to a dead-letter queue of its own choice.
func isAddressedDeadLetter(m *message.Message) bool {
	return !m.OriginalDestination.IsZero() && m.OriginalDestination != m.Destination && m.Mentions(originProperty) &&
		m.Property(originProperty) == m.OriginalDestination.String()
}

// isDeadLetter reports whether m is in a dead-letter queue, which never feeds another.
func (c *Core) isDeadLetter(m *message.Message, rules policy.DeadLetter) bool {
	if m.Destination == address.Queue(policy.DefaultDeadLetterQueue) || m.Destination == sharedDeadLetters(rules) && rules.Individual == nil || isAddressedDeadLetter(m) {
		return true
	}
	if m.OriginalDestination.IsZero() {
		return false
	}
	origin := c.policyFor(m.OriginalDestination).DeadLetter
	clientID, _ := m.Property(originalClientID).(string)
	name, _ := m.Property(originalSubscription).(string)
	return m.Destination == deadLetterAddress(m.OriginalDestination, origin, "", "") ||
		m.Destination == deadLetterAddress(m.OriginalDestination, origin, clientID, name)
}

func sharedDeadLetters(rules policy.DeadLetter) address.Address {
	return cmp.Or(rules.Shared, address.Queue(policy.DefaultDeadLetterQueue))
}

// deadLetterAddress takes the client id and name of a durable subscription, if one gave up on the message.
func deadLetterAddress(origin address.Address, rules policy.DeadLetter, clientID, subscription string) address.Address {
	own := rules.Individual
	if own == nil {
		return sharedDeadLetters(rules)
	}
	prefix, suffix, standard, toTopic := own.TopicPrefix, own.TopicSuffix, ".Topic.", own.TopicForTopics
	if origin.IsQueue() {
		prefix, suffix, standard, toTopic = own.QueuePrefix, own.QueueSuffix, ".Queue.", own.TopicForQueues
	}
	if prefix == "" && suffix == "" {
		prefix = policy.DefaultDeadLetterQueue + standard
	}
	name := prefix + origin.Name + suffix
	if own.PerSubscriber && subscription != "" {
		// A client chose these, so they must not turn the name into a composite or a wildcard.
		name += strings.NewReplacer(",", "_", "*", "_", ">", "_").Replace("." + clientID + ":" + subscription)
	}
	if toTopic {
		return address.Topic(name)
	}
	return address.Queue(name)
}
