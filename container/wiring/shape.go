package wiring

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/petrel/petrel/internal/suggest"
)

// shape is a kind of single value: how it is read, and how an editor checks it.
type shape[V any] struct {
	parse  func(string) (V, error)
	schema schema
}

// setting is one key of a mapping that is read into a T.
type setting[T any] struct {
	name   string
	schema schema
	read   func(r *reader, e entry, into *T)
}

// settings is all the keys of a mapping. The reader and the JSON Schema are
// both driven by it, so they cannot disagree.
type settings[T any] []setting[T]

func value[T, V any](name, doc string, s shape[V], store func(*T, V)) setting[T] {
	return setting[T]{name, s.schema.described(doc), func(r *reader, e entry, into *T) {
		text, ok := r.scalar(e)
		if !ok {
			return
		}
		v, err := s.parse(text)
		if err != nil {
			r.fail(e.key, "%s: %w", name, err)
			return
		}
		store(into, v)
	}}
}

// reference is the name of something declared elsewhere, and where it was used.
type reference struct {
	name string
	at   place
}

func named[T any](name, doc string, field func(*T) *reference) setting[T] {
	return setting[T]{name, text.schema.described(doc), func(r *reader, e entry, into *T) {
		if target, ok := r.scalar(e); ok {
			*field(into) = reference{target, r.at(e.key)}
		}
	}}
}

// group is a mapping whose settings are read into the same T as its parent's.
func group[T any](name, doc string, inner settings[T]) setting[T] {
	return setting[T]{name, inner.schema().described(doc), func(r *reader, e entry, into *T) { inner.read(r, e, into) }}
}

// read returns the keys that the mapping has.
func (s settings[T]) read(r *reader, mapping entry, into *T) map[string]entry {
	return s.readEntries(r, r.entries(mapping), into)
}

func (s settings[T]) readEntries(r *reader, entries []entry, into *T) map[string]entry {
	found := map[string]entry{}
	for _, e := range entries {
		if i := slices.IndexFunc(s, func(s setting[T]) bool { return s.name == e.name() }); i >= 0 {
			found[e.name()] = e
			s[i].read(r, e, into)
		} else if name, _, unspaced := strings.Cut(e.name(), ":"); unspaced { // the rest may be a password
			r.fail(e.key, "a space must follow the colon after %.60q", name)
		} else {
			r.fail(e.key, "unknown setting %.60q%s", e.name(), hint(e.name(), s.names()))
		}
	}
	return found
}

func (s settings[T]) names() []string {
	var names []string
	for _, setting := range s {
		names = append(names, setting.name)
	}
	return names
}

// hint gives the nearest valid name or, if none is near, all of them.
func hint(name string, valid []string) string {
	if near := suggest.Hint(name, valid); near != "" || len(valid) == 0 {
		return near
	}
	return " (there are: " + strings.Join(slices.Sorted(slices.Values(valid)), ", ") + ")"
}

var text = shape[string]{
	parse:  func(s string) (string, error) { return s, nil },
	schema: schema{Type: []string{"string", "number", "boolean"}},
}

var boolean = shape[bool]{
	parse: func(s string) (bool, error) {
		switch strings.ToLower(strings.TrimSpace(s)) {
		case "true", "yes", "on":
			return true, nil
		case "false", "no", "off":
			return false, nil
		}
		return false, fmt.Errorf("%.60q is neither true nor false", s)
	},
	schema: textOr("boolean", `true|True|TRUE|false|False|FALSE|[Yy]es|[Nn]o|[Oo]n|[Oo]ff`),
}

func integer(least int) shape[int] {
	return shape[int]{
		parse: func(s string) (int, error) {
			n, err := strconv.ParseInt(strings.TrimSpace(s), 10, 32)
			if err != nil || int(n) < least {
				return 0, fmt.Errorf("%.60q is not a whole number from %d to %d", s, least, math.MaxInt32)
			}
			return int(n), nil
		},
		schema: textOr("integer", `-?\d+`).atLeast(least),
	}
}

func decimal(least int) shape[float64] {
	return shape[float64]{
		parse: func(s string) (float64, error) {
			f, err := strconv.ParseFloat(strings.TrimSpace(s), 64)
			if err != nil || math.IsNaN(f) || math.IsInf(f, 0) || f < float64(least) {
				return 0, fmt.Errorf("%.60q is not a number of at least %d, written like 1.5", s, least)
			}
			return f, nil
		},
		schema: textOr("number", `\d+(\.\d+)?`).atLeast(least),
	}
}

var duration = shape[time.Duration]{
	parse: func(s string) (time.Duration, error) {
		s = strings.ReplaceAll(s, " ", "")
		d, err := time.ParseDuration(s)
		if _, bare := strconv.ParseUint(s, 10, 32); err != nil && bare == nil {
			return 0, fmt.Errorf("%s needs a unit, as in %[1]sms or %[1]ss", s)
		}
		if err != nil || d < 0 {
			return 0, fmt.Errorf("%.60q is not a duration such as 250ms, 30s, 5m or 1h30m", s)
		}
		return d, nil
	},
	schema: textOr("integer", `0|(\d+(\.\d+)? ?(ns|us|ms|s|m|h) ?)+`).atLeast(0).atMost(0),
}

// oneOf reads a word in any letter case, with - or _ between its parts.
func oneOf(choices ...string) shape[string] {
	return shape[string]{
		parse: func(s string) (string, error) {
			word := strings.ReplaceAll(strings.ToLower(strings.TrimSpace(s)), "_", "-")
			if !slices.Contains(choices, word) {
				return "", errors.New("unknown value " + strconv.Quote(s) + hint(word, choices))
			}
			return word, nil
		},
		schema: schema{AnyOf: []schema{{Enum: choices}, {Type: []string{"string"}, Pattern: placeholderPattern}}},
	}
}
