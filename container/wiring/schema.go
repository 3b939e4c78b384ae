package wiring

import (
	"encoding/json"
)

// Schema returns the JSON Schema of a wiring file, for editors. The same text is
// kept in this package's folder as wiring.schema.json.
func Schema() []byte {
	root := fileSettings.schema().described("Connections and listeners of a Petrel application.")
	root.Dialect = "http://json-schema.org/draft-07/schema#"
	root.PatternProperties = map[string]schema{"^" + extensionPrefix: {}}
	root.Definitions = map[string]schema{"listener": listenerSettings.schema()}
	encoded, err := json.MarshalIndent(root, "", "  ")
	if err != nil {
		panic(err) // the type holds nothing that can fail to encode
	}
	return append(encoded, '\n')
}

// schema is the part of JSON Schema that a wiring file needs.
type schema struct {
	Dialect           string            `json:"$schema,omitempty"`
	Ref               string            `json:"$ref,omitempty"`
	Description       string            `json:"description,omitempty"`
	Type              []string          `json:"type,omitempty"`
	Pattern           string            `json:"pattern,omitempty"`
	Minimum           *int              `json:"minimum,omitempty"`
	Maximum           *int              `json:"maximum,omitempty"`
	Enum              []string          `json:"enum,omitempty"`
	AnyOf             []schema          `json:"anyOf,omitempty"`
	Properties        map[string]schema `json:"properties,omitempty"`
	PatternProperties map[string]schema `json:"patternProperties,omitempty"`
	Additional        *bool             `json:"additionalProperties,omitempty"`
	Definitions       map[string]schema `json:"definitions,omitempty"`
}

const placeholderPattern = `\$\{.+\}`

// textOr is a value of a JSON type, or the same in quotes, or a placeholder.
func textOr(jsonType, pattern string) schema {
	return schema{Type: []string{jsonType, "string"}, Pattern: "^(" + pattern + ")$|" + placeholderPattern}
}

// byName is a mapping from names of the user's choice to one kind of thing.
func byName(each schema) schema {
	return schema{Type: []string{"object", "null"}, PatternProperties: map[string]schema{".": each}}
}

func (s schema) described(doc string) schema {
	s.Description = doc
	return s
}

func (s schema) atLeast(n int) schema {
	s.Minimum = &n
	return s
}

func (s schema) atMost(n int) schema {
	s.Maximum = &n
	return s
}

func (s settings[T]) schema() schema {
	object := schema{Type: []string{"object", "null"}, Properties: map[string]schema{}, Additional: new(false)}
	for _, setting := range s {
		object.Properties[setting.name] = setting.schema
	}
	return object
}
