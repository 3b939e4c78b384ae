package jolokia

import (
	"bufio"
	"encoding/json"
	"slices"
	"strconv"
)

// object is a JSON object whose members are worked out while it is written, so
// that an answer about 100,000 queues is never in memory as a whole.
type object func(yield func(key string, value any) bool)

// objectOf takes keys and values in turn.
func objectOf(pairs ...any) object {
	return func(yield func(string, any) bool) {
		for pair := range slices.Chunk(pairs, 2) {
			if !yield(pair[0].(string), pair[1]) {
				return
			}
		}
	}
}

// descend returns the part of a value that a path leads to. The step "*" keeps
// an object's level, and applies the rest of the path to each member.
func descend(value any, path []string) (any, bool) {
	if len(path) == 0 {
		return value, true
	}
	switch v := value.(type) {
	case []any:
		if i, err := strconv.Atoi(path[0]); err == nil && i >= 0 && i < len(v) {
			return descend(v[i], path[1:])
		}
	case object:
		if path[0] == "*" {
			return v.mapped(func(member any) (any, bool) { return descend(member, path[1:]) }), true
		}
		for key, member := range v {
			if key == path[0] {
				return descend(member, path[1:])
			}
		}
	}
	return nil, false
}

// cut puts the number 1 in place of each object below a depth, as Jolokia's list does.
func cut(value any, depth int) any {
	members, isObject := value.(object)
	switch {
	case !isObject:
		return value
	case depth == 0:
		return 1
	}
	return members.mapped(func(member any) (any, bool) { return cut(member, depth-1), true })
}

func (o object) mapped(convert func(any) (any, bool)) object {
	return func(yield func(string, any) bool) {
		for key, member := range o {
			if converted, keep := convert(member); keep && !yield(key, converted) {
				return
			}
		}
	}
}

// writeJSON stops at the first error, which a bufio.Writer repeats at every later write.
func writeJSON(w *bufio.Writer, value any) error {
	switch v := value.(type) {
	case object:
		_ = w.WriteByte('{')
		separator := ""
		for key, member := range v {
			_, _ = w.WriteString(separator)
			_ = writeJSON(w, key)
			_ = w.WriteByte(':')
			if err := writeJSON(w, member); err != nil {
				return err
			}
			separator = ","
		}
		return w.WriteByte('}')
	case []any:
		return writeArray(w, v, func(item any) any { return item })
	}
	text, err := json.Marshal(value)
	if err == nil {
		_, err = w.Write(text)
	}
	return err
}

func writeArray[T any](w *bufio.Writer, items []T, valueOf func(T) any) error {
	_ = w.WriteByte('[')
	for i, item := range items {
		if i > 0 {
			_ = w.WriteByte(',')
		}
		if err := writeJSON(w, valueOf(item)); err != nil {
			return err
		}
	}
	return w.WriteByte(']')
}
