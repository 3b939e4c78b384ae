package journal

import (
	"bytes"
	"errors"
	"io"
	"sync"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/batchcodec"
)

// record is the place of a payload's checksum, which the payload follows.
type record struct {
	position int64
	size     uint32
}

func (r record) span() int64 { return checksumSize + int64(r.size) }

// placedOp is an operation as the log holds it. One without a payload has the
// position of its batch.
type placedOp struct {
	store.Op
	record
}

func (op placedOp) hasRecord() bool { return op.Kind == store.AddMessage || op.Kind == store.PutValue }

type decoder struct{ ops batchcodec.Reader }

// each visits a batch's operations, which batchcodec.Retain must copy to keep.
func (d *decoder) each(header batchHeader, ops []byte, visit func(placedOp) error) error {
	next := header.records()
	for d.ops.Reset(ops); d.ops.More(); {
		op, size := d.ops.Op()
		placed := placedOp{op, record{header.position, uint32(size)}}
		if placed.hasRecord() {
			placed.position = next
			next += placed.span()
		}
		if err := visit(placed); err != nil {
			return err
		}
	}
	return d.ops.Err()
}

const (
	// maxRead is the most that one system call reads for several records.
	maxRead = 256 << 10
	// maxGap is the most that it reads for nothing between two of them: copying
	// that much costs about as much as another call.
	maxGap = 8 << 10
)

const badPayload = "a payload fails its checksum"

var readBuffers = sync.Pool{New: func() any { return new([maxRead]byte) }}

// read returns the payloads of records, reading neighbours together. One that
// onDamage lets pass is nil. Each has its own memory, so that a caller who
// keeps one message does not keep its neighbours. What onDamage is given is a
// *Damage, or else store.ErrUnreadable.
func (all segments) read(records []record, onDamage func(int, error) error) ([][]byte, error) {
	payloads := make([][]byte, len(records))
	shared := readBuffers.Get().(*[maxRead]byte)
	defer readBuffers.Put(shared)
	// After a read error, the records before singly are read one at a time.
	for i, singly := 0, 0; i < len(records); {
		start := records[i].position
		s := all.at(start)
		if s == nil {
			if err := onDamage(i, all[0].damage(all[0].base, "a file before this one is missing")); err != nil {
				return nil, err
			}
			i++
			continue
		}
		end, stop := start+records[i].span(), i+1
		for ; stop < len(records) && i >= singly; stop++ {
			r := records[stop]
			if r.position < end || r.position-end > maxGap || r.position+r.span()-start > maxRead || all.at(r.position) != s {
				break
			}
			end = r.position + r.span()
		}
		buffer, alone := shared[:min(end-start, maxRead)], end-start > maxRead
		if alone {
			buffer = make([]byte, end-start)
		}
		n, err := s.file.ReadAt(buffer, start-s.base)
		if err != nil && !errors.Is(err, io.EOF) {
			if stop > i+1 {
				singly = stop
				continue
			}
			if err := onDamage(i, s.unreadable(start, err)); err != nil {
				return nil, err
			}
			i++
			continue
		}
		for ; i < stop; i++ {
			r := records[i]
			raw := buffer[r.position-start:][:r.span()]
			switch {
			case r.position+r.span()-start > int64(n) || !s.intact(r.position, raw):
				if err := onDamage(i, s.damage(r.position, badPayload)); err != nil {
					return nil, err
				}
			case alone:
				payloads[i] = raw[checksumSize:]
			default:
				payloads[i] = bytes.Clone(raw[checksumSize:])
			}
		}
	}
	return payloads, nil
}

func refuseRecord(_ int, problem error) error { return problem }
