package primitive

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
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
	plain, err := inflate(content, int64(limit)+1)
	if len(plain) > limit {
		return nil, inflatesPast(limit)
	}
	return plain, err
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
	plain, err := inflate(d.rest, int64(size))
	if err == nil && len(plain) < size {
		return nil, fmt.Errorf("%w: a compressed body holds %d of its %d bytes", ErrMalformed, len(plain), size)
	}
	return plain, err
}

func inflatesPast(limit int) error {
	return fmt.Errorf("%w: the compressed body inflates to more than %d bytes", ErrTooLarge, limit)
}

func inflate(stream []byte, atMost int64) ([]byte, error) {
	r, err := zlib.NewReader(bytes.NewReader(stream))
	if err == nil {
		var plain []byte
		if plain, err = io.ReadAll(io.LimitReader(r, atMost)); err == nil {
			return plain, nil
		}
	}
	return nil, fmt.Errorf("%w: compressed body: %w", ErrMalformed, err)
}
