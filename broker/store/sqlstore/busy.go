package sqlstore

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/petrel/petrel/broker/store/internal/batchcodec"
	"github.com/petrel/petrel/broker/store/internal/ledger"
)

// Some small values change with every batch, such as each producer's window. A
// row costs the server far more than its bytes, so while they are busy they
// share one row, which overrides their own.
const (
	maxBusyValues = 32
	maxBusySize   = 200
	// busyFor is how many writes a value stays there without changing.
	busyFor = 64
)

type busyValues map[ledger.ValueKey]*busyValue

type busyValue struct {
	data []byte
	idle int
}

// values writes the values that changed, and those that are no longer busy.
func (c *rowChanges) values(changes map[ledger.ValueKey]*ledger.ValueChange) {
	rewrite := false
	for key, busy := range c.busy {
		busy.idle++
		if busy.idle > busyFor && changes[key] == nil {
			c.value(key, &ledger.ValueChange{Old: c.ledger.Values[key], Data: busy.data})
			delete(c.busy, key)
			rewrite = true
		}
	}
	for key, change := range changes {
		wasBusy := c.busy[key] != nil
		// Only a value with a size is sure to have a row already.
		fits := !change.Deleted && change.Old.Size > 0 && len(key.Name)+max(len(change.Data), int(change.Old.Size)) <= maxBusySize
		if fits && (wasBusy || len(c.busy) < maxBusyValues) {
			c.busy[key], rewrite = &busyValue{data: bytes.Clone(change.Data)}, true
			continue
		}
		c.value(key, change)
		delete(c.busy, key)
		rewrite = rewrite || wasBusy
	}
	if rewrite && len(c.busy) == 0 {
		c.staleState.add(busyRow, 0, 0)
	} else if rewrite {
		c.state.row(busyRow, ", 0, 0, 0, ").bytes(c.encodeBusy()).add(")")
	}
}

func (s *session) encodeBusy() []byte {
	encoded := make([]byte, 0, 64*len(s.busy))
	for key, busy := range s.busy {
		encoded = binary.AppendUvarint(binary.AppendUvarint(encoded, uint64(s.ledger.Values[key].ID)), uint64(len(busy.data)))
		encoded = append(encoded, busy.data...)
	}
	return encoded
}

// restore takes in what encodeBusy wrote, after the values' own rows.
func (b busyValues) restore(l *ledger.Ledger, encoded []byte) error {
	keys := make(map[int64]ledger.ValueKey, len(l.Values))
	for key, value := range l.Values {
		keys[value.ID] = key
	}
	r := batchcodec.NewReader(encoded)
	for r.More() {
		id, data := int64(r.Uvarint()), r.Bytes()
		key, known := keys[id]
		if !known {
			return fmt.Errorf("value %d is missing from PETREL_STATE", id)
		}
		b[key], l.Values[key] = &busyValue{data: data}, ledger.Value{ID: id, Size: int64(len(data))}
	}
	return r.Err()
}
