package pebblekv

import (
	"encoding/binary"
	"fmt"

	"github.com/cockroachdb/pebble/v2"

	"github.com/petrel/petrel/broker/store"
)

// pieceSize is the most of a payload that one key holds. Pebble copies a value whole,
// several times, at each flush and compaction, and reads it to find the keys beside it.
const pieceSize = 256 << 10

func keyOfPiece(seq uint64, offset int) []byte {
	if offset == 0 {
		return numbered(messageKey, seq)
	}
	return binary.BigEndian.AppendUint32(numbered(messageKey, seq), uint32(offset))
}

// putMessage copies a payload straight into the batch.
func (tx transaction) putMessage(seq uint64, m *store.Message) error {
	head, body := m.Head, m.Body
	size := len(head) + len(body)
	if size > pieceSize {
		tx.ledger.Version = FormatVersion
	}
	for offset := 0; offset == 0 || offset < size; offset += pieceSize {
		key := keyOfPiece(seq, offset)
		op := tx.batch.SetDeferred(len(key), min(size-offset, pieceSize))
		copy(op.Key, key)
		fromHead := copy(op.Value, head)
		fromBody := copy(op.Value[fromHead:], body)
		head, body = head[fromHead:], body[fromBody:]
		if err := op.Finish(); err != nil {
			return err
		}
	}
	return nil
}

// payload joins a message's pieces. In version 1 the first is all of it, whatever its size.
func payload(from pebble.Reader, seq uint64, size int) ([]byte, error) {
	payload := make([]byte, 0, size)
	for {
		before := len(payload)
		found, err := Get(from, keyOfPiece(seq, before), func(piece []byte) error {
			payload = append(payload, piece...)
			return nil
		})
		switch {
		case pebble.IsCorruptionError(err):
			return nil, fmt.Errorf("message %d is damaged: %w", seq, err)
		case err != nil:
			return nil, fmt.Errorf("message %d %w: %w", seq, store.ErrUnreadable, err)
		case found && len(payload) >= size:
			return payload, nil
		case len(payload) == before:
			return nil, fmt.Errorf("message %d has an entry but no payload from byte %d on", seq, before)
		}
	}
}
