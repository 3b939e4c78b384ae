// Package javaprops reads the text files of a Java installation.
package javaprops

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/magiconair/properties"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxFileSize bounds each configuration file.
const MaxFileSize = 16 << 20

// ReadBytes returns a file's content. A byte order mark is applied and dropped,
// which makes the content UTF-8; marked says that there was one.
func ReadBytes(path string) (content []byte, marked bool, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, false, err
	}
	defer file.Close()
	raw, err := io.ReadAll(io.LimitReader(file, MaxFileSize+1))
	if err != nil {
		return nil, false, err
	}
	if len(raw) > MaxFileSize {
		return nil, false, fmt.Errorf("%s is larger than %d MiB", path, MaxFileSize>>20)
	}
	content, _, err = transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), raw)
	return content, string(content) != string(raw), err
}

// ReadText returns a file's text. As in a Java resource bundle, a file that is
// not UTF-8 is Latin-1.
func ReadText(path string) (string, error) {
	content, _, err := ReadBytes(path)
	if err == nil && !utf8.Valid(content) {
		content, err = charmap.ISO8859_1.NewDecoder().Bytes(content)
	}
	return string(content), err
}

// Read returns the values of a properties file, without the space around them.
func Read(path string) (map[string]string, error) {
	text, err := ReadText(path)
	if err != nil {
		return nil, err
	}
	values, err := Parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return values, nil
}

// surrogates matches how Java escapes a character beyond 16 bits, which the
// loader would turn into two U+FFFD, and the escaped backslash that may precede a "u".
var surrogates = regexp.MustCompile(`\\\\|\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}`)

func joinSurrogates(escape string) string {
	units, err := hex.DecodeString(strings.ReplaceAll(escape, `\u`, ""))
	if err != nil {
		return escape
	}
	return string(utf16.DecodeRune(rune(binary.BigEndian.Uint16(units)), rune(binary.BigEndian.Uint16(units[2:]))))
}

// Parse is Read for text that is at hand.
func Parse(text string) (map[string]string, error) {
	text = surrogates.ReplaceAllStringFunc(text, joinSurrogates)
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	loaded, err := loader.LoadBytes([]byte(strings.ReplaceAll(text, "\r\n", "\n") + "\n"))
	if err != nil {
		return nil, err
	}
	values := loaded.Map()
	for key, value := range values {
		values[key] = strings.TrimSpace(value)
	}
	return values, nil
}

// Line is one logical line of a properties file: an entry, a comment or a blank.
type Line struct {
	// Number counts from 1. Text includes the lines that continue it, and ends with "\n".
	Number int
	Text   string
	// IsEntry is false for a comment, a blank, or a line with an Err.
	IsEntry    bool
	Key, Value string
	Err        error
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// UnixLines turns CRLF and CR into LF.
func UnixLines(text string) string { return lineEnds.Replace(text) }

// Lines splits a properties file, whose lines may end in LF, CRLF or CR.
func Lines(text string) (lines []Line) {
	physical := slices.Collect(strings.Lines(UnixLines(text)))
	next := Line{Number: 1}
	var logical strings.Builder
	for i, part := range physical {
		part = strings.TrimSuffix(part, "\n")
		logical.WriteString(part + "\n")
		start := strings.TrimSpace(logical.String())
		isComment := strings.HasPrefix(start, "#") || strings.HasPrefix(start, "!")
		if backslashes := len(part) - len(strings.TrimRight(part, `\`)); backslashes%2 == 1 && !isComment {
			if i < len(physical)-1 {
				continue
			}
			logical.WriteString("\n") // so that a line which is added later stands alone
		}
		next.Text = logical.String()
		logical.Reset()
		var values map[string]string
		values, next.Err = Parse(next.Text)
		for key, value := range values {
			next.IsEntry, next.Key, next.Value = true, key, value
		}
		lines, next = append(lines, next), Line{Number: i + 2}
	}
	return lines
}

// List splits at commas, and drops space and empty items.
func List(text string) (items []string) {
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		if item != "" {
			items = append(items, item)
		}
	}
	return items
}
