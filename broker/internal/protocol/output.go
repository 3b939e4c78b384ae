package protocol

import (
	"net"
	"sync"

	"github.com/petrel/petrel/internal/transport"
)

const (
	// shareFrom is the size from which a body is cheaper to point at than to copy.
	shareFrom = 16 << 10
	// batchSize is the size at which a batch is written though more is ready.
	batchSize = 256 << 10
	// keepSize is the largest buffer that returns to the pool.
	keepSize = 2 << 20
)

// Output gathers the frames of one write.
type Output struct {
	// Buf is where an encoder appends.
	Buf []byte

	// shared are the bodies that belong between the bytes of Buf.
	shared     []sharedBody
	sharedSize int
	// contiguous says that the carrier needs each frame in one piece.
	contiguous bool
	vectors    net.Buffers
}

type sharedBody struct {
	at   int
	data []byte
}

var outputs = sync.Pool{New: func() any { return new(Output) }}

// Body appends bytes that never change, such as a message's body. A large one
// goes to the socket from where it is, so Buf may not grow by its length.
func (o *Output) Body(data []byte) {
	if len(data) < shareFrom || o.contiguous {
		o.Buf = append(o.Buf, data...)
		return
	}
	o.shared = append(o.shared, sharedBody{len(o.Buf), data})
	o.sharedSize += len(data)
}

func (o *Output) size() int { return len(o.Buf) + o.sharedSize }

func (o *Output) writeTo(socket net.Conn, direct *transport.Direct) error {
	defer o.reset()
	if len(o.shared) == 0 {
		_, err := direct.Or(socket).Write(o.Buf)
		return err
	}
	from := 0
	for _, body := range o.shared {
		o.vectors = append(o.vectors, o.Buf[from:body.at], body.data)
		from = body.at
	}
	o.vectors = append(o.vectors, o.Buf[from:])
	unwritten := o.vectors
	_, err := unwritten.WriteTo(socket)
	return err
}

func (o *Output) reset() {
	if cap(o.Buf) > keepSize {
		o.Buf = nil
	}
	clear(o.shared)
	clear(o.vectors)
	o.Buf, o.shared, o.sharedSize, o.vectors = o.Buf[:0], o.shared[:0], 0, o.vectors[:0]
}
