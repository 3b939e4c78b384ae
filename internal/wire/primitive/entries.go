package primitive

import (
	"slices"
	"strings"
)

// Entry is one key of a map, with its value.
type Entry struct {
	Key   string
	Value any
}

// Entries is a small map as a list, which is cheaper to fill and to walk. No key comes twice.
type Entries []Entry

// Sort puts the keys in order, so that equal maps encode alike.
func (e Entries) Sort() {
	slices.SortFunc(e, func(a, b Entry) int { return strings.Compare(a.Key, b.Key) })
}

// Get returns a key's value, or nil.
func (e Entries) Get(key string) any {
	if i := e.index(key); i >= 0 {
		return e[i].Value
	}
	return nil
}

// Without returns the other entries. Appending to the result does not change e.
func (e Entries) Without(key string) Entries {
	if i := e.index(key); i >= 0 {
		return slices.Concat(e[:i], e[i+1:])
	}
	return slices.Clip(e)
}

func (e Entries) index(key string) int {
	return slices.IndexFunc(e, func(entry Entry) bool { return entry.Key == key })
}
