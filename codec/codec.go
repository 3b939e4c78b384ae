// Package codec turns Go values into message bodies and back.
//
// A string travels as a text message, a []byte as a bytes message and a
// map[string]any as a map message. Anything else is written in a [Format], JSON
// unless [Write] names another, and is read by the message's content type.
package codec

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/petrel/petrel/jms"
)

// Codec converts between Go values and messages. Goroutines may share one.
type Codec interface {
	// Encode returns a new message, which the caller may change.
	Encode(v any) (*jms.Message, error)
	// Decode fills the value that into points to.
	Decode(m *jms.Message, into any) error
}

// ErrDecode matches every [DecodeError].
var ErrDecode = errors.New("cannot decode the message")

// DecodeError is a body that does not fit the type that was asked for.
type DecodeError struct {
	Message *jms.Message
	Type    reflect.Type
	Err     error
}

func (e *DecodeError) Error() string {
	return fmt.Sprintf("cannot decode the %s message into %v: %v", e.Message.Body.Kind(), e.Type, e.Err)
}

// Unwrap returns [ErrDecode] and the cause.
func (e *DecodeError) Unwrap() []error { return []error{ErrDecode, e.Err} }

// As decodes m into a T, and fails with a [DecodeError]. Whatever the codec, a
// T of *jms.Message is m itself.
func As[T any](c Codec, m *jms.Message) (T, error) {
	if same, ok := any(m).(T); ok && reflect.TypeFor[T]().Kind() == reflect.Pointer {
		return same, nil
	}
	if _, ok := c.(*standard); ok {
		// The commonest fast body is read here, because a value passed to Decode goes on the heap.
		var v T
		if into, ok := any(&v).(*[]byte); ok && m.Body.Kind() == jms.BytesBody {
			var err error
			*into, err = m.Body.Bytes()
			if err == nil {
				return v, nil
			}
		}
	}
	var v T
	if err := c.Decode(m, &v); err != nil {
		return *new(T), &DecodeError{Message: m, Type: reflect.TypeFor[T](), Err: err}
	}
	return v, nil
}
