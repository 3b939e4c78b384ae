package core

import (
	"encoding/binary"
	"encoding/json"
)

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
