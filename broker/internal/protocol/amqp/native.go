package amqp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/petrel/petrel/broker/internal/message"
	wire "github.com/petrel/petrel/internal/wire/amqp"
)

const nativeVersion = 1

// bodyForm says how to get a message's body sections back. Its numbers are stored.
type bodyForm uint8

const (
	// keptBody has them in the native bytes.
	keptBody bodyForm = 0
	// The others wrap the core's body, which is so stored once.
	dataBody     bodyForm = 1
	stringBody   bodyForm = 2
	dataTextBody bodyForm = 3
	binaryBody   bodyForm = 4
)

// native is what the core stores for a message that came over AMQP, so that it
// leaves as it came.
type native struct {
	// fingerprint tells whether the core has since changed what head says.
	fingerprint uint32
	form        bodyForm
	// priority may be above the core's highest.
	priority uint8
	hadTTL   bool

	annotations          wire.Value
	head, bodies, footer []byte
}

const nativeFixedSize = 8

func (n *native) pieces() [4]*[]byte {
	return [...]*[]byte{(*[]byte)(&n.annotations), &n.head, &n.bodies, &n.footer}
}

// encode leaves room for spare more bytes, so that the body shares the allocation.
func (n *native) encode(spare int) []byte {
	size := nativeFixedSize + spare
	for _, piece := range n.pieces() {
		size += binary.MaxVarintLen32 + len(*piece)
	}
	b := append(make([]byte, 0, size), nativeVersion, byte(n.form), n.priority, 0)
	if n.hadTTL {
		b[3] = 1
	}
	b = binary.BigEndian.AppendUint32(b, n.fingerprint)
	for _, piece := range n.pieces() {
		b = append(binary.AppendUvarint(b, uint64(len(*piece))), *piece...)
	}
	return b
}

var errNativeDamaged = errors.New("its stored AMQP sections are damaged")

func (n *native) decode(b []byte) error {
	if len(b) > 0 && b[0] != nativeVersion {
		return fmt.Errorf("its AMQP sections are stored in version %d, and this broker reads version %d", b[0], nativeVersion)
	}
	if len(b) < nativeFixedSize {
		return errNativeDamaged
	}
	n.form, n.priority, n.hadTTL, n.fingerprint = bodyForm(b[1]), b[2], b[3] == 1, binary.BigEndian.Uint32(b[4:])
	b = b[nativeFixedSize:]
	for _, piece := range n.pieces() {
		size, width := binary.Uvarint(b)
		if width <= 0 || size > uint64(len(b)-width) {
			return errNativeDamaged
		}
		*piece, b = b[width:][:size], b[width:][size:]
	}
	return nil
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// fingerprint covers the fields that the core changes for a dead letter, a
// schedule or a new timestamp.
func fingerprint(m *message.Message) uint32 {
	const odd = 0x9e3779b97f4a7c15
	mixed := ((uint64(m.Expiration)*odd+uint64(m.Timestamp))*odd + uint64(m.ID.Sequence)) * odd
	return crc32.Update(uint32(mixed>>32), castagnoli, m.Properties)
}
