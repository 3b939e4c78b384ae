package codec

import (
	"bytes"
	"errors"
	"fmt"
	"mime"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/ianaindex"

	"github.com/petrel/petrel/jms"
)

var errNotUTF8 = errors.New("the body is not UTF-8, and its content type names no other charset")

func textOf(m *jms.Message) (string, error) {
	if m.Body.Kind() != jms.BytesBody {
		return m.Body.Text()
	}
	data, err := m.Body.Bytes()
	if err == nil {
		data, err = toUTF8(m, data)
	}
	if err == nil && !utf8.Valid(data) {
		err = errNotUTF8
	}
	return string(data), err
}

// toUTF8 converts m's data by its byte-order mark or its content type's
// charset. A text body is UTF-8 already, whatever its content type says.
func toUTF8(m *jms.Message, data []byte) ([]byte, error) {
	if rest, marked := bytes.CutPrefix(data, []byte("\uFEFF")); marked || m.Body.Kind() == jms.TextBody {
		return rest, nil
	}
	var charset string
	if bytes.HasPrefix(data, []byte{0xFE, 0xFF}) || bytes.HasPrefix(data, []byte{0xFF, 0xFE}) {
		charset = "UTF-16"
	} else if strings.Contains(m.ContentType, ";") {
		_, params, err := mime.ParseMediaType(m.ContentType)
		if err != nil {
			return nil, fmt.Errorf("content type %q: %w", m.ContentType, err)
		}
		charset = params["charset"]
	}
	if charset == "" || strings.EqualFold(charset, "UTF-8") || strings.EqualFold(charset, "UTF8") {
		return data, nil
	}
	decoder, err := decoderFor(charset)
	if err != nil {
		return nil, err
	}
	return decoder.Bytes(data)
}

func decoderFor(charset string) (*encoding.Decoder, error) {
	e, err := ianaindex.IANA.Encoding(charset)
	if err != nil || e == nil {
		return nil, fmt.Errorf("charset %q is not supported", charset)
	}
	return e.NewDecoder(), nil
}
