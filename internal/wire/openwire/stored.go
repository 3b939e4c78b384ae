package openwire

import (
	"encoding/binary"
	"fmt"
)

// A StoredDecoder decodes what ActiveMQ keeps in its stores: whole frames, loosely
// encoded and with no cache. The zero value is ready, and is not safe for concurrent use.
type StoredDecoder struct{ codec codec }

// Decode returns the structure in a frame of some version, which it must fill exactly.
// The result shares no memory with the frame.
func (d *StoredDecoder) Decode(frame []byte, version int) (DataStructure, error) {
	if len(frame) < 5 || int64(binary.BigEndian.Uint32(frame)) != int64(len(frame)-4) {
		return nil, fmt.Errorf("%w: its size is not that of its %d bytes", ErrMalformed, len(frame))
	}
	value := newComposite(Code(frame[4]))
	if value == nil {
		return nil, fmt.Errorf("%w: %v is not a stored structure", ErrMalformed, Code(frame[4]))
	}
	c := &d.codec
	c.decoding, c.version = true, version
	c.buf, c.pos, c.err, c.depth, c.objects = frame[4:], 1, nil, 0, 0
	value.fields(c)
	if c.pos != len(c.buf) {
		c.failf("%d bytes follow its last field", len(c.buf)-c.pos)
	}
	c.buf = nil
	return value, c.err
}
