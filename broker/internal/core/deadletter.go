package core

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
)

// The properties of a dead letter.
const (
	// CauseProperty says why a message is a dead letter.
	CauseProperty           = "dlqDeliveryFailureCause"
	originalExpiration      = "originalExpiration"
	originalDeliveryMode    = "originalDeliveryMode"
	originalClientID        = "originalClientId"
	originalSubscription    = "originalSubscriptionName"
	redeliveryDelayProperty = "redeliveryDelay"
)

const (
	expiredCause      = "Message expired"
	maxCauseLength    = 8000
	defaultMaxCrashes = 7
	// isolationLimit is how long a consumer may sit on a suspect before it is
	// taken for one that acknowledges in batches.
	isolationLimit = 10 * time.Second
)

// poison disposes of an entry that its consumer gave up on.
func (b *backlog) poison(e *entry, cause string) {
	e.withBody(func() {
		rule := b.redeliveryRule()
		switch {
		case rule == nil:
			b.deadLetter(e, cause, false)
		case rule.Max < 0 || int(e.msg.Redeliveries) < rule.Max:
			b.redeliverLater(e, rule)
		case rule.Discard:
			b.discard(e, "its redeliveries are spent")
		default:
			b.deadLetter(e, cause, false)
		}
	})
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

func (b *backlog) redeliverLater(e *entry, rule *policy.Redelivery) {
	if !b.core.disk.fits(e.size) {
		b.postpone(e, func() { b.redeliverLater(e, rule) })
		return
	}
	m := e.msg.Clone()
	delay := float64(rule.InitialDelay)
	if rule.Multiplier > 1 {
		delay = float64(cmp.Or(rule.InitialDelay, rule.Delay)) * math.Pow(rule.Multiplier, float64(m.Redeliveries))
		delay = min(delay, float64(cmp.Or(rule.MaxDelay, 365*24*time.Hour)))
	} else if m.Redeliveries > 0 {
		delay = float64(rule.Delay)
	}
	delayMS := time.Duration(delay * (1 + rule.Jitter*(2*rand.Float64()-1))).Milliseconds()
	m.Redeliveries++
	m.Job = &message.Job{Redelivery: true}
	m.EditProperties(map[string]any{redeliveryDelayProperty: delayMS})
	b.core.scheduler.add(m, b.core.now()+delayMS)
	e.finish()
}

func (b *backlog) discard(e *entry, why string) {
	b.counts.Dropped++
	b.core.drop(e.msg, why)
	if b.policy.Advise.Discarded {
		b.core.adviseOfMessage("MessageDiscarded", e.msg)
	}
	e.finish()
}

// deadLetter moves a whole entry to its dead-letter queue, in one batch.
func (b *backlog) deadLetter(e *entry, cause string, expired bool) {
	c, m := b.core, e.msg
	rules := b.policy.DeadLetter
	if d := c.destinations[m.Destination]; d != nil {
		rules = d.policy.DeadLetter
	}
	// Subscriptions that share a dead-letter queue put one copy of an expired message there.
	shared := expired && b.subscription != nil && (rules.Individual == nil || !rules.Individual.PerSubscriber || !b.durable)
	switch {
	case expired && (rules.Discard || rules.DiscardExpired || shared && c.expired.has(e.seq) || c.isDeadLetter(m, rules) || !m.Persistent && !rules.KeepNonPersistent):
		e.finish() // already counted as expired
		return
	case rules.Discard:
		b.discard(e, "its policy discards dead letters")
		return
	case !m.Persistent && !rules.KeepNonPersistent:
		b.discard(e, "it is not persistent")
		return
	case c.isDeadLetter(m, rules):
		b.discard(e, "it was rejected in the dead-letter queue")
		return
	case !c.disk.fits(e.size) && expired && e.place == stored:
		b.shelve(e)
		return
	case !c.disk.fits(e.size):
		b.postpone(e, func() { b.deadLetter(e, cause, expired) })
		return
	case shared:
		c.expired.add(e.seq)
	}

	dead := m.Redirected(deadLetterAddress(m.Destination, rules, b.description.ClientID, b.description.Name))
	properties := map[string]any{}
	if cause != "" {
		properties[CauseProperty] = strings.ToValidUTF8(cause[:min(len(cause), maxCauseLength)], "")
	}
	if !m.Persistent {
		properties[originalDeliveryMode] = "NON_PERSISTENT"
	}
	if b.subscription != nil && b.durable {
		properties[originalClientID], properties[originalSubscription] = b.description.ClientID, b.description.Name
	}
	dead.Persistent, dead.Redeliveries, dead.Expiration = true, 0, 0
	if rules.Expiration > 0 {
		dead.Expiration = c.now() + rules.Expiration.Milliseconds()
	} else {
		properties[originalExpiration] = m.Expiration
	}
	dead.EditProperties(properties)

	b.counts.DeadLettered++
	c.totals.DeadLettered++
	c.adviseOfMessage("MessageDLQd", m)
	e.finish()
	d := c.destinations[dead.Destination]
	if d == nil { // whatever the limit on destinations: the message has nowhere else to go
		d = c.create(dead.Destination, nil, nil)
	}
	d.publish(dead, "")
}

// isDeadLetter reports whether m is in a dead-letter queue, which never feeds itself.
func (c *Core) isDeadLetter(m *message.Message, rules policy.DeadLetter) bool {
	if m.Destination == sharedDeadLetters(rules) && rules.Individual == nil {
		return true
	}
	if m.OriginalDestination.IsZero() {
		return false
	}
	origin := policy.For(c.cfg.Policies, m.OriginalDestination).DeadLetter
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
		name += strings.NewReplacer(",", "_", "*", "_", ">", "_").Replace("." + clientID + "." + subscription)
	}
	if toTopic {
		return address.Topic(name)
	}
	return address.Queue(name)
}

// A crash takes all of a consumer's prefetch with it, and most of that is
// innocent. So after a few crashes a message is a suspect and is delivered by
// itself, and only the crashes that follow count against it.

func (b *backlog) crashLimits() (suspectAfter, strikes int) {
	limit := cmp.Or(b.policy.DeadLetter.MaxCrashes, defaultMaxCrashes)
	if limit < 0 {
		return math.MaxInt, math.MaxInt
	}
	suspectAfter = max(limit/2, 1)
	return suspectAfter, max(limit-suspectAfter, 1)
}

func (b *backlog) isSuspect(e *entry) bool {
	if e.crashes == 0 {
		return false
	}
	after, _ := b.crashLimits()
	return int(e.crashes) >= after
}

// mustWaitFor reports whether e must wait until the consumer holds nothing,
// because it is a suspect or would follow one.
func (consumer *Consumer) mustWaitFor(e *entry) bool {
	held := consumer.held.all()
	if len(held) == 0 || consumer.batches || !held[0].alone && !e.lane.backlog.isSuspect(e) {
		return false
	}
	if c := consumer.conn.core; !consumer.isolation.isSet() {
		c.setAlarm(&consumer.isolation, c.now()+isolationLimit.Milliseconds(), func() {
			consumer.batches = true
			consumer.touch()
		})
	}
	return true
}

// blame counts a crash against an entry, and reports whether that made it a dead letter.
func (e *entry) blame(connection string) bool {
	b := e.lane.backlog
	// A client that came back under the same id had not crashed: its network had.
	lostBy := crc32.ChecksumIEEE([]byte(connection))
	if e.crashes > 0 && e.lostBy == lostBy {
		return false
	}
	e.lostBy = lostBy
	if e.crashes < math.MaxUint16 {
		e.crashes++
	}
	if !e.alone {
		return false
	}
	e.strikes++
	if _, limit := b.crashLimits(); int(e.strikes) < limit || e.tx != nil {
		return false
	}
	cause := fmt.Sprintf("%d consumers lost their connection while they held this message", e.crashes)
	e.withBody(func() { b.deadLetter(e, cause, false) })
	return true
}
