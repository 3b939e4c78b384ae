package openwire

import (
	wire "github.com/petrel/petrel/internal/wire/openwire"
	"github.com/petrel/petrel/jms/driver"
)

// tag is what an acknowledgement has to quote.
type tag struct {
	*source
	sequence, brokerSequence int64
	// arrival numbers the consumer's deliveries.
	arrival uint32
}

// source is the part of a tag that neighbours mostly share.
type source struct {
	producer wire.ProducerID
	text     string
	// from is the real destination, even for a consumer with wildcards.
	from wire.Destination
}

func (t *tag) id() wire.MessageID {
	return wire.MessageID{TextView: t.text, ProducerID: t.producer, ProducerSequenceID: t.sequence, BrokerSequenceID: t.brokerSequence}
}

// run is deliveries that one frame can acknowledge, as a range.
type run struct {
	first, last *tag
	count       int32
	// A broker finds a range's ends by their ids, and the copies of a message in
	// several destinations share one. So a run may be scattered over destinations
	// only while it is unique: one producer's messages, in rising order.
	scattered, unique bool
}

func startRun(t *tag) run { return run{first: t, last: t, count: 1, unique: true} }

// extend adds a delivery that follows the last, if the range can take it.
func (r *run) extend(t *tag) bool {
	scattered := r.scattered || t.source != r.last.source && t.from != r.last.from
	unique := r.unique && t.sequence > r.last.sequence && (t.source == r.last.source || t.producer == r.last.producer)
	if scattered && (!unique || t.from.Kind != r.first.from.Kind) {
		return false
	}
	r.last, r.scattered, r.unique = t, scattered, unique
	r.count++
	return true
}

// join adds a whole run, if it arrived straight after this one.
func (r *run) join(next run) bool {
	joined := *r
	if next.first.arrival != r.last.arrival+1 || !joined.extend(next.first) {
		return false
	}
	joined.scattered, joined.unique = joined.scattered || next.scattered, joined.unique && next.unique
	if joined.scattered && !joined.unique {
		return false
	}
	joined.last, joined.count = next.last, r.count+next.count
	*r = joined
	return true
}

var ackTypes = [...]wire.AckType{
	driver.Consumed:  wire.AckStandard,
	driver.Poison:    wire.AckPoison,
	driver.Expired:   wire.AckExpired,
	driver.Delivered: wire.AckDelivered,
}

func (c *consumer) Ack(a driver.Ack) error {
	if a.Kind == driver.Withdrawn {
		return nil
	}
	for tags := a.Tags; len(tags) > 0; {
		r := startRun(tags[0].(*tag))
		r.unique = c.conn.dialect.classic // elsewhere a range reaches only the destination that it names
		for tags = tags[1:]; len(tags) > 0 && r.extend(tags[0].(*tag)); {
			tags = tags[1:]
		}
		if err := c.sendAck(r, &a); err != nil {
			return err
		}
	}
	return nil
}

// sendAck lets a plain acknowledgement join the one before, if the writer has
// not come to that yet. None leaves later for it, and a busy consumer sends few.
func (c *consumer) sendAck(r run, a *driver.Ack) error {
	if a.Kind == driver.Consumed && a.Tx == 0 {
		return c.conn.writeError(c.conn.writer.Defer(c, func() bool { return c.consumed.join(r) }, func() { c.consumed = r }))
	}
	return c.conn.writeError(c.conn.writer.AppendNow(func(frames []byte) ([]byte, error) { return c.encodeAck(frames, r, a) }))
}

// Encode makes the consumer the writer's deferred frame.
func (c *consumer) Encode(frames []byte) ([]byte, error) {
	return c.encodeAck(frames, c.consumed, &driver.Ack{Kind: driver.Consumed})
}

func (c *consumer) encodeAck(frames []byte, r run, a *driver.Ack) ([]byte, error) {
	ack := &c.conn.ack
	*ack = wire.MessageAck{
		ConsumerID: c.id, Destination: r.first.from, TransactionID: c.conn.transactionID(a.Tx), AckType: ackTypes[a.Kind],
		FirstMessageID: r.first.id(), LastMessageID: r.last.id(), MessageCount: r.count,
	}
	if a.Kind == driver.Poison {
		ack.PoisonCause = &wire.Throwable{Class: "java.lang.Throwable", Message: a.Cause}
		ack.DeadLetterQueue = a.DeadLetterQueue
	}
	if a.Kind == driver.Consumed && r.count == 1 {
		ack.AckType = wire.AckIndividual
	}
	return c.conn.encode(frames, ack, nil)
}
