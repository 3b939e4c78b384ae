package openwire

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/protocol"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

// advisoryPrefetch replaces that of Java's consumer of temporary destinations.
// If its window filled, a request could overtake the news of its reply queue.
const advisoryPrefetch = 1 << 20

type consumer struct {
	*core.Consumer
	info *wire.ConsumerInfo
	// unchecked is set for a non-durable subscriber, whose acks need not match.
	unchecked bool
	opening   *opening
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
		Prefetch:        prefetchFor(info, info.PrefetchSize),
		WindowBytes:     info.WindowBytes,
		DefaultPrefetch: isDefaultPrefetch(info, info.PrefetchSize),
		Subscription:    info.SubscriptionName,
		Browse:          info.Browser,
		NoLocal:         info.NoLocal,
		Exclusive:       info.Exclusive,
		Retroactive:     info.Retroactive,
		Priority:        int(info.Priority),
		PendingLimit:    max(int(info.MaximumPendingMessageLimit), 0),
		Attachment:      &info.ConsumerID,
	}
	started, err := c.core.Subscribe(options)
	if err != nil {
		return err
	}
	if s.consumers == nil {
		s.consumers = map[int64]*consumer{}
	}
	added := &consumer{Consumer: started, info: info, unchecked: !options.Destination.IsQueue() && options.Subscription == ""}
	if !info.DispatchAsync && id.SessionID != advisorySession {
		added.opening = newOpening(started)
	}
	s.consumers[id.Value] = added
	c.announcePrefetch(added, options.Prefetch)
	return nil
}

// setPrefetch is also how Java ends a failover, having replayed its consumers with none.
func (c *connection) setPrefetch(control *wire.ConsumerControl) {
	consumer := c.consumer(control.ConsumerID)
	if consumer == nil {
		return
	}
	if control.SetsWindow {
		consumer.SetWindowBytes(control.WindowBytes)
		return
	}
	consumer.opening.end()
	asked := prefetchFor(consumer.info, control.Prefetch)
	if consumer.info.PrefetchSize == 0 && asked != advisoryPrefetch && isDefaultPrefetch(consumer.info, control.Prefetch) {
		consumer.SetDefaultPrefetch(asked)
		c.announcePrefetch(consumer, asked)
	} else {
		consumer.SetPrefetch(asked)
	}
}

// announcePrefetch tells the client if a policy chose otherwise.
func (c *connection) announcePrefetch(consumer *consumer, asked int) {
	if chosen := consumer.Prefetch(); chosen != asked {
		c.post(&wire.ConsumerControl{ConsumerID: consumer.info.ConsumerID, Destination: consumer.info.Destination, Prefetch: int32(chosen)})
	}
}

func prefetchFor(info *wire.ConsumerInfo, size int32) int {
	if size > 0 && info.ConsumerID.SessionID == advisorySession && info.Destination.Kind == wire.CodeTopic {
		return advisoryPrefetch
	}
	return max(int(size), 0)
}

// isDefaultPrefetch recognises Java's defaults, which a policy may replace.
func isDefaultPrefetch(info *wire.ConsumerInfo, size int32) bool {
	switch {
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
		if ack.TransactionID.Kind == 0 {
			consumer.opening.consuming(max(int(ack.MessageCount), 0))
			if mustMatch && !consumer.info.Browser {
				s.Count = int(ack.MessageCount)
			}
		}
	case wire.AckIndividual:
		s.Single, mustMatch = true, false
	case wire.AckDelivered:
		s.Outcome, mustMatch = core.Reported, false
	case wire.AckExpired:
		s.Outcome, mustMatch = core.Expired, false
	case wire.AckPoison:
		s.Outcome, s.DeadLetterTo = core.Poisoned, protocol.DeadLetterQueue(ack.DeadLetterQueue)
		if ack.PoisonCause != nil {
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

// retry leaves the answer to the core, which keeps it in order with the deliveries.
func (c *connection) retry(ack *wire.MessageAck) {
	consumer := c.consumer(ack.ConsumerID)
	retry, err := protocol.Retry(ack.Retry)
	switch {
	case consumer == nil:
		c.answer(ack, notRegistered("consumer", ack.ConsumerID))
	case err != nil:
		c.answer(ack, err)
	default:
		consumer.Retry(toRef(&ack.LastMessageID), retry, requestOf(ack).token())
	}
}

func (c *connection) replay(ack *wire.MessageAck) error {
	consumer := c.consumer(ack.ConsumerID)
	if consumer == nil {
		return notRegistered("consumer", ack.ConsumerID)
	}
	return consumer.Replay(toRef(&ack.LastMessageID))
}

func toRef(id *wire.MessageID) core.Ref {
	return core.Ref{Seq: uint64(max(id.BrokerSequenceID, 0)), ID: toMessageID(id)}
}
