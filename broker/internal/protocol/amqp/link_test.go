package amqp_test

import (
	"math"
	"strings"
	"testing"

	goamqp "github.com/Azure/go-amqp"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	wire "github.com/petrel/petrel/internal/wire/amqp"
)

func durable(topic string) *wire.Source {
	return &wire.Source{Terminus: wire.Terminus{Address: topic, Durable: 2}}
}

func TestCreditAndDrain(t *testing.T) {
	s := start(t)
	s.publish("q", text("1"), text("2"), text("3"))
	c := s.connect()
	link := c.consumer(source("q"), 2)
	require.Equal(t, "1", c.receive().Value)
	require.Equal(t, "2", c.receive().Value)
	c.credit(link, 0, 2, false) // as if the two were still on their way
	c.quiet()

	c.credit(link, 2, 10, true)
	require.Equal(t, "3", c.receive().Value)
	flow := expect[wire.Flow](c, wire.KindFlow)
	require.Equal(t, []uint32{12, 0}, []uint32{flow.DeliveryCount.Value, flow.LinkCredit.Value})
	require.True(t, flow.Drain)

	s.publish("q", text("4"), text("5"))
	c.quiet()
	c.credit(link, 12, 1, true)
	require.Equal(t, "4", c.receive().Value)
	require.EqualValues(t, 13, expect[wire.Flow](c, wire.KindFlow).DeliveryCount.Value)
	c.quiet()
}

func TestDrainThatTakesCreditBackLeavesTheCount(t *testing.T) {
	s := start(t)
	c := s.connect()
	link := c.consumer(source("q"), 5)
	c.credit(link, 0, 0, true)
	require.Zero(t, expect[wire.Flow](c, wire.KindFlow).DeliveryCount.Value)
	s.publish("q", text("1"), text("2"))
	c.quiet()
	c.credit(link, 0, 1, false)
	require.Equal(t, "1", c.receive().Value)
	c.quiet()
}

func TestSessionWindowStallsAMessageBetweenFrames(t *testing.T) {
	s := start(t)
	long := strings.Repeat("x", 2000)
	s.publish("q", text(long), text("next"))
	c := s.connectAs(wire.Open{MaxFrameSize: 512}, 2)
	link := c.attach(wire.Attach{Role: wire.Receiver, Source: source("q")}).Handle
	c.send(wire.Flow{IncomingWindow: 2, Handle: wire.Some(link), LinkCredit: wire.Some[uint32](10), Drain: true})
	got := append(c.frame().Payload, c.frame().Payload...)
	c.quiet()

	c.send(wire.Flow{NextIncomingID: wire.Some[uint32](2), IncomingWindow: 100})
	for range 3 {
		got = append(got, c.frame().Payload...)
	}
	require.Equal(t, text(long), got)
	require.Equal(t, "next", c.receive().Value)
	require.EqualValues(t, 10, expect[wire.Flow](c, wire.KindFlow).DeliveryCount.Value)
}

func TestClosedWindowLeavesTheBacklogToOthers(t *testing.T) {
	s := start(t)
	stuck := s.connectAs(wire.Open{}, 0)
	link := stuck.attach(wire.Attach{Role: wire.Receiver, Source: source("q")}).Handle
	stuck.send(wire.Flow{Handle: wire.Some(link), LinkCredit: wire.Some[uint32](1000)})
	stuck.quiet()
	s.publish("q", text("held"))
	stuck.quiet()
	s.publish("q", text("1"), text("2"))

	other := s.connect()
	other.consumer(source("q"), 10)
	require.Equal(t, "1", other.receive().Value)
	require.Equal(t, "2", other.receive().Value)
	require.Nil(t, stuck.detach(link, true))
	held := other.receive()
	require.Equal(t, "held", held.Value)
	require.Zero(t, held.Header.DeliveryCount)
}

func TestMultiFrameAndAbortedTransfers(t *testing.T) {
	s := start(t)
	c := s.connect()
	first, second := c.producer(target("q")), c.producer(target("q"))
	whole := text("in three parts")
	c.transfer(wire.Transfer{Handle: first, More: true}, whole[:5])
	c.transfer(wire.Transfer{Handle: second, More: true}, whole[:5])
	c.part(wire.Transfer{Handle: first, More: true}, whole[5:9])
	c.part(wire.Transfer{Handle: second, Aborted: true}, nil)
	c.part(wire.Transfer{Handle: first}, whole[9:])
	require.Equal(t, accepted, expect[wire.Disposition](c, wire.KindDisposition).State)
	c.publish(second, text("after the abort"))

	c.consumer(source("q"), 10)
	require.Equal(t, whole, c.receive().encoded)
	require.Equal(t, "after the abort", c.receive().Value)
	c.quiet()
}

func TestOutcomes(t *testing.T) {
	s := start(t)
	s.publish("q", text("m"))
	c := s.connect()
	c.consumer(source("q"), 100)
	d := c.receive()
	for _, step := range []struct {
		state wire.State
		count uint32
	}{
		{wire.State{Outcome: wire.KindReleased}, 0},
		{wire.State{Outcome: wire.KindModified}, 0},
		{wire.State{Outcome: wire.KindModified, DeliveryFailed: true}, 1},
		{wire.State{}, 2},
	} {
		c.settle(d, step.state)
		d = c.receive()
		require.Equal(t, step.count, d.Header.DeliveryCount)
	}
	c.settle(d, wire.State{Outcome: wire.KindRejected, Error: wire.Errorf("app:bad", "no such customer")})
	s.publish("q", text("m"), text("m"))
	c.settle(c.receive(), wire.State{Outcome: wire.KindModified, UndeliverableHere: true})
	c.settle(c.receive(), accepted)
	c.quiet()

	require.Empty(t, s.stored("q"))
	dead := s.stored("ActiveMQ.DLQ")
	require.Len(t, dead, 2)
	require.Contains(t, dead[0].Property("dlqDeliveryFailureCause"), "no such customer")
}

func TestWidestRangeSettlesEveryLink(t *testing.T) {
	s := start(t)
	s.publish("a", text("1"), text("2"))
	s.publish("b", text("3"))
	c := s.connect()
	c.consumer(source("a"), 10)
	c.receive()
	c.receive()
	c.consumer(source("b"), 10)
	c.receive()
	c.send(wire.Disposition{Role: wire.Receiver, First: 7, Last: 6, State: accepted})
	require.True(t, expect[wire.Disposition](c, wire.KindDisposition).Settled, "an unsettled outcome is answered")
	require.Empty(t, append(s.stored("a"), s.stored("b")...))
}

// Qpid JMS detaches with its prefetch unsettled, and releases it afterwards.
func TestDetachCountsNoAttempt(t *testing.T) {
	s := start(t)
	s.publish("q", text("m"))
	c := s.connect()
	failing := source("q")
	failing.DefaultOutcome = wire.State{Outcome: wire.KindModified, DeliveryFailed: true}
	for id := range uint32(3) {
		link := c.consumer(failing, 1)
		require.Zero(t, c.receive().Header.DeliveryCount)
		require.Nil(t, c.detach(link, true))
		c.send(wire.Disposition{Role: wire.Receiver, First: id, Last: id, Settled: true, State: wire.State{Outcome: wire.KindReleased}})
	}
}

func TestADispositionPassesOverTheDeliveriesOfADetachedLink(t *testing.T) {
	s := start(t)
	s.publish("a", text("1"))
	s.publish("b", text("2"), text("3"))
	c := s.connect()
	leaving := c.consumer(source("a"), 1)
	c.receive()
	c.consumer(source("b"), 2)
	c.receive()
	c.receive()
	require.Nil(t, c.detach(leaving, true))
	c.send(wire.Disposition{Role: wire.Receiver, First: 0, Last: 2, State: accepted})
	expect[wire.Disposition](c, wire.KindDisposition)
	require.Len(t, s.stored("a"), 1)
	require.Empty(t, s.stored("b"))
}

func TestPresettledInBothDirections(t *testing.T) {
	s := start(t)
	c := s.connect()
	in := c.producer(target("q"))
	c.transfer(wire.Transfer{Handle: in, Settled: true}, text("m"))
	out := c.attach(wire.Attach{Role: wire.Receiver, Source: source("q"), SenderMode: wire.SendSettled}).Handle
	c.credit(out, 0, 1, false)
	require.True(t, c.receive().settled)
	c.quiet()
	require.Empty(t, s.stored("q"))

	c.transfer(wire.Transfer{Handle: in, Settled: true}, []byte("not a message"))
	c.expectDetach(wire.DecodeError)
}

func TestBadMessageIsRejectedAndTheLinkLives(t *testing.T) {
	c := start(t).connect()
	link := c.producer(target("q"))
	var nested any
	for range wire.MaxDepth + 1 {
		nested = []any{nested}
	}
	tooDeep := wire.Append(wire.AppendDescriptor(nil, wire.KindValue), nested)
	require.ErrorContains(t, c.request(wire.Transfer{Handle: link}, tooDeep).Error, "nest more than")
	require.ErrorContains(t, c.request(wire.Transfer{Handle: link, Format: wire.Some[uint32](9)}, text("m")).Error, "format")
	c.publish(link, text("m"))
}

func TestFullBrokerWithholdsCredit(t *testing.T) {
	s := start(t, options("transport.producerCredit=2"))
	s.admin().SetFaults(broker.Faults{StoreFull: true})
	c := s.connect()
	link := c.producer(target("q"))
	c.transfer(wire.Transfer{Handle: link}, text("1"))
	c.transfer(wire.Transfer{Handle: link}, text("2"))
	c.quiet()

	greedy := c.producer(target("q"))
	for range 3 {
		c.transfer(wire.Transfer{Handle: greedy}, text("x"))
	}
	c.expectDetach(wire.TransferLimitExceeded)

	s.admin().SetFaults(broker.Faults{})
	require.Equal(t, accepted, expect[wire.Disposition](c, wire.KindDisposition).State)
	flow := expect[wire.Flow](c, wire.KindFlow)
	require.Equal(t, []uint32{2, 1}, []uint32{flow.DeliveryCount.Value, flow.LinkCredit.Value})
}

func TestCapabilitiesAndPrefixesChooseTopics(t *testing.T) {
	s := start(t)
	c, sender := s.connect(), s.connect()
	from, to := source("prices"), target("prices")
	from.Capabilities, to.Capabilities = []wire.Symbol{"topic"}, []wire.Symbol{"topic"}
	c.consumer(from, 10)
	relay := sender.producer(target(""))
	sender.publish(sender.producer(to), text("by capability"))
	sender.publish(relay,
		encode(t, &goamqp.Message{Properties: &goamqp.MessageProperties{To: new("topic://prices")}, Value: "by prefix"}),
		encode(t, &goamqp.Message{Properties: &goamqp.MessageProperties{To: new("prices")}, Value: "to the queue"}),
		encode(t, &goamqp.Message{
			Properties: &goamqp.MessageProperties{To: new("prices")}, Value: "by annotation",
			Annotations: goamqp.Annotations{wire.AnnotationDestinationType: int8(1)},
		}))
	for _, want := range []string{"by capability", "by prefix", "by annotation"} {
		require.Equal(t, want, c.receive().Value)
	}
	require.Len(t, s.stored("prices"), 1)
	require.ErrorContains(t, sender.request(wire.Transfer{Handle: relay}, text("nowhere")).Error, "no to field")
}

func TestDynamicNodeGoesWithItsLink(t *testing.T) {
	s := start(t)
	c := s.connect()
	answer := c.attach(wire.Attach{Role: wire.Receiver, Source: &wire.Source{Terminus: wire.Terminus{Dynamic: true}}})
	node := answer.Source.Address
	require.Equal(t, address.KindTempQueue, address.Parse(node, 0).Kind)
	c.credit(answer.Handle, 0, 1, false)
	s.publish(node, text("reply"))
	require.Equal(t, "reply", c.receive().Value)

	require.Nil(t, c.detach(answer.Handle, true))
	c.attach(wire.Attach{Target: target(node)})
	c.expectDetach(wire.NotFound)
}

func filters(pairs ...wire.Pair) wire.Value { return wire.Append(nil, wire.Map(pairs)) }

func selector(expression string) wire.Pair {
	return wire.Pair{Key: wire.Symbol("s"), Value: wire.Described{Descriptor: wire.Symbol(wire.SelectorFilter), Value: expression}}
}

func TestFiltersApplyAndOnlyKnownOnesAreConfirmed(t *testing.T) {
	s := start(t)
	sized := func(size uint32) []byte {
		return encode(t, &goamqp.Message{ApplicationProperties: map[string]any{"size": size}, Value: size})
	}
	s.publish("q", sized(1), sized(9))
	c := s.connect()
	from := source("q")
	from.Filters = filters(selector("size > 5"), wire.Pair{Key: wire.Symbol("x"), Value: wire.Described{Descriptor: uint64(1), Value: "?"}})
	answer := c.attach(wire.Attach{Role: wire.Receiver, Source: from})
	require.Equal(t, filters(selector("size > 5")), answer.Source.Filters)
	c.credit(answer.Handle, 0, 10, false)
	require.Equal(t, uint32(9), c.receive().Value)

	from.Filters = filters(selector("size >"))
	c.attach(wire.Attach{Role: wire.Receiver, Source: from})
	c.expectDetach(wire.InvalidField)
}

func TestBrowserLeavesTheQueue(t *testing.T) {
	s := start(t)
	s.publish("q", text("1"), text("2"))
	c := s.connect()
	from := source("q")
	from.DistributionMode = "copy"
	link := c.consumer(from, 0)
	c.credit(link, 0, 10, true)
	for _, want := range []string{"1", "2"} {
		d := c.receive()
		require.Equal(t, want, d.Value)
		c.settle(d, accepted)
	}
	require.True(t, expect[wire.Flow](c, wire.KindFlow).Drain)
	c.quiet()
	require.Len(t, s.stored("q"), 2)
}

func TestOnlyAClosingDetachUnsubscribes(t *testing.T) {
	s := start(t)
	c := s.connect()
	require.Nil(t, c.detach(c.consumer(durable("topic://t"), 10), false))
	s.publish("topic://t", text("while away"))
	link := c.consumer(durable("topic://t"), 10)
	require.Equal(t, "while away", c.receive().Value)
	require.Nil(t, c.detach(link, false))

	found := c.attach(wire.Attach{Name: "link", Role: wire.Receiver})
	require.Equal(t, "topic://t", found.Source.Address)
	require.Nil(t, c.detach(found.Handle, true))
	require.Empty(t, s.admin().Subscriptions())
	c.attach(wire.Attach{Name: "link", Role: wire.Receiver})
	c.expectDetach(wire.NotFound)
}

func TestMessageAboveTheReceiversLimitStaysQueued(t *testing.T) {
	s := start(t)
	s.publish("q", text(strings.Repeat("x", 1000)))
	c := s.connect()
	c.credit(c.attach(wire.Attach{Role: wire.Receiver, Source: source("q"), MaxMessageSize: 100}).Handle, 0, 1, false)
	c.expectDetach(wire.MessageSizeExceeded)
	c.consumer(source("q"), math.MaxUint32)
	require.Zero(t, c.receive().Header.DeliveryCount)
}

func TestDeletedQueueEndsItsLinks(t *testing.T) {
	s := start(t)
	c := s.connect()
	c.consumer(source("q"), 1)
	c.quiet()
	require.NoError(t, s.admin().RemoveDestination(address.Queue("q")))
	c.expectDetach(wire.NotFound)
}
