// Package template sends, receives, browses and makes requests in one call each.
//
//	tmpl, err := template.New(factory)
//	...
//	_, err = tmpl.Send(ctx, jms.Queue("orders"), Order{ID: 7}) // as JSON; returns once it is stored
//	...
//	order, err := template.Receive[Order](ctx, tmpl, jms.Queue("orders"))
//
// [Request] waits for a reply, and [Template.Transact] joins several calls.
//
// A [Template] uses its factory's shared connections, so no call opens one of
// its own, and closing the factory is all the cleaning up that it needs.
package template

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/petrel/petrel/codec"
	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/jms"
)

// Template is safe for goroutines to share; most programs need only one. Where
// a call takes a destination, the zero value means the [DefaultDestination].
type Template struct {
	settings

	producer lazy[*jms.Producer]
	replies  lazy[*replyQueue]
	spares   spareReceivers

	droppedReplies atomic.Uint64

	mu     sync.Mutex
	idle   []*framework.Transactor
	closed bool
}

type settings struct {
	factory             *jms.ConnectionFactory
	destination         jms.Destination
	codec               codec.Codec
	defaults            []SendOption
	producerOpts        []jms.ProducerOption
	interceptors        []Interceptor
	receiveInterceptors []ReceiveInterceptor
	receiveTimeout      time.Duration
	requestTimeout      time.Duration
}

// Option adjusts a [Template].
type Option func(*settings)

// DefaultDestination is used by calls that are given the zero jms.Destination.
func DefaultDestination(d jms.Destination) Option { return func(s *settings) { s.destination = d } }

// Codec converts values to messages and back, in place of [codec.Default].
func Codec(c codec.Codec) Option { return func(s *settings) { s.codec = c } }

// Defaults apply to every send, before the send's own options.
func Defaults(opts ...SendOption) Option {
	return func(s *settings) { s.defaults = append(s.defaults, opts...) }
}

// MaxInFlight bounds the asynchronous sends that await the broker's answer.
// Beyond it, [Template.SendAsync] blocks. The default is the factory's.
func MaxInFlight(messages, bytes int) Option {
	return func(s *settings) { s.producerOpts = append(s.producerOpts, jms.MaxInFlight(messages, bytes)) }
}

// ReceiveTimeout makes [Receive] give up with jms.ErrNoMessage. By default it
// waits until its context ends.
func ReceiveTimeout(d time.Duration) Option { return func(s *settings) { s.receiveTimeout = d } }

// RequestTimeout bounds a [Request] whose context has no deadline. The default
// is 30 seconds, and 0 waits for ever.
func RequestTimeout(d time.Duration) Option { return func(s *settings) { s.requestTimeout = d } }

// New checks the options against what the factory's protocol can do. It does not connect.
func New(factory *jms.ConnectionFactory, opts ...Option) (*Template, error) {
	if factory == nil {
		return nil, fmt.Errorf("template: %w: the factory is nil", jms.ErrInvalidOption)
	}
	t := &Template{settings: settings{factory: factory, codec: codec.Default(), requestTimeout: 30 * time.Second}}
	for _, opt := range opts {
		opt(&t.settings)
	}
	var needs jms.Capabilities
	for _, opt := range t.defaults {
		needs |= opt.kind.needs()
	}
	checked := append([]jms.ProducerOption{}, t.producerOpts...)
	for _, opt := range t.sendOptions(nil) {
		checked = append(checked, opt)
	}
	errs := []error{framework.Require(factory, needs), framework.CheckSend(factory, t.destination, checked...)}
	if hasKind(t.defaults, setsKey) {
		errs = append(errs, fmt.Errorf("%w: with a DeduplicationKey in Defaults, the broker would keep only the first send", jms.ErrInvalidOption))
	}
	if t.codec == nil {
		errs = append(errs, fmt.Errorf("%w: the codec is nil", jms.ErrInvalidOption))
	}
	if t.receiveTimeout < 0 || t.requestTimeout < 0 {
		errs = append(errs, fmt.Errorf("%w: a timeout is negative; to receive without waiting, use NoWait", jms.ErrInvalidOption))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, fmt.Errorf("template: %w", err)
	}
	t.producer.init(factory, t.openProducer)
	// Over STOMP a temporary queue's name means something only on its own
	// connection, so replies must come back on the one that sent the request.
	t.replies.init(factory, t.openReplyQueue)
	return t, nil
}

// Factory returns the factory that the template was made with.
func (t *Template) Factory() *jms.ConnectionFactory { return t.factory }

// Shutdown flushes the template and then closes it. If ctx ends first, the sends
// that are still unconfirmed fail, and it returns after their callbacks.
func (t *Template) Shutdown(ctx context.Context) error {
	return errors.Join(t.flushWith(ctx, (*jms.Producer).Shutdown), t.Close())
}

// Close frees the template's producers and reply queue before its factory
// closes. Sends that are still unconfirmed fail with jms.ErrOutcomeUnknown.
func (t *Template) Close() error {
	t.mu.Lock()
	idle := t.idle
	t.idle, t.closed = nil, true
	t.mu.Unlock()
	t.spares.close()
	errs := []error{t.producer.close(), t.replies.close()}
	for _, tx := range idle {
		errs = append(errs, tx.Close())
	}
	return errors.Join(errs...)
}

var errClosed = fmt.Errorf("the template is %w", jms.ErrClosed)

func (t *Template) resolve(d jms.Destination) (jms.Destination, error) {
	if !d.IsZero() {
		return d, nil
	}
	if t.destination.IsZero() {
		return d, fmt.Errorf("%w: none was given, and the template has no default", jms.ErrInvalidDestination)
	}
	return t.destination, nil
}
