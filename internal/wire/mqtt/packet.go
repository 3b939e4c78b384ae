// Package mqtt reads and writes MQTT 3.1 and 3.1.1 packets as a server does,
// and holds the topic rules that the broker and the client share.
//
// PUBLISH and its acknowledgements are decoded here without copying. The rarer
// packets are unpacked by paho's packets package and then checked against the
// rules that it leaves to the server.
package mqtt

import (
	"errors"
	"fmt"
	"io"

	"github.com/eclipse/paho.mqtt.golang/packets"

	"github.com/petrel/petrel/internal/wire/readbuf"
)

// Type is the kind of a packet.
type Type uint8

// The packet types.
const (
	Connect Type = iota + 1
	Connack
	Publish
	Puback
	Pubrec
	Pubrel
	Pubcomp
	Subscribe
	Suback
	Unsubscribe
	Unsuback
	Pingreq
	Pingresp
	Disconnect
)

// String returns the name that the specification uses.
func (t Type) String() string {
	if name, known := packets.PacketNames[uint8(t)]; known {
		return name
	}
	return fmt.Sprintf("packet type %d", uint8(t))
}

// flags returns the bits that the fixed header of any packet but PUBLISH must have.
func (t Type) flags() byte {
	if t == Pubrel || t == Subscribe || t == Unsubscribe {
		return 0b0010
	}
	return 0
}

// QoS is a quality of service.
type QoS uint8

// The qualities of service.
const (
	AtMostOnce QoS = iota
	AtLeastOnce
	ExactlyOnce
)

// MaxRemainingLength is the most that can follow a fixed header.
const MaxRemainingLength = 1<<28 - 1

// maxControlSize bounds every packet but PUBLISH. A list of short filters takes
// many times its size to decode and serve.
const maxControlSize = 1 << 20

const (
	flagRetain = 0b0001
	flagDup    = 0b1000
)

// After either of these errors the connection must be closed.
var (
	ErrMalformed = errors.New("malformed MQTT packet")
	ErrTooLarge  = errors.New("MQTT packet is too large")
)

// Packet is a packet whose contents are not yet decoded.
type Packet struct {
	Type  Type
	flags byte
	data  []byte
}

// Reader reads packets from a stream. One goroutine may use it.
type Reader struct {
	// MaxSize is the longest packet accepted, without its fixed header.
	MaxSize int
	// Legacy is for MQTT 3.1, which sets DUP on any packet that it sends again.
	Legacy bool

	in *readbuf.Buffer
}

// NewReader returns a reader that refuses packets longer than maxSize bytes.
func NewReader(source io.Reader, maxSize int) *Reader {
	return &Reader{MaxSize: maxSize, in: readbuf.New(source)}
}

// Read returns the next packet, which is valid until the next Read. The error
// is io.EOF only if the stream ends between packets.
func (r *Reader) Read() (Packet, error) {
	first, err := r.in.Peek(1)
	if err != nil {
		return Packet{}, err
	}
	packet := Packet{Type: Type(first[0] >> 4), flags: first[0] & 0x0f}
	if err := r.checkFlags(packet); err != nil {
		return Packet{}, err
	}
	headerSize, length, err := r.readLength()
	if err != nil {
		return Packet{}, err
	}
	limit := r.MaxSize
	if packet.Type != Publish {
		limit = min(limit, maxControlSize)
	}
	if length > limit {
		return Packet{}, fmt.Errorf("%w: %s of %d bytes exceeds the limit of %d", ErrTooLarge, packet.Type, length, limit)
	}
	if want, fixed := packet.Type.fixedLength(); fixed && length != want {
		return Packet{}, fmt.Errorf("%w: %s has %d bytes, not %d", ErrMalformed, packet.Type, length, want)
	}
	whole, err := r.in.Peek(headerSize + length)
	if err != nil {
		return Packet{}, err
	}
	r.in.Discard(len(whole))
	packet.data = whole[headerSize:]
	return packet, nil
}

func (r *Reader) checkFlags(packet Packet) error {
	flags := packet.flags
	if r.Legacy {
		flags &^= flagDup
	}
	switch {
	case packet.Type < Connect || packet.Type > Disconnect:
		return fmt.Errorf("%w: %s is reserved", ErrMalformed, packet.Type)
	case packet.Type != Publish && flags != packet.Type.flags():
		return fmt.Errorf("%w: %s has the flags %04b", ErrMalformed, packet.Type, packet.flags)
	}
	return nil
}

func (r *Reader) readLength() (headerSize, length int, err error) {
	for i := 1; i <= 4; i++ {
		header, err := r.in.Peek(i + 1)
		if err != nil {
			return 0, 0, err
		}
		length |= int(header[i]&0x7f) << (7 * (i - 1))
		if header[i]&0x80 == 0 {
			return i + 1, length, nil
		}
	}
	return 0, 0, fmt.Errorf("%w: its length takes more than four bytes", ErrMalformed)
}

func (t Type) fixedLength() (length int, fixed bool) {
	switch t {
	case Connack, Puback, Pubrec, Pubrel, Pubcomp, Unsuback:
		return 2, true
	case Pingreq, Pingresp, Disconnect:
		return 0, true
	default:
		return 0, false
	}
}
