package core

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
	"unsafe"

	"github.com/petrel/petrel/broker/address"
)

const (
	// maxNameLength bounds one destination's name, in bytes.
	maxNameLength = 2048
	// maxParts bounds the members of a composite.
	maxParts = 1024
)

func checkedParts(a address.Address) ([]address.Address, error) {
	if strings.Count(a.Name, ",") >= maxParts {
		return nil, fmt.Errorf("%w: a composite may have %d members", ErrDestination, maxParts)
	}
	parts := a.Parts()
	if len(parts) == 0 {
		return nil, fmt.Errorf("%w: %q names nothing", ErrDestination, a)
	}
	for _, part := range parts {
		switch {
		case part.Name == "" || part.Kind.String() == "":
			return nil, fmt.Errorf("%w: it has no name", ErrDestination)
		case len(part.Name) > maxNameLength:
			return nil, fmt.Errorf("%w: a name may have %d bytes, and this has %d", ErrDestination, maxNameLength, len(part.Name))
		case !isStorable(part.Name):
			return nil, fmt.Errorf("%w: %q is not UTF-8 text without NUL", ErrDestination, part.Name)
		}
	}
	return parts, nil
}

// isStorable reports whether every store can keep s in a text column.
func isStorable(s string) bool { return utf8.ValidString(s) && !strings.Contains(s, "\x00") }

func concreteParts(a address.Address) ([]address.Address, error) {
	parts, err := checkedParts(a)
	if err == nil && slices.ContainsFunc(parts, func(p address.Address) bool { return p.IsWildcard() || p.IsTemporary() }) {
		err = fmt.Errorf("%w: %q must be neither a wildcard nor temporary", ErrDestination, a)
	}
	return parts, err
}

// matchingUnlocked returns the destinations that a name or a wildcard stands for,
// by name. It works in slices, so some may have been removed by the time it returns.
func (c *Core) matchingUnlocked(work *slicedWork, pattern address.Address) []*destination {
	if pattern.IsWildcard() {
		return c.underUnlocked(work, pattern)
	}
	if d := c.destinations[pattern]; d != nil {
		return []*destination{d}
	}
	return nil
}

func (c *Core) underUnlocked(work *slicedWork, pattern address.Address) []*destination {
	var found []*destination
	for d := range c.names.Under(pattern) {
		found = append(found, d)
		work.unlockIfDue(1)
	}
	sortUnlocked(work, found, func(a, b *destination) int { return strings.Compare(a.address.Name, b.address.Name) })
	return found
}

func compareAddresses(a, b address.Address) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
}

const addressBytes = int64(unsafe.Sizeof(address.Address{}))
