package payload

import (
	"crypto/sha256"
	"errors"
	"maps"
	"sync"
	"unsafe"
	"weak"

	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/internal/wire/primitive"
)

// sharedFrom is the inflated size above which a body is not made anew for each consumer.
const sharedFrom = 1 << 20

// large holds the inflated bodies that some connection is still writing. With it
// a small message that inflates a thousandfold costs that once, as a plain one
// would, and not once for each subscriber. Its lock lets one inflate at a time.
var large = struct {
	sync.Mutex
	bodies map[[sha256.Size]byte]inflatedBody
}{bodies: map[[sha256.Size]byte]inflatedBody{}}

// inflatedBody points weakly at the bytes themselves, since they are all that a writer keeps.
type inflatedBody struct {
	first weak.Pointer[byte]
	size  int
}

// Inflated returns m's encoded body without its compression. It must not be changed.
func Inflated(m *message.Message) ([]byte, error) {
	if !m.Compressed || len(m.Body) == 0 {
		return m.Body, nil
	}
	inflate := primitive.Inflate
	if m.Kind == message.BodyBytes {
		inflate = primitive.InflateBytes
	}
	if body, err := inflate(m.Body, sharedFrom); !errors.Is(err, primitive.ErrTooLarge) {
		return body, err
	}

	key := sha256.Sum256(m.Body)
	large.Lock()
	defer large.Unlock()
	known := large.bodies[key]
	if first := known.first.Value(); first != nil {
		return unsafe.Slice(first, known.size), nil
	}
	body, err := inflate(m.Body, primitive.DefaultInflateLimit)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(large.bodies, func(_ [sha256.Size]byte, b inflatedBody) bool { return b.first.Value() == nil })
	large.bodies[key] = inflatedBody{weak.Make(&body[0]), len(body)}
	return body[:len(body):len(body)], nil
}
