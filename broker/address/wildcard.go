package address

import "strings"

// IsWildcard reports whether a segment of the name is "*" or ">".
func (a Address) IsWildcard() bool {
	if a.IsTemporary() || !strings.ContainsAny(a.Name, "*>") {
		return false
	}
	for segment := range strings.SplitSeq(a.Name, ".") {
		if segment == "*" || segment == ">" {
			return true
		}
	}
	return false
}

// Matches reports whether the pattern a stands for everything that b does. As
// in ActiveMQ, "orders.>" also matches "orders". Neither may be a composite.
func (a Address) Matches(b Address) bool { return a.compare(b, false) }

// Overlaps reports whether some destination matches both patterns.
func (a Address) Overlaps(b Address) bool { return a.compare(b, true) }

func (a Address) compare(b Address, either bool) bool {
	if a.Kind != b.Kind {
		return false
	}
	left, right := a.Name, b.Name
	for moreLeft, moreRight := true, true; moreLeft || moreRight; {
		ended := !moreLeft || !moreRight
		var l, r string
		l, left, moreLeft = strings.Cut(left, ".")
		r, right, moreRight = strings.Cut(right, ".")
		switch {
		case l == ">", r == ">" && either:
			return true
		case ended, r == ">":
			return false
		case l != r && l != "*" && (r != "*" || !either):
			return false
		}
	}
	return true
}

// Narrower reports whether the pattern a is more specific than b: at the first
// segment where they differ in sort, a name beats "*", which beats ">".
func (a Address) Narrower(b Address) bool { return a.shape() > b.shape() }

func (a Address) shape() string {
	var shape []byte
	for segment := range strings.SplitSeq(a.Name, ".") {
		switch segment {
		case ">":
			return string(append(shape, 0))
		case "*":
			shape = append(shape, 2)
		default:
			shape = append(shape, 3)
		}
	}
	return string(append(shape, 1))
}
