package primitive

import "bytes"

// A PropertyDecoder remembers this many entries, of at most this size each.
const (
	maxRemembered     = 32
	maxRememberedSize = 256
)

// PropertyDecoder decodes the properties of a stream of messages. Neighbours
// mostly have the same keys in the same order, and many of the same values, so it
// reuses those of the message before. The zero value is ready to use.
type PropertyDecoder struct {
	before [maxRemembered]property
}

type property struct {
	// encoded is the whole entry, or empty if there has been none.
	encoded []byte
	key     string
	value   any
}

// Decode is [DecodeMap], except that a string under the key apart is returned on
// its own. The map is nil if nothing else is in it.
func (p *PropertyDecoder) Decode(encoded []byte, apart string) (m map[string]any, text string, err error) {
	if len(encoded) == 0 {
		return nil, "", nil
	}
	d := decoder{rest: encoded}
	n := d.count(minEntrySize)
	for i := 0; i < n && d.err == nil; i++ {
		key, value := p.before[min(i, maxRemembered-1)].next(&d)
		if s, ok := value.(string); ok && key == apart {
			text = s
			continue
		}
		if m == nil {
			// One entry is likely to be the one apart, and Go's smallest map holds eight.
			m = make(map[string]any, min(n-1, maxPrealloc))
		}
		m[key] = value
	}
	if d.err != nil {
		return nil, "", d.err
	}
	return m, text, nil
}

// next reads an entry, and remembers it in place of p.
func (p *property) next(d *decoder) (key string, value any) {
	entry := d.rest
	// An entry states its own length, so the same first bytes mean the same entry.
	if len(p.encoded) > 0 && bytes.HasPrefix(entry, p.encoded) {
		d.rest = entry[len(p.encoded):]
		return p.key, p.value
	}
	size := d.uint16()
	if size == len(p.key) && size <= len(d.rest) && string(d.rest[:size]) == p.key {
		key, d.rest = p.key, d.rest[size:]
	} else {
		key = d.string(size)
	}
	value = d.value(0)
	entry = entry[:len(entry)-len(d.rest)]
	switch value.(type) {
	case []byte, []any, map[string]any: // a program could change these
	default:
		if d.err == nil && len(entry) <= maxRememberedSize {
			p.encoded, p.key, p.value = append(p.encoded[:0], entry...), key, value
		}
	}
	return key, value
}
