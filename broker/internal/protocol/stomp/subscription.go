package stomp

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/protocol"
	wire "github.com/petrel/petrel/internal/wire/stomp"
)

// ActiveMQ's default prefetches.
const (
	queuePrefetch   = 1000
	topicPrefetch   = math.MaxInt16
	durablePrefetch = 100
	browserPrefetch = 500
)

// subscription is one SUBSCRIBE.
type subscription struct {
	consumer *core.Consumer
	// id may be empty in STOMP 1.0, and key is then the destination. That version may also unsubscribe by path.
	id, key, path  string
	number         uint64
	ack            string
	transformation string
	prefetch       int
	// receipt is what the SUBSCRIBE asked for.
	receipt core.Token

	// The writer's own. Nothing is sent before the receipt, as on ActiveMQ.
	awaitsReceipt, browseEnded, unsettled bool

	// Under the client's lock.
	lastSent uint64
	closed   bool
}

func (c *client) subscribe(frame *wire.Frame) error {
	sub, options, err := c.decodeSubscription(frame)
	if err != nil {
		return err
	}
	c.lastNumber++
	sub.number, sub.prefetch, sub.receipt = c.lastNumber, options.Prefetch, tokenOf(frame)
	sub.awaitsReceipt = sub.receipt.Ref != nil
	if sub.awaitsReceipt {
		options.Prefetch = 0
	}
	options.Attachment = sub
	sub.consumer, err = c.session.Subscribe(options)
	if err != nil {
		return err
	}
	if c.subscriptions == nil {
		c.subscriptions, c.byNumber = map[string][]*subscription{}, map[uint64]*subscription{}
	}
	c.subscriptions[sub.key], c.byNumber[sub.number] = append(c.subscriptions[sub.key], sub), sub
	if sub.receipt.Ref != nil {
		c.session.Confirm(core.Token{Ref: sub})
	}
	return nil
}

func (c *client) decodeSubscription(frame *wire.Frame) (sub *subscription, options core.ConsumerOptions, err error) {
	path, err := required(frame, wire.HeaderDestination)
	if err != nil {
		return nil, options, err
	}
	id, err := required(frame, wire.HeaderID)
	if err != nil && c.version > wire.V10 {
		return nil, options, err
	}
	sub = &subscription{}
	if id != "" && c.version == wire.V10 && len(path) <= maxNameLength {
		sub.path = strings.Clone(path)
	}
	sub.key, err = keep(cmp.Or(id, path))
	if err != nil {
		return nil, options, err
	}
	if id != "" {
		sub.id = sub.key
	}
	sub.transformation, err = keep(frame.Get(wire.HeaderTransformation))
	if err != nil {
		return nil, options, err
	}
	switch ack := cmp.Or(strings.ToLower(strings.TrimSpace(frame.Get(wire.HeaderAck))), wire.AckAuto); ack {
	case wire.AckAuto, wire.AckClient, wire.AckIndividual:
		sub.ack = strings.Clone(ack)
	default:
		return nil, options, fmt.Errorf("the header ack must be auto, client or client-individual, not %.40q", ack)
	}
	options.Destination, err = c.addressOf(path)
	if err != nil {
		return nil, options, err
	}
	if err := addDestinationOptions(frame, path); err != nil {
		return nil, options, err
	}
	dropRepeats(frame)
	for _, header := range frame.Headers {
		if err := decodeOption(&options, header); err != nil {
			return nil, options, err
		}
	}
	if !c.hasClientID && !options.Destination.IsQueue() {
		// ActiveMQ makes up a client id, under which nobody can come back, so the backlog would grow for ever.
		options.Subscription = ""
	}
	options.DefaultPrefetch = options.Prefetch == 0
	if options.DefaultPrefetch {
		options.Prefetch = defaultPrefetch(&options)
	}
	return sub, options, nil
}

// addDestinationOptions turns "?consumer.x=y" into the header activemq.x.
func addDestinationOptions(frame *wire.Frame, path string) error {
	_, query, _ := strings.Cut(path, "?")
	values, err := url.ParseQuery(query)
	if err != nil {
		return fmt.Errorf("%w: its options do not parse: %w", core.ErrDestination, err)
	}
	for name := range values {
		frame.Headers = append(frame.Headers, wire.Header{Name: "activemq." + strings.TrimPrefix(name, "consumer."), Value: values.Get(name)})
	}
	return nil
}

// decodeOption ignores a header that it does not know, as STOMP's clients expect.
func decodeOption(options *core.ConsumerOptions, header wire.Header) (err error) {
	number := func(least int64) int {
		var n int64
		n, err = parseInt(header, least, math.MaxInt32)
		return int(n)
	}
	switch header.Name {
	case wire.HeaderSelector, "activemq.selector":
		if strings.TrimSpace(header.Value) != "" {
			// Every property that STOMP sends is a string.
			options.Selector = "convert_string_expressions:" + header.Value
		}
	case wire.HeaderSubscriptionName, "activemq.subcriptionName": // ActiveMQ has kept its old misspelling
		options.Subscription = strings.Clone(header.Value)
	case wire.HeaderPrefetch:
		options.Prefetch = min(number(1), topicPrefetch)
	case wire.HeaderConsumerPriority:
		options.Priority = number(math.MinInt32)
	case wire.HeaderPendingLimit:
		options.PendingLimit = number(-1)
	case wire.HeaderWindowBytes:
		options.WindowBytes, err = parseInt(header, 0, math.MaxInt64)
	case wire.HeaderBrowser:
		options.Browse, err = parseBool(header)
	case wire.HeaderExclusive:
		options.Exclusive, err = parseBool(header)
	case wire.HeaderNoLocal:
		options.NoLocal, err = parseBool(header)
	case wire.HeaderRetroactive:
		options.Retroactive, err = parseBool(header)
	}
	return err
}

func defaultPrefetch(options *core.ConsumerOptions) int {
	switch {
	case options.Browse:
		return browserPrefetch
	case options.Destination.IsQueue():
		return queuePrefetch
	case options.Subscription != "":
		return durablePrefetch
	default:
		return topicPrefetch
	}
}

func (c *client) unsubscribe(frame *wire.Frame) error {
	if path, found := frame.Lookup(wire.HeaderDeleteTemporary); found {
		return c.deleteTemporary(path)
	}
	key, err := required(frame, wire.HeaderID)
	if err != nil && c.version == wire.V10 {
		key, err = required(frame, wire.HeaderDestination)
	}
	if err != nil {
		return err
	}
	sub, durable := c.subscription(key), frame.Get(wire.HeaderSubscriptionName)
	if sub != nil {
		c.close(sub, lastSeen(frame))
	}
	if durable != "" && c.hasClientID {
		return c.session.Unsubscribe(durable)
	}
	if sub == nil {
		return fmt.Errorf("this connection has no subscription %.100q", key)
	}
	return nil
}

// subscription returns the newest with a key, or else one that STOMP 1.0 names by its destination, or nil.
func (c *client) subscription(key string) *subscription {
	if subs := c.subscriptions[key]; subs != nil {
		return subs[len(subs)-1]
	}
	if c.version == wire.V10 && key != "" {
		for _, sub := range c.byNumber {
			if sub.path == key {
				return sub
			}
		}
	}
	return nil
}

// close ends a subscription. What the writer has taken on counts as received,
// and it takes on no more, so an auto-acknowledged message is never sent twice.
func (c *client) close(sub *subscription, lastSeen uint64) {
	c.mu.Lock()
	sub.closed = true
	lastSent := sub.lastSent
	c.mu.Unlock()
	if sub.ack == wire.AckAuto {
		settleUpTo(sub.consumer, lastSent)
	}
	if lastSeen == core.SeenAll {
		lastSeen = lastSent
	}
	sub.consumer.Close(lastSeen)
	c.subscriptions[sub.key] = slices.DeleteFunc(c.subscriptions[sub.key], func(other *subscription) bool { return other == sub })
	if len(c.subscriptions[sub.key]) == 0 {
		delete(c.subscriptions, sub.key)
	}
	delete(c.byNumber, sub.number)
}

// settleUpTo ignores errors: the reader and the writer may both try, and after
// the connection's end the messages are rightly delivered again.
func settleUpTo(consumer *core.Consumer, seq uint64) {
	if seq != 0 {
		_ = consumer.Settle(core.Settlement{Last: core.Ref{Seq: seq}})
	}
}

// appendAckID appends the ack header of STOMP 1.2, which needs no table to be looked up.
func appendAckID(buf []byte, sub *subscription, seq uint64) []byte {
	return strconv.AppendUint(append(strconv.AppendUint(buf, sub.number, 10), '-'), seq, 10)
}

func parseAckID(id string) (number, seq uint64, ok bool) {
	first, second, _ := strings.Cut(id, "-")
	number, numberErr := strconv.ParseUint(first, 10, 64)
	seq, seqErr := strconv.ParseUint(second, 10, 64)
	return number, seq, numberErr == nil && seqErr == nil
}

var errNotHeld = fmt.Errorf("%w: no subscription of this connection holds that message", core.ErrUnmatched)

func (c *client) acknowledge(frame *wire.Frame) error {
	tx, err := c.transactionOf(frame)
	if err != nil {
		return err
	}
	settlement := core.Settlement{Tx: tx}
	if frame.Command == wire.Nack {
		if c.version == wire.V10 {
			return errors.New("STOMP 1.0 has no NACK")
		}
		settlement.Outcome = core.Poisoned
		settlement.Cause = protocol.Remark(cmp.Or(frame.Get(wire.HeaderCause), "a STOMP client sent NACK"))
		settlement.DeadLetterTo = protocol.DeadLetterQueue(strings.Clone(frame.Get(wire.HeaderDeadLetterQueue)))
	}
	sub, err := c.findDelivery(frame, &settlement.Last)
	switch {
	case err != nil:
		return err
	case sub == nil:
		err = errNotHeld
	case sub.ack == wire.AckAuto, settlement.Last == core.Ref{}: // the second is the end of a browse
		return nil
	case sub.ack == wire.AckClient && frame.Command == wire.Nack:
		err = c.nackUpTo(sub, settlement)
	default:
		settlement.Single = sub.ack == wire.AckIndividual
		err = sub.consumer.Settle(settlement)
	}
	// A second or late acknowledgement is harmless, unless something is to rest on it.
	if errors.Is(err, core.ErrUnmatched) && tx == nil && tokenOf(frame).Ref == nil {
		return nil
	}
	return err
}

// nackUpTo serves a cumulative NACK. Only the message that it names becomes a dead
// letter. The ones before it are not known to have failed, and are delivered again.
func (c *client) nackUpTo(sub *subscription, poison core.Settlement) (err error) {
	// The range is found by its last message, which a transaction keeps in place meanwhile.
	own := poison.Tx == nil
	if own {
		poison.Tx, err = c.session.Begin()
		if err != nil {
			return err
		}
	}
	poison.Single = true
	err = sub.consumer.Settle(poison)
	if err == nil {
		err = sub.consumer.Settle(core.Settlement{Last: poison.Last, Outcome: core.Failed})
	}
	switch {
	case own && err != nil:
		_ = c.session.Rollback(poison.Tx) // err is the one that explains
	case own:
		c.session.Commit(poison.Tx, core.Token{})
	}
	return err
}

// findDelivery returns nil if the frame's subscription is gone. It takes a
// message id in any version, since many clients of 1.2 send one by mistake.
func (c *client) findDelivery(frame *wire.Frame, ref *core.Ref) (*subscription, error) {
	name := wire.HeaderMessageID
	if c.version == wire.V12 {
		name = wire.HeaderID
	}
	id, err := required(frame, name)
	if err != nil {
		return nil, err
	}
	if number, seq, ok := parseAckID(id); ok {
		ref.Seq = seq
		return c.byNumber[number], nil
	}
	var ok bool
	ref.ID, ok = protocol.ParseMessageID(id)
	if !ok {
		return nil, fmt.Errorf("%w: %.100q is not an id that the broker gave out", core.ErrUnmatched, id)
	}
	key, named := frame.Lookup(wire.HeaderSubscription)
	candidates := c.subscriptions[key]
	if !named {
		candidates = slices.Collect(maps.Values(c.byNumber))
	} else if len(candidates) == 1 {
		return candidates[0], nil
	}
	for _, sub := range candidates {
		// Reporting a delivery finds out who holds it, and settles nothing.
		if sub.ack != wire.AckAuto && sub.consumer.Settle(core.Settlement{Last: *ref, Single: true, Outcome: core.Reported}) == nil {
			return sub, nil
		}
	}
	return nil, nil
}
