package core

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/internal/wellknown"
	"github.com/petrel/petrel/internal/wire/primitive"
)

const (
	advisoryPrefix = wellknown.AdvisoryPrefix
	advisoryType   = "Advisory"
)

// Advisory is what an advisory message reports. One of its parts is set.
type Advisory struct {
	// Removed says that the connection, destination, consumer or producer has gone.
	Removed     bool             `json:"removed,omitempty"`
	Connection  *ConnectionFacts `json:"connection,omitempty"`
	Destination address.Address  `json:"destination,omitzero"`
	// Owner is the id of a temporary Destination's connection.
	Owner    string         `json:"owner,omitempty"`
	Consumer *ConsumerFacts `json:"consumer,omitempty"`
	Producer *ProducerFacts `json:"producer,omitempty"`
	// Unsubscribed is a durable subscription that has been deleted.
	Unsubscribed *ConsumerFacts `json:"unsubscribed,omitempty"`
	// Path and Origins are as in Remote, for a consumer or a destination that stands for another broker's.
	Path    []string             `json:"path,omitempty"`
	Origins []message.ConsumerID `json:"origins,omitempty"`
	// Message has a body only if its policy says so.
	Message *message.Message `json:"-"`
	Record  []byte           `json:"record,omitempty"`
}

// ConnectionFacts describes a connection.
type ConnectionFacts struct {
	ID            string `json:"id"`
	ClientID      string `json:"clientId,omitempty"`
	User          string `json:"user,omitempty"`
	Protocol      string `json:"protocol"`
	RemoteAddress string `json:"remoteAddress"`
}

// ConsumerFacts describes a consumer.
type ConsumerFacts struct {
	ID           message.ConsumerID `json:"id"`
	ClientID     string             `json:"clientId,omitempty"`
	Destination  address.Address    `json:"destination"`
	Selector     string             `json:"selector,omitempty"`
	Subscription string             `json:"subscription,omitempty"`
	Prefetch     int                `json:"prefetch"`
	Priority     int                `json:"priority,omitempty"`
	Browse       bool               `json:"browse,omitempty"`
	NoLocal      bool               `json:"noLocal,omitempty"`
	Exclusive    bool               `json:"exclusive,omitempty"`
	Retroactive  bool               `json:"retroactive,omitempty"`
}

// ProducerFacts describes a producer.
type ProducerFacts struct {
	ID          message.ProducerID `json:"id"`
	Destination address.Address    `json:"destination"`
}

// AdvisoryOf returns what an advisory message reports, or nil for any other.
func AdvisoryOf(m *message.Message) *Advisory {
	a := new(Advisory)
	if m.NativeFormat != message.FormatAdvisory || json.Unmarshal(m.Native, a) != nil {
		return nil
	}
	if a.Record != nil {
		a.Message, _ = message.Decode(a.Record, nil) // the Core wrote it
	}
	return a
}

// advice is an advisory before it is known whether anybody listens.
type advice struct {
	// topic is what follows "ActiveMQ.Advisory.", before the subject if there is one.
	topic      string
	subject    address.Address
	report     Advisory
	properties map[string]any
	// about is a message to report, and whole is one to pass on as it is.
	about, whole *message.Message
}

func isAdvisory(a address.Address) bool {
	return a.Kind == address.KindTopic && strings.HasPrefix(a.Name, advisoryPrefix)
}

func isTempAdvisory(a address.Address) bool {
	return a.Kind == address.KindTopic && (a.Name == advisoryPrefix+"TempQueue" || a.Name == advisoryPrefix+"TempTopic")
}

func (a *advice) address() address.Address {
	switch {
	case a.subject.IsZero():
		return address.Topic(advisoryPrefix + a.topic)
	case a.subject.IsTemporary() && !slices.Contains([]string{"Consumer", "Producer", "Expired", "NoConsumer"}, a.topic):
		return address.Topic(advisoryPrefix + a.topic + "." + destinationAdvisories[a.subject.Kind] + "." + a.subject.Name)
	case a.subject.IsQueue():
		return address.Topic(advisoryPrefix + a.topic + ".Queue." + a.subject.Name)
	}
	return address.Topic(advisoryPrefix + a.topic + ".Topic." + a.subject.Name)
}

func (c *Core) advise(a advice) {
	topic := a.address()
	if c.err != nil || a.isAboutAdvisories() || c.cfg.NoAdvisories && !isTempAdvisory(topic) {
		return
	}
	// An advisory topic that nobody has named does not exist, and the message is made only if somebody listens.
	d := c.destinations[topic]
	if len(c.audiences(topic, d)) > 0 {
		c.tell(d, a)
	}
}

func (c *Core) tell(topic *destination, a advice) {
	m, seq := c.advisoryMessage(a), c.nextSeq()
	c.eachCandidate(topic, m, func(s *subscription) {
		if s.mayHear(&a) {
			s.offer(m, seq, defaultBand)
		}
	})
}

func (a *advice) isAboutAdvisories() bool {
	return isAdvisory(a.subject) || isAdvisory(a.report.Destination)
}

// mayHear keeps an advisory that shows a message for those who could have read that message.
func (s *subscription) mayHear(a *advice) bool {
	if a.about == nil && a.whole == nil || s.backlog.core.cfg.Authenticate == nil {
		return true
	}
	return s.consumer != nil && may(s.consumer.conn.who, Read, a.subject)
}

func (c *Core) advisoryMessage(a advice) *message.Message {
	if a.whole != nil {
		return a.whole.Redirected(a.address())
	}
	if a.about != nil {
		bare := a.about.Clone()
		bare.Native, bare.NativeFormat = nil, message.FormatNone
		if bare.Body == nil || !c.policyFor(a.subject).Advise.IncludeBody {
			bare.Body, bare.Compressed = nil, false
		}
		a.report.Record = bare.Record()
	}
	properties := map[string]any{"originBrokerId": c.id, "originBrokerName": c.cfg.Name, "originBrokerURL": c.describe()["url"]}
	maps.Copy(properties, a.properties)
	m := c.ownMessage(a.address(), properties)
	m.NativeFormat, m.Native = message.FormatAdvisory, toJSON(&a.report)
	return m
}

// ownMessage starts a message from the broker itself.
func (c *Core) ownMessage(to address.Address, properties map[string]any) *message.Message {
	m := &message.Message{ID: c.newMessageID(), Destination: to, Type: advisoryType, Timestamp: c.now(), Arrival: c.now()}
	m.Properties, _ = primitive.EncodeMap(properties) // only the broker's own strings and numbers
	return m
}

func (c *Core) adviseOfMessage(topic string, m *message.Message) { c.advise(messageAdvisory(topic, m)) }

func messageAdvisory(topic string, m *message.Message) advice {
	// ActiveMQ's spelling.
	properties := map[string]any{"orignalMessageId": m.ID.String(), "orignalDestination": m.Destination.String()}
	return advice{topic: topic, subject: m.Destination, about: m, properties: properties}
}

// adviseOfMessage also names the consumer, and for a discarded message how many it has lost.
func (consumer *Consumer) adviseOfMessage(topic string, m *message.Message, discarded int64) {
	a := messageAdvisory(topic, m)
	a.properties["consumerId"] = consumer.options.ID.String()
	if discarded > 0 {
		a.properties["discardedCount"] = int32(discarded)
	}
	consumer.conn.core.advise(a)
}

func (conn *Conn) facts() ConnectionFacts {
	return ConnectionFacts{conn.login.ID, conn.login.ClientID, cmp.Or(conn.User(), conn.login.User), conn.login.Protocol, conn.login.RemoteAddress}
}

func (conn *Conn) advisory(removed bool) advice {
	facts := conn.facts()
	return advice{topic: "Connection", report: Advisory{Connection: &facts, Removed: removed}}
}

// destinationAdvisories names the topic that reports each kind of destination.
var destinationAdvisories = [...]string{address.KindQueue: "Queue", address.KindTopic: "Topic", address.KindTempQueue: "TempQueue", address.KindTempTopic: "TempTopic"}

func (d *destination) advisory(removed bool) advice {
	a := advice{topic: destinationAdvisories[d.address.Kind], report: Advisory{Destination: d.address, Removed: removed}}
	if d.owner != nil {
		a.report.Owner = d.owner.login.ID
	}
	if d.remote != nil {
		a.report.Path = d.remote.Path
	}
	return a
}

func (p *producer) advisory(d *destination, removed bool) advice {
	return advice{
		topic: "Producer", subject: d.address, properties: map[string]any{"producerCount": int32(d.producers.Len())},
		report: Advisory{Producer: &ProducerFacts{p.id, p.target}, Removed: removed},
	}
}

func (consumer *Consumer) facts() *ConsumerFacts {
	o := &consumer.options
	return &ConsumerFacts{
		o.ID, consumer.conn.login.ClientID, o.Destination, o.Selector, o.Subscription,
		consumer.prefetch, o.Priority, o.Browse, o.NoLocal, o.Exclusive, o.Retroactive,
	}
}

func (consumer *Consumer) advisory(part address.Address, removed bool) advice {
	count := 0
	if d := consumer.conn.core.destinations[part]; d != nil {
		count = d.consumerCount()
	}
	report := Advisory{Consumer: consumer.facts(), Removed: removed}
	if remote := consumer.options.Remote; remote != nil {
		report.Path, report.Origins = remote.Path, remote.Origins
	}
	return advice{topic: "Consumer", subject: part, properties: map[string]any{"consumerCount": int32(count)}, report: report}
}

func (consumer *Consumer) advise(removed bool) {
	for _, part := range consumer.parts {
		if !isAdvisory(part) {
			consumer.conn.core.advise(consumer.advisory(part, removed))
		}
		for _, demand := range consumer.virtualDemand(part, removed) {
			consumer.conn.core.advise(demand)
		}
	}
}

// maxSlowAdvisories bounds the topics of its wildcards on which one slow subscriber is reported.
const maxSlowAdvisories = 256

// adviseSlow reports the consumer on the queue that it lags on, or on each of its topics.
func (consumer *Consumer) adviseSlow(b *backlog) {
	var subjects []address.Address
	if b.destination != nil {
		subjects = append(subjects, b.destination.address)
	} else if b.subscription != nil {
		subjects = b.subscription.topics(maxSlowAdvisories)
	}
	for _, subject := range subjects {
		b.core.advise(advice{
			topic: "SlowConsumer", subject: subject, report: Advisory{Consumer: consumer.facts()},
			properties: map[string]any{"consumerId": consumer.options.ID.String()},
		})
	}
}

// topics returns those that the subscription matches, up to a limit.
func (s *subscription) topics(limit int) (found []address.Address) {
	for _, pattern := range s.patterns {
		for d := range s.backlog.core.names.Under(pattern) {
			if len(found) == limit {
				return found
			}
			found = append(found, d.address)
		}
	}
	return found
}
