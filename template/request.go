package template

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/petrel/petrel/codec"
	"github.com/petrel/petrel/jms"
)

// replyPrefetch is the reply queue's window, whatever the factory's. It is the
// largest, so that replies keep coming while a full broker holds up the
// connection's acknowledgements behind a request.
const replyPrefetch = 32767

// Request sends v and waits for the reply, which it decodes into an R. R may be
// *jms.Message. All of a template's requests share one temporary queue, so any
// number may be in flight. The responder must copy the request's correlation
// id, as containers and Spring do.
//
// A request never joins the context's transaction: nobody would see it before
// the commit, and so nobody would answer.
func Request[R any](ctx context.Context, t *Template, to jms.Destination, v any, opts ...SendOption) (none R, err error) {
	reply, err := t.request(ctx, to, v, opts)
	if err != nil {
		return none, err
	}
	return codec.As[R](t.codec, reply)
}

func (t *Template) request(ctx context.Context, to jms.Destination, v any, opts []SendOption) (*jms.Message, error) {
	if slices.ContainsFunc(opts, func(opt SendOption) bool { return opt.routesReply }) {
		return nil, fmt.Errorf("%w: Request sets the correlation id and reply-to itself", jms.ErrInvalidOption)
	}
	if err := t.factory.Require(jms.TemporaryDestinations | jms.Headers); err != nil {
		return nil, fmt.Errorf("request: %w", err)
	}
	to, m, err := t.prepare(to, v, opts)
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
	id, reply := replies.expect()
	m.CorrelationID, m.ReplyTo = id, replies.queue
	if _, err := t.send(ctx, nil, to, m, opts); err != nil {
		replies.claim(id)
		return nil, err
	}
	select {
	case m := <-reply:
		return m, nil
	case <-ctx.Done():
		err = ctx.Err()
	case <-replies.ended:
		err = replies.err
	}
	if replies.claim(id) == nil { // the reply came just in time
		return <-reply, nil
	}
	return nil, fmt.Errorf("no reply from %s: %w", to, err)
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

// replyQueue hands each reply to the request with its correlation id.
type replyQueue struct {
	queue  jms.Destination
	prefix string
	ended  chan struct{}
	err    error // set before ended closes

	mu      sync.Mutex
	last    uint64
	pending map[string]chan *jms.Message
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
		ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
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
	q := &replyQueue{queue: queue, prefix: rand.Text()[:12] + "-", ended: make(chan struct{}), pending: map[string]chan *jms.Message{}}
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
		if reply := q.claim(m.CorrelationID); reply != nil {
			reply <- m
			continue
		}
		dropped.Add(1)
		log.Warn("dropped a reply that no request awaits", "correlationID", m.CorrelationID, "id", m.ID)
	}
}

func (q *replyQueue) expect() (id string, reply chan *jms.Message) {
	reply = make(chan *jms.Message, 1)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.last++
	id = q.prefix + strconv.FormatUint(q.last, 36)
	q.pending[id] = reply
	return id, reply
}

// claim ends the wait for id. It returns nil if that was ended already.
func (q *replyQueue) claim(id string) chan *jms.Message {
	q.mu.Lock()
	defer q.mu.Unlock()
	reply := q.pending[id]
	delete(q.pending, id)
	return reply
}
