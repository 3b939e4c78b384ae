package codec

import (
	"errors"
	"fmt"
	"maps"
	"mime"
	"reflect"
	"slices"
	"strings"

	"github.com/petrel/petrel/jms"
)

// Option adjusts the codec that [New] makes.
type Option func(*standard)

// Write chooses the format for structs and, in place of a map message, for
// maps. It is also what a message with no content type is taken to hold.
func Write(f Format) Option {
	return func(c *standard) {
		c.write, c.mapsInFormat = f, true
		Read(f)(c)
	}
}

// Read adds formats to JSON and XML, which are always understood.
func Read(formats ...Format) Option {
	return func(c *standard) {
		for _, f := range formats {
			for _, name := range append([]string{f.ContentType}, f.Aliases...) {
				c.formats[strings.ToLower(name)] = f
			}
		}
	}
}

// AsBytes sends a text format in a bytes message, as Spring does by default.
func AsBytes() Option { return func(c *standard) { c.asBytes = true } }

// TypeIDProperty names the property that holds a [TypeID], "_type" by default.
// It is the typeIdPropertyName of Spring's MappingJackson2MessageConverter.
func TypeIDProperty(name string) Option { return func(c *standard) { c.typeProperty = name } }

// TypeID marks each T or *T that is sent with id: a Java class name, or a key of
// Spring's typeIdMappings. A message so marked also decodes into any interface
// that T or *T implements, but into no other named struct, and a message with
// another id does not decode into T. Given several ids, T reads all and is
// sent with the last.
func TypeID[T any](id string) Option {
	return func(c *standard) {
		t := reflect.TypeFor[T]()
		c.types[id] = t
		c.ids[withoutPointer(t)] = append(c.ids[withoutPointer(t)], id)
	}
}

// New returns the codec that the package describes, with options.
func New(opts ...Option) Codec {
	c := &standard{
		write:        JSON,
		json:         plainJSON,
		formats:      map[string]Format{},
		typeProperty: "_type",
		types:        map[string]reflect.Type{},
		ids:          map[reflect.Type][]string{},
	}
	Read(JSON, XML)(c)
	for _, opt := range opts {
		opt(c)
	}
	if c.jackson {
		c.useJackson()
	}
	return c
}

// Default returns the codec of templates and containers that are given none.
func Default() Codec { return New() }

type standard struct {
	write        Format
	formats      map[string]Format
	mapsInFormat bool
	asBytes      bool
	jackson      bool
	// json also fills structs from map messages.
	json jsonReader

	typeProperty string
	types        map[string]reflect.Type
	ids          map[reflect.Type][]string
}

func (c *standard) Encode(v any) (*jms.Message, error) {
	switch v := v.(type) {
	case nil:
		return &jms.Message{}, nil
	case string:
		return jms.NewTextMessage(v), nil
	case []byte:
		return jms.NewBytesMessage(v), nil
	case jms.Body:
		return &jms.Message{Body: v}, nil
	case jms.Message:
		return v.Clone(), nil
	case *jms.Message:
		if v == nil {
			return nil, errors.New("cannot encode a nil *jms.Message")
		}
		return v.Clone(), nil
	case map[string]any:
		if !c.mapsInFormat {
			return jms.NewMapMessage(v), nil
		}
	}
	if value := reflect.ValueOf(v); value.Kind() == reflect.Pointer && value.IsNil() {
		return nil, fmt.Errorf("cannot encode a nil %T", v)
	}
	data, err := c.write.Marshal(v)
	if err != nil {
		return nil, fmt.Errorf("cannot encode %T as %s: %w", v, c.write.ContentType, err)
	}
	m := &jms.Message{Body: jms.TextBytes(data), ContentType: c.write.ContentType}
	if c.write.Binary || c.asBytes {
		m.Body = jms.Bytes(data)
	}
	if ids := c.ids[withoutPointer(reflect.TypeOf(v))]; len(ids) > 0 {
		m.SetProperty(c.typeProperty, ids[len(ids)-1])
	}
	return m, nil
}

func (c *standard) Decode(m *jms.Message, into any) (err error) {
	kind := m.Body.Kind()
	switch into := into.(type) {
	case *[]byte:
		if kind != jms.NoBody {
			*into, err = m.Body.Bytes()
		}
		return err
	case *string:
		if kind != jms.NoBody {
			*into, err = textOf(m)
		}
		return err
	case *jms.Body:
		*into = m.Body
		return nil
	case *jms.Message:
		*into = *m.Clone()
		return nil
	case *map[string]any:
		if kind == jms.MapBody {
			*into, err = m.Body.Map()
			return err
		}
	case *[]any:
		if kind == jms.StreamBody {
			*into, err = m.Body.Stream()
			return err
		}
	}
	target := reflect.ValueOf(into)
	if target.Kind() != reflect.Pointer || target.IsNil() {
		return fmt.Errorf("decoding needs a pointer, not %T", into)
	}
	if target.Elem().Kind() == reflect.Interface {
		return c.decodeInterface(m, target.Elem())
	}
	if err := c.checkTypeID(m, target.Type()); err != nil {
		return err
	}
	if err := c.unmarshal(m, into); err != nil {
		return err
	}
	return c.checkFields(m, target)
}

// decodeInterface lets the message choose the concrete type.
func (c *standard) decodeInterface(m *jms.Message, target reflect.Value) error {
	id, _ := m.Properties.String(c.typeProperty)
	t, known := c.types[id]
	switch {
	case known:
	case target.NumMethod() > 0:
		return fmt.Errorf("property %s is %q, which no codec.TypeID names", c.typeProperty, id)
	case m.Body.Kind() == jms.MapBody:
		t = reflect.TypeFor[map[string]any]()
	case m.Body.Kind() == jms.StreamBody:
		t = reflect.TypeFor[[]any]()
	case m.ContentType == JSON.ContentType:
		return c.unmarshal(m, target.Addr().Interface())
	case m.Body.Kind() == jms.TextBody:
		t = reflect.TypeFor[string]()
	default:
		t = reflect.TypeFor[[]byte]()
	}
	v := reflect.New(t)
	if err := c.Decode(m, v.Interface()); err != nil {
		return err
	}
	for _, candidate := range []reflect.Value{v.Elem(), v} {
		if candidate.Type().AssignableTo(target.Type()) {
			target.Set(candidate)
			return nil
		}
	}
	return fmt.Errorf("type id %q is %v, which does not implement it", id, t)
}

func (c *standard) unmarshal(m *jms.Message, into any) error {
	if m.Body.Kind() == jms.MapBody {
		return c.unmarshalMap(m.Body, into)
	}
	data, err := m.Body.Bytes()
	if err != nil {
		return err
	}
	f, err := c.formatOf(m)
	if err != nil {
		return err
	}
	if !f.Binary {
		data, err = toUTF8(m, data)
		if err != nil {
			return err
		}
	}
	return f.Unmarshal(data, into)
}

// unmarshalMap fills a struct from a map message by JSON's rules for field names.
func (c *standard) unmarshalMap(body jms.Body, into any) error {
	entries, err := body.Map()
	if err != nil {
		return err
	}
	data, err := marshalJSON(entries)
	if err != nil {
		return err
	}
	return c.json.decode(data, into)
}

func (c *standard) formatOf(m *jms.Message) (Format, error) {
	name := m.ContentType
	if f, ok := c.formats[name]; ok {
		return f, nil
	}
	if name != "" {
		var err error
		name, _, err = mime.ParseMediaType(name)
		if err != nil {
			return Format{}, fmt.Errorf("content type %q: %w", m.ContentType, err)
		}
	}
	if f, ok := c.formats[name]; ok {
		return f, nil
	}
	if _, suffix, ok := strings.Cut(name, "+"); ok {
		if f, ok := c.formats["application/"+suffix]; ok {
			return f, nil
		}
	}
	switch name {
	case "", "text/plain", "application/octet-stream": // these say nothing of the format
		if c.write.Binary && m.Body.Kind() == jms.TextBody {
			return JSON, nil
		}
		return c.write, nil
	}
	known := strings.Join(slices.Sorted(maps.Keys(c.formats)), ", ")
	return Format{}, fmt.Errorf("content type %q is not one of %s; add its format with codec.Read", m.ContentType, known)
}

func withoutPointer(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}
