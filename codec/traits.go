package codec

import (
	"encoding/json"
	"reflect"
	"regexp"
	"slices"
	"sync"
	"time"

	fast "github.com/goccy/go-json"
	custom "github.com/goccy/go-json/v2"
)

// traits are what a type contains, at any depth, that decides which JSON library handles it.
type traits struct {
	// hasInterface means that a large integer could be rounded, and that a value may hold any type.
	hasInterface bool
	hasTime      bool
	hasBytes     bool
	// unusual means something that the fast library may treat otherwise than encoding/json:
	// it rounds a float32 twice, chooses differently among embedded fields, takes more
	// kinds of map key, heeds tag options and methods of its own, and calls a pointer's
	// marshaler on an array's element that has no address.
	unusual bool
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
	if t == nil || seen[t] {
		return
	}
	seen[t] = true
	if t == reflect.TypeFor[time.Time]() {
		found.hasTime = true
		return
	}
	found.unusual = found.unusual || hasForeignMethod(t) || t == reflect.TypeFor[json.Number]()
	switch t.Kind() {
	case reflect.Interface:
		found.hasInterface = true
		found.unusual = found.unusual || t.NumMethod() > 0
	case reflect.Array:
		simple := t.Elem().Kind() != reflect.Struct && t.Elem().Kind() != reflect.Array && t.Elem().PkgPath() == ""
		found.unusual = found.unusual || !simple
		found.add(t.Elem(), seen)
	case reflect.Slice:
		found.hasBytes = found.hasBytes || t.Elem().Kind() == reflect.Uint8
		found.add(t.Elem(), seen)
	case reflect.Pointer:
		found.add(t.Elem(), seen)
	case reflect.Map:
		key := reflect.Zero(t.Key())
		found.unusual = found.unusual || !key.CanInt() && !key.CanUint() && key.Kind() != reflect.String
		found.add(t.Key(), seen)
		found.add(t.Elem(), seen)
	case reflect.Struct:
		for field := range t.Fields() {
			if isInJSON(field) {
				found.unusual = found.unusual || field.Anonymous || !usualTag.MatchString(field.Tag.Get("json"))
				found.add(field.Type, seen)
			}
		}
	case reflect.Float32, reflect.Complex64, reflect.Complex128, reflect.Chan, reflect.Func, reflect.UnsafePointer:
		found.unusual = true
	}
}

// isInJSON reports whether encoding/json reads a field, or the fields that it promotes.
func isInJSON(field reflect.StructField) bool {
	promotes := field.Anonymous && withoutPointer(field.Type).Kind() == reflect.Struct
	return (field.IsExported() || promotes) && field.Tag.Get("json") != "-"
}

var usualTag = regexp.MustCompile(`^[\w.@$-]*(,omitempty|,omitzero)*$`)

// hasForeignMethod reports whether t has a method that only the fast library would call.
func hasForeignMethod(t reflect.Type) bool {
	return slices.ContainsFunc([]reflect.Type{
		reflect.TypeFor[fast.MarshalerContext](), reflect.TypeFor[fast.UnmarshalerContext](),
		reflect.TypeFor[custom.MarshalerTo](), reflect.TypeFor[custom.UnmarshalerFrom](),
	}, reflect.PointerTo(t).Implements)
}
