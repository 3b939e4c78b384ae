// Package route finds where a message goes without scanning. A [Tree] holds names
// or patterns, an [Index] holds the subscribers of one of them by their selectors,
// and [Rules] holds the operator's policies, forwards and virtual topics.
//
// Nothing here takes a lock. A Tree or a [List] may be changed while Under or All
// is paused. As with a map, the iterator then yields once each
// value that stays, no value that has gone, and perhaps those that were added.
package route

import (
	"iter"
	"slices"
	"strings"

	"github.com/petrel/petrel/broker/address"
)

const (
	anySegment = "*"
	anyRest    = ">"
)

// The measured bytes of a node, of a map of up to smallMap children, and of each child in a larger map.
const (
	nodeBytes     = 48
	smallMap      = 8
	smallMapBytes = 256
	childBytes    = 44
)

// Tree maps names or patterns to values, one level for each segment. The zero Tree is empty.
// Patterns that differ only after a ">" are one key, since they match the same names.
type Tree[V any] struct {
	roots [address.KindTempTopic + 1]node[V]
	bytes int64
}

type node[V any] struct {
	segment string
	parent  *node[V]
	value   *V
	// Most nodes have one child, which needs no map. At most one of these is set.
	only     *node[V]
	children map[string]*node[V]
}

func (n *node[V]) child(segment string) *node[V] {
	if n.only != nil && n.only.segment == segment {
		return n.only
	}
	return n.children[segment]
}

func (n *node[V]) isLeaf() bool { return n.only == nil && n.children == nil }

func (n *node[V]) bytes() int64 {
	bytes := nodeBytes + len(n.segment)
	if n.children != nil {
		bytes += smallMapBytes + childBytes*max(len(n.children)-smallMap, 0)
	}
	return int64(bytes)
}

// Bytes is about the memory that the tree takes, without its values.
func (t *Tree[V]) Bytes() int64 { return t.bytes }

// root returns nil for an Address of no kind.
func (t *Tree[V]) root(kind address.Kind) *node[V] {
	if int(kind) >= len(t.roots) {
		return nil
	}
	return &t.roots[kind]
}

// segments yields those of a key. A temporary name is never a pattern, so all of it counts.
func segments(key address.Address) iter.Seq[string] {
	return func(yield func(string) bool) {
		for segment := range strings.SplitSeq(key.Name, ".") {
			if !yield(segment) || segment == anyRest && !key.IsTemporary() {
				return
			}
		}
	}
}

func (t *Tree[V]) find(key address.Address) *node[V] {
	n := t.root(key.Kind)
	for segment := range segments(key) {
		if n == nil {
			break
		}
		n = n.child(segment)
	}
	return n
}

// Get returns the value of exactly this key, or nil.
func (t *Tree[V]) Get(key address.Address) *V {
	if n := t.find(key); n != nil {
		return n.value
	}
	return nil
}

// Put sets the value of a key, which must be of a known kind.
func (t *Tree[V]) Put(key address.Address, value *V) {
	n := t.root(key.Kind)
	for segment := range segments(key) {
		next := n.child(segment)
		if next == nil {
			next = t.addChild(n, segment)
		}
		n = next
	}
	n.value = value
}

func (t *Tree[V]) addChild(n *node[V], segment string) *node[V] {
	// The segment is copied because the node may outlive the name that brought it.
	child := &node[V]{segment: strings.Clone(segment), parent: n}
	t.bytes -= n.bytes()
	switch {
	case n.isLeaf():
		n.only = child
	case n.only != nil:
		n.only, n.children = nil, map[string]*node[V]{n.only.segment: n.only, child.segment: child}
	default:
		n.children[child.segment] = child
	}
	t.bytes += n.bytes() + child.bytes()
	return child
}

// Delete removes a key, and the nodes that only it needed.
func (t *Tree[V]) Delete(key address.Address) {
	n := t.find(key)
	if n == nil {
		return
	}
	n.value = nil
	for ; n.parent != nil && n.value == nil && n.isLeaf(); n = n.parent {
		parent := n.parent
		t.bytes -= parent.bytes() + n.bytes()
		parent.only = nil
		delete(parent.children, n.segment)
		if len(parent.children) == 0 {
			parent.children = nil
		}
		t.bytes += parent.bytes()
	}
}

// Under yields the values whose keys a pattern matches, in no order.
func (t *Tree[V]) Under(pattern address.Address) iter.Seq[*V] {
	return func(yield func(*V) bool) {
		if n := t.root(pattern.Kind); n != nil {
			n.under(pattern.Name, true, yield)
		}
	}
}

// under visits what the rest of a pattern matches below n. Without more, the pattern has ended.
func (n *node[V]) under(pattern string, more bool, yield func(*V) bool) bool {
	if !more {
		return n.visit(yield)
	}
	segment, rest, more := strings.Cut(pattern, ".")
	switch segment {
	case anyRest:
		return n.visitAll(yield)
	case anySegment:
		return n.eachChild(func(child *node[V]) bool { return child.segment == anyRest || child.under(rest, more, yield) })
	}
	child := n.child(segment)
	return child == nil || child.under(rest, more, yield)
}

func (n *node[V]) visit(yield func(*V) bool) bool {
	return n.value == nil || yield(n.value)
}

func (n *node[V]) visitAll(yield func(*V) bool) bool {
	return n.visit(yield) && n.eachChild(func(child *node[V]) bool { return child.visitAll(yield) })
}

func (n *node[V]) eachChild(visit func(*node[V]) bool) bool {
	if n.only != nil {
		return visit(n.only)
	}
	for _, child := range n.children {
		if !visit(child) {
			return false
		}
	}
	return true
}

// Matching yields the values whose keys, as patterns, match a name. The narrowest
// comes first, in the order of [address.Address.Narrower].
func (t *Tree[V]) Matching(name address.Address) iter.Seq[*V] {
	return slices.Values(t.AppendMatching(nil, name))
}

// AppendMatching appends what Matching would yield. It allocates only if found has no room.
func (t *Tree[V]) AppendMatching(found []*V, name address.Address) []*V {
	return t.root(name.Kind).appendMatching(found, name.Name, true)
}

func (n *node[V]) appendMatching(found []*V, name string, more bool) []*V {
	if n == nil {
		return found
	}
	if !more {
		found = n.appendValue(found)
	}
	if n.isLeaf() {
		return found
	}
	if segment, rest, deeper := strings.Cut(name, "."); more && segment != anyRest {
		if segment != anySegment {
			found = n.child(segment).appendMatching(found, rest, deeper)
		}
		found = n.child(anySegment).appendMatching(found, rest, deeper)
	}
	return n.child(anyRest).appendValue(found)
}

func (n *node[V]) appendValue(found []*V) []*V {
	if n == nil || n.value == nil {
		return found
	}
	return append(found, n.value)
}
