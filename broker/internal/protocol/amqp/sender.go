package amqp

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/protocol"
	wire "github.com/petrel/petrel/internal/wire/amqp"
)

// sender is a link on which the broker delivers.
type sender struct {
	link
	consumer *core.Consumer
	// abandoned is the outcome of a delivery that the client settles with none: core.Failed or core.Released.
	abandoned      core.Outcome
	presettles     bool
	maxMessageSize uint64

	// count is the link's delivery-count, which the client lets reach limit.
	// The core's count is ahead of it by skew.
	count, limit, skew uint64
	// A drain is on until count reaches drainTo. That is the limit, or an earlier
	// one if the client took its credit back as it asked.
	draining bool
	drainTo  uint64
	// echoDue is an echo that was asked for before the attach went out.
	echoDue bool
	// asking says, by step, which of the client's requests wait for the session's window.
	asking    [steps]bool
	unsettled int
}

func (l *sender) open(request, answer *wire.Attach) error {
	c := l.session.conn
	properties := request.Properties.PlainMap()
	options := core.ConsumerOptions{
		Attachment:   l,
		Exclusive:    properties[wire.LinkExclusive] == true,
		Retroactive:  properties[wire.LinkRetroactive] == true,
		Priority:     int(clamp(wholeNumber(properties[wire.LinkPriority]), math.MinInt32, math.MaxInt32)),
		WindowBytes:  wholeNumber(properties[wire.LinkWindowBytes]),
		PendingLimit: int(clamp(wholeNumber(properties[wire.LinkPendingLimit]), 0, math.MaxInt32)),
	}
	asked := request.Source
	var err error
	if asked == nil || asked.Address == "" && !asked.Dynamic {
		asked, err = c.storedSource(request.Name)
		if err != nil {
			return err
		}
	}
	if slices.Contains(asked.Capabilities, "shared") {
		return wire.Errorf(wire.NotImplemented, "shared subscriptions are not served; consume a virtual topic's queue instead")
	}
	source := &wire.Source{
		DefaultOutcome: wire.State{Outcome: wire.KindModified, DeliveryFailed: true},
		Outcomes:       outcomes,
	}
	source.Terminus, err = l.resolve(asked.Terminus, properties)
	if err != nil {
		return err
	}
	source.Filters, err = readFilters(asked.Filters, &options)
	if err != nil {
		return err
	}
	options.Destination = l.address
	options.Browse = l.address.IsQueue() && asked.DistributionMode == "copy"
	source.DistributionMode = "move"
	if options.Browse || !l.address.IsQueue() {
		source.DistributionMode = "copy"
	}
	if asked.Durable > 0 && !l.address.IsQueue() && !l.address.IsTemporary() {
		if err := c.checkSubscription(request.Name); err != nil {
			return err
		}
		options.Subscription, source.Durable, source.ExpiryPolicy = request.Name, asked.Durable, "never"
	}
	l.abandoned = core.Failed
	if asked.DefaultOutcome.Outcome == wire.KindReleased {
		l.abandoned, source.DefaultOutcome = core.Released, asked.DefaultOutcome
	}
	l.subscription, l.maxMessageSize = options.Subscription, request.MaxMessageSize
	l.presettles = request.SenderMode == wire.SendSettled
	answer.Source, answer.Target = source, request.Target
	answer.ReceiverSettlesSecond, answer.MaxMessageSize = request.ReceiverSettlesSecond, request.MaxMessageSize
	l.consumer, err = c.client.Subscribe(options)
	return err
}

var outcomes = []wire.Symbol{
	wire.Symbol(wire.KindAccepted.String()), wire.Symbol(wire.KindRejected.String()),
	wire.Symbol(wire.KindReleased.String()), wire.Symbol(wire.KindModified.String()),
}

func (c *conn) checkSubscription(name string) error {
	if c.sharedID != nil {
		return fmt.Errorf("a durable subscription needs a container id of its own: %w", c.sharedID)
	}
	if name == "" {
		return wire.Errorf(wire.InvalidField, "the link of a durable subscription needs a name")
	}
	return nil
}

// storedSource serves a link that names a durable subscription and nothing
// else, which is how a client attaches in order to unsubscribe.
func (c *conn) storedSource(name string) (*wire.Source, error) {
	stored, ok := c.client.DurableSubscription(name)
	if !ok {
		return nil, cmp.Or(c.checkSubscription(name), fmt.Errorf("%w: the link has no source address, and its name is %.100q", core.ErrNoSubscription, name))
	}
	var filters wire.Map
	if stored.Selector != "" {
		filters = append(filters, wire.Pair{Key: wire.Symbol("jms-selector"), Value: wire.Described{Descriptor: wire.SelectorFilterCode, Value: stored.Selector}})
	}
	if stored.NoLocal {
		filters = append(filters, wire.Pair{Key: wire.Symbol("no-local"), Value: wire.Described{Descriptor: wire.NoLocalFilterCode, Value: []any{}}})
	}
	return &wire.Source{Terminus: wire.Terminus{Address: stored.Destination.String(), Durable: 2}, Filters: wire.Append(nil, filters)}, nil
}

// readFilters applies the filters that the broker knows, and returns those. A
// client learns that another has no effect by its absence.
func readFilters(asked wire.Value, options *core.ConsumerOptions) (wire.Value, error) {
	var applied wire.Map
	err := asked.Entries(func(name, filter wire.Value) error {
		decoded, err := filter.Decode()
		described, _ := decoded.(wire.Described)
		switch descriptor := described.Descriptor.(type) {
		case uint64, wire.Symbol:
			switch descriptor {
			case wire.SelectorFilterCode, wire.Symbol(wire.SelectorFilter):
				selector, ok := filter.Plain().(string)
				if !ok || options.Selector != "" {
					return fmt.Errorf("%w: a link may have one, and it must be a string", core.ErrSelector)
				}
				options.Selector = selector
			case wire.NoLocalFilterCode, wire.Symbol(wire.NoLocalFilter):
				options.NoLocal = true
			default:
				return nil
			}
			applied = append(applied, wire.Pair{Key: name, Value: filter})
		}
		return err
	})
	if len(applied) == 0 {
		return nil, err
	}
	return wire.Append(nil, applied), err
}

func (l *sender) started(out *protocol.Output) {
	l.allow()
	if l.echoDue {
		l.report(out)
	}
	l.checkDrained(out)
}

func (l *sender) flow(flow *wire.Flow) {
	if l.isTransactional(flow) {
		dismiss(l, wire.Errorf(wire.NotImplemented, "messages cannot be acquired in a transaction; accept them in one instead"))
		return
	}
	if flow.LinkCredit.Set {
		inFlight := uint64(max(int32(uint32(l.count)-flow.DeliveryCount.Or(0)), 0))
		limit := l.count - min(inFlight, l.count) + uint64(flow.LinkCredit.Value)
		// go-amqp takes its credit back in the frame that asks for a drain. It still
		// gets what was ready, as if that frame had been slower.
		l.drainTo = limit
		if flow.LinkCredit.Value == 0 {
			l.drainTo = max(limit, l.limit)
		}
		l.limit, l.draining = limit, flow.Drain
		l.allow()
	}
	if !l.attachSent {
		l.echoDue = l.echoDue || flow.Echo
	} else if flow.Echo {
		l.ask(echo)
	}
	if l.draining && l.count >= l.drainTo {
		l.ask(drained)
	}
}

// ask queues the answer to a flow frame. One that waits for the window tells
// the state as it is then, and so answers this frame too.
func (l *sender) ask(what step) {
	l.session.conn.post(func(out *protocol.Output) {
		if l.live() && !l.asking[what] {
			l.asking[what] = true
			l.session.send(out, outgoing{link: l, step: what, asked: true})
		}
	})
}

func (l *sender) isTransactional(flow *wire.Flow) bool {
	return flow.Properties != nil && flow.Properties.PlainMap()["txn-id"] != nil
}

// allow passes the link's credit on to the core.
func (l *sender) allow() {
	switch {
	case !l.live():
	case l.session.paused || l.session.conn.pausedSessions >= maxPausedSessions:
		l.consumer.Allow(0, false)
	case l.draining:
		l.consumer.Allow(l.drainTo+l.skew, true)
	default:
		l.consumer.Allow(l.limit+l.skew, false)
	}
}

func (l *sender) encode(out *protocol.Output, event *core.Event) {
	switch event.Kind {
	case core.Delivery:
		l.session.send(out, outgoing{link: l, step: deliver, event: *event})
	case core.Drained:
		l.session.send(out, outgoing{link: l, step: drained, event: *event})
	case core.BrowseEnd: // which took the consumer's credit
		l.allow()
	case core.ConsumerClosed:
		dismiss(l, event.Err)
	}
}

// useUp follows the core, which found nothing more and moved its count on to
// reached. The link's count moves only as far as the client's credit goes.
func (l *sender) useUp(out *protocol.Output, reached uint64) {
	if reached > l.count+l.skew {
		finished := reached >= l.drainTo+l.skew
		l.count = max(l.count, min(reached-l.skew, l.limit))
		l.skew = reached - l.count
		if finished {
			l.drainTo = l.count
		}
		if !l.draining || !finished {
			l.report(out)
			l.allow()
		}
	}
	l.checkDrained(out)
}

func (l *sender) checkDrained(out *protocol.Output) {
	if l.draining && l.count >= l.drainTo {
		l.report(out)
		l.draining = false
	}
}

func (l *sender) report(out *protocol.Output) {
	flow := l.state(uint32(l.count), uint32(l.limit-min(l.count, l.limit)))
	flow.Drain = l.draining
	write(l.session, out, flow)
}

func (l *sender) release() {
	s := l.session
	s.stalled = slices.DeleteFunc(s.stalled, func(o outgoing) bool { return o.link == l })
	if s.paused && len(s.stalled) == 0 {
		s.setPaused(false)
	}
	if l.consumer != nil {
		l.consumer.Close(l.lastSeen())
	}
	s.orphan(l)
}

// lastSeen is the last unsettled delivery that the program of a leaving client saw.
// Petrel's driver has released the others by then. Other clients leave with their
// whole prefetch unsettled (Qpid JMS releases it only afterwards), so none counts.
func (l *sender) lastSeen() uint64 {
	s, last, youngest := l.session, core.SeenNone, uint32(math.MaxUint32)
	if !s.conn.resends || l.abandoned != core.Failed || l.unsettled == 0 {
		return last
	}
	for id, u := range s.unsettled.all() {
		if age := s.nextDelivery - id; u.link == l && age <= youngest {
			last, youngest = u.seq, age
		}
	}
	return last
}

func clamp(n, least, most int64) int64 { return min(max(n, least), most) }
