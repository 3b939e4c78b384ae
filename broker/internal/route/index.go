package route

import (
	"strings"

	"github.com/petrel/petrel/internal/selector"
)

// The measured bytes of an Index's parts.
const (
	linkBytes   = 32
	bucketBytes = 24 + 30
	fieldBytes  = 32 + linkBytes + childBytes + 192
	keyedBytes  = 64 + smallMapBytes
)

// Index holds subscribers, so that a message finds those whose selectors compare
// a field with literals by its value of that field. The zero Index is empty.
type Index[T any] struct {
	unkeyed List[T]
	keyed   *keyed[T] // nil while no subscriber is
	bytes   int64
}

type keyed[T any] struct {
	byName map[string]*field[T]
	// headers has the fields whose names start with "JMS", and properties the others, in a steady order.
	headers, properties List[*field[T]]
}

// Message is a message as an Index sees it.
type Message interface {
	selector.Fields
	// PropertyNames returns each name once, in a steady order.
	PropertyNames() []string
}

// fewProperties is how many properties it is quicker to ask a message for than to list those that it has.
const fewProperties = 16

func isHeader(name string) bool { return strings.HasPrefix(name, "JMS") }

func (k *keyed[T]) field(name string) *field[T] {
	if k == nil {
		return nil
	}
	return k.byName[name]
}

type field[T any] struct {
	name    string
	buckets map[uint64]*List[T]
	link    *Link[*field[T]]
}

// Entry is a subscriber's place in an Index.
type Entry[T any] struct {
	field *field[T] // nil if the subscriber is unkeyed
	links []keyedLink[T]
}

type keyedLink[T any] struct {
	key uint64
	*Link[T]
}

// Bytes is about the memory that the index and its entries take, without the subscribers.
func (x *Index[T]) Bytes() int64 { return x.bytes }

func (e Entry[T]) bytes() int64 { return int64(len(e.links)) * (linkBytes + 16) }

// Add files a subscriber under its selector, which may be nil.
func (x *Index[T]) Add(subscriber T, filter *selector.Selector) Entry[T] {
	name, keys := x.leastCrowded(filter)
	var e Entry[T]
	if name == "" {
		e.links = []keyedLink[T]{{Link: x.unkeyed.Add(subscriber)}}
	} else {
		e.field, e.links = x.field(name), make([]keyedLink[T], len(keys))
	}
	for i, key := range keys {
		bucket := e.field.buckets[key]
		if bucket == nil {
			bucket = new(List[T])
			e.field.buckets[key] = bucket
			x.bytes += bucketBytes
		}
		e.links[i] = keyedLink[T]{key, bucket.Add(subscriber)}
	}
	x.bytes += e.bytes()
	return e
}

// leastCrowded chooses the field whose keys have the fewest subscribers so far.
// Many selectors of the form "type = 'order' AND tenant = N" are thus filed by tenant.
func (x *Index[T]) leastCrowded(filter *selector.Selector) (name string, keys []uint64) {
	least := 0
	for candidate, candidateKeys := range filter.Lookups() {
		crowd := 0
		if f := x.keyed.field(candidate); f != nil {
			for _, key := range candidateKeys {
				crowd += f.buckets[key].Len()
			}
		}
		if name == "" || crowd < least {
			name, keys, least = candidate, candidateKeys, crowd
		}
	}
	return name, keys
}

func (x *Index[T]) field(name string) *field[T] {
	f := x.keyed.field(name)
	if f == nil {
		// The name is copied because it is part of one selector's text.
		f = &field[T]{name: strings.Clone(name), buckets: map[uint64]*List[T]{}}
		if x.keyed == nil {
			x.keyed = &keyed[T]{byName: map[string]*field[T]{}}
			x.bytes += keyedBytes
		}
		list := &x.keyed.properties
		if isHeader(name) {
			list = &x.keyed.headers
		}
		f.link, x.keyed.byName[f.name] = list.Add(f), f
		x.bytes += fieldBytes + int64(len(name))
	}
	return f
}

// Remove takes back an Add.
func (x *Index[T]) Remove(e Entry[T]) {
	f := e.field
	x.bytes -= e.bytes()
	for _, link := range e.links {
		link.Remove()
		if f != nil && f.buckets[link.key].Len() == 0 {
			delete(f.buckets, link.key)
			x.bytes -= bucketBytes
		}
	}
	if f == nil || len(f.buckets) > 0 {
		return
	}
	f.link.Remove()
	delete(x.keyed.byName, f.name)
	x.bytes -= fieldBytes + int64(len(f.name))
	if len(x.keyed.byName) == 0 {
		x.keyed = nil
		x.bytes -= keyedBytes
	}
}

// AppendCandidates appends, once each, every subscriber whose selector may match
// a message. The caller still tries the selector.
func (x *Index[T]) AppendCandidates(found []T, m Message) []T {
	found = x.unkeyed.appendTo(found)
	k := x.keyed
	if k == nil {
		return found
	}
	for f := range k.headers.All() {
		found = f.bucketOf(m).appendTo(found)
	}
	if k.properties.Len() <= fewProperties {
		for f := range k.properties.All() {
			found = f.bucketOf(m).appendTo(found)
		}
		return found
	}
	for _, name := range m.PropertyNames() {
		if f := k.byName[name]; f != nil && !isHeader(name) {
			found = f.bucketOf(m).appendTo(found)
		}
	}
	return found
}

func (f *field[T]) bucketOf(message selector.Fields) *List[T] {
	if key, ok := selector.KeyOf(message.Field(f.name)); ok {
		return f.buckets[key]
	}
	return nil
}
