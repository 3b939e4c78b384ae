package protocol

import (
	"net"
	"sync"

	"github.com/petrel/petrel/internal/transport"
)

const (
	// shareFrom is the size from which a body is cheaper to point at than to copy.
	shareFrom = 16 << 10
	// maxLargeOutputs is how many writers may gather large batches at once. A client
	// that stops reading keeps its writer's buffer, so the rest make do with small ones.
	maxLargeOutputs = 32
)

// Output gathers the frames of one write.
type Output struct {
	// Buf is where an encoder appends.
	Buf []byte

	pool *outputPool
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

// outputPool holds the outputs of one size.
type outputPool struct {
	sync.Pool
	// batchSize is the size at which a batch is written though more is ready.
	batchSize int
}

var largeOutputs, smallOutputs = &outputPool{batchSize: 256 << 10}, &outputPool{batchSize: 16 << 10}

func (p *outputPool) get(contiguous bool) *Output {
	out, reused := p.Get().(*Output)
	if !reused {
		out = &Output{pool: p}
	}
	out.contiguous = contiguous
	return out
}

func (o *Output) free() { o.pool.Put(o) }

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
	if cap(o.Buf) > 4*o.pool.batchSize {
		o.Buf = nil
	}
	clear(o.shared)
	clear(o.vectors)
	o.Buf, o.shared, o.sharedSize, o.vectors = o.Buf[:0], o.shared[:0], 0, o.vectors[:0]
}
