package amqp

import (
	"errors"
	"sync"
	"sync/atomic"

	wire "github.com/petrel/petrel/internal/wire/amqp"
	"github.com/petrel/petrel/jms/driver"
	"github.com/petrel/petrel/jms/internal/drivers"
)

// go-amqp can neither send an unsettled disposition nor report the answer to
// one. So the frames of Petrel's extensions are written and read at the socket.

var _ driver.ExtendedConsumer = (*consumer)(nil)

var errUnanswered = errors.New("the consumer closed before the broker answered")

func (c *conn) Extended() bool { return c.extended }

func (r *consumer) Retry(tag driver.Tag, retry driver.Retry, receipt driver.Receipt) error {
	asked := drivers.WireRetry(retry)
	err := r.ask(tag.(*delivery), receipt, wire.Map{
		{Key: wire.Symbol(wire.AnnotationRetry), Value: asked.Mode},
		{Key: wire.Symbol(wire.AnnotationFailures), Value: asked.Failures},
		{Key: wire.Symbol(wire.AnnotationWait), Value: asked.Delay},
	})
	if err == nil && retry.Mode != driver.RetryKeep {
		r.forget(tag.(*delivery))
	}
	return err
}

func (r *consumer) Replay(tag driver.Tag, receipt driver.Receipt) error {
	d := tag.(*delivery)
	return r.ask(d, replayReceipt{r, d, receipt}, wire.Map{{Key: wire.Symbol(wire.AnnotationReplay), Value: true}})
}

// replayReceipt forgets the delivery only if the broker took it.
type replayReceipt struct {
	consumer *consumer
	delivery *delivery
	next     driver.Receipt
}

func (r replayReceipt) Confirm(err error) {
	if err == nil {
		r.consumer.forget(r.delivery)
	}
	r.consumer.confirm(r.next, err)
}

func (r *consumer) forget(d *delivery) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unholdLocked(d)
	r.unsettled.Remove(d.place)
	r.refillLocked(false)
}

func (r *consumer) SetWindowBytes(bytes int64) error {
	if !r.conn.extended {
		return drivers.ErrNotExtended
	}
	if r.spec.Prefetch > 0 && !r.spec.Browser {
		properties := wire.Append(nil, wire.Map{{Key: wire.Symbol(wire.LinkWindowBytes), Value: bytes}})
		r.inject(wire.Flow{Handle: wire.Some(r.tap.handle), Properties: properties})
	}
	return r.conn.lost()
}

func (r *consumer) ask(d *delivery, receipt driver.Receipt, annotations wire.Map) error {
	if !r.conn.extended {
		return drivers.ErrNotExtended
	}
	if err := r.conn.lost(); err != nil {
		return err
	}
	r.tap.requests.add(receipt)
	r.inject(modified(d, false, annotations))
	return nil
}

func (r *consumer) withdraw(d *delivery) {
	r.inject(modified(d, true, wire.Map{{Key: wire.Symbol(wire.AnnotationWithdrawn), Value: true}}))
}

func modified(d *delivery, settled bool, annotations wire.Map) wire.Disposition {
	id := wire.TagDeliveryID(d.message.DeliveryTag)
	return wire.Disposition{
		Role: wire.Receiver, First: id, Last: id, Settled: settled,
		State: wire.State{Outcome: wire.KindModified, Annotations: wire.Append(nil, annotations)},
	}
}

// inject queues a frame of the link's session behind the settlements.
func (r *consumer) inject(body wire.Performative) {
	r.conn.settlements.add(settlement{inject: func() { r.conn.sock.inject(r.tap, body) }})
}

// confirmUpTo confirms the requests whose answers came before the message after this many.
// The caller holds r.order.
func (r *consumer) confirmUpTo(delivered uint32) {
	for {
		due, ok := r.tap.requests.takeDue(delivered)
		if !ok {
			return
		}
		r.confirm(due.receipt, due.err)
	}
}

func (r *consumer) confirm(receipt driver.Receipt, err error) {
	if receipt != nil {
		receipt.Confirm(err)
	} else if err != nil {
		r.conn.events.Failed(err)
	}
}

// confirmDue is for answers that no message follows.
func (r *consumer) confirmDue() {
	r.order.Lock()
	defer r.order.Unlock()
	r.mu.Lock()
	taken := r.taken
	r.mu.Unlock()
	r.confirmUpTo(taken)
}

// confirmRest runs when no more messages will be delivered.
func (r *consumer) confirmRest() {
	r.order.Lock()
	defer r.order.Unlock()
	arrived := r.tap.arrived.Load()
	for r.conn.lost() == nil && r.tap.requests.answer(arrived, errUnanswered) {
		continue
	}
	r.confirmUpTo(arrived)
}

// requests is a link's retries and replays, which the broker answers in order.
type requests struct {
	mu    sync.Mutex
	queue []request
	// answered is how many of the first have their answer.
	answered atomic.Int32
}

type request struct {
	receipt driver.Receipt
	// after is how many messages came before the answer.
	after uint32
	err   error
}

func (q *requests) add(receipt driver.Receipt) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.queue = append(q.queue, request{receipt: receipt})
}

// answer reports whether a request was waiting for one.
func (q *requests) answer(after uint32, err error) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	next := int(q.answered.Load())
	if next == len(q.queue) {
		return false
	}
	q.queue[next].after, q.queue[next].err = after, err
	q.answered.Add(1)
	return true
}

// takeDue must not run beside itself.
func (q *requests) takeDue(delivered uint32) (request, bool) {
	if q.answered.Load() == 0 {
		return request{}, false
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	first := q.queue[0]
	if int32(first.after-delivered) > 0 {
		return request{}, false
	}
	q.queue[0], q.queue = request{}, q.queue[1:]
	q.answered.Add(-1)
	return first, true
}
