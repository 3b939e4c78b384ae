package batchcodec

import (
	"encoding/binary"

	"github.com/petrel/petrel/broker/store"
)

// Reader decodes from a slice. It remembers its first error, and gives zeros after it.
type Reader struct {
	data    []byte
	err     error
	message store.Message
}

// NewReader returns a reader of data.
func NewReader(data []byte) *Reader { return &Reader{data: data} }

// Reset starts over on other data.
func (r *Reader) Reset(data []byte) { r.data, r.err = data, nil }

// More reports whether anything is left to read.
func (r *Reader) More() bool { return len(r.data) > 0 }

// Err returns ErrMalformed if any read has failed.
func (r *Reader) Err() error { return r.err }

func (r *Reader) fail() { r.data, r.err = nil, ErrMalformed }

func (r *Reader) take(n uint64) []byte {
	if n > uint64(len(r.data)) {
		r.fail()
		return nil
	}
	taken := r.data[:n:n]
	r.data = r.data[n:]
	return taken
}

// Byte reads one byte.
func (r *Reader) Byte() byte {
	if b := r.take(1); b != nil {
		return b[0]
	}
	return 0
}

// Uvarint reads what binary.AppendUvarint wrote.
func (r *Reader) Uvarint() uint64 {
	value, n := binary.Uvarint(r.data)
	if n <= 0 {
		r.fail()
		return 0
	}
	r.data = r.data[n:]
	return value
}

// Varint reads what binary.AppendVarint wrote.
func (r *Reader) Varint() int64 {
	zigzag := r.Uvarint()
	return int64(zigzag>>1) ^ -int64(zigzag&1)
}

// Bytes reads a length and so many bytes, which point into the data.
func (r *Reader) Bytes() []byte { return r.take(r.Uvarint()) }

func (r *Reader) text() string { return string(r.Bytes()) }

// List reads a list's description.
func (r *Reader) List() store.List {
	list := store.List{
		ID: store.ListID(r.Uvarint()), Kind: store.ListKind(r.Byte()),
		Destination: r.text(), ClientID: r.text(), Name: r.text(), Selector: r.text(),
	}
	list.Extra = append(list.Extra, r.Bytes()...)
	return list
}

// Summary reads a list's description and totals.
func (r *Reader) Summary() store.ListSummary {
	summary := store.ListSummary{List: r.List()}
	for band := range summary.Counts {
		summary.Counts[band] = r.Varint()
	}
	summary.Bytes = r.Varint()
	return summary
}

// Op reads an operation and the length of its payload. Its Message is reused by
// the next call; see Retain. After an error the operation has no kind.
func (r *Reader) Op() (op store.Op, payload uint64) {
	op.Kind = store.OpKind(r.Byte())
	switch op.Kind {
	case store.PutList:
		op.List = new(r.List())
	case store.DropList:
		op.Key.List = store.ListID(r.Uvarint())
	case store.AddMessage:
		op.Key = store.Key{Band: r.Byte(), Seq: r.Uvarint()}
		op.Message = &r.message
		r.message.Deadline = r.Varint()
		r.message.Lists = r.message.Lists[:0]
		for n := r.Uvarint(); n > 0 && r.err == nil; n-- {
			r.message.Lists = append(r.message.Lists, store.ListID(r.Uvarint()))
		}
		payload = r.Uvarint()
	case store.RemoveEntry:
		op.Key = store.Key{Band: r.Byte(), Seq: r.Uvarint(), List: store.ListID(r.Uvarint())}
	case store.PutValue:
		op.Value = &store.Value{Space: r.text(), Name: r.text()}
		payload = r.Uvarint()
	case store.DeleteValue:
		op.Value = &store.Value{Space: r.text(), Name: r.text()}
	default:
		r.fail()
	}
	if op.Key.Band >= store.Bands {
		r.fail()
	}
	if r.err != nil {
		return store.Op{}, 0
	}
	return op, payload
}
