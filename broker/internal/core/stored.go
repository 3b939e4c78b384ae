package core

import (
	"encoding/binary"
	"encoding/json"

	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
)

// damagedSize is the length of a payload that decodeEntry refused.
func damagedSize(e *store.Entry) int64 { return max(e.Size, int64(len(e.Payload))) }

// decodeEntry is message.Decode for a scan that goes past damage.
func decodeEntry(e *store.Entry, like *message.Message) (*message.Message, error) {
	if e.Damage != nil {
		return nil, e.Damage
	}
	return message.Decode(e.Payload, like)
}

// toJSON encodes one of this package's own plain structs, which cannot fail.
func toJSON[T any](value *T) []byte {
	b, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return b
}

// appendNumbers writes what message.Reader.Number reads.
func appendNumbers(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = binary.AppendVarint(b, n)
	}
	return b
}
