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

// A zlib writer holds about a megabyte of tables.
var deflaters = sync.Pool{New: func() any { return zlib.NewWriter(nil) }}

// Compress compresses a text, map, stream or object body.
func Compress(content []byte) []byte {
	return appendDeflated(nil, content)
}

// CompressBytes compresses a bytes body, which also states its plain length.
func CompressBytes(content []byte) []byte {
	return appendDeflated(binary.BigEndian.AppendUint32(nil, uint32(len(content))), content)
}

func appendDeflated(dst, content []byte) []byte {
	out := bytes.NewBuffer(dst)
	w := deflaters.Get().(*zlib.Writer)
	w.Reset(out)
	// Writing to memory cannot fail.
	_, _ = w.Write(content)
	_ = w.Close()
	w.Reset(nil)
	deflaters.Put(w)
	return out.Bytes()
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
	r, err := zlib.NewReader(bytes.NewReader(stream))
	if err != nil {
		return nil, malformedStream(err)
	}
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
		err = r.(zlib.Resetter).Reset(bytes.NewReader(stream), nil)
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
