package jms

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"

	"github.com/petrel/petrel/internal/ctxsync"
	"github.com/petrel/petrel/jms/driver"
)

// Producer sends messages. Goroutines may share one, and their synchronous
// sends then overlap on the wire.
type Producer struct {
	session  *Session
	conn     *Connection
	spec     driver.ProducerSpec
	to       Destination
	settings producerSettings
	tracker  sendTracker
	// unflushed is the link that has one-way sends which no Flush has seen to.
	unflushed atomic.Pointer[link]
	bound     atomic.Pointer[binding]

	// sendLock orders sends, so that their numbers rise on the wire, and guards
	// what follows. In a transacted session it is the session's txLock.
	sendLock *ctxsync.Mutex
	sequence int64
	idPrefix string
	out      driver.Send
	// deferredSent is nil unless sends wait for a reconnect, and closes when they have left.
	deferredSent chan struct{}
}

// binding is a producer's presence on one link.
type binding struct {
	link   *link
	handle driver.Producer
}

var errProducerClosed = fmt.Errorf("the producer is %w", ErrClosed)

// NewProducer returns a producer for d. If d is zero, each send names its own.
func (s *Session) NewProducer(ctx context.Context, d Destination, opts ...ProducerOption) (*Producer, error) {
	c := s.conn
	settings, err := c.factory.producerSettings(c.settings.producer, d, opts)
	if err != nil {
		return nil, err
	}
	if err := c.factory.prepareToSend(ctx); err != nil {
		return nil, err
	}
	p := &Producer{session: s, conn: c, to: d, settings: settings, sendLock: &s.txLock}
	if s.mode != Transacted {
		p.sendLock = new(ctxsync.Mutex)
	}
	p.spec = driver.ProducerSpec{Number: c.serial.Add(1), Destination: d.toDriver(), Window: settings.window}
	p.idPrefix = fmt.Sprintf("%s:1:%d:", c.id, p.spec.Number)
	p.tracker.init(c, &settings)
	if err := p.open(ctx); err != nil {
		return nil, fmt.Errorf("create a producer for %s: %w", cmp.Or(d.String(), "any destination"), err)
	}
	if err := s.adopt(p); err != nil {
		return nil, err
	}
	return p, nil
}

func (p *Producer) open(ctx context.Context) error {
	c := p.conn
	record := func() { c.producers[p] = struct{}{} }
	// With no destination there is nothing for a broker to refuse, so a first
	// SendAsync need not wait for one.
	if p.to.IsZero() && p.mayDefer() && c.whileReconnecting(record) {
		return nil
	}
	return c.do(ctx, func(l *link) error {
		if _, err := p.bind(ctx, l); err != nil {
			return err
		}
		return c.register(l, record)
	})
}

// Send sends m to the producer's destination. As in ActiveMQ it waits for the
// broker only if m is persistent and not in a transaction, unless
// [UseAsyncSend], [AlwaysSyncSend] or [SendTimeout] says otherwise.
//
// An error that is not [ErrOutcomeUnknown] means that m was not accepted.
func (p *Producer) Send(ctx context.Context, m *Message, opts ...SendOption) (SendResult, error) {
	return p.SendTo(ctx, p.to, m, opts...)
}

// SendTo is [Producer.Send] for a producer that was made with no destination.
func (p *Producer) SendTo(ctx context.Context, d Destination, m *Message, opts ...SendOption) (SendResult, error) {
	sent, err := p.prepare(ctx, d, m, opts)
	if err != nil {
		return sent, err
	}
	policy := &p.conn.settings.reconnect
	transacted := p.session.mode == Transacted
	switch {
	case sent.settings.observers != nil:
		return sent, fmt.Errorf("%w: only SendAsync has observers; Send returns its outcome", ErrInvalidOption)
	case sent.settings.waits(transacted):
		return p.sendAndWait(ctx, sent)
	case policy.failover && !transacted && (sent.settings.persistent || policy.trackMessages):
		return p.sendTracked(ctx, sent)
	}
	err = p.transmit(ctx, &sent, nil)
	return sent, sendError(d, err)
}

// SendAsync sends m without waiting for the broker. It blocks only while the
// producer is at its [MaxInFlight], and ctx bounds only that. While a failover:
// URL reconnects, sends outside a transaction wait within that window.
//
// If it returns nil, and only then, done runs exactly once with the broker's
// answer or with the reason why there is none. Leave m unchanged until then.
// Callbacks run in send order on one goroutine, so a callback may send again in
// any way, but one that calls Flush or Shutdown waits for itself. With a nil
// done, a failure goes to [OnError].
func (p *Producer) SendAsync(ctx context.Context, m *Message, done func(SendResult, error), opts ...SendOption) error {
	return p.SendAsyncTo(ctx, p.to, m, done, opts...)
}

// SendAsyncTo is [Producer.SendAsync] for a producer that was made with no destination.
func (p *Producer) SendAsyncTo(ctx context.Context, d Destination, m *Message, done func(SendResult, error), opts ...SendOption) error {
	sent, err := p.prepare(ctx, d, m, opts)
	if err == nil && done == nil && p.conn.settings.copyOnSend {
		// The program will not learn when m is free again.
		sent.Message, err = m.snapshot()
	}
	if err != nil {
		return err
	}
	return p.post(ctx, &pendingSend{result: sent, callback: done, mayDefer: p.mayDefer()})
}

// Resend sends a message again under the same id and with the same options, and
// waits for the broker. If the first send did arrive, Petrel drops the second;
// ActiveMQ does so while it remembers the id.
func (p *Producer) Resend(ctx context.Context, failed SendResult) (SendResult, error) {
	if failed.settings == nil || failed.Message == nil {
		return failed, fmt.Errorf("%w: Resend needs the SendResult of an earlier send", ErrInvalidMessage)
	}
	// After a reconnect ActiveMQ drops whatever is numbered below the last it
	// stored from a producer, so an old number needs a producer with no past.
	fresh, err := p.session.NewProducer(ctx, failed.Destination)
	if err != nil {
		return failed, err
	}
	defer fresh.Close()
	return fresh.sendAndWait(ctx, failed)
}

// Flush waits until every earlier send has reached the broker or failed, and
// its callback has run. It fails with [ErrOutcomeUnknown] if the producer or
// its connection was closed with asynchronous sends unconfirmed.
func (p *Producer) Flush(ctx context.Context) error {
	if err := cmp.Or(p.tracker.drain(ctx), p.tracker.abandonedErr()); err != nil {
		return err
	}
	l := p.unflushed.Swap(nil)
	if l == nil {
		return nil
	}
	err := l.conn.Ping(ctx)
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		p.unflushed.CompareAndSwap(nil, l)
	}
	return fmt.Errorf("%w for sends that asked for no answer: %w", ErrOutcomeUnknown, err)
}

// Shutdown flushes the producer and then closes it. If ctx ends first, the sends
// that are still unconfirmed fail, and it waits for their callbacks for up to
// the [CloseTimeout].
func (p *Producer) Shutdown(ctx context.Context) error {
	defer p.conn.awaitCallbacks(p)
	return cmp.Or(p.Flush(ctx), p.close(ctx))
}

// shutdown is [Producer.Shutdown] for a whole connection.
func (c *Connection) shutdown(ctx context.Context) error {
	producers, _ := c.children()
	defer c.awaitCallbacks(producers...)
	var err error
	for _, p := range producers {
		err = p.tracker.drain(ctx)
		if err != nil {
			break
		}
	}
	return cmp.Or(err, c.close(ctx))
}

// awaitCallbacks lets closed producers report their failed sends, since a
// program that has shut down is about to exit.
func (c *Connection) awaitCallbacks(producers ...*Producer) {
	if inCallback() {
		return
	}
	ctx, cancel := c.closeContext()
	defer cancel()
	for _, p := range producers {
		if err := p.tracker.drain(ctx); err != nil {
			c.log.Warn("shut down before all the callbacks of sends had run", "error", err)
		}
	}
}

// Close ends the producer. Its unconfirmed sends fail with [ErrOutcomeUnknown].
func (p *Producer) Close() error {
	ctx, cancel := p.conn.closeContext()
	defer cancel()
	return p.close(ctx)
}

func (p *Producer) close(ctx context.Context) error {
	if !p.tracker.close(errProducerClosed) {
		return nil
	}
	p.session.disown(p)
	p.conn.mu.Lock()
	delete(p.conn.producers, p)
	p.conn.mu.Unlock()
	if b := p.bound.Load(); b != nil && !b.link.isLost() {
		return ignoreLost(b.handle.Close(ctx))
	}
	return nil
}

func ignoreLost(err error) error {
	if errors.Is(err, ErrConnectionLost) {
		return nil
	}
	return err
}

func (p *Producer) prepare(ctx context.Context, d Destination, m *Message, opts []SendOption) (sent SendResult, err error) {
	sent = SendResult{Destination: d, Message: m}
	sent.settings, err = p.settings.send.forMessage(m, opts)
	switch {
	case err != nil:
	case p.to.IsZero():
		err = d.check()
	case d != p.to:
		err = fmt.Errorf("%w: this producer sends only to %s, not to %s", ErrInvalidDestination, p.to, d)
	}
	if err == nil && sent.settings.needs()&(Delays|Schedules) != 0 {
		err = sendError(d, p.conn.checkScheduler(ctx))
	}
	return sent, err
}

func (p *Producer) sendAndWait(ctx context.Context, sent SendResult) (SendResult, error) {
	if timeout := sent.settings.timeout; timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	pending := &pendingSend{result: sent, answered: make(chan struct{})}
	if err := p.transmit(ctx, &pending.result, pending); err != nil {
		return pending.result, sendError(sent.Destination, err)
	}
	select {
	case <-pending.answered:
	case <-ctx.Done():
		p.tracker.complete(pending, fmt.Errorf("%w: %w", ErrOutcomeUnknown, ctx.Err()))
	}
	return pending.result, pending.err
}

// sendTracked returns at once, like a one-way send, but keeps the message until
// the broker confirms it so that a failover cannot lose it.
func (p *Producer) sendTracked(ctx context.Context, sent SendResult) (SendResult, error) {
	pending := &pendingSend{result: sent}
	if p.conn.settings.copyOnSend {
		var err error
		pending.result.Message, err = sent.Message.snapshot()
		if err != nil {
			return sent, err
		}
	}
	err := p.post(ctx, pending)
	sent.MessageID, sent.Timestamp = pending.result.MessageID, pending.result.Timestamp
	return sent, err
}

// post sends within the window of unconfirmed sends.
func (p *Producer) post(ctx context.Context, pending *pendingSend) error {
	sent := &pending.result
	if timeout := sent.settings.timeout; timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	pending.size = len(sent.Message.Body.data)
	err := p.tracker.reserve(ctx, pending)
	if err == nil {
		err = p.transmit(ctx, sent, pending)
		if err != nil {
			p.tracker.release(pending)
		}
	}
	return sendError(sent.Destination, err)
}

// transmit puts a message on the wire. After an error nothing has left, and
// pending, which is nil for a one-way send, will get no answer.
func (p *Producer) transmit(ctx context.Context, sent *SendResult, pending *pendingSend) error {
	for tries := 1; ; tries++ {
		if err := cmp.Or(p.tracker.closedErr(), ctx.Err()); err != nil {
			return err
		}
		l, err := p.lockToSend(ctx, pending != nil && pending.mayDefer)
		if err != nil {
			return cmp.Or(p.tracker.closedErr(), err)
		}
		if l == nil {
			err = p.deferSend(pending)
			p.sendLock.Unlock()
			return err
		}
		err = p.transmitOn(ctx, l, sent, pending)
		p.sendLock.Unlock()
		if err == nil {
			p.conn.sent.Add(1)
			return nil
		}
		if !errors.Is(err, ErrConnectionLost) || errors.Is(err, ErrRolledBack) {
			return err
		}
		l.Closed(err)
		if !p.conn.settings.reconnect.failover && tries == maxPlainTries {
			return err
		}
	}
}

// await waits for a link for as long as the failover timeout allows.
func (p *Producer) await(ctx context.Context) (*link, error) {
	if l := p.conn.link.Load(); l != nil && !l.isLost() {
		return l, nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if wait := p.conn.settings.reconnect.sendWait; wait >= 0 {
		ctx, cancel = context.WithTimeout(ctx, wait)
		defer cancel()
	}
	defer context.AfterFunc(p.tracker.life, cancel)()
	l, err := p.conn.await(ctx)
	if err != nil {
		return nil, cmp.Or(p.tracker.closedErr(), err)
	}
	return l, nil
}

// transmitOn needs the send lock.
func (p *Producer) transmitOn(ctx context.Context, l *link, sent *SendResult, pending *pendingSend) error {
	if l.isLost() {
		return l.err
	}
	handle, err := p.bind(ctx, l)
	if err != nil {
		return err
	}
	numbered := *sent
	resent := sent.MessageID != ""
	if !resent {
		p.number(&numbered)
	}
	out, err := p.encode(&numbered, p.sequence, resent)
	if err != nil {
		return err
	}
	if p.session.mode == Transacted {
		out.Tx, err = p.session.join(l)
		if err != nil {
			return err
		}
	}
	if pending == nil {
		err = handle.Send(ctx, out)
		if err == nil {
			*sent = numbered
			p.noteUnflushed(l)
		}
		return err
	}

	unsent := *sent
	*sent = numbered
	pending.sequence, pending.resent, out.Receipt = p.sequence, resent, pending
	err = p.tracker.add(pending)
	if err == nil {
		err = handle.Send(ctx, out)
		if err != nil && !p.tracker.withdraw(pending) {
			return nil // Close has already answered it.
		}
	}
	if err != nil {
		*sent = unsent
	}
	return err
}

// number gives a send its id and timestamp. It needs the send lock.
func (p *Producer) number(sent *SendResult) {
	p.sequence++
	var id [64]byte
	sent.MessageID = string(strconv.AppendInt(append(id[:0], p.idPrefix...), p.sequence, 10))
	sent.Timestamp = p.conn.settings.clock.Now()
	if tell := sent.settings.onMessageID; tell != nil {
		tell(sent.MessageID)
	}
}

func (p *Producer) noteUnflushed(l *link) {
	if p.unflushed.Load() == nil {
		p.unflushed.Store(l)
	}
}

// encode fills in the producer's one driver.Send. It needs the send lock.
func (p *Producer) encode(sent *SendResult, sequence int64, resent bool) (*driver.Send, error) {
	clear(p.out.Properties)
	p.out = driver.Send{Sequence: sequence, Resent: resent, Properties: p.out.Properties[:0]}
	needs, err := sent.toDriver(&p.out, p.conn.settings.clock)
	if err != nil {
		return nil, err
	}
	return &p.out, p.conn.factory.require(needs)
}

// bind registers the producer on l if it is new there.
func (p *Producer) bind(ctx context.Context, l *link) (driver.Producer, error) {
	if b := p.bound.Load(); b != nil && b.link == l {
		return b.handle, nil
	}
	handle, err := l.conn.NewProducer(ctx, p.spec)
	if err != nil {
		return nil, err
	}
	p.bound.Store(&binding{l, handle})
	return handle, nil
}
