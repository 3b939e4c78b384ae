package stomp

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/internal/protocol/payload"
	"github.com/petrel/petrel/internal/wire/primitive"
	wire "github.com/petrel/petrel/internal/wire/stomp"
)

// ActiveMQ's transformations write a map message as XStream does: a list of
// entries, each a key and a value that are tagged with their Java types.
const (
	mapAsJSON = "jms-map-json"
	mapAsXML  = "jms-map-xml"
)

// The transformations for advisories, and the two that stand for a map's or an advisory's.
const (
	advisoryAsJSON = "jms-advisory-json"
	advisoryAsXML  = "jms-advisory-xml"
	anyAsJSON      = "jms-json"
	anyAsXML       = "jms-xml"
)

// maxMarks bounds the tags or commas of a map, each of which takes a hundred times its size to decode.
const maxMarks = 1 << 18

type xmlMap struct {
	XMLName xml.Name   `xml:"map"`
	Entries []xmlEntry `xml:"entry"`
}

type xmlEntry struct {
	Items []xmlItem `xml:",any"`
}

type xmlItem struct {
	XMLName xml.Name
	Text    string `xml:",chardata"`
}

// transformOutbound takes a body that package payload has made JSON of, and
// returns it as the subscription asked for it.
func transformOutbound(e *wire.Encoder, m *message.Message, transformation string, plain []byte) (body []byte, mediaType string, err error) {
	inXML := slices.Contains([]string{mapAsXML, advisoryAsXML, anyAsXML}, transformation)
	asMap, asAdvisory, mediaType := mapAsJSON, advisoryAsJSON, "application/json"
	if inXML {
		asMap, asAdvisory, mediaType = mapAsXML, advisoryAsXML, "application/xml"
	}
	if m.NativeFormat == message.FormatAdvisory {
		e.Header(wire.HeaderTransformation, asAdvisory)
		body, err = encodeAdvisory(m, inXML)
		return body, mediaType, err
	}
	if m.Kind != message.BodyMap || !inXML && !slices.Contains([]string{mapAsJSON, advisoryAsJSON, anyAsJSON}, transformation) {
		return plain, "application/json", nil
	}
	encoded, err := payload.Inflated(m)
	if err != nil {
		return nil, "", err
	}
	entries, err := primitive.DecodeMap(encoded)
	if err != nil {
		return nil, "", err
	}
	var asXML xmlMap
	asJSON := []any{}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		value := entries[key]
		tag, text := tagged(value)
		if tag == "" { // XStream's nesting is not imitated.
			e.Header(wire.HeaderTransformationError, fmt.Sprintf("entry %q is a map or a list, so the body is plain JSON", key))
			return plain, "application/json", nil
		}
		asXML.Entries = append(asXML.Entries, xmlEntry{[]xmlItem{{xml.Name{Local: "string"}, key}, {xml.Name{Local: tag}, text}}})
		if tag == "string" {
			asJSON = append(asJSON, map[string]any{"string": []string{key, text}})
		} else {
			asJSON = append(asJSON, json.RawMessage(jsonEntry(key, tag, value)))
		}
	}
	e.Header(wire.HeaderTransformation, asMap)
	if inXML {
		body, err = xml.MarshalIndent(asXML, "", "  ")
		return body, mediaType, err
	}
	body, err = json.Marshal(map[string]any{"map": map[string]any{"entry": asJSON}})
	return body, mediaType, err
}

// jsonEntry puts the key first, which a Go map would not.
func jsonEntry(key, tag string, value any) []byte {
	// Neither can fail: one is a string, and JSONValue has seen to the other.
	keyText, _ := json.Marshal(key)
	valueText, _ := json.Marshal(payload.JSONValue(value))
	return fmt.Appendf(nil, `{"string":%s,"%s":%s}`, keyText, tag, valueText)
}

func tagged(value any) (tag, text string) {
	switch v := value.(type) {
	case nil:
		return "null", ""
	case []byte:
		return "byte-array", base64.StdEncoding.EncodeToString(v)
	case string:
		tag = "string"
	case bool:
		tag = "boolean"
	case primitive.Char:
		tag = "char"
	case int8:
		tag = "byte"
	case int16:
		tag = "short"
	case int32:
		tag = "int"
	case int64:
		tag = "long"
	case float32:
		tag = "float"
	case float64:
		tag = "double"
	default:
		return "", ""
	}
	return tag, primitive.Format(value)
}

func untagged(tag, text string) (any, error) {
	switch tag {
	case "null":
		return nil, nil
	case "string":
		return text, nil
	case "byte-array":
		return base64.StdEncoding.DecodeString(text)
	case "boolean":
		return strconv.ParseBool(text)
	case "byte":
		return parseSized[int8](text, 8)
	case "short":
		return parseSized[int16](text, 16)
	case "int":
		return parseSized[int32](text, 32)
	case "long":
		return parseSized[int64](text, 64)
	case "float":
		f, err := strconv.ParseFloat(text, 32)
		return float32(f), err
	case "double":
		return strconv.ParseFloat(text, 64)
	case "char":
		if runes := []rune(text); len(runes) == 1 && runes[0] <= 0xffff {
			return primitive.Char(runes[0]), nil
		}
	}
	return nil, fmt.Errorf("%.40q is no value of a type %.40q", text, tag)
}

func parseSized[N int8 | int16 | int32 | int64](text string, bits int) (N, error) {
	n, err := strconv.ParseInt(text, 10, bits)
	return N(n), err
}

// transformInbound makes a map message of a frame that asks for one.
func transformInbound(m *message.Message, frame *wire.Frame) (transformed bool, err error) {
	var document xmlMap
	switch form := frame.Get(wire.HeaderTransformation); {
	case form == mapAsXML && bytes.Count(frame.Body, []byte("<")) > maxMarks,
		form == mapAsJSON && bytes.Count(frame.Body, []byte(",")) > maxMarks:
		return false, fmt.Errorf("%w: a body in %s may have %d tags or commas", core.ErrLimit, form, maxMarks)
	case form == mapAsXML:
		err = xml.Unmarshal(frame.Body, &document)
	case form == mapAsJSON:
		document.Entries, err = readJSONEntries(frame.Body)
	default:
		return false, nil
	}
	if err == nil {
		m.Kind = message.BodyMap
		m.Body, err = document.encode()
	}
	if err != nil {
		return false, fmt.Errorf("the body is not %s: %w", frame.Get(wire.HeaderTransformation), err)
	}
	return true, nil
}

func (document *xmlMap) encode() (encoded []byte, err error) {
	entries := make(map[string]any, len(document.Entries))
	for _, entry := range document.Entries {
		if len(entry.Items) != 2 || entry.Items[0].XMLName.Local != "string" {
			return nil, errors.New("an entry must be a string and a value")
		}
		entries[entry.Items[0].Text], err = untagged(entry.Items[1].XMLName.Local, entry.Items[1].Text)
		if err != nil {
			return nil, err
		}
	}
	return primitive.EncodeMap(entries)
}

// oneOrMore is a list in XStream's JSON, which drops the brackets around a single item.
type oneOrMore[T any] []T

func (list *oneOrMore[T]) UnmarshalJSON(text []byte) error {
	if !bytes.HasPrefix(text, []byte("[")) {
		text = slices.Concat([]byte("["), text, []byte("]"))
	}
	return json.Unmarshal(text, (*[]T)(list))
}

func readJSONEntries(body []byte) ([]xmlEntry, error) {
	var document struct {
		Map oneOrMore[struct {
			Entry oneOrMore[map[string]oneOrMore[json.RawMessage]]
		}]
	}
	if err := json.Unmarshal(body, &document); err != nil {
		return nil, err
	}
	if len(document.Map) != 1 {
		return nil, errors.New(`it must have one "map"`)
	}
	var entries []xmlEntry
	for _, byTag := range document.Map[0].Entry {
		var entry xmlEntry
		for _, tag := range slices.Backward(slices.Sorted(maps.Keys(byTag))) { // "string" sorts after the other tags
			for _, raw := range byTag[tag] {
				item := xmlItem{XMLName: xml.Name{Local: tag}}
				if json.Unmarshal(raw, &item.Text) != nil {
					item.Text = string(raw) // a number or a boolean
				}
				entry.Items = append(entry.Items, item)
			}
		}
		entries = append(entries, entry)
	}
	return entries, nil
}
