package amqp

import (
	"slices"

	wire "github.com/petrel/petrel/internal/wire/amqp"
	"github.com/petrel/petrel/internal/wire/primitive"
)

// wholeNumber reads a plain integer of any size. Anything else is 0.
func wholeNumber(value any) int64 {
	switch n := value.(type) {
	case int8:
		return int64(n)
	case int16:
		return int64(n)
	case int32:
		return int64(n)
	case int64:
		return n
	}
	return 0
}

// without returns the pairs of an encoded map whose keys are not dropped, still encoded.
func without(entries wire.Value, dropped ...string) wire.Map {
	var kept wire.Map
	_ = entries.Entries(func(key, value wire.Value) error { // it was checked when it arrived
		if name, _ := key.Text(); !slices.Contains(dropped, string(name)) {
			kept = append(kept, wire.Pair{Key: key, Value: value})
		}
		return nil
	})
	return kept
}

// typed turns a value of package primitive into one that AMQP can encode. It
// reuses the maps and lists that it is given.
func typed(value any) any {
	switch v := value.(type) {
	case primitive.Char:
		return wire.Char(v)
	case []any:
		for i := range v {
			v[i] = typed(v[i])
		}
	case map[string]any:
		for key, item := range v {
			v[key] = typed(item)
		}
	}
	return value
}
