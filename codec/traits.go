package codec

import (
	"reflect"
	"strings"
	"sync"
)

// traits are what a type contains, at any depth, that decides which JSON decoder reads it.
type traits struct {
	// hasInterface means that a large integer could be rounded.
	hasInterface bool
	// hasQuoted means a field with the "string" option, for which the fast
	// decoder accepts numbers that encoding/json refuses.
	hasQuoted bool
}

var knownTraits sync.Map // reflect.Type → traits

func traitsOf(t reflect.Type) traits {
	if known, ok := knownTraits.Load(t); ok {
		return known.(traits)
	}
	var found traits
	found.add(t, map[reflect.Type]bool{})
	knownTraits.Store(t, found)
	return found
}

func (found *traits) add(t reflect.Type, seen map[reflect.Type]bool) {
	if seen[t] {
		return
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Interface:
		found.hasInterface = true
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		found.add(t.Elem(), seen)
	case reflect.Struct:
		for field := range t.Fields() {
			found.hasQuoted = found.hasQuoted || strings.Contains(field.Tag.Get("json"), ",string")
			found.add(field.Type, seen)
		}
	}
}
