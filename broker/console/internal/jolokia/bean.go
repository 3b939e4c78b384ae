package jolokia

import (
	"maps"
	"slices"
)

// Bean is something with a name and attributes.
type Bean struct {
	Name Name
	// attributes are sorted.
	attributes []string
	read       func(attribute string) any
}

// Class makes the beans that describe a T. An attribute is worked out only when a request asks for it.
type Class[T any] struct {
	attributes []string
	readers    map[string]func(T) any
}

// NewClass takes a function for each attribute, which returns a string, a bool, a number or a []Name.
func NewClass[T any](readers map[string]func(T) any) Class[T] {
	return Class[T]{slices.Sorted(maps.Keys(readers)), readers}
}

// Bean returns the bean of one subject.
func (c Class[T]) Bean(name Name, subject T) Bean {
	return Bean{name, c.attributes, func(attribute string) any { return c.readers[attribute](subject) }}
}

func (b Bean) has(attribute string) bool { return slices.Contains(b.attributes, attribute) }

func (b Bean) value(attribute string) any {
	value := b.read(attribute)
	names, isList := value.([]Name)
	if !isList {
		return value
	}
	references := make([]any, len(names))
	for i, name := range names {
		references[i] = objectOf("objectName", name.String())
	}
	return references
}

// values has those of the attributes that the bean has, or all of its own if none is named.
func (b Bean) values(attributes []string) object {
	return func(yield func(string, any) bool) {
		for _, attribute := range b.attributes {
			if (len(attributes) == 0 || slices.Contains(attributes, attribute)) && !yield(attribute, b.value(attribute)) {
				return
			}
		}
	}
}

// description is the bean's entry in a list. It has no operations, and no attribute can be written.
func (b Bean) description() object {
	attributes := object(func(yield func(string, any) bool) {
		for _, attribute := range b.attributes {
			if !yield(attribute, objectOf("type", javaType(b.read(attribute)), "desc", attribute, "rw", false)) {
				return
			}
		}
	})
	return objectOf("attr", attributes, "desc", b.Name.keyList())
}

func javaType(value any) string {
	switch value.(type) {
	case string:
		return "java.lang.String"
	case bool:
		return "boolean"
	case int:
		return "int"
	case float64:
		return "double"
	case []Name:
		return "[Ljavax.management.ObjectName;"
	}
	return "long"
}
