package core

import (
	"slices"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/clock"
)

// Remote makes a consumer stand for the consumers of another broker.
type Remote struct {
	// Path is the ids of the brokers that lead to them, theirs first. Advisories pass it on, with Origins.
	Path    []string
	Origins []message.ConsumerID
	// Excludes keeps a wildcard from some of the queues that it matches.
	Excludes func(queue address.Address) bool
	// Crossing judges each message of a queue. It is called with and without the lock.
	Crossing func(*message.Message) Crossing
}

// Crossing says whether a message may go to another broker.
type Crossing uint8

// The crossings.
const (
	Barred Crossing = iota
	Onward
	// Back is for a message that has been there. It goes only while its queue replays.
	Back
)

// replaying is the state of a queue whose policy has ReplayWhenNoConsumers.
type replaying struct {
	on    bool
	start alarm
}

// mayCross needs no lock.
func (r *reader) mayCross(m *message.Message) bool {
	remote := r.consumer.options.Remote
	if remote == nil || r.backlog.destination == nil {
		return true
	}
	crossing := remote.Crossing(m)
	return crossing == Onward || crossing == Back && r.replays.Load()
}

// countRemote notes that a reader has come (1) or gone (-1), and starts or stops the replay.
func (r *reader) countRemote(change int32) {
	b := r.backlog
	if r.consumer.options.Remote != nil {
		b.remoteReaders += change
	}
	if b.destination == nil || !b.policy.ReplayWhenNoConsumers && b.replaying == nil {
		return
	}
	if b.replaying == nil {
		b.replaying = new(replaying)
	}
	state := b.replaying
	if len(b.readers) > int(b.remoteReaders) || !b.policy.ReplayWhenNoConsumers {
		b.stopReplay()
		return
	}
	r.replays.Store(state.on)
	if !state.on && !state.start.isSet() && b.remoteReaders > 0 {
		on := b.core.cfg.Clock
		if b.policy.ReplayDelay <= 0 {
			on = clock.System{}
		}
		b.core.setAlarmOn(on, &state.start, b.policy.ReplayDelay, b.startReplay)
	}
}

// startReplay gives each consumer a new reader, since the old ones have passed the messages that are now for them.
func (b *backlog) startReplay() {
	b.replaying.on = true
	for _, r := range slices.Clone(b.readers) {
		r.detach()
		r.consumer.attach(b)
	}
}

func (b *backlog) stopReplay() {
	b.replaying.start.cancel()
	if b.replaying.on {
		b.replaying.on = false
		for _, r := range b.readers {
			r.replays.Store(false)
		}
	}
}

// CreateRemoteTemporary makes a stand-in for another broker's temporary destination, which
// ends with the connection. The path is as in Remote. It fails with ErrInUse if there is one.
func (conn *Conn) CreateRemoteTemporary(a address.Address, path []string) error {
	return conn.change(func() error {
		c := conn.core
		if parts, err := checkedParts(a); err != nil || parts[0] != a || !a.IsTemporary() {
			return ErrDestination
		}
		if c.destinations[a] != nil {
			return ErrInUse
		}
		if err := c.admitNew(conn.who, a); err != nil {
			return err
		}
		d := c.register(a, conn, nil)
		d.remote = &Remote{Path: path}
		d.announce()
		return nil
	})
}

// adviseUnsubscribed tells other brokers that they need keep nothing more for a durable subscription.
func (s *subscription) adviseUnsubscribed() {
	key := s.key()
	for _, topic := range s.patterns {
		facts := &ConsumerFacts{ClientID: key.clientID, Subscription: key.name, Destination: topic}
		s.backlog.core.advise(advice{topic: "Consumer", subject: topic, report: Advisory{Unsubscribed: facts}})
	}
}

const virtualDemandTopic = "VirtualDestination.Consumer"

// virtualDemand reports the consumer as one of each virtual topic and composite that feeds a part of it.
func (consumer *Consumer) virtualDemand(part address.Address, removed bool) (all []advice) {
	c := consumer.conn.core
	if !c.cfg.AdviseVirtualDemand || consumer.options.Remote != nil || consumer.options.Browse {
		return nil
	}
	var sources []address.Address
	for source := range c.rules.Sources(part) {
		sources = append(sources, source.Topic)
	}
	for _, forward := range c.cfg.Forwards {
		for _, target := range forward.To {
			if slices.ContainsFunc(target.Address.Parts(), part.Matches) {
				sources = append(sources, forward.From)
			}
		}
	}
	for _, source := range sources {
		facts := &ConsumerFacts{ID: consumer.options.ID, Destination: source, Prefetch: consumer.prefetch}
		facts.ID.Connection += "/" + source.String()
		all = append(all, advice{topic: virtualDemandTopic, subject: source, report: Advisory{Consumer: facts, Removed: removed}})
	}
	return all
}
