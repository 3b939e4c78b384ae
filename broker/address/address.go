// Package address names the broker's destinations and matches them against
// ActiveMQ's wildcards.
package address

import (
	"fmt"
	"strings"
)

// Kind is the sort of a destination.
type Kind uint8

// The kinds. Their numbers are part of the stored formats.
const (
	KindQueue     Kind = 1
	KindTopic     Kind = 2
	KindTempQueue Kind = 3
	KindTempTopic Kind = 4
)

var schemes = [...]string{KindQueue: "queue", KindTopic: "topic", KindTempQueue: "temp-queue", KindTempTopic: "temp-topic"}

// String returns the kind's scheme, such as "temp-queue", or "" if it is no kind.
func (k Kind) String() string {
	if int(k) >= len(schemes) {
		return ""
	}
	return schemes[k]
}

// Address is a destination's kind and name. A name is segments joined by dots.
// The segment "*" matches any one, ">" matches the rest, and commas join
// several names into a composite. The zero Address is no destination.
type Address struct {
	Kind Kind
	Name string
}

// Queue returns the address of a queue.
func Queue(name string) Address { return Address{KindQueue, name} }

// Topic returns the address of a topic.
func Topic(name string) Address { return Address{KindTopic, name} }

// Parse reads a qualified name such as "topic://prices". A bare name gets the fallback kind.
func Parse(text string, fallback Kind) Address {
	if scheme, name, found := strings.Cut(text, "://"); found {
		for kind := KindQueue; kind <= KindTempTopic; kind++ {
			if scheme == kind.String() {
				return Address{kind, name}
			}
		}
	}
	return Address{fallback, text}
}

// String returns the qualified name, or "" for the zero Address.
func (a Address) String() string {
	if a.IsZero() {
		return ""
	}
	return a.Kind.String() + "://" + a.Name
}

// MarshalText returns the qualified name.
func (a Address) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText reads a qualified name; a bare one is a queue.
func (a *Address) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		*a = Address{}
		return nil
	}
	*a = Parse(string(text), KindQueue)
	if a.Name == "" {
		return fmt.Errorf("destination %q has no name", text)
	}
	return nil
}

// IsZero reports whether a is no destination.
func (a Address) IsZero() bool { return a == Address{} }

// IsQueue reports whether a is a queue, temporary or not.
func (a Address) IsQueue() bool { return a.Kind == KindQueue || a.Kind == KindTempQueue }

// IsTemporary reports whether a ends with the connection that made it.
func (a Address) IsTemporary() bool { return a.Kind == KindTempQueue || a.Kind == KindTempTopic }

// Parts returns the distinct members of a composite, or a alone. A member may
// name its own kind, as in "orders,topic://audit".
func (a Address) Parts() []Address {
	if !strings.Contains(a.Name, ",") {
		return []Address{a}
	}
	var parts []Address
	seen := map[Address]bool{}
	for name := range strings.SplitSeq(a.Name, ",") {
		if part := Parse(strings.TrimSpace(name), a.Kind); part.Name != "" && !seen[part] {
			seen[part] = true
			parts = append(parts, part)
		}
	}
	return parts
}
