package wiring

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// Mistake is one thing wrong with the declarations. [New] joins all that it
// finds into one error, a line each.
type Mistake struct {
	File string // empty for a declaration in Go
	Line int    // from 1; 0 if the mistake is not on one line
	Err  error
}

func (m *Mistake) Error() string {
	switch {
	case m.File == "":
		return m.Err.Error()
	case m.Line == 0:
		return fmt.Sprintf("%s: %v", m.File, m.Err)
	}
	return fmt.Sprintf("%s:%d: %v", m.File, m.Line, m.Err)
}

func (m *Mistake) Unwrap() error { return m.Err }

// place is where something was declared. The zero place is Go code.
type place struct {
	file string
	line int
}

// maxMistakes is where reading stops: a file with more is some other kind of file.
const maxMistakes = 200

type mistakes []*Mistake

func (ms *mistakes) add(at place, format string, args ...any) {
	m := &Mistake{File: at.file, Line: at.line, Err: fmt.Errorf(format, args...)}
	// A mistake in the defaults, or under an anchor, is met once for each use.
	repeated := slices.ContainsFunc(*ms, func(seen *Mistake) bool { return seen.Line == m.Line && seen.Error() == m.Error() })
	if !repeated && !ms.full() {
		*ms = append(*ms, m)
	}
}

// addEach adds every error that err joins.
func (ms *mistakes) addEach(at place, subject string, err error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok && errors.Join(joined.Unwrap()...).Error() == err.Error() {
		for _, err := range joined.Unwrap() {
			ms.addEach(at, subject, err)
		}
	} else if err != nil {
		ms.add(at, "%s: %w", subject, err)
	}
}

func (ms mistakes) full() bool { return len(ms) >= maxMistakes }

func (ms mistakes) err() error {
	slices.SortStableFunc(ms, func(a, b *Mistake) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	})
	var errs []error
	for _, m := range ms {
		errs = append(errs, m)
	}
	if ms.full() {
		errs = append(errs, fmt.Errorf("stopped after %d mistakes", maxMistakes))
	}
	return errors.Join(errs...)
}
