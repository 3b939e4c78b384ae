package codec

import (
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

// sameClass reports whether one id is the other without its package, in any
// letter case. Spring takes both a class name and its key in typeIdMappings.
func sameClass(a, b string) bool {
	simple := func(id string) string { return id[strings.LastIndexAny(id, ".$")+1:] }
	isKey := simple(a) == a || simple(b) == b
	return isKey && strings.EqualFold(simple(a), simple(b))
}
