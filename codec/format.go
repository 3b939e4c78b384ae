package codec

import (
	"bytes"
	"encoding/xml"
	"errors"
	"io"
	"unicode/utf8"
)

// Format is a way to write values as bytes, known by its content type.
type Format struct {
	// ContentType marks the messages written, and selects the format for reading.
	ContentType string
	// Aliases are other content types that select it.
	Aliases []string
	// Binary formats travel in bytes messages. The others travel in text
	// messages, and Unmarshal is given them without a byte-order mark.
	Binary    bool
	Marshal   func(v any) ([]byte, error)
	Unmarshal func(data []byte, into any) error
}

// XML is encoding/xml. It also reads content types that end in "+xml".
var XML = Format{
	ContentType: "application/xml",
	Aliases:     []string{"text/xml"},
	Marshal:     xml.Marshal,
	Unmarshal:   unmarshalXML,
}

func unmarshalXML(data []byte, into any) error {
	d := xml.NewDecoder(bytes.NewReader(data))
	d.CharsetReader = func(declared string, rest io.Reader) (io.Reader, error) {
		// A document keeps its old declaration when it is put in a text message.
		if utf8.Valid(data) {
			return rest, nil
		}
		decoder, err := decoderFor(declared)
		if err != nil {
			return nil, err
		}
		return decoder.Reader(rest), nil
	}
	err := d.Decode(into)
	if errors.Is(err, io.EOF) {
		return errors.New("the body holds no XML element")
	}
	return err
}
