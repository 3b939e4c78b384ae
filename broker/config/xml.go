package config

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/htmlindex"

	"github.com/petrel/petrel/broker/internal/javaprops"
)

const (
	maxDepth      = 100
	maxAttributes = 500
)

type place struct {
	file string
	line int
}

// element is an XML element, without its namespace: a name means the same
// under any prefix.
type element struct {
	place
	name       string
	attributes []attribute
	children   []*element
	text       []byte
}

type attribute struct {
	place
	name, value string
}

func (e *element) attribute(name string) (string, bool) {
	for _, a := range e.attributes {
		if a.name == name {
			return a.value, true
		}
	}
	return "", false
}

// get returns the first of the attributes that is not empty.
func (e *element) get(names ...string) string {
	for _, name := range names {
		if value, _ := e.attribute(name); value != "" {
			return value
		}
	}
	return ""
}

func (e *element) content() string { return strings.TrimSpace(string(e.text)) }

type syntaxError struct {
	line   int
	reason string
}

func (e *syntaxError) Error() string { return e.reason }

// parse reads a file, and reports it if it is not well-formed.
func (l *loader) parse(path string) (*element, error) {
	l.track(path)
	content, marked, err := javaprops.ReadBytes(path)
	if err != nil {
		return nil, err
	}
	l.paths = append(l.paths, path)
	root, malformed := parseXML(path, content, marked)
	if malformed != nil {
		l.report(place{path, malformed.line}, "XML").refuseFor(malformed)
		return nil, malformed
	}
	return root, nil
}

var (
	declaredEncoding = regexp.MustCompile(`^\s*<\?xml[^>]*\sencoding\s*=\s*["']([^"']+)["']`)
	attributeText    = regexp.MustCompile(`[^\s=<]+\s*=\s*(?:"[^"]*"|'[^']*')`)
)

// parseXML decodes the whole file first, so that offsets in it give lines.
func parseXML(path string, content []byte, isUTF8 bool) (*element, *syntaxError) {
	if declared := declaredEncoding.FindSubmatch(content); declared != nil && !isUTF8 {
		encoding, err := htmlindex.Get(string(declared[1]))
		if err != nil {
			return nil, &syntaxError{1, fmt.Sprintf("unknown encoding %q", declared[1])}
		}
		if name, _ := htmlindex.Name(encoding); !strings.HasPrefix(name, "utf-") { // UTF-16 would not have matched
			content, _ = encoding.NewDecoder().Bytes(content) // these decoders replace what they cannot read
		}
	}
	text := javaprops.UnixLines(string(content))
	decoder := xml.NewDecoder(strings.NewReader(text))
	decoder.CharsetReader = func(_ string, decoded io.Reader) (io.Reader, error) { return decoded, nil }

	document := &element{}
	open := []*element{document}
	for {
		line, _ := decoder.InputPos()
		offset := decoder.InputOffset()
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			line, _ = decoder.InputPos()
			return nil, &syntaxError{line, explain(err)}
		}
		parent := open[len(open)-1]
		switch token := token.(type) {
		case xml.StartElement:
			if len(open) > maxDepth || len(token.Attr) > maxAttributes {
				return nil, &syntaxError{line, fmt.Sprintf("elements may nest %d deep, and have %d attributes", maxDepth, maxAttributes)}
			}
			if parent == document && len(document.children) > 0 {
				return nil, &syntaxError{line, fmt.Sprintf("<%s> comes after </%s>; move it inside", token.Name.Local, document.children[0].name)}
			}
			e, malformed := newElement(place{path, line}, token, text[offset:decoder.InputOffset()])
			if malformed != nil {
				return nil, malformed
			}
			parent.children, open = append(parent.children, e), append(open, e)
		case xml.EndElement:
			open = open[:len(open)-1]
		case xml.CharData:
			if words := bytes.TrimLeft(token, " \t\n"); parent == document && len(words) > 0 {
				line += bytes.Count(token[:len(token)-len(words)], []byte("\n"))
				return nil, &syntaxError{line, "there is text outside the outermost element; remove it, or make it a comment"}
			}
			parent.text = append(parent.text, token...)
		case xml.Directive:
			if bytes.Contains(token, []byte("ENTITY")) {
				return nil, &syntaxError{line, "entities are not expanded; use ${placeholders} or <import>"}
			}
		}
	}
	if len(document.children) == 0 {
		return nil, &syntaxError{1, "the file has no element"}
	}
	return document.children[0], nil
}

// explain leaves out the text after an ampersand, which may be part of a password.
func explain(err error) string {
	reason := err.Error()
	if syntax, ok := errors.AsType[*xml.SyntaxError](err); ok {
		reason = syntax.Msg
	}
	switch {
	case strings.HasPrefix(reason, "invalid character entity"):
		return "a bare & or an unknown entity; write & as &amp;"
	case strings.HasPrefix(reason, "invalid UTF-8"):
		return `the text is not UTF-8; declare its encoding, as in <?xml version="1.0" encoding="GBK"?>`
	}
	return "not well-formed: " + reason
}

func newElement(at place, token xml.StartElement, source string) (*element, *syntaxError) {
	e := &element{place: at, name: token.Name.Local}
	spans, counted := attributeText.FindAllStringIndex(source, -1), 0
	for i, a := range token.Attr {
		if i < len(spans) {
			at.line += strings.Count(source[counted:spans[i][0]], "\n")
			counted = spans[i][0]
		}
		if a.Name.Space == "xmlns" || a.Name.Local == "xmlns" || a.Name.Local == "schemaLocation" {
			continue
		}
		name := a.Name.Local
		if strings.HasSuffix(a.Name.Space, "/schema/p") {
			name = "p:" + name
		}
		if _, twice := e.attribute(name); twice {
			return nil, &syntaxError{at.line, fmt.Sprintf("<%s> has %s twice", e.name, name)}
		}
		e.attributes = append(e.attributes, attribute{at, name, strings.TrimSpace(a.Value)})
	}
	return e, nil
}
