package codec

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"

	fast "github.com/goccy/go-json"
	"github.com/goccy/go-json/jsontext"
	custom "github.com/goccy/go-json/v2"
)

// Jackson makes JSON treat a time.Time as Java's Jackson treats dates by default.
//
// It is written as a java.util.Date is, in milliseconds since 1970. It is read
// from that, from the seconds with a fraction of an Instant, and from the array
// or text of a LocalDate or LocalDateTime, which is taken to be in UTC.
func Jackson() Option { return func(c *standard) { c.jackson = true } }

// useJackson runs after the other options, so that their order does not matter.
func (c *standard) useJackson() {
	c.json = newJSONReader(true)
	options := custom.JoinOptions(fast.DefaultOptionsV1(), custom.WithMarshalers(custom.JoinMarshalers(
		custom.MarshalToFunc(writeMillis),
		custom.MarshalFunc(func(n json.Number) ([]byte, error) { return json.Marshal(n) }),
	)))
	f := JSON
	f.Marshal = func(v any) ([]byte, error) {
		if traits := traitsOf(reflect.TypeOf(v)); !traits.hasTime && !traits.hasInterface {
			return marshalJSON(v)
		}
		return custom.Marshal(v, options)
	}
	f.Unmarshal = c.json.unmarshal
	Read(f)(c)
	if c.write.ContentType == f.ContentType {
		c.write = f
	}
}

func writeMillis(e *jsontext.Encoder, t time.Time) error {
	if kind, length := e.StackIndex(e.StackDepth()); kind == '{' && length%2 == 0 {
		return errors.ErrUnsupported // a map's key stays text, as in Jackson
	}
	return e.WriteToken(jsontext.Int(t.UnixMilli()))
}

// timeError is a value that is no time, or only by Jackson's conventions.
type timeError struct {
	field     jsontext.Pointer
	value     string
	ambiguous bool
}

func (e *timeError) Error() string {
	place := "the body"
	if e.field != "" {
		place = fmt.Sprintf("field %.200q", strings.TrimPrefix(string(e.field), "/"))
	}
	if e.ambiguous {
		return fmt.Sprintf("%s is %.60s, a time with no unit or no zone; if Java's Jackson wrote it, use codec.New(codec.Jackson())", place, e.value)
	}
	return fmt.Sprintf("%s is %.60s, which is not a time", place, e.value)
}

func isStandardTimeError(err error) bool {
	_, unparsed := errors.AsType[*time.ParseError](err)
	return unparsed || strings.HasPrefix(err.Error(), "Time.UnmarshalJSON")
}

// timeReader decodes with the fast library, which lets it take over each
// time.Time. It notes the times that encoding/json would refuse, so that the
// decoding can be repeated by that package.
type timeReader struct {
	jackson bool
	options custom.Options
	foreign []foreignTime
}

// foreignTime is a time that is not in RFC 3339, and its place in the input.
type foreignTime struct {
	start, end int
	value      time.Time
}

func newTimeReader(jackson bool) *timeReader {
	r := &timeReader{jackson: jackson}
	r.options = custom.JoinOptions(fast.DefaultOptionsV1(), custom.WithUnmarshalers(custom.UnmarshalFromFunc(r.read)))
	return r
}

func (r *timeReader) unmarshal(data []byte, into any) error {
	r.foreign = r.foreign[:0]
	return custom.Unmarshal(data, into, r.options)
}

func (r *timeReader) read(d *jsontext.Decoder, into *time.Time) error {
	value, err := d.ReadValue()
	if err != nil {
		return err
	}
	if value.Kind() == 'n' || value.Kind() == '"' && into.UnmarshalJSON(value) == nil {
		return nil
	}
	t, ok := parseWithOffset(value)
	if !ok {
		t, ok = parseJackson(value)
		if !ok || !r.jackson {
			return &timeError{d.StackPointer(), string(value), ok}
		}
	}
	end := int(d.InputOffset())
	r.foreign = append(r.foreign, foreignTime{end - len(value), end, t})
	*into = t
	return nil
}

// standardize returns the data that was last read, with its times in RFC 3339.
func (r *timeReader) standardize(data []byte) []byte {
	var out []byte
	copied := 0
	for _, t := range r.foreign {
		if t.start >= copied {
			out = strconv.AppendQuote(append(out, data[copied:t.start]...), t.value.Format(time.RFC3339Nano))
			copied = t.end
		}
	}
	return append(out, data[copied:]...)
}

// parseWithOffset reads the forms of ISO 8601 that name one instant. A
// ZonedDateTime adds its region in brackets, which says no more than its offset.
func parseWithOffset(value jsontext.Value) (time.Time, bool) {
	text := unquote(value)
	if strings.HasSuffix(text, "]") {
		text, _, _ = strings.Cut(text, "[")
	}
	return parseAny(text,
		"2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07:00", "2006-01-02T15:04:05Z07",
		"2006-01-02T15:04Z0700", "2006-01-02T15:04Z07:00", "2006-01-02T15:04Z07")
}

func parseJackson(value jsontext.Value) (time.Time, bool) {
	switch value.Kind() {
	case '0':
		return parseEpoch(string(value))
	case '[':
		return parseParts(value)
	}
	return parseAny(unquote(value), "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly)
}

// unquote returns "" for a value that is not a string.
func unquote(value jsontext.Value) string {
	text, _ := jsontext.AppendUnquote(nil, value)
	return string(text)
}

func parseAny(text string, layouts ...string) (time.Time, bool) {
	for _, layout := range layouts {
		if t, err := time.Parse(layout, text); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}

// parseEpoch reads a Date's whole milliseconds, or an Instant's seconds, which
// always have a fraction. A float64 would lose the nanoseconds.
func parseEpoch(number string) (time.Time, bool) {
	whole, fraction, inSeconds := strings.Cut(number, ".")
	n, err := strconv.ParseInt(whole, 10, 64)
	if err != nil || !inSeconds {
		return time.UnixMilli(n).UTC(), err == nil
	}
	if strings.ContainsAny(fraction, "eE") {
		return time.Time{}, false
	}
	nanos, err := strconv.ParseInt((fraction + "00000000")[:9], 10, 64)
	if whole[0] == '-' {
		nanos = -nanos
	}
	return time.Unix(n, nanos).UTC(), err == nil
}

// parseParts reads [year, month, day], or that with the hour and minute and
// perhaps the second and nanosecond.
func parseParts(value jsontext.Value) (time.Time, bool) {
	var parts []int
	if fast.Unmarshal(value, &parts) != nil || len(parts) < 3 || len(parts) == 4 || len(parts) > 7 {
		return time.Time{}, false
	}
	var p [7]int
	copy(p[:], parts)
	t := time.Date(p[0], time.Month(p[1]), p[2], p[3], p[4], p[5], p[6], time.UTC)
	// time.Date would turn a 13th month into January.
	return t, p == [7]int{t.Year(), int(t.Month()), t.Day(), t.Hour(), t.Minute(), t.Second(), t.Nanosecond()}
}
