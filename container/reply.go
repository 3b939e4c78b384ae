package container

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"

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
		request, err := Decode[T](d)
		if err != nil {
			return err
		}
		reply, err := f(ctx, request)
		if err != nil {
			return err
		}
		return d.Reply(ctx, reply)
	})
	result := reflect.TypeFor[R]()
	h.answersSender = result.Kind() != reflect.Interface && result != reflect.TypeFor[Response]() && result != reflect.TypeFor[*Response]()
	return h
}

// Reply sends v, unless it is nil or a nil pointer, to the first of these that
// is set: its [Response].To, the request's reply-to, and [SendTo]. It carries
// the request's correlation id or else its message id. A reply to the sender is
// persistent if the request was. In a transacted container it commits with the
// acknowledgement.
func (d *Delivery) Reply(ctx context.Context, v any) error {
	response := asResponse(v)
	if isNil(response.Value) {
		return nil
	}
	if d.runner == nil {
		return errors.New("cannot reply: the delivery did not come from a container")
	}
	c, request := d.runner.c, d.Message
	if c.codecSet {
		m, err := c.codec.Encode(response.Value)
		if err != nil {
			return fmt.Errorf("reply: %w", err)
		}
		response.Value = m
	}
	replies := cmp.Or(c.replyTemplate, d.runner.feed.sender)
	opts := make([]template.SendOption, 0, 4)
	if replies.Factory().Capabilities().Has(jms.Headers) {
		opts = append(opts, template.CorrelationID(cmp.Or(request.CorrelationID, request.ID)))
	}
	to := response.To
	if to.IsZero() && !request.ReplyTo.IsZero() {
		to = request.ReplyTo
		if !request.Persistent {
			opts = append(opts, notPersistent)
		}
	}
	if to.IsZero() {
		to = c.sendTo
	}
	if to.IsZero() {
		return Permanent(errors.New("nowhere to reply: the message has no reply-to, and the container no SendTo"))
	}
	if to.IsTemporary() && (request.Persistent || c.transacted) {
		// A one-way send would not tell that the requester has gone, and would doom its
		// transaction. A request that is not persistent has chosen speed over knowing.
		opts = append(opts, confirmed)
	}

	_, err := replies.Send(ctx, to, response.Value, append(opts, response.Options...)...)
	if to.IsTemporary() && errors.Is(err, jms.ErrInvalidDestination) {
		// The requester has gone. Doing its work again would not bring it back.
		c.droppedReplies.Add(1)
		c.logger.Warn("dropped a reply, because its temporary destination is gone", "id", request.ID, "replyTo", to)
		return nil
	}
	if err != nil {
		return fmt.Errorf("reply: %w", err)
	}
	return nil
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
