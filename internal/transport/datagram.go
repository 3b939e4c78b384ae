package transport

import "encoding/binary"

// An OpenWire datagram is one loose frame of version 12: size, type, command
// id, then the type's fields. The command id serves as the sequence number.
const (
	datagramSize = 4096

	typeOffset        = 4
	idOffset          = 5
	wantsAnswerOffset = 9
	// fieldsOffset is where a Response has its correlation id, a piece the
	// length of its data, and a replay request its range.
	fieldsOffset = 10
	pieceHeader  = fieldsOffset + 4
	replaySize   = fieldsOffset + 8

	typeWireFormatInfo = 1
	typeConnectionInfo = 3
	typeKeepAlive      = 10
	typeFirstResponse  = 30
	typeLastResponse   = 34
	typePiece          = 60
	typeLastPiece      = 61
	typeReplay         = 65
)

// impliedWireFormat stands in for the offer that UDP clients never send: version
// 12 with no property, and so loose, uncached and without keep-alives.
const impliedWireFormat = "\x00\x00\x00\x0e\x01ActiveMQ\x00\x00\x00\x0c\x00"

type datagram []byte

func (d datagram) kind() byte                     { return d[typeOffset] }
func (d datagram) id() uint32                     { return d.number(idOffset) }
func (d datagram) number(offset int) uint32       { return binary.BigEndian.Uint32(d[offset:]) }
func (d datagram) setNumber(offset int, n uint32) { binary.BigEndian.PutUint32(d[offset:], n) }
func (d datagram) isPiece() bool                  { return d.kind() == typePiece || d.kind() == typeLastPiece }

func (d datagram) valid() bool {
	switch {
	case len(d) < fieldsOffset || len(d) > datagramSize:
		return false
	case d.isPiece():
		return len(d) >= pieceHeader // Java writes the same size on every piece
	case d.kind() == typeReplay && len(d) != replaySize:
		return false
	}
	return int(d.number(0)) == len(d)-4
}

// payload is the datagram's part of the byte stream.
func (d datagram) payload() []byte {
	switch {
	case d.isPiece():
		return d[pieceHeader:]
	case d.kind() == typeReplay:
		return nil
	}
	return d
}

// underFailover reads a ConnectionInfo's faultTolerant field. Only
// failoverReconnect and clientIp, which clients leave null, come after it.
func (d datagram) underFailover() bool { return d[len(d)-1] == 0 && d[len(d)-3] == 1 }

func newDatagram(kind byte, size int) datagram {
	d := make(datagram, size)
	d.setNumber(0, uint32(size-4))
	d[typeOffset] = kind
	return d
}

// newReplay asks for datagrams again. It has id 0, since Java does not count
// the requests that it receives.
func newReplay(first, last uint32) datagram {
	d := newDatagram(typeReplay, replaySize)
	d.setNumber(fieldsOffset, first)
	d.setNumber(fieldsOffset+4, last)
	return d
}

func (d datagram) replayRange() (first, last uint32) {
	return d.number(fieldsOffset), d.number(fieldsOffset + 4)
}

// newStatus is a replay request for an empty range, by which two Petrel peers
// say which datagram they need next. Next 1 opens a link and next 0 closes it.
func newStatus(next uint32) datagram { return newReplay(next, next-1) }

func (d datagram) status() (next uint32, ok bool) {
	if d.kind() != typeReplay || d.id() != 0 {
		return 0, false
	}
	first, last := d.replayRange()
	return first, last == first-1
}
