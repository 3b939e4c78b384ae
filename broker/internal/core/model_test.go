package core

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/policy"
)

// The model is two queues, one of them prioritized, and a durable subscription:
// three plain lists. After each random step, every delivery must be the first
// message that the model has for that consumer, and none may be left waiting.

type modelMessage struct {
	label      string
	box        int
	colour     int32
	priority   uint8
	persistent bool
	size       int
	group      string
	closes     bool
	// count is its redeliveries, or 1 less if it is uncertain.
	count, failures int32
	uncertain       bool
	// It expires, and its retry is due, before these ticks. While it waits for that, it may block its group.
	expires, due  int
	waits, blocks bool
	seq           uint64
	holder        *modelConsumer
	tx            *modelTx
}

type modelConsumer struct {
	*Consumer
	client   *modelClient
	box      int
	colour   int32 // negative takes all
	prefetch int
	held     []*modelMessage
	reported map[*modelMessage]bool
}

type modelTx struct {
	*Tx
	xid         XID
	sends, acks []*modelMessage
}

type modelClient struct {
	*client
	consumers []*modelConsumer
	tx        *modelTx
}

type model struct {
	*rig
	t        *testing.T
	random   *rand.Rand
	boxes    [3][]*modelMessage
	dead     []string
	clients  [3]*modelClient
	prepared []*modelTx
	serial   int
	ticks    int
	witness  *client
	owners   [3]map[string]*modelConsumer
	// mixed says that the step's messages arrive over time, so that priority need not show.
	mixed bool
}

var modelBoxes = [3]address.Address{address.Queue("plain"), address.Queue("ranked"), address.Topic("kept")}

const (
	durableBox = 2
	// A tick is so long that the seconds which a sweep needs do not add up to one.
	tick = 1000 * time.Hour
)

// until returns the time from now to the middle of a later tick.
func (m *model) until(ticks int) time.Duration { return time.Duration(ticks-m.ticks)*tick - tick/2 }

func TestCoreAgreesWithASimpleModel(t *testing.T) {
	seeds := 20
	if os.Getenv("PETREL_LONG") != "" {
		seeds = 3000
	}
	for seed := range seeds {
		window, advise := []int64{3000, 0}[seed%2], policy.Advisories{Dispatched: true}
		settings := policy.Messaging{Limits: policy.Limits{Memory: 600_000}, Policies: []policy.Destination{
			{MemoryLimit: window, Advise: advise}, {Match: modelBoxes[1], MemoryLimit: window, Advise: advise, Prioritized: true},
		}}
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			withRig(t, settings, func(t *testing.T, r *rig) {
				m := &model{rig: r, t: t, random: rand.New(rand.NewPCG(uint64(seed), 1))}
				m.connectAll()
				m.clients[0].subscribe(ConsumerOptions{Destination: modelBoxes[durableBox], Subscription: "s"}).Close(SeenNone)
				m.clients[0].Confirm(m.clients[0].token()) // or else an early crash may lose it
				require.NoError(t, m.clients[0].answer())
				for range 500 {
					m.mixed = false
					m.step()
					m.check()
				}
				m.finish()
			})
		})
	}
}

func (m *model) connectAll() {
	m.owners = [3]map[string]*modelConsumer{{}, {}, {}}
	m.witness = m.client()
	m.witness.subscribe(ConsumerOptions{Destination: address.Topic(advisoryPrefix + "MessageDispatched.>"), Prefetch: 1 << 20})
	for i := range m.clients {
		m.reconnect(i)
	}
}

func (m *model) reconnect(i int) {
	m.clients[i] = &modelClient{client: m.connect(Login{ClientID: strconv.Itoa(i)})}
}

func (m *model) step() {
	i := m.random.IntN(len(m.clients))
	c := m.clients[i]
	switch n := m.random.IntN(112); {
	case n < 35:
		m.send(c)
	case n < 45:
		m.subscribe(c, i == 0)
	case n < 75:
		m.acknowledge(c)
	case n < 80 && len(c.consumers) > 0:
		m.closeConsumer(c, c.consumers[m.random.IntN(len(c.consumers))])
	case n < 90:
		m.transact(c)
	case n < 93 && len(m.prepared) > 0:
		m.resolvePrepared(c)
	case n < 96:
		c.Lost()
		m.disconnected(c)
		m.reconnect(i)
	case n < 98:
		m.purge()
	case n < 99:
		m.restartBroker()
	case n < 106:
		m.retry(c)
	case n < 109:
		m.ticks++
		m.mixed = true
		m.advance(tick)
	default:
		m.lock()
		for b := range m.backlogs() {
			b.giveWay()
		}
		m.dispatchAndUnlock()
	}
}

func (m *model) send(c *modelClient) {
	m.serial++
	mm := &modelMessage{
		label: strconv.Itoa(m.serial), box: m.random.IntN(3), colour: m.random.Int32N(4),
		priority: uint8(3 * m.random.IntN(3)), persistent: m.random.IntN(3) > 0, size: 10,
	}
	if m.random.IntN(6) == 0 {
		mm.size = 20_000
	}
	msg := c.message(modelBoxes[mm.box], mm.label, "colour", mm.colour)
	msg.Priority, msg.Persistent, msg.Body = mm.priority, mm.persistent, mm.body()
	if m.random.IntN(3) == 0 {
		mm.group, mm.closes = strconv.Itoa(m.random.IntN(3)), m.random.IntN(8) == 0
		msg.GroupID = mm.group
	}
	if mm.closes {
		msg.GroupSequence = -1
	}
	if m.random.IntN(5) == 0 {
		mm.expires = m.ticks + 1 + m.random.IntN(2)
		msg.Expiration = time.Now().Add(m.until(mm.expires)).UnixMilli()
	}
	if c.tx == nil {
		c.put(msg)
		m.enqueue(mm)
		return
	}
	c.Send(Send{Message: msg, Tx: c.tx.Tx})
	c.tx.sends = append(c.tx.sends, mm)
}

func (mm *modelMessage) body() []byte { return append(make([]byte, mm.size), mm.label...) }

func (m *model) enqueue(mm *modelMessage) {
	box := m.boxes[mm.box]
	i := len(box)
	for mm.box == 1 && i > 0 && box[i-1].priority < mm.priority {
		i--
	}
	m.boxes[mm.box] = slices.Insert(box, i, mm)
}

func (m *model) remove(mm *modelMessage) {
	isIt := func(other *modelMessage) bool { return other == mm }
	m.boxes[mm.box] = slices.DeleteFunc(m.boxes[mm.box], isIt)
	if holder := mm.holder; holder != nil {
		holder.held = slices.DeleteFunc(holder.held, isIt)
		delete(holder.reported, mm)
	}
}

func (m *model) subscribe(c *modelClient, mayBeDurable bool) {
	consumer := &modelConsumer{client: c, box: m.random.IntN(2), colour: m.random.Int32N(7) - 3, prefetch: 1 + m.random.IntN(4), reported: map[*modelMessage]bool{}}
	options := ConsumerOptions{Destination: modelBoxes[consumer.box], Prefetch: consumer.prefetch, Attachment: consumer}
	if mayBeDurable && !slices.ContainsFunc(c.consumers, func(other *modelConsumer) bool { return other.box == durableBox }) {
		consumer.box, consumer.colour = durableBox, -1
		options.Destination, options.Subscription = modelBoxes[durableBox], "s"
	} else if len(c.consumers) >= 2 {
		return
	}
	if consumer.colour >= 0 {
		options.Selector = fmt.Sprintf([]string{"colour = %d", "colour + 0 = %d"}[m.random.IntN(2)], consumer.colour)
	}
	consumer.Consumer = c.subscribe(options)
	c.consumers = append(c.consumers, consumer)
}

func (m *model) acknowledge(c *modelClient) {
	if len(c.consumers) == 0 {
		return
	}
	consumer := c.consumers[m.random.IntN(len(c.consumers))]
	if len(consumer.held) == 0 {
		return
	}
	last := m.random.IntN(len(consumer.held))
	first := m.random.IntN(last + 1)
	s := Settlement{
		First: Ref{Seq: consumer.held[first].seq}, Last: Ref{Seq: consumer.held[last].seq},
		Outcome: []Outcome{Consumed, Consumed, Consumed, Reported, Poisoned, Released, Failed}[m.random.IntN(7)],
	}
	if c.tx != nil && s.Outcome == Consumed {
		s.Tx = c.tx.Tx
	}
	require.NoError(m.t, consumer.Settle(s))
	for _, mm := range slices.Clone(consumer.held[first : last+1]) {
		switch {
		case s.Outcome == Reported:
			consumer.reported[mm] = true
		case mm.tx != nil:
		case s.Tx != nil:
			mm.tx, consumer.reported[mm] = c.tx, true
			c.tx.acks = append(c.tx.acks, mm)
		case s.Outcome == Consumed || s.Outcome == Poisoned:
			m.remove(mm)
			if s.Outcome == Poisoned && mm.persistent {
				m.dead = append(m.dead, mm.label)
			}
		default:
			consumer.giveBack(mm)
			if s.Outcome == Failed {
				mm.count++
			}
		}
	}
}

func (consumer *modelConsumer) giveBack(mm *modelMessage) {
	consumer.held = slices.DeleteFunc(consumer.held, func(other *modelMessage) bool { return other == mm })
	delete(consumer.reported, mm)
	mm.holder = nil
}

func (m *model) retry(c *modelClient) {
	if len(c.consumers) == 0 || len(c.consumers[0].held) == 0 {
		return
	}
	consumer := c.consumers[0]
	i := m.random.IntN(len(consumer.held))
	mm, mode := consumer.held[i], RetryMode(m.random.IntN(3))
	if mm.tx != nil {
		return
	}
	mm.failures++
	mm.due, mm.waits, mm.blocks = m.ticks+1+m.random.IntN(2), mode != RetryKeep, mode == RetryWithGroup && mm.group != ""
	takenBack := consumer.Retry(Ref{Seq: mm.seq}, Retry{Failures: mm.failures, Delay: m.until(mm.due), Mode: mode}, c.token())
	require.NoError(m.t, c.answer())
	var behind []uint64
	for _, other := range slices.Clone(consumer.held[i+1:]) {
		if mm.blocks && other.group == mm.group && other.tx == nil {
			behind = append(behind, other.seq)
			consumer.giveBack(other)
		}
	}
	require.Equal(m.t, behind, takenBack)
	if mm.waits {
		consumer.giveBack(mm)
		mm.count = max(mm.count, mm.failures)
	}
}

func (m *model) closeConsumer(c *modelClient, consumer *modelConsumer) {
	seen, lastSeen := m.random.IntN(len(consumer.held)+1), SeenNone
	if seen > 0 {
		lastSeen = consumer.held[seen-1].seq
	}
	consumer.Close(lastSeen)
	m.closed(consumer, seen)
	c.consumers = slices.DeleteFunc(c.consumers, func(other *modelConsumer) bool { return other == consumer })
}

func (m *model) closed(consumer *modelConsumer, seen int) {
	maps.DeleteFunc(m.owners[consumer.box], func(_ string, owner *modelConsumer) bool { return owner == consumer })
	for i, mm := range consumer.held {
		mm.holder = nil
		if i < seen {
			mm.count++
		}
	}
}

func (m *model) disconnected(c *modelClient) {
	if c.tx != nil {
		c.tx.rolledBack()
	}
	for _, consumer := range c.consumers {
		m.closed(consumer, len(consumer.held))
	}
}

func (tx *modelTx) rolledBack() {
	for _, mm := range tx.acks {
		mm.tx = nil
		if mm.holder == nil {
			mm.count = max(mm.count, 1)
		}
	}
}

func (m *model) committed(tx *modelTx) {
	m.mixed = true
	for _, mm := range tx.acks {
		m.remove(mm)
	}
	for _, mm := range tx.sends {
		m.enqueue(mm)
	}
}

func (m *model) transact(c *modelClient) {
	tx := c.tx
	c.tx = nil
	switch n := m.random.IntN(3); {
	case tx == nil:
		m.serial++
		c.tx = &modelTx{xid: XID{Global: strconv.Itoa(m.serial)}}
		var err error
		c.tx.Tx, err = c.BeginXA(c.tx.xid)
		require.NoError(m.t, err)
	case n == 0:
		require.NoError(m.t, c.Rollback(tx.Tx))
		tx.rolledBack()
	case n == 1:
		c.Commit(tx.Tx, c.token())
		require.NoError(m.t, c.answer())
		m.committed(tx)
	default:
		readOnly, err := c.Prepare(tx.xid)
		require.NoError(m.t, err)
		require.Equal(m.t, len(tx.sends)+len(tx.acks) == 0, readOnly)
		if !readOnly {
			m.prepared = append(m.prepared, tx)
		}
	}
}

func (m *model) resolvePrepared(c *modelClient) {
	require.Len(m.t, c.Prepared(), len(m.prepared))
	tx := m.prepared[0]
	m.prepared = m.prepared[1:]
	if m.random.IntN(2) == 0 {
		require.NoError(m.t, c.RollbackXA(tx.xid))
		tx.rolledBack()
		return
	}
	c.CommitXA(tx.xid, false, c.token())
	require.NoError(m.t, c.answer())
	m.committed(tx)
}

func (m *model) purge() {
	box, colour := m.random.IntN(2), m.random.Int32N(4)
	if len(m.boxes[box]) == 0 {
		return
	}
	count, err := m.Delete(Selection{Queue: modelBoxes[box], Selector: fmt.Sprintf("colour = %d", colour)})
	require.NoError(m.t, err)
	all, left := slices.Clone(m.boxes[box]), m.contents(modelBoxes[box])
	chosen := func(mm *modelMessage) bool { return mm.colour == colour && !mm.isInFlight() }
	// Deleting a retry frees its group, and a consumer may then get the rest of that first.
	var escaped []*modelMessage
	m.boxes[box] = slices.DeleteFunc(m.boxes[box], func(mm *modelMessage) bool {
		freed := slices.ContainsFunc(all, func(retry *modelMessage) bool {
			return retry != mm && chosen(retry) && retry.blocks && retry.group == mm.group && m.isWaiting(retry)
		})
		if chosen(mm) && freed && slices.Contains(left, mm.label) {
			escaped = append(escaped, mm)
			return false
		}
		return chosen(mm)
	})
	require.Equal(m.t, len(all)-len(m.boxes[box]), count)
	m.check()
	for _, mm := range escaped {
		require.NotNil(m.t, mm.holder, "%s was neither deleted nor delivered", mm.label)
	}
}

func (m *model) restartBroker() {
	if m.random.IntN(2) == 0 {
		m.crash()
	} else {
		m.restart()
	}
	for _, c := range m.clients {
		m.disconnected(c)
	}
	for box := range m.boxes {
		m.boxes[box] = slices.DeleteFunc(m.boxes[box], func(mm *modelMessage) bool {
			mm.count, mm.uncertain = max(min(mm.count, 1), mm.failures), mm.count == 0
			return !mm.persistent
		})
	}
	m.connectAll()
}

func (mm *modelMessage) isInFlight() bool { return mm.holder != nil || mm.tx != nil }

func (m *model) isWaiting(mm *modelMessage) bool { return mm.waits && mm.due > m.ticks }

func (m *model) hasExpired(mm *modelMessage) bool { return mm.expires > 0 && mm.expires <= m.ticks }

func (m *model) wants(consumer *modelConsumer, mm *modelMessage) bool {
	blocks := func(other *modelMessage) bool {
		return other.blocks && other.group == mm.group && m.isWaiting(other) && !m.hasExpired(other)
	}
	owner := m.owners[mm.box][mm.group]
	return !mm.isInFlight() && !m.isWaiting(mm) && (consumer.colour < 0 || consumer.colour == mm.colour) &&
		(owner == nil || owner == consumer) && !slices.ContainsFunc(m.boxes[mm.box], blocks)
}

// expire gives the broker time to find the messages that have expired.
func (m *model) expire() {
	for _, mm := range slices.Concat(m.boxes[:]...) {
		if m.hasExpired(mm) && !mm.isInFlight() {
			m.advance(2 * time.Second)
			m.remove(mm)
			m.mixed = true
			if mm.persistent {
				m.dead = append(m.dead, mm.label)
			}
		}
	}
}

func (m *model) check() {
	var events []Event
	for again := true; again; {
		before := len(events)
		for _, c := range m.clients {
			events = append(events, c.pick(Delivery)...)
		}
		again = len(events) > before
	}
	var delivered []*modelMessage
	for _, e := range inOrderOfDelivery(events, m.witness.pick(Delivery)) {
		delivered = append(delivered, m.deliver(e))
	}
	before := len(slices.Concat(m.boxes[:]...))
	m.expire()
	if len(slices.Concat(m.boxes[:]...)) < before {
		m.check()
		return
	}
	for _, mm := range delivered {
		box := m.boxes[mm.box]
		for _, earlier := range box[:slices.Index(box, mm)] {
			ordered := (!m.mixed || mm.box != 1 || earlier.priority == mm.priority) && (earlier.group == "" || earlier.group == mm.group)
			require.False(m.t, ordered && m.wants(mm.holder, earlier), "%s overtook %s", mm.label, earlier.label)
		}
	}
	m.checkInvariants()
	for _, c := range m.clients {
		for _, consumer := range c.consumers {
			room := consumer.prefetch - len(consumer.held) + len(consumer.reported)
			require.GreaterOrEqual(m.t, room, 0, "a consumer has more than its prefetch")
			require.False(m.t, room > 0 && slices.ContainsFunc(m.boxes[consumer.box], func(mm *modelMessage) bool { return m.wants(consumer, mm) }), "a consumer is left waiting")
		}
	}
	for box, a := range modelBoxes {
		stats, _ := m.Destination(a)
		require.EqualValues(m.t, len(m.boxes[box]), stats.Messages, "messages in %s", a)
	}
}

// inOrderOfDelivery sorts the deliveries of several connections by the advisories that reported them.
func inOrderOfDelivery(deliveries, advisories []Event) []Event {
	position := map[any]int{}
	for i, e := range advisories {
		position[e.Message.Property("orignalMessageId")] = i
	}
	return slices.SortedStableFunc(slices.Values(deliveries), func(a, b Event) int { return position[a.Message.ID.String()] - position[b.Message.ID.String()] })
}

func (m *model) find(e Event) (*modelConsumer, *modelMessage) {
	consumer := e.Consumer.Attachment().(*modelConsumer)
	i := slices.IndexFunc(m.boxes[consumer.box], func(mm *modelMessage) bool { return mm.label == e.Message.CorrelationID })
	require.GreaterOrEqual(m.t, i, 0, "message %s should not exist", e.Message.CorrelationID)
	return consumer, m.boxes[consumer.box][i]
}

func (m *model) deliver(e Event) *modelMessage {
	consumer, mm := m.find(e)
	require.True(m.t, m.wants(consumer, mm), "message %s is not for this consumer", mm.label)
	require.True(m.t, bytes.Equal(mm.body(), e.Message.Body), "the body of %s", mm.label)
	if mm.uncertain && e.Redeliveries == 1 {
		mm.count = 1
	}
	mm.uncertain = mm.uncertain && mm.count == 0
	require.Equal(m.t, mm.count, e.Redeliveries, "the count of %s", mm.label)
	require.Equal(m.t, mm.failures, e.Failures, "the failures of %s", mm.label)
	if mm.closes {
		delete(m.owners[mm.box], mm.group)
	} else if mm.group != "" {
		m.owners[mm.box][mm.group] = consumer
	}
	mm.holder, mm.seq = consumer, e.Seq
	consumer.held = append(consumer.held, mm)
	return mm
}

// finish compares what is left, and then sees that emptying it frees everything.
func (m *model) finish() {
	for _, c := range m.clients {
		c.Close(SeenNone)
	}
	m.witness.Close(SeenNone)
	c := m.client()
	for _, tx := range m.prepared {
		require.NoError(m.t, c.RollbackXA(tx.xid))
	}
	for _, mm := range slices.Concat(m.boxes[:]...) {
		mm.holder, mm.tx = nil, nil
	}
	m.expire()
	require.ElementsMatch(m.t, m.dead, m.contents(dlq))
	for box, a := range modelBoxes[:durableBox] {
		want := []string{}
		for _, mm := range m.boxes[box] {
			want = append(want, mm.label)
		}
		require.Equal(m.t, want, m.contents(a))
	}
	for _, d := range m.Destinations() {
		require.NoError(m.t, m.RemoveDestination(d.Address))
	}
	m.settle()
	stats := m.Stats()
	require.Equal(m.t, m.ledger.Of(memory.Clients)+int64(len(m.expired.words))*expiredWordWeight, m.ledger.Total(), "only connections are left")
	m.checkInvariants()
	require.Zero(m.t, stats.Temp.Used)
	require.LessOrEqual(m.t, stats.Store.Used, int64(len(formatVersion)+binary.MaxVarintLen64*len(m.expired.words)))
}
