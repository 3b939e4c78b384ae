package mqtt

import (
	"errors"
	"math"
	"sync"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/internal/protocol"
	"github.com/petrel/petrel/broker/internal/protocol/payload"
	"github.com/petrel/petrel/broker/store"
	wire "github.com/petrel/petrel/internal/wire/mqtt"
)

const (
	// maxFlights leaves half of the identifiers free, so that finding one is quick.
	maxFlights = math.MaxUint16 / 2
	// burstBytes is how much of what waits is encoded before the writer has a turn.
	burstBytes = 256 << 10
)

// outbound is a connection's deliveries on their way out. It is under the client's lock.
type outbound struct {
	// waiting are the deliveries that need an identifier, or its record to be on
	// disk, and those behind them. The first assigned of them have their flights.
	waiting  []delivery
	assigned int
	// unrecorded is what the current batch has to store, and batch stands for it.
	unrecorded []store.Value
	batch      *recorded
	recording  sync.WaitGroup
	// runs are the QoS 0 deliveries of the current batch, to be settled together.
	runs []run

	lastID    uint16
	lastName  string
	nameTopic []byte
}

// recorded is the Ref of the token that lets waiting deliveries go on.
type recorded struct{ durable bool }

type delivery struct {
	sub    *subscription
	packet wire.Message
	key    deliveryKey
	flight *flight
	// gate is set if the flight's record must be on disk first.
	gate *recorded
	// compressed stands in for the payload while it waits, which may be a thousand times the size.
	compressed *message.Message
}

type run struct {
	sub         *subscription
	first, last uint64
}

func (c *client) deliver(out *protocol.Output, event *core.Event) {
	sub, m := event.Consumer.Attachment().(*subscription), event.Message
	if c.ended {
		return
	}
	if c.hides(sub.filter, m.Destination) {
		sub.settle(event.Seq, core.Consumed, "")
		return
	}
	if m.Destination.Name != c.lastName {
		c.lastName, c.nameTopic = m.Destination.Name, []byte(c.topicOf(m.Destination))
	}
	d := delivery{sub: sub, key: deliveryKey{sub.filter, event.Seq, m.Arrival}}
	d.packet = wire.Message{Topic: c.nameTopic, QoS: min(qosOf(m), sub.qos), Retain: m.Property(core.RetainedProperty) == true}
	// After a restart the session has no flights of QoS 1, and only the core knows what may have been sent.
	d.packet.Dup = d.packet.QoS > wire.AtMostOnce && event.Redeliveries > m.Redeliveries
	var err error
	d.packet.Payload, _, err = payload.Of(m)
	if err == nil && !d.packet.Fits() {
		err = wire.ErrTooLarge
	}
	if err != nil {
		sub.settle(event.Seq, core.Poisoned, "the message cannot be sent by MQTT: "+err.Error())
		return
	}
	assigned := c.assigned == len(c.waiting) && c.assign(&d)
	if assigned && len(c.waiting) == 0 && d.gate == nil {
		c.write(out, &d)
		return
	}
	if m.Compressed {
		d.compressed, d.packet.Payload = m, nil
	}
	c.waiting = append(c.waiting, d)
	if assigned {
		c.assigned++
	}
}

// settle ignores errors: if the consumer has closed, the next one gets the message.
func (sub *subscription) settle(seq uint64, outcome core.Outcome, cause string) {
	_ = sub.consumer.Settle(core.Settlement{Last: core.Ref{Seq: seq}, Single: true, Outcome: outcome, Cause: cause})
}

// flightsFull does not hold resends against a narrow window: they may be behind what waits, or never come.
func (c *client) flightsFull() bool {
	s := c.session
	return len(s.flights) >= maxFlights || c.narrow && len(s.flights)-len(s.resends) >= narrowWindow
}

// assign gives a delivery its flight if it needs one, and reports false if no identifier is free.
func (c *client) assign(d *delivery) bool {
	s := c.session
	if f := s.resends[d.key]; f != nil {
		delete(s.resends, d.key)
		d.flight, d.packet.Dup, d.packet.QoS = f, true, wire.AtLeastOnce
		if f.state == awaitsPubrec {
			d.packet.QoS = wire.ExactlyOnce
			c.record(d) // The last connection may have ended before it did.
		}
		return true
	}
	if d.packet.QoS == wire.AtMostOnce {
		return true
	}
	if c.flightsFull() {
		return false
	}
	f := &flight{deliveryKey: d.key, id: naturalID(d.key.seq), state: awaitsPuback}
	for s.flights[f.id] != nil {
		c.lastID = c.lastID%math.MaxUint16 + 1
		f.id = c.lastID
	}
	if d.packet.QoS == wire.ExactlyOnce {
		f.state = awaitsPubrec
	}
	put(&s.flights, f.id, f)
	d.flight = f
	if s.persistent && (f.state == awaitsPubrec || f.id != naturalID(f.seq)) {
		c.record(d)
	}
	return true
}

// record holds a delivery back until its identifier is on disk. After a crash
// the client knows a repeat only by that identifier.
func (c *client) record(d *delivery) {
	if c.batch == nil {
		c.batch = &recorded{}
	}
	d.flight.stored, d.gate = true, c.batch
	c.unrecorded = append(c.unrecorded, flightValue(c.clientID, d.flight))
}

func (c *client) write(out *protocol.Output, d *delivery) {
	switch sub := d.sub; {
	case d.flight != nil:
		d.flight.consumer, d.packet.ID = sub.consumer, d.flight.id
		sub.run = 0
	case sub.run == 0:
		c.runs = append(c.runs, run{sub, d.key.seq, d.key.seq})
		sub.run = len(c.runs)
	default:
		c.runs[sub.run-1].last = d.key.seq
	}
	out.Buf = d.packet.AppendHeader(out.Buf)
	out.Body(d.packet.Payload)
}

// sendWaiting goes on as far as it can, now that done is durable or an identifier is free.
func (c *client) sendWaiting(out *protocol.Output, done *recorded) {
	done.durable = true
	if c.ended {
		return
	}
	for c.assigned < len(c.waiting) && c.assign(&c.waiting[c.assigned]) {
		c.assigned++
	}
	for size := 0; c.assigned > 0 && (c.waiting[0].gate == nil || c.waiting[0].gate.durable); c.assigned-- {
		if size >= burstBytes {
			c.core.Post(core.Token{Ref: &recorded{}})
			return
		}
		if d := &c.waiting[0]; d.compressed != nil {
			d.packet.Payload, _, _ = payload.Of(d.compressed) // deliver has seen it succeed
		}
		size += len(c.waiting[0].packet.Payload)
		c.write(out, &c.waiting[0])
		c.waiting[0], c.waiting = delivery{}, c.waiting[1:]
	}
	if len(c.waiting) == 0 {
		c.waiting = nil
	}
}

func (c *client) endBatch(*protocol.Output) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.runs {
		r.sub.run = 0
		// As in settle, an error means that the consumer has closed.
		_ = r.sub.consumer.Settle(core.Settlement{First: core.Ref{Seq: r.first}, Last: core.Ref{Seq: r.last}})
	}
	clear(c.runs)
	c.runs = c.runs[:0]
	if values, batch := c.unrecorded, c.batch; batch != nil && !c.ended {
		// These calls can wait for the writer, so the writer must not make them.
		c.recording.Go(func() {
			if err := c.core.SetValues(values...); err != nil {
				c.core.Abort(err)
				return
			}
			c.core.Confirm(core.Token{Ref: batch})
		})
	}
	c.unrecorded, c.batch = nil, nil
}

// sentFlight returns the flight that an acknowledgement is for. It returns nil
// for one that this connection has not sent yet, as the client then answers again.
func (c *client) sentFlight(id uint16, state flightState) *flight {
	c.mu.Lock()
	defer c.mu.Unlock()
	if f := c.session.flights[id]; f != nil && f.state == state && (f.consumer != nil || state == awaitsPubcomp) {
		return f
	}
	return nil
}

// consume settles a flight's message, and stores values in the same batch.
func (c *client) consume(f *flight, values []store.Value) error {
	if sub := c.subscriptions[f.filter]; sub != nil && sub.consumer == f.consumer && f.state != awaitsPubcomp {
		err := f.consumer.Settle(core.Settlement{Last: core.Ref{Seq: f.seq}, Single: true, Values: values})
		if !errors.Is(err, core.ErrUnmatched) {
			return err
		}
	}
	if len(values) == 0 {
		return nil
	}
	return c.core.SetValues(values...)
}

// finishFlight handles PUBACK and PUBCOMP.
func (c *client) finishFlight(id uint16, state flightState) error {
	f := c.sentFlight(id, state)
	if f == nil {
		return nil
	}
	var values []store.Value
	if f.stored {
		values = append(values, deletion(flightValue(c.clientID, f)))
	}
	if err := c.consume(f, values); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	wasFull := c.flightsFull()
	c.session.forgetFlight(f)
	if wasFull {
		c.core.Post(core.Token{Ref: &recorded{}})
	}
	return nil
}

// releaseFlight handles PUBREC. PUBREL waits until the message is gone for good,
// because the client would take it for a new one after that.
func (c *client) releaseFlight(id uint16) error {
	if f := c.sentFlight(id, awaitsPubrec); f != nil {
		var values []store.Value
		if f.stored {
			released := *f
			released.state = awaitsPubcomp
			values = append(values, flightValue(c.clientID, &released))
		}
		if err := c.consume(f, values); err != nil {
			return err
		}
		c.mu.Lock()
		f.state = awaitsPubcomp
		c.mu.Unlock()
	}
	if c.sentFlight(id, awaitsPubcomp) != nil {
		c.core.Confirm(answer(wire.Pubrel, id))
	}
	return nil
}
