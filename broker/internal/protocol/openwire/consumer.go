package openwire

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/petrel/petrel/broker/internal/core"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

// advisoryPrefetch replaces that of Java's consumer of temporary destinations.
// If its window filled, a request could overtake the news of its reply queue.
const advisoryPrefetch = 1 << 20

type consumer struct {
	*core.Consumer
	// unchecked is set for a non-durable subscriber, whose acks need not match.
	unchecked bool
}

func (c *connection) addConsumer(info *wire.ConsumerInfo) error {
	id := info.ConsumerID
	s, err := c.session(wire.SessionID{ConnectionID: id.ConnectionID, Value: id.SessionID})
	if err != nil || s.consumers[id.Value] != nil {
		return err
	}
	options := core.ConsumerOptions{
		ID:              toProducerID(wire.ProducerID(id)),
		Destination:     toAddress(info.Destination),
		Selector:        info.Selector,
		Prefetch:        max(int(info.PrefetchSize), 0),
		DefaultPrefetch: hasDefaultPrefetch(info),
		Subscription:    info.SubscriptionName,
		Browse:          info.Browser,
		NoLocal:         info.NoLocal,
		Exclusive:       info.Exclusive,
		Retroactive:     info.Retroactive,
		Priority:        int(info.Priority),
		PendingLimit:    max(int(info.MaximumPendingMessageLimit), 0),
		Attachment:      &id,
	}
	if id.SessionID == advisorySession && !options.Destination.IsQueue() && options.Prefetch > 0 {
		options.Prefetch = advisoryPrefetch
	}
	started, err := c.core.Subscribe(options)
	if err != nil {
		return err
	}
	if s.consumers == nil {
		s.consumers = map[int64]*consumer{}
	}
	s.consumers[id.Value] = &consumer{started, !options.Destination.IsQueue() && options.Subscription == ""}
	if chosen := started.Prefetch(); chosen != options.Prefetch {
		c.post(&wire.ConsumerControl{ConsumerID: id, Destination: info.Destination, Prefetch: int32(chosen)})
	}
	return nil
}

// hasDefaultPrefetch recognises Java's defaults, which a policy may replace.
func hasDefaultPrefetch(info *wire.ConsumerInfo) bool {
	switch size := info.PrefetchSize; {
	case info.Browser:
		return size == 500
	case info.SubscriptionName != "":
		return size == 100 || size == 1000
	case toAddress(info.Destination).IsQueue():
		return size == 1000
	default: // older clients ask for one less
		return size == math.MaxInt16 || size == math.MaxInt16-1
	}
}

func (c *connection) consumer(id wire.ConsumerID) *consumer {
	if s := c.sessions[id.SessionID]; s != nil && id.ConnectionID == c.id {
		return s.consumers[id.Value]
	}
	return nil
}

func (c *connection) pull(pull *wire.MessagePull) {
	const longest = int64(math.MaxInt64 / time.Millisecond)
	if consumer := c.consumer(pull.ConsumerID); consumer != nil {
		consumer.Pull(time.Duration(min(max(pull.Timeout, -1), longest)) * time.Millisecond)
	}
}

func (c *connection) acknowledge(ack *wire.MessageAck) error {
	consumer := c.consumer(ack.ConsumerID)
	if consumer == nil { // a client may acknowledge while it closes
		return nil
	}
	s := core.Settlement{First: toRef(&ack.FirstMessageID), Last: toRef(&ack.LastMessageID)}
	mustMatch := !consumer.unchecked
	switch ack.AckType {
	case wire.AckStandard:
	case wire.AckIndividual:
		s.Single, mustMatch = true, false
	case wire.AckDelivered:
		s.Outcome, mustMatch = core.Reported, false
	case wire.AckExpired:
		s.Outcome, mustMatch = core.Expired, false
	case wire.AckPoison:
		if s.Outcome = core.Poisoned; ack.PoisonCause != nil {
			s.Cause = ack.PoisonCause.Error()
		}
	case wire.AckRedelivered, wire.AckUnmatched: // the client keeps the messages, and counts by itself
		return nil
	default:
		return fmt.Errorf("%w: %d is not a type of acknowledgement", errState, ack.AckType)
	}
	var err error
	if s.Outcome == core.Consumed || s.Outcome == core.Poisoned {
		s.Tx, err = c.transaction(ack.TransactionID)
	}
	if err == nil {
		err = consumer.Settle(s)
	}
	if err != nil && (errors.Is(err, errReplayed) || !mustMatch && errors.Is(err, core.ErrUnmatched)) {
		return nil
	}
	return err
}

func toRef(id *wire.MessageID) core.Ref {
	return core.Ref{Seq: uint64(max(id.BrokerSequenceID, 0)), ID: toMessageID(id)}
}
