package uri

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/petrel/petrel/internal/suggest"
)

// Options reads the options of one URI. Every layer takes those it knows from
// the same Options, and whoever made it then calls Err, which reports bad
// values and the options that nobody asked for.
//
// Each typed method stores the value and returns true if the option is present
// and valid. Otherwise it leaves the default that the target holds. Goroutines
// may not share an Options.
type Options struct {
	uri      URI
	taken    []bool
	known    []string
	notes    []string
	problems []error
	foldCase bool
}

// Options returns a new reader with no option taken.
func (u URI) Options() *Options {
	return &Options{uri: u, taken: make([]bool, len(u.options)), foldCase: u.foldCase}
}

// TolerateCase makes a name in the wrong letter case count, with a note.
func (o *Options) TolerateCase() { o.foldCase = true }

// String reads text. Of an option given twice the last value counts.
func (o *Options) String(name string, target *string) bool {
	o.known = append(o.known, name)
	found := false
	for i, given := range o.uri.options {
		if given.name != name {
			if !o.foldCase || !strings.EqualFold(given.name, name) {
				continue
			}
			if !o.taken[i] {
				o.notes = append(o.notes, fmt.Sprintf("option %q is read as %q", given.name, name))
			}
		}
		*target, o.taken[i], found = given.value, true, true
	}
	return found
}

// Bool reads true or false, in any letter case.
func (o *Options) Bool(name string, target *bool) bool {
	return read(o, name, target, "true or false", func(text string) (bool, bool) {
		value := strings.EqualFold(text, "true")
		return value, value || strings.EqualFold(text, "false")
	})
}

// Int reads a whole number that is at least least.
func (o *Options) Int(name string, target *int, least int) bool {
	return read(o, name, target, fmt.Sprintf("a whole number, %d or more", least), func(text string) (int, bool) {
		value, err := strconv.Atoi(text)
		return value, err == nil && value >= least
	})
}

// Int64 reads a whole number that is at least least.
func (o *Options) Int64(name string, target *int64, least int64) bool {
	return read(o, name, target, fmt.Sprintf("a whole number, %d or more", least), func(text string) (int64, bool) {
		value, err := strconv.ParseInt(text, 10, 64)
		return value, err == nil && value >= least
	})
}

// Float reads a finite number that is at least least.
func (o *Options) Float(name string, target *float64, least float64) bool {
	return read(o, name, target, fmt.Sprintf("a number, %g or more", least), func(text string) (float64, bool) {
		value, err := strconv.ParseFloat(text, 64)
		return value, err == nil && value >= least && !math.IsInf(value, 0)
	})
}

// Duration reads milliseconds, as ActiveMQ does, or a Go duration such as 5s.
// The only negative value is -1 (millisecond), ActiveMQ's "no limit".
func (o *Options) Duration(name string, target *time.Duration) bool {
	return read(o, name, target, "milliseconds, or a duration such as 5s", func(text string) (time.Duration, bool) {
		if millis, err := strconv.ParseInt(text, 10, 64); err == nil {
			return time.Duration(min(millis, math.MaxInt64/int64(time.Millisecond))) * time.Millisecond, millis >= -1
		}
		value, err := time.ParseDuration(text)
		return value, err == nil && value >= 0
	})
}

// OneOf reads one of the choices, in any letter case, and stores it as listed.
func (o *Options) OneOf(name string, target *string, choices ...string) bool {
	return read(o, name, target, "one of "+strings.Join(choices, ", "), func(text string) (string, bool) {
		i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, text) })
		if i < 0 {
			return "", false
		}
		return choices[i], true
	})
}

// List reads a comma-separated list.
func (o *Options) List(name string, target *[]string) bool {
	return read(o, name, target, "a comma-separated list", func(text string) ([]string, bool) {
		items := strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' })
		return items, len(items) > 0
	})
}

func read[T any](o *Options, name string, target *T, want string, convert func(string) (T, bool)) bool {
	var text string
	if !o.String(name, &text) {
		return false
	}
	value, ok := convert(strings.TrimSpace(text))
	if !ok {
		if isSecret(name) {
			text = hidden
		}
		o.Reject(name, fmt.Sprintf("want %s, not %q", want, text))
		return false
	}
	*target = value
	return true
}

// Prefixed takes every option that starts with prefix, and returns them by the
// rest of their names.
func (o *Options) Prefixed(prefix string) map[string]string {
	values := map[string]string{}
	for i, given := range o.uri.options {
		if rest, ok := strings.CutPrefix(given.name, prefix); ok {
			values[rest], o.taken[i] = given.value, true
		}
	}
	return values
}

// Ignore accepts options that have no effect here, and notes why for each that
// is present.
func (o *Options) Ignore(why string, names ...string) {
	for _, name := range names {
		if o.String(name, new(string)) {
			o.notes = append(o.notes, fmt.Sprintf("option %q has no effect: %s", name, why))
		}
	}
}

// Note records that an option is honoured only in part.
func (o *Options) Note(name, remark string) {
	o.notes = append(o.notes, fmt.Sprintf("option %q: %s", name, remark))
}

// Reject records that an option's value cannot be used.
func (o *Options) Reject(name, why string) {
	o.problems = append(o.problems, fmt.Errorf("option %q: %s", name, why))
}

// Notes returns what the user should be told about accepted options.
func (o *Options) Notes() []string { return o.notes }

// Err names every bad value and every option that was not read, with the
// nearest name that was asked for.
func (o *Options) Err() error {
	problems := slices.Clone(o.problems)
	for i, given := range o.uri.options {
		if o.taken[i] {
			continue
		}
		hint := suggest.Hint(given.name, o.known)
		if strings.HasPrefix(given.name, "amp;") {
			hint = ` (outside XML, write "&" and not "&amp;")`
		}
		problems = append(problems, fmt.Errorf("unknown option %q%s", given.name, hint))
	}
	if len(problems) == 0 {
		return nil
	}
	return fmt.Errorf("%s: %w", o.uri.Bare(), errors.Join(problems...))
}
