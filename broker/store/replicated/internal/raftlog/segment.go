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
	// copyLimit is the most data of an entry that is copied to spare a write.
	copyLimit      = 64 << 10
	segmentPattern = "raft-%d.log"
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

// put fills in the header of a frame, which may come in parts, and writes it at
// the end, which it does not move.
func (s *segment) put(parts ...[]byte) (length int, err error) {
	header := parts[0]
	length, sum := len(header), crc32.Checksum(header[headerSize:], castagnoli)
	for _, part := range parts[1:] {
		length, sum = length+len(part), crc32.Update(sum, castagnoli, part)
	}
	copy(header, magic)
	order.PutUint32(header[4:], uint32(length-headerSize))
	order.PutUint32(header[8:], sum)
	order.PutUint32(header[12:], s.headerSum(header, s.end))
	offset := s.end
	for _, part := range parts {
		if _, err := s.WriteAt(part, offset); err != nil {
			return 0, err
		}
		offset += int64(len(part))
	}
	return length, nil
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

func (s *segment) seal() error {
	_, err := s.put(make([]byte, headerSize))
	return err
}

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
		offset += int64(skip)
		if s.isHeader(data[offset:], offset) {
			return true
		}
	}
	return false
}

// encodeFrame returns the parts of a frame. The first is in the buffer, and large data is not copied.
func encodeFrame(buffer []byte, hard hardState, entries []*pb.Entry) (parts [][]byte) {
	dst := append(buffer[:0], make([]byte, headerSize)...)
	dst = order.AppendUint64(order.AppendUint64(order.AppendUint64(dst, hard.Term), hard.Vote), hard.Commit)
	for _, e := range entries {
		dst = append(order.AppendUint64(order.AppendUint64(dst, e.GetIndex()), e.GetTerm()), byte(e.GetType()))
		dst = order.AppendUint32(dst, uint32(len(e.Data)))
		if len(e.Data) > copyLimit {
			parts, dst = append(parts, dst, e.Data), dst[len(dst):]
		} else {
			dst = append(dst, e.Data...)
		}
	}
	if len(dst) > 0 {
		parts = append(parts, dst)
	}
	return parts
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
