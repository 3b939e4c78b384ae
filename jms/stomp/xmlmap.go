package stomp

import (
	"encoding/base64"
	"encoding/xml"
	"errors"
	"fmt"
	"strconv"
	"unicode/utf8"

	wire "github.com/petrel/petrel/internal/wire/stomp"
	"github.com/petrel/petrel/jms/driver"
)

// ActiveMQ sends a map or an object with no body, unless the subscription asks
// for a transformation. With anyAsXML, the header says which one it applied.
const (
	anyAsXML = "jms-xml"
	mapAsXML = "jms-map-xml"
)

// decodeTransformed turns XML back into the map that it was made from. An object stays XML.
func decodeTransformed(d *driver.Delivery) {
	applied := d.Properties[wire.HeaderTransformation]
	if applied != anyAsXML && applied != mapAsXML {
		return
	}
	delete(d.Properties, wire.HeaderTransformation)
	if applied == mapAsXML && d.Body.Kind == driver.TextBody {
		entries, err := decodeXMLMap(d.Body.Data)
		if err != nil {
			err = fmt.Errorf("%w: the XML of a map: %w", driver.ErrInvalidMessage, err)
		}
		d.Body = driver.Body{Kind: driver.MapBody, Map: entries, Err: err}
	}
}

// element is a value as XStream writes it, named after its Java type.
type element struct {
	XMLName  xml.Name
	Text     string    `xml:",chardata"`
	Children []element `xml:",any"`
}

func decodeXMLMap(data []byte) (map[string]any, error) {
	var root element
	if err := xml.Unmarshal(data, &root); err != nil {
		return nil, err
	}
	return root.entries()
}

func (e element) entries() (map[string]any, error) {
	entries := make(map[string]any, len(e.Children))
	for _, entry := range e.Children {
		if len(entry.Children) != 2 {
			return nil, errors.New("an entry is not one key and one value")
		}
		value, err := entry.Children[1].value()
		if err != nil {
			return nil, err
		}
		entries[entry.Children[0].Text] = value
	}
	return entries, nil
}

func (e element) items() ([]any, error) {
	items := make([]any, len(e.Children))
	for i, child := range e.Children {
		var err error
		items[i], err = child.value()
		if err != nil {
			return nil, err
		}
	}
	return items, nil
}

func (e element) value() (any, error) {
	switch e.XMLName.Local {
	case "null":
		return nil, nil //nolint:nilnil // It is the value.
	case "string":
		return e.Text, nil
	case "boolean":
		return strconv.ParseBool(e.Text)
	case "byte":
		n, err := strconv.ParseInt(e.Text, 10, 8)
		return int8(n), err
	case "short":
		n, err := strconv.ParseInt(e.Text, 10, 16)
		return int16(n), err
	case "int":
		n, err := strconv.ParseInt(e.Text, 10, 32)
		return int32(n), err
	case "long":
		return strconv.ParseInt(e.Text, 10, 64)
	case "float":
		n, err := strconv.ParseFloat(e.Text, 32)
		return float32(n), err
	case "double":
		return strconv.ParseFloat(e.Text, 64)
	case "char":
		r, _ := utf8.DecodeRuneInString(e.Text + "\x00") // XStream writes NUL as nothing
		return driver.Char(r), nil
	case "byte-array":
		return base64.StdEncoding.DecodeString(e.Text)
	case "list":
		return e.items()
	case "map":
		return e.entries()
	}
	return nil, fmt.Errorf("a value has the type %.40q", e.XMLName.Local)
}
