package container

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/internal/wellknown"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

// Response is a reply that chooses its own destination or options.
type Response struct {
	// Value is what is sent. If it is nil, nothing is.
	Value any
	// To, unless zero, comes before the request's reply-to and [SendTo].
	To      jms.Destination
	Options []template.SendOption
}

// Reply makes a handler of a function whose result is sent with [Delivery.Reply].
func Reply[T, R any](f func(context.Context, T) (R, error)) Handler {
	h := adapt(f == nil, func(ctx context.Context, d *Delivery) error {
		w := d.worker
		d.worker = nil // a handler that f calls does not have the last word
		request, err := Decode[T](d)
		if err != nil {
			return err
		}
		result, err := f(ctx, request)
		if err != nil {
			return err
		}
		return d.reply(ctx, result, w)
	}).taking(reflect.TypeFor[T]())
	h.endsWithReply = true
	result := reflect.TypeFor[R]()
	h.answersSender = result.Kind() != reflect.Interface && result != reflect.TypeFor[Response]() && result != reflect.TypeFor[*Response]()
	return h
}

// Reply sends v, unless it is nil or a nil pointer, to the first of these that
// is set: its [Response].To, the request's reply-to, and [SendTo]. It carries
// the request's correlation id or else its message id. A reply to the sender is
// persistent if the request was. In a transacted container it commits with the
// acknowledgement.
func (d *Delivery) Reply(ctx context.Context, v any) error { return d.reply(ctx, v, nil) }

// reply is an answer that is ready to send.
type reply struct {
	request *jms.Message
	to      jms.Destination
	value   any // nil if there is nothing to send
	options []template.SendOption
	oneWay  bool
	size    int // of the body, once it is in the reply queue
	// sent is the latest send. If that is in doubt, the next keeps its id so that the broker can drop it.
	sent    jms.SendResult
	inDoubt bool
}

// reply sends v or, if w is not nil and it gains by that, leaves it with w for the reply queue.
func (d *Delivery) reply(ctx context.Context, v any, w *worker) error {
	response, r := asResponse(v), d.runner
	if r == nil && isNil(response.Value) {
		return nil
	}
	if r == nil {
		return errors.New("cannot reply: the delivery did not come from a container")
	}
	out, err := r.address(d.Message, response)
	if err != nil {
		return err
	}
	queues := w != nil && !out.to.IsTemporary()
	switch {
	case r.c.transacted:
		queues = queues && !framework.HasWork(d.Session)
	case out.value == nil:
		return nil
	case out.oneWay:
		queues = false
	}
	if queues {
		w.reply = out
		return r.freeze(out)
	}
	if d.behindReplies && !r.c.transacted {
		if err := r.awaitReplies(); err != nil {
			return err
		}
		// The wait was no fault of this message, so its timeout starts again.
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(context.WithoutCancel(ctx))
		defer cancel()
		limit, stop := r.limit(r.handlers)
		defer stop()
		defer context.AfterFunc(limit, cancel)()
	}
	return r.send(ctx, out)
}

// address decides where and how a response goes.
func (r *runner) address(request *jms.Message, response Response) (*reply, error) {
	c, out := r.c, &reply{request: request, to: response.To}
	if isNil(response.Value) {
		return out, nil
	}
	out.value = response.Value
	if _, encoded := out.value.(*jms.Message); c.codecSet && !encoded {
		m, err := c.codec.Encode(response.Value)
		if err != nil {
			return nil, fmt.Errorf("reply: %w", err)
		}
		out.value = m
	}
	if r.feed.replies.Factory().Capabilities().Has(jms.Headers) {
		out.options = append(out.options, template.CorrelationID(cmp.Or(request.CorrelationID, request.ID)))
	}
	if out.to.IsZero() && !request.ReplyTo.IsZero() {
		out.to, out.oneWay = request.ReplyTo, !request.Persistent
	}
	if out.oneWay {
		out.options = append(out.options, notPersistent)
	}
	if out.to.IsZero() {
		out.to = c.sendTo
	}
	if out.to.IsZero() {
		return nil, Permanent(errors.New("nowhere to reply: the message has no reply-to, and the container no SendTo"))
	}
	if out.to.IsTemporary() && (request.Persistent || c.transacted) {
		// A one-way send would not tell that the requester has gone, and would doom its
		// transaction. A request that is not persistent has chosen speed over knowing.
		out.options = append(out.options, confirmed)
	}
	out.options = append(out.options, response.Options...)
	return out, nil
}

// freeze encodes a reply now, because the handler's next call may reuse the value's memory.
func (r *runner) freeze(out *reply) error {
	if out.value == nil {
		return nil
	}
	m, err := r.feed.replies.Encode(out.value)
	if err == nil {
		out.value, out.size, err = r.feed.owner.Snapshot(m)
	}
	if err != nil {
		return fmt.Errorf("reply: %w", err)
	}
	return nil
}

func (r *runner) send(ctx context.Context, out *reply) (err error) {
	if out.value == nil {
		return nil
	}
	out.sent, err = r.feed.replies.Send(ctx, out.to, out.value, out.options...)
	if out.to.IsTemporary() && errors.Is(err, jms.ErrInvalidDestination) {
		// The requester has gone. Doing its work again would not bring it back.
		r.c.droppedReplies.Add(1)
		r.c.logger.Warn("dropped a reply, because its temporary destination is gone", "id", out.request.ID, "replyTo", out.to)
		return nil
	}
	if err != nil {
		return fmt.Errorf("reply: %w", err)
	}
	return nil
}

// replyWithError tells a requester that asked for it why no reply will come.
func (r *runner) replyWithError(request *jms.Message, cause error) {
	if accepts, _ := request.Properties.Bool(wellknown.AcceptsError); !accepts || request.ReplyTo.IsZero() {
		return
	}
	ctx, cancel := context.WithTimeout(r.handlers, closeTimeout)
	defer cancel()
	err := func() (err error) {
		defer catchPanic(&err) // the codec and the interceptors are the program's
		out, err := r.address(request, Response{Value: &jms.Message{Properties: jms.Properties{wellknown.ResponderError: wellknown.TrimCause(cause.Error())}}})
		if err != nil {
			return err
		}
		return r.send(ctx, out)
	}()
	if err != nil {
		r.c.logger.Warn("cannot tell a requester of its failure", "id", request.ID, "error", err)
	}
}

var (
	notPersistent = template.Persistent(false)
	confirmed     = template.With(jms.AlwaysSyncSend(true))
)

func asResponse(v any) Response {
	switch v := v.(type) {
	case Response:
		return v
	case *Response:
		if v != nil {
			return *v
		}
	}
	return Response{Value: v}
}

func isNil(v any) bool {
	value := reflect.ValueOf(v)
	return v == nil || value.Kind() == reflect.Pointer && value.IsNil()
}
