package journal

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
)

// A log file is a fileHeader and then batches. A batch is a batchHeader, its
// operations as batchcodec writes them, and a record for each payload: a
// checksum and the bytes. Numbers are little-endian, checksums CRC-32C.
//
// A position counts bytes from the start of the first file ever written, so it
// names a place in the log for good.
const (
	formatVersion   = 1
	fileMagic       = "PETRELJ\n"
	fileHeaderSize  = 64
	batchMagic      = 0xb47c9e71
	batchHeaderSize = 56
	checksumSize    = 4
)

var (
	order      = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

// seal ends a header with the checksum of the rest of it.
func seal(header []byte) {
	end := len(header) - checksumSize
	order.PutUint32(header[end:], checksum(header[:end]))
}

func sealed(header []byte) bool {
	end := len(header) - checksumSize
	return end >= 0 && order.Uint32(header[end:]) == checksum(header[:end])
}

type fileHeader struct {
	// salt is random, and tells this file's batches from those that a reused
	// file still holds and from anything in a payload.
	salt uint32
	// journalID is random, and ties the files and the index together.
	journalID uint64
	base      int64
	// lastSeq and lastList outlive the files that used them.
	lastSeq, lastList uint64
}

func (h fileHeader) encode() []byte {
	b := make([]byte, fileHeaderSize)
	copy(b, fileMagic)
	order.PutUint32(b[8:], formatVersion)
	order.PutUint32(b[12:], h.salt)
	order.PutUint64(b[16:], h.journalID)
	order.PutUint64(b[24:], uint64(h.base))
	order.PutUint64(b[32:], h.lastSeq)
	order.PutUint64(b[40:], h.lastList)
	seal(b)
	return b
}

// decodeFileHeader relies on every version keeping the header's size, magic,
// version field and checksum, so that a newer file is not taken for a damaged one.
func decodeFileHeader(b []byte) (h fileHeader, version uint32, ok bool) {
	if len(b) < fileHeaderSize || string(b[:8]) != fileMagic || !sealed(b[:fileHeaderSize]) {
		return h, 0, false
	}
	return fileHeader{
		salt: order.Uint32(b[12:]), journalID: order.Uint64(b[16:]), base: int64(order.Uint64(b[24:])),
		lastSeq: order.Uint64(b[32:]), lastList: order.Uint64(b[40:]),
	}, order.Uint32(b[8:]), true
}

type batchHeader struct {
	salt                 uint32
	position             int64
	opsSize, recordsSize int64
	// synced is how far the log was durable when the batch was written. A fault
	// before that point is damage; one after it may be a write cut short.
	synced int64
	// floor is the position before which no file is needed any more.
	floor       int64
	opsChecksum uint32
}

func (h batchHeader) records() int64 { return h.position + batchHeaderSize + h.opsSize }

func (h batchHeader) end() int64 { return h.records() + h.recordsSize }

func (h batchHeader) put(b []byte) {
	order.PutUint32(b, batchMagic)
	order.PutUint32(b[4:], h.salt)
	for i, n := range [...]int64{h.position, h.opsSize, h.recordsSize, h.synced, h.floor} {
		order.PutUint64(b[8+8*i:], uint64(n))
	}
	order.PutUint32(b[48:], h.opsChecksum)
	seal(b[:batchHeaderSize])
}

func decodeBatchHeader(b []byte) (h batchHeader, ok bool) {
	if len(b) < batchHeaderSize || order.Uint32(b) != batchMagic || !sealed(b[:batchHeaderSize]) {
		return h, false
	}
	field := func(i int) int64 { return int64(order.Uint64(b[8+8*i:])) }
	h = batchHeader{order.Uint32(b[4:]), field(0), field(1), field(2), field(3), field(4), order.Uint32(b[48:])}
	return h, h.opsSize >= 0 && h.recordsSize >= 0 && h.end() > h.position
}

// recordChecksum depends on the file and the position, so that an old record
// in a reused file cannot pass for one that was never written.
func recordChecksum(salt uint32, position int64, head, body []byte) uint32 {
	return crc32.Update(crc32.Update(salt^uint32(position), castagnoli, head), castagnoli, body)
}

func newerFormat(path string, version uint32) error {
	return fmt.Errorf("%s has format version %d, and this Petrel reads up to %d: upgrade Petrel", path, version, formatVersion)
}

// Damage is a part of a journal that is not as it was written.
type Damage struct {
	File    string `json:"file"`
	Offset  int64  `json:"offset"`
	Problem string `json:"problem"`
}

func (d Damage) String() string {
	return fmt.Sprintf("%s at offset %d: %s", d.File, d.Offset, d.Problem)
}

func (d *Damage) Error() string {
	return "journal is damaged: " + d.String() + " (`petrel store repair` saves the rest)"
}

// damageHandler decides whether reading goes on past damage.
type damageHandler func(*Damage) error

func refuse(d *Damage) error { return d }
