package codec

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/petrel/petrel/jms"
)

// checkTypeID refuses a message whose type id is known not to mean target. A
// Java class need not be named like the Go type, so only a [TypeID] can tell.
func (c *standard) checkTypeID(m *jms.Message, target reflect.Type) error {
	if len(c.types) == 0 {
		return nil
	}
	for target.Kind() == reflect.Pointer {
		target = target.Elem()
	}
	id, _ := m.Properties.String(c.typeProperty)
	own := c.ids[target]
	// A map, raw JSON or an unnamed struct claims to be no type in particular.
	generic := len(own) == 0 && (target.Kind() != reflect.Struct || target.Name() == "")
	if id == "" || generic || slices.Contains(own, id) {
		return nil
	}
	if other, known := c.types[id]; known {
		return fmt.Errorf("its type id %q means %v", id, other)
	}
	if len(own) > 0 && !slices.ContainsFunc(own, func(known string) bool { return sameClass(known, id) }) {
		return fmt.Errorf("its type id is %q, not %q; if both mean this type, add a codec.TypeID", id, own[len(own)-1])
	}
	return nil
}

// checkFields is the check for a struct with no [TypeID], after decoding. It
// refuses a message that is marked as a class of another name and has none of the
// struct's fields, since the empty value that this gives is never the one meant.
func (c *standard) checkFields(m *jms.Message, decoded reflect.Value) error {
	id, _ := m.Properties[c.typeProperty].(string)
	if id == "" {
		return nil
	}
	for decoded.Kind() == reflect.Pointer {
		decoded = decoded.Elem()
	}
	if decoded.Kind() != reflect.Struct || !decoded.IsZero() {
		return nil
	}
	t := decoded.Type()
	if t.Name() == "" || t.NumField() == 0 || len(c.ids[t]) > 0 || sameClass(t.Name(), id) || reflect.PointerTo(t).Implements(unmarshaler) {
		return nil
	}
	var entries map[string]any
	if readable := c.unmarshal(m, &entries) == nil; !readable || len(entries) == 0 || hasAnyField(t, entries) {
		return nil
	}
	return fmt.Errorf("its type id is %q, and it has none of the struct's fields", id)
}

var unmarshaler = reflect.TypeFor[json.Unmarshaler]()

func hasAnyField(t reflect.Type, entries map[string]any) bool {
	for _, field := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		for key := range entries {
			if strings.EqualFold(key, cmp.Or(name, field.Name)) {
				return true
			}
		}
	}
	return false
}

// sameClass reports whether one id is the other without its package, in any
// letter case. Spring takes both a class name and its key in typeIdMappings.
func sameClass(a, b string) bool {
	simple := func(id string) string { return id[strings.LastIndexAny(id, ".$")+1:] }
	isKey := simple(a) == a || simple(b) == b
	return isKey && strings.EqualFold(simple(a), simple(b))
}
