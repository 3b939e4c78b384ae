package amqp

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// The eight bytes that open a connection, and those that open its SASL layer.
const (
	ProtocolHeader = "AMQP\x00\x01\x00\x00"
	SASLHeader     = "AMQP\x03\x01\x00\x00"
)

const (
	// FrameHeaderSize is the length of the fixed part of a frame, and of a
	// protocol header.
	FrameHeaderSize = 8
	// MinMaxFrameSize is the frame size that every peer must accept.
	MinMaxFrameSize = 512
)

// HeartBeat is an empty frame.
const HeartBeat = "\x00\x00\x00\x08\x02\x00\x00\x00"

// ErrFraming is wrapped by the errors after which the next frame cannot be found.
var ErrFraming = errors.New("bad AMQP 1.0 frame")

// FrameType says which layer a frame belongs to.
type FrameType uint8

// The frame types.
const (
	FrameAMQP FrameType = 0
	FrameSASL FrameType = 1
)

// FrameSize returns the whole length of the frame that starts with header,
// which holds at least FrameHeaderSize bytes.
func FrameSize(header []byte, limit int) (int, error) {
	size := int64(binary.BigEndian.Uint32(header))
	if size > int64(limit) {
		return 0, fmt.Errorf("%w: %d bytes is above the limit of %d", ErrFraming, size, limit)
	}
	if offset := 4 * int64(header[4]); offset < FrameHeaderSize || offset > size {
		return 0, fmt.Errorf("%w: a body at offset %d in %d bytes", ErrFraming, offset, size)
	}
	return int(size), nil
}

// Frame is a frame whose performative is named but not yet decoded.
type Frame struct {
	Type    FrameType
	Channel uint16
	// Kind is zero in a heart-beat.
	Kind Kind
	// Fields is what the performative's Decode method takes.
	Fields Value
	// Payload is the part of a message that a transfer carries.
	Payload []byte
}

// ParseFrame takes apart exactly one frame.
func ParseFrame(b []byte) (Frame, error) {
	if len(b) < FrameHeaderSize {
		return Frame{}, fmt.Errorf("%w: only %d bytes", ErrFraming, len(b))
	}
	size, err := FrameSize(b, len(b))
	if err != nil {
		return Frame{}, err
	}
	frame := Frame{Type: FrameType(b[5]), Channel: binary.BigEndian.Uint16(b[6:])}
	body := b[4*int(b[4]) : size]
	if len(body) == 0 {
		return frame, nil
	}
	performative, payload, err := cutValue(body)
	if err != nil {
		return Frame{}, err
	}
	frame.Payload = payload
	frame.Kind, frame.Fields, err = performative.Kind()
	return frame, err
}

// BeginFrame starts a frame. Append its body, then call EndFrame.
func BeginFrame(b []byte, frameType FrameType, channel uint16) (_ []byte, start int) {
	return append(b, 0, 0, 0, 0, FrameHeaderSize/4, byte(frameType), byte(channel>>8), byte(channel)), len(b)
}

// EndFrame finishes the frame that was begun at start. The caller will write
// payload more bytes of it after b.
func EndFrame(b []byte, start, payload int) []byte {
	binary.BigEndian.PutUint32(b[start:], uint32(len(b)-start+payload))
	return b
}

// Performative is the body of a frame.
type Performative interface {
	Append(b []byte) []byte
}

// AppendFrame appends a frame that has no payload.
func AppendFrame[P Performative](b []byte, frameType FrameType, channel uint16, body P) []byte {
	b, start := BeginFrame(b, frameType, channel)
	return EndFrame(body.Append(b), start, 0)
}
