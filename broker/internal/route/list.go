package route

import "iter"

// List keeps values in the order in which they were added, and removes any of
// them in constant time. The zero List is empty, and so is a nil one.
type List[T any] struct {
	first, last *Link[T]
	count       int
}

// Link is a value's place in a List.
type Link[T any] struct {
	value T
	list  *List[T] // nil once it is removed
	// A removed link keeps next, for an iterator that is paused on it.
	previous, next *Link[T]
}

// Len is the number of values.
func (l *List[T]) Len() int {
	if l == nil {
		return 0
	}
	return l.count
}

// Add puts a value last.
func (l *List[T]) Add(value T) *Link[T] {
	link := &Link[T]{value: value, list: l, previous: l.last}
	if l.last == nil {
		l.first = link
	} else {
		l.last.next = link
	}
	l.last = link
	l.count++
	return link
}

// Remove takes the value out of its list. It panics if that has been done.
func (link *Link[T]) Remove() {
	l := link.list
	l.count--
	if link.previous == nil {
		l.first = link.next
	} else {
		link.previous.next = link.next
	}
	if link.next == nil {
		l.last = link.previous
	} else {
		link.next.previous = link.previous
	}
	link.list, link.previous = nil, nil
}

// All yields the values, oldest first.
func (l *List[T]) All() iter.Seq[T] {
	return func(yield func(T) bool) {
		if l == nil {
			return
		}
		for link := l.first; link != nil; link = link.next {
			if link.list != nil && !yield(link.value) {
				return
			}
		}
	}
}

func (l *List[T]) appendTo(values []T) []T {
	for value := range l.All() {
		values = append(values, value)
	}
	return values
}
