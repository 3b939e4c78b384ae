package template

import (
	"context"

	"github.com/petrel/petrel/jms"
)

// Outgoing is a message that is about to be sent.
type Outgoing struct {
	To      jms.Destination
	Message *jms.Message
	// Capabilities say what the protocol can carry.
	Capabilities jms.Capabilities
}

// Interceptor sees every message just before it is sent, and may change it. The
// function that it returns, unless nil, is given the outcome exactly once.
type Interceptor func(ctx context.Context, out Outgoing) (done func(jms.SendResult, error))

// Intercept adds interceptors. They run in order, and learn the outcome in reverse.
func Intercept(interceptors ...Interceptor) Option {
	return func(s *settings) { s.interceptors = append(s.interceptors, interceptors...) }
}

// ReceiveInterceptor is told as each [Receive] begins. The function that it
// returns, unless nil, is given the message, if one came, and the call's error.
type ReceiveInterceptor func(ctx context.Context, from jms.Destination) (done func(*jms.Message, error))

// InterceptReceives is [Intercept] for [Receive].
func InterceptReceives(interceptors ...ReceiveInterceptor) Option {
	return func(s *settings) { s.receiveInterceptors = append(s.receiveInterceptors, interceptors...) }
}

// intercept runs the interceptors, and returns nil if none wants the outcome.
func (t *Template) intercept(ctx context.Context, to jms.Destination, m *jms.Message) (observe func(jms.SendResult, error)) {
	for _, interceptor := range t.interceptors {
		observe = inTurn(interceptor(ctx, Outgoing{to, m, t.factory.Capabilities()}), observe)
	}
	return observe
}

func (t *Template) interceptReceive(ctx context.Context, from jms.Destination) (observe func(*jms.Message, error)) {
	for _, interceptor := range t.receiveInterceptors {
		observe = inTurn(interceptor(ctx, from), observe)
	}
	return observe
}

// inTurn joins two observers, either of which may be nil.
func inTurn[T any](first, second func(T, error)) func(T, error) {
	switch {
	case first == nil:
		return second
	case second == nil:
		return first
	}
	return func(v T, err error) {
		first(v, err)
		second(v, err)
	}
}
