package primitive

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"
)

// DefaultInflateLimit is the largest body that Java inflates by default.
const DefaultInflateLimit = 100 << 20

// deflater writes to a buffer of its own, so that letting go of a body does not clear its tables a second time.
type deflater struct {
	*zlib.Writer
	out bytes.Buffer
}

// A zlib writer holds about a megabyte of tables, and a reader 40 KiB.
var (
	deflaters = sync.Pool{New: func() any { return &deflater{Writer: zlib.NewWriter(nil)} }}
	inflaters sync.Pool
)

// inflater is what zlib.NewReader returns.
type inflater interface {
	io.Reader
	zlib.Resetter
}

// Compress compresses a text, map, stream or object body.
func Compress(content []byte) []byte {
	return appendDeflated(nil, content)
}

// CompressBytes compresses a bytes body, which also states its plain length.
func CompressBytes(content []byte) []byte {
	return appendDeflated(binary.BigEndian.AppendUint32(nil, uint32(len(content))), content)
}

func appendDeflated(dst, content []byte) []byte {
	w := deflaters.Get().(*deflater)
	defer deflaters.Put(w)
	w.out = *bytes.NewBuffer(dst)
	w.Reset(&w.out)
	// Writing to memory cannot fail.
	_, _ = w.Write(content)
	_ = w.Close()
	deflated := w.out.Bytes()
	w.out = bytes.Buffer{}
	return deflated
}

func openInflater(stream *bytes.Reader) (inflater, error) {
	if r, ok := inflaters.Get().(inflater); ok {
		return r, r.Reset(stream, nil)
	}
	r, err := zlib.NewReader(stream)
	if err != nil {
		return nil, err
	}
	return r.(inflater), nil
}

// Inflate reverses [Compress]. A body of more than limit bytes is refused with
// [ErrTooLarge].
func Inflate(content []byte, limit int) ([]byte, error) {
	if len(content) == 0 {
		return nil, nil
	}
	return inflate(content, int64(limit)+1, limit)
}

// InflateBytes reverses [CompressBytes], with the limit of [Inflate].
func InflateBytes(content []byte, limit int) ([]byte, error) {
	if len(content) == 0 {
		return nil, nil
	}
	d := decoder{rest: content}
	size := d.int32()
	if d.err != nil || size < 0 {
		return nil, fmt.Errorf("%w: a compressed bytes body lacks its length", ErrMalformed)
	}
	if size > limit {
		return nil, inflatesPast(limit)
	}
	// Java may compress spare bytes after the body, so only size bytes count.
	plain, err := inflate(d.rest, int64(size), limit)
	if err == nil && len(plain) < size {
		return nil, fmt.Errorf("%w: a compressed body holds %d of its %d bytes", ErrMalformed, len(plain), size)
	}
	return plain, err
}

func inflatesPast(limit int) error {
	return fmt.Errorf("%w: the compressed body inflates to more than %d bytes", ErrTooLarge, limit)
}

// measuredFrom is the size from which a body is inflated twice: once to measure
// it, so that refusing it takes no memory, and once into a buffer of its size.
const measuredFrom = 1 << 20

// inflate returns up to atMost bytes, unless they are more than limit.
func inflate(stream []byte, atMost int64, limit int) ([]byte, error) {
	source := bytes.NewReader(stream)
	r, err := openInflater(source)
	if err != nil {
		return nil, malformedStream(err)
	}
	defer inflaters.Put(r)
	defer source.Reset(nil) // the pool must not keep the body
	wanted := io.LimitReader(r, atMost)
	plain, err := io.ReadAll(io.LimitReader(wanted, measuredFrom))
	var rest int64
	if err == nil && len(plain) == measuredFrom {
		rest, err = io.Copy(io.Discard, wanted)
	}
	size := int64(len(plain)) + rest
	// Artemis never ends the stream of a text body, but the text states its length.
	if errors.Is(err, io.ErrUnexpectedEOF) && size >= 4 && int64(binary.BigEndian.Uint32(plain)) == size-4 {
		err = nil
	}
	if err == nil && size > int64(limit) {
		return nil, inflatesPast(limit)
	}
	if err == nil && rest > 0 {
		source.Reset(stream)
		err = r.Reset(source, nil)
		if err == nil {
			plain = make([]byte, size)
			_, err = io.ReadFull(r, plain)
		}
	}
	if err != nil {
		return nil, malformedStream(err)
	}
	return plain, nil
}

func malformedStream(cause error) error {
	return fmt.Errorf("%w: compressed body: %w", ErrMalformed, cause)
}
