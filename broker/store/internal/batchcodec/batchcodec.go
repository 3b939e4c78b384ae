// Package batchcodec is the binary encoding of store operations, for the
// journal and for replication. An operation is encoded without its payload, so
// that a reader can index a batch without reading the messages.
package batchcodec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/petrel/petrel/broker/store"
)

const version = 1

// ErrMalformed means that the bytes are not what this package writes.
var ErrMalformed = errors.New("malformed batch")

// Payload returns the two parts of an operation's payload, and whether its kind has one.
func Payload(op *store.Op) (head, body []byte, ok bool) {
	switch op.Kind {
	case store.AddMessage:
		return op.Message.Head, op.Message.Body, true
	case store.PutValue:
		return nil, op.Value.Data, true
	}
	return nil, nil, false
}

// AppendOp appends an operation, with the length of its payload in place of the
// payload. A message's Producer and ProducerSeq are left out.
func AppendOp(dst []byte, op *store.Op) []byte {
	dst = append(dst, byte(op.Kind))
	switch op.Kind {
	case store.PutList:
		dst = AppendList(dst, op.List)
	case store.DropList:
		dst = binary.AppendUvarint(dst, uint64(op.Key.List))
	case store.AddMessage:
		dst = binary.AppendUvarint(append(dst, op.Key.Band), op.Key.Seq)
		dst = binary.AppendVarint(dst, op.Message.Deadline)
		dst = binary.AppendUvarint(dst, uint64(len(op.Message.Lists)))
		for _, id := range op.Message.Lists {
			dst = binary.AppendUvarint(dst, uint64(id))
		}
	case store.RemoveEntry:
		dst = binary.AppendUvarint(append(dst, op.Key.Band), op.Key.Seq)
		dst = binary.AppendUvarint(dst, uint64(op.Key.List))
	case store.PutValue, store.DeleteValue:
		dst = appendText(appendText(dst, op.Value.Space), op.Value.Name)
	}
	if head, body, ok := Payload(op); ok {
		dst = binary.AppendUvarint(dst, uint64(len(head)+len(body)))
	}
	return dst
}

// AppendList appends a list's description, which Reader.List reads.
func AppendList(dst []byte, list *store.List) []byte {
	dst = append(binary.AppendUvarint(dst, uint64(list.ID)), byte(list.Kind))
	for _, text := range [...]string{list.Destination, list.ClientID, list.Name, list.Selector, string(list.Extra)} {
		dst = appendText(dst, text)
	}
	return dst
}

func appendText(dst []byte, text string) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(text))), text...)
}

// AppendSummary appends a list's description and totals, which Reader.Summary reads.
func AppendSummary(dst []byte, summary *store.ListSummary) []byte {
	dst = AppendList(dst, &summary.List)
	for _, count := range summary.Counts {
		dst = binary.AppendVarint(dst, count)
	}
	return binary.AppendVarint(dst, summary.Bytes)
}

// Marshal appends a whole batch with its payloads and the format's version.
func Marshal(dst []byte, batch *store.Batch) []byte {
	dst = append(dst, version)
	for i := range batch.Ops {
		head, body, _ := Payload(&batch.Ops[i])
		dst = appendYielding(append(AppendOp(dst, &batch.Ops[i]), head...), body)
	}
	return dst
}

// appendYielding copies a large payload in steps. Go cannot interrupt a copy, so
// a collection that began during a long one would stop every goroutine until its end.
func appendYielding(dst, payload []byte) []byte {
	const step = 1 << 20
	for ; len(payload) > step; payload = payload[step:] {
		dst = append(dst, payload[:step]...)
		runtime.Gosched()
	}
	return append(dst, payload...)
}

// Unmarshal decodes what Marshal wrote. The batch's payloads point into data,
// and it is not Lazy.
func Unmarshal(data []byte) (*store.Batch, error) {
	r := NewReader(data)
	if found := r.Byte(); found > version {
		return nil, fmt.Errorf("batch has format version %d, and this Petrel reads up to %d", found, version)
	}
	batch := &store.Batch{}
	for r.More() {
		op, size := r.Op()
		op = Retain(op)
		if op.Message != nil {
			op.Message.Body = r.take(size)
		} else if op.Kind == store.PutValue {
			op.Value.Data = r.take(size)
		}
		batch.Ops = append(batch.Ops, op)
	}
	if r.Err() != nil {
		return nil, r.Err()
	}
	return batch, nil
}

// Retain returns a copy of an operation from Reader.Op that outlives the next call.
func Retain(op store.Op) store.Op {
	if op.Message != nil {
		op.Message = &store.Message{Lists: slices.Clone(op.Message.Lists), Deadline: op.Message.Deadline}
	}
	return op
}
