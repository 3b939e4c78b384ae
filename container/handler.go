package container

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/petrel/petrel/codec"
	"github.com/petrel/petrel/jms"
)

// Handler does the work that a message asks for. Returning nil acknowledges the
// message. An error or a panic leads to a retry, and at last to the dead-letter
// queue. Several workers call a handler at once.
type Handler interface {
	Handle(ctx context.Context, d *Delivery) error
}

// HandlerFunc is a function that is a [Handler].
type HandlerFunc func(ctx context.Context, d *Delivery) error

// Handle calls f.
func (f HandlerFunc) Handle(ctx context.Context, d *Delivery) error { return f(ctx, d) }

// Middleware wraps a handler. It sees every attempt, and a panic as a [PanicError].
type Middleware func(next Handler) Handler

// Delivery is one attempt at a message, or at a batch.
type Delivery struct {
	// Message has the headers and properties. Its DeliveryCount includes the
	// container's retries. In a batch it is the first message. The container
	// settles it, so its Acknowledge does nothing.
	Message *jms.Message
	// Batch is all the messages for a [HandleBatch] handler, and otherwise nil.
	Batch []*jms.Message
	// Session is the transaction's, and nil unless the container is [Transacted].
	Session *jms.Session

	runner *runner
	// worker is set if the handler may leave its reply for the reply queue, and
	// behindReplies if that queue may still hold replies to earlier messages.
	worker        *worker
	behindReplies bool
	// decoded has what OrderBy made of each message, until a handler takes it.
	decoded []*decoded
}

// decoded is a message's body as OrderBy read it.
type decoded struct {
	value any // a pointer to it
	// The rest shows whether middleware has changed the message since.
	message     *jms.Message
	body        jms.Body
	contentType string
}

// decodeAt returns m, the delivery's ith message, as a T.
func decodeAt[T any](d *Delivery, i int, m *jms.Message) (T, error) {
	if i < len(d.decoded) && d.decoded[i] != nil {
		earlier := d.decoded[i]
		d.decoded[i] = nil
		v, ok := earlier.value.(*T)
		if ok && earlier.message == m && earlier.contentType == m.ContentType && (d.runner.c.ownsBody || reflect.DeepEqual(&earlier.body, &m.Body)) {
			return *v, nil
		}
	}
	return codec.As[T](d.codec(), m)
}

// Listener returns the container's name.
func (d *Delivery) Listener() string {
	if d.runner == nil {
		return ""
	}
	return d.runner.c.name
}

// Destination returns what the container listens to, which may be a wildcard.
func (d *Delivery) Destination() jms.Destination {
	if d.runner == nil {
		return d.Message.Destination
	}
	return d.runner.c.from
}

// Subscription returns the client id and the name of the durable subscription
// that the message came through. The name is empty if there is none.
func (d *Delivery) Subscription() (clientID, name string) {
	if d.runner == nil {
		return "", ""
	}
	return d.runner.c.clientID, d.runner.c.consumer.Durable
}

// Factory returns the container's, or nil for a Delivery that came from none.
func (d *Delivery) Factory() *jms.ConnectionFactory {
	if d.runner == nil {
		return nil
	}
	return d.runner.c.factory
}

// codec falls back to the default so that a test can call a handler with a Delivery of its own.
func (d *Delivery) codec() codec.Codec {
	if d.runner == nil {
		return codec.Default()
	}
	return d.runner.c.codec
}

// Decode returns the message as a T, by the container's codec. Its error is [Permanent].
func Decode[T any](d *Delivery) (T, error) {
	v, err := decodeAt[T](d, 0, d.Message)
	return v, Permanent(err)
}

// DeliveryFrom returns the delivery that a handler's context belongs to, or nil.
func DeliveryFrom(ctx context.Context) *Delivery {
	d, _ := ctx.Value(deliveryKey{}).(*Delivery)
	return d
}

type deliveryKey struct{}

// deliveryContext makes one allocation of a delivery and its context.
type deliveryContext struct {
	context.Context
	delivery Delivery
}

func (c *deliveryContext) Value(key any) any {
	if key == (deliveryKey{}) {
		return &c.delivery
	}
	return c.Context.Value(key)
}

// adapter is a handler made by this package, which tells New what it needs.
type adapter struct {
	HandlerFunc
	needs   jms.Capabilities
	batches bool
	// answersSender means that replies can go only to the request's reply-to or to SendTo.
	answersSender bool
	// endsWithReply means that no code of the program runs after the reply.
	endsWithReply bool
	takes         reflect.Type // nil if it is not known
	err           error
}

// taking records the type that messages are decoded into.
func (h adapter) taking(t reflect.Type) adapter {
	h.takes = t
	switch t {
	case reflect.TypeFor[*Delivery](), reflect.TypeFor[Delivery]():
		h.err = fmt.Errorf("a body cannot be decoded into %v; use HandlerFunc, or DeliveryFrom in the handler", t)
	case reflect.TypeFor[jms.Message]():
		h.err = errors.New("a body cannot be decoded into jms.Message; take *jms.Message")
	}
	return h
}

func describe(h Handler) adapter {
	switch h := h.(type) {
	case adapter:
		return h
	case HandlerFunc:
		return adapt(h == nil, h)
	case nil:
		return adapt(true, nil)
	}
	return adapter{HandlerFunc: h.Handle}
}

func adapt(isNil bool, f HandlerFunc) adapter {
	if isNil {
		return adapter{err: errors.New("the handler is nil")}
	}
	return adapter{HandlerFunc: f}
}

// Handle makes a handler of a typed function. T may be *jms.Message. A message
// that does not decode is dead-lettered at once, with the cause.
func Handle[T any](f func(context.Context, T) error) Handler {
	return adapt(f == nil, func(ctx context.Context, d *Delivery) error {
		v, err := Decode[T](d)
		if err != nil {
			return err
		}
		return f(ctx, v)
	}).taking(reflect.TypeFor[T]())
}

// HandleBatch makes a handler that takes up to [BatchSize] messages at once.
// When a batch fails, each of its messages is tried again in a batch of its
// own, so only those at fault use up their retries.
func HandleBatch[T any](f func(context.Context, []T) error) Handler {
	h := adapt(f == nil, func(ctx context.Context, d *Delivery) (err error) {
		messages := d.Batch
		if messages == nil {
			messages = []*jms.Message{d.Message}
		}
		values := make([]T, len(messages))
		for i, m := range messages {
			values[i], err = decodeAt[T](d, i, m)
			if err != nil {
				return Permanent(err)
			}
		}
		return f(ctx, values)
	}).taking(reflect.TypeFor[T]())
	h.batches = true
	return h
}

// Route chooses a handler by the message's JMSType. The route "" takes what no
// other does; without it, such a message is dead-lettered.
func Route(routes map[string]Handler) Handler {
	return route("type", jms.Headers, routes, func(m *jms.Message) string { return m.Type })
}

// RouteBy is [Route] by a property, such as the type id that Spring's JSON converter sets.
func RouteBy(property string, routes map[string]Handler) Handler {
	return route("property "+property, jms.MessageProperties, routes, func(m *jms.Message) string {
		value, _ := m.Properties.String(property)
		return value
	})
}

func route(by string, needs jms.Capabilities, routes map[string]Handler, nameOf func(*jms.Message) string) Handler {
	routes = maps.Clone(routes)
	names := slices.Sorted(maps.Keys(routes))
	router := adapter{needs: needs, endsWithReply: true, HandlerFunc: func(ctx context.Context, d *Delivery) error {
		name := nameOf(d.Message)
		h, ok := routes[name]
		if !ok {
			h, ok = routes[""]
			if !ok {
				return Permanent(fmt.Errorf("no route for %s %q; there are routes for %q", by, name, names))
			}
		}
		return h.Handle(ctx, d)
	}}
	if len(routes) == 0 {
		router.err = errors.New("there are no routes")
	}
	for _, name := range names {
		h := describe(routes[name])
		if h.batches {
			h.err = errors.New("a batch handler needs a container of its own")
		}
		if h.err != nil {
			router.err = errors.Join(router.err, fmt.Errorf("route %q: %w", name, h.err))
		}
		router.needs |= h.needs
		router.endsWithReply = router.endsWithReply && h.endsWithReply
	}
	return router
}
