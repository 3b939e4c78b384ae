package template

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/petrel/petrel/codec"
	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/internal/wellknown"
	"github.com/petrel/petrel/jms"
)

// replyPrefetch is the reply queue's window, whatever the factory's. It is the
// largest, so that replies keep coming while a full broker holds up the
// connection's acknowledgements behind a request.
const replyPrefetch = 32767

// ResponderError is the error with which a container gave up on a [Request].
type ResponderError struct {
	// Text is what the responder's error said.
	Text string
}

func (e *ResponderError) Error() string { return "the responder failed: " + e.Text }

// Request sends v and waits for the reply, which it decodes into an R. R may be
// *jms.Message. All of a template's requests share one temporary queue, so any
// number may be in flight. The reply's correlation id must be the request's
// correlation id or its message id. If a container gives up on the request, the
// error is a [ResponderError].
//
// The request expires at the deadline, unless the call has its own [TimeToLive].
// It never joins the context's transaction: nobody would see it before the
// commit, and so nobody would answer.
func Request[R any](ctx context.Context, t *Template, to jms.Destination, v any, opts ...SendOption) (none R, err error) {
	reply, err := t.request(ctx, to, v, opts)
	if err != nil {
		return none, err
	}
	if text, failed := reply.Properties.String(wellknown.ResponderError); failed {
		return none, &ResponderError{text}
	}
	return codec.As[R](t.codec, reply)
}

func (t *Template) request(ctx context.Context, to jms.Destination, v any, opts []SendOption) (*jms.Message, error) {
	if hasKind(opts, setsCorrelationID) || hasKind(opts, setsReplyTo) {
		return nil, fmt.Errorf("%w: Request sets the correlation id and reply-to itself", jms.ErrInvalidOption)
	}
	if err := framework.Require(t.factory, jms.TemporaryDestinations|jms.Headers); err != nil {
		return nil, fmt.Errorf("request: %w", err)
	}
	out, err := t.prepare(to, v, opts)
	if err != nil {
		return nil, err
	}
	if _, bounded := ctx.Deadline(); !bounded && t.requestTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, t.requestTimeout)
		defer cancel()
	}
	replies, err := t.replies.get(ctx)
	if err != nil {
		return nil, err
	}
	if !hasKind(opts, setsTimeToLive) {
		t.expireAtDeadline(ctx, &out)
	}
	if t.factory.Capabilities().Has(jms.MessageProperties) {
		// A responder returns an error only if asked, since other requesters would take it for a result.
		out.message.SetProperty(wellknown.AcceptsError, true)
	}
	w := replies.expect()
	out.message.CorrelationID, out.message.ReplyTo = w.correlationID, replies.queue
	out.opts = append(out.opts, framework.OnMessageID(func(id string) { replies.expectAlso(w, id) }))
	if _, err := t.send(ctx, nil, out); err != nil {
		replies.claim(w.correlationID)
		return nil, err
	}
	select {
	case m := <-w.reply:
		return m, nil
	case <-ctx.Done():
		err = ctx.Err()
	case <-replies.ended:
		err = replies.err
	}
	if replies.claim(w.correlationID) == nil { // the reply came just in time
		return <-w.reply, nil
	}
	return nil, fmt.Errorf("no reply from %s: %w", out.to, err)
}

// expireAtDeadline spares the responder work whose result nobody awaits. A
// default time to live that is shorter stays.
func (t *Template) expireAtDeadline(ctx context.Context, out *outgoing) {
	deadline, bounded := ctx.Deadline()
	if !bounded || !t.factory.Capabilities().Has(jms.Expiry) {
		return
	}
	left := max(time.Until(deadline), time.Millisecond)
	qos, _ := framework.QualityOf(t.factory, out.message, out.opts...) // the send reports a bad option
	if qos.TimeToLive == 0 || left < qos.TimeToLive {
		out.opts = append(out.opts, jms.TimeToLive(left))
	}
}

// Stats is a snapshot of a template's requests.
type Stats struct {
	// Pending requests await their replies.
	Pending int
	// DroppedReplies came after their request had given up, or matched none.
	DroppedReplies uint64
}

// Stats returns a snapshot.
func (t *Template) Stats() Stats {
	stats := Stats{DroppedReplies: t.droppedReplies.Load()}
	if o := t.replies.current.Load(); o != nil {
		o.value.mu.Lock()
		defer o.value.mu.Unlock()
		stats.Pending = len(o.value.pending)
	}
	return stats
}

// replyQueue hands each reply to the request that its correlation id names.
type replyQueue struct {
	queue  jms.Destination
	prefix string
	ended  chan struct{}
	err    error // set before ended closes

	mu   sync.Mutex
	last uint64
	// pending has the requests by correlation id, and byMessageID has them again.
	pending, byMessageID map[string]*waiter
}

// waiter is a request that awaits its reply.
type waiter struct {
	correlationID, messageID string
	reply                    chan *jms.Message
}

func (t *Template) openReplyQueue(ctx context.Context, conn *jms.Connection) (*opened[*replyQueue], error) {
	session, err := conn.NewSession(jms.AutoAcknowledge)
	if err != nil {
		return nil, err
	}
	queue, err := conn.NewTemporaryQueue(ctx)
	if err != nil {
		return nil, errors.Join(err, session.Close())
	}
	remove := func() error {
		ctx, cancel := context.WithTimeout(context.Background(), framework.CleanupTimeout)
		defer cancel()
		if err := session.Close(); err != nil || conn.State() != jms.Connected {
			return err
		}
		return conn.DeleteDestination(ctx, queue)
	}
	consumer, err := session.NewConsumer(ctx, queue, jms.Prefetch(replyPrefetch), jms.OptimizeAcknowledge(true))
	if err != nil {
		return nil, errors.Join(err, remove())
	}
	q := &replyQueue{queue: queue, prefix: rand.Text()[:12] + "-", ended: make(chan struct{})}
	q.pending, q.byMessageID = map[string]*waiter{}, map[string]*waiter{}
	go q.dispatch(consumer, &t.droppedReplies, t.factory.Logger())
	return &opened[*replyQueue]{value: q, dead: q.ended, close: remove}, nil
}

// dispatch runs until the consumer or one of its parents closes.
func (q *replyQueue) dispatch(consumer *jms.Consumer, dropped *atomic.Uint64, log *slog.Logger) {
	defer close(q.ended)
	for {
		m, err := consumer.Receive(context.Background())
		if err != nil {
			q.err = err
			return
		}
		if w := q.claim(m.CorrelationID); w != nil {
			w.reply <- m
			continue
		}
		dropped.Add(1)
		log.Warn("dropped a reply that no request awaits", "correlationID", m.CorrelationID, "id", m.ID)
	}
}

func (q *replyQueue) expect() *waiter {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.last++
	w := &waiter{correlationID: q.prefix + strconv.FormatUint(q.last, 36), reply: make(chan *jms.Message, 1)}
	q.pending[w.correlationID] = w
	return w
}

// expectAlso lets a reply name w by its message id, as many responders do.
func (q *replyQueue) expectAlso(w *waiter, messageID string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.byMessageID, w.messageID)
	w.messageID = messageID
	q.byMessageID[messageID] = w
}

// claim ends the wait of the request with either id. It returns nil if that was ended already.
func (q *replyQueue) claim(id string) *waiter {
	q.mu.Lock()
	defer q.mu.Unlock()
	w := cmp.Or(q.pending[id], q.byMessageID[id])
	if w != nil {
		delete(q.pending, w.correlationID)
		delete(q.byMessageID, w.messageID)
	}
	return w
}
