package raftlog

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/petrel/petrel/broker/store/internal/disk"
)

// A segment is a series of frames, one for each sync:
//
//	frame: magic, length and checksum of the body, checksum of the header, body
//	body:  term, vote, commit, then for each entry its index, term, type, length and data
//
// A header's checksum also covers where it lies, so a file is reused without
// being erased. Once a frame is synced, a seal is written after it: a frame with
// no body, which the next one overwrites. So a bad frame with any header after
// it was once on disk and is damaged, and one with none was torn by a crash.
const (
	headerSize      = 16
	hardStateSize   = 24
	entryHeaderSize = 21
	fillStep        = 512 << 10
	segmentPattern  = "raft-%d.log"
)

var (
	magic      = []byte{0xf7, 'R', 'f', 't'}
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	order      = binary.LittleEndian
)

type segment struct {
	disk.File
	number, salt uint64
	// end is where the next frame goes.
	end int64
	// filled is how far the file is known to have blocks of its own.
	filled int64
	// highest is the highest index ever written here.
	highest uint64
}

func segmentName(number uint64) string { return fmt.Sprintf(segmentPattern, number) }

func (s *segment) damaged(offset int64) error {
	return fmt.Errorf("%w: %s at offset %d", ErrDamaged, segmentName(s.number), offset)
}

func (s *segment) headerSum(header []byte, offset int64) uint32 {
	covered := make([]byte, 0, 36)
	for _, n := range [...]uint64{s.salt, s.number, uint64(offset)} {
		covered = order.AppendUint64(covered, n)
	}
	return crc32.Checksum(append(covered, header[:12]...), castagnoli)
}

// put fills in a frame's header and writes it at the end, which it does not move.
func (s *segment) put(frame []byte) error {
	copy(frame, magic)
	order.PutUint32(frame[4:], uint32(len(frame)-headerSize))
	order.PutUint32(frame[8:], crc32.Checksum(frame[headerSize:], castagnoli))
	order.PutUint32(frame[12:], s.headerSum(frame, s.end))
	_, err := s.WriteAt(frame, s.end)
	return err
}

// fillAhead writes zeros past an offset, now and then. A sync into blocks that
// are already written need not wait for the file system's own journal.
func (s *segment) fillAhead(offset, limit int64) error {
	if offset+headerSize <= s.filled || offset >= limit {
		return nil
	}
	s.filled = min(offset+fillStep, limit)
	_, err := s.WriteAt(make([]byte, s.filled-offset), offset)
	return err
}

func (s *segment) seal() error { return s.put(make([]byte, headerSize)) }

func (s *segment) isHeader(data []byte, offset int64) bool {
	return len(data) >= headerSize && order.Uint32(data[12:]) == s.headerSum(data, offset)
}

// body checks the frame that data starts with, which was read at an offset.
func (s *segment) body(data []byte, offset int64) (body []byte, ok bool) {
	if !s.isHeader(data, offset) || int64(order.Uint32(data[4:])) > int64(len(data)-headerSize) {
		return nil, false
	}
	body = data[headerSize:][:order.Uint32(data[4:])]
	return body, crc32.Checksum(body, castagnoli) == order.Uint32(data[8:])
}

// headerAfter reports whether any header lies past an offset of the file's data.
func (s *segment) headerAfter(data []byte, offset int64) bool {
	for offset++; offset < int64(len(data)); offset++ {
		skip := bytes.Index(data[offset:], magic)
		if skip < 0 {
			break
		}
		if offset += int64(skip); s.isHeader(data[offset:], offset) {
			return true
		}
	}
	return false
}

func appendFrame(dst []byte, hard hardState, entries []*pb.Entry) []byte {
	dst = append(dst, make([]byte, headerSize)...)
	dst = order.AppendUint64(order.AppendUint64(order.AppendUint64(dst, hard.Term), hard.Vote), hard.Commit)
	for _, e := range entries {
		dst = append(order.AppendUint64(order.AppendUint64(dst, e.GetIndex()), e.GetTerm()), byte(e.GetType()))
		dst = append(order.AppendUint32(dst, uint32(len(e.Data))), e.Data...)
	}
	return dst
}

// decodeBody reads a body whose checksum holds. The entries point into it.
func decodeBody(body []byte) (hard hardState, entries []*pb.Entry) {
	hard = hardState{order.Uint64(body), order.Uint64(body[8:]), order.Uint64(body[16:])}
	for body = body[hardStateSize:]; len(body) > 0; {
		end := entryHeaderSize + int(order.Uint32(body[17:]))
		entries = append(entries, &pb.Entry{
			Index: new(order.Uint64(body)), Term: new(order.Uint64(body[8:])),
			Type: new(pb.EntryType(body[16])), Data: body[entryHeaderSize:end:end],
		})
		body = body[end:]
	}
	return hard, entries
}
