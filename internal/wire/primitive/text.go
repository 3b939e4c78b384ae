package primitive

import (
	"encoding/binary"
	"fmt"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// EncodeText encodes a text body.
func EncodeText(s string) []byte {
	return AppendText(make([]byte, 0, 4+len(s)), s)
}

// AppendText appends the encoding of a text body to dst.
func AppendText(dst []byte, s string) []byte {
	at := len(dst)
	dst = AppendModifiedUTF8(append(dst, 0, 0, 0, 0), s)
	binary.BigEndian.PutUint32(dst[at:], uint32(len(dst)-at-4))
	return dst
}

// DecodeText decodes a text body. Java's null text gives "".
func DecodeText(content []byte) (string, error) {
	if len(content) == 0 {
		return "", nil
	}
	d := decoder{rest: content}
	s := d.string(max(d.int32(), 0))
	return s, d.err
}

// IsASCII reports whether every byte of s is from 1 to 127, the range in which
// all the text encodings agree.
func IsASCII(s string) bool {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for ; len(s) >= 8; s = s[8:] {
		w := uint64(s[0]) | uint64(s[1])<<8 | uint64(s[2])<<16 | uint64(s[3])<<24 |
			uint64(s[4])<<32 | uint64(s[5])<<40 | uint64(s[6])<<48 | uint64(s[7])<<56
		// Subtracting one sets the high bit of a zero byte.
		if (w|(w-ones))&highs != 0 {
			return false
		}
	}
	for i := range len(s) {
		if s[i]-1 >= 0x7f {
			return false
		}
	}
	return true
}

// AppendModifiedUTF8 appends s in Java's modified UTF-8, with no length. Bytes
// that are not UTF-8 become U+FFFD. The result is at most three times as long.
func AppendModifiedUTF8(dst []byte, s string) []byte {
	if IsASCII(s) || isPlainUTF8(s) {
		return append(dst, s...)
	}
	for _, r := range s {
		switch {
		case r == 0:
			dst = append(dst, 0xc0, 0x80)
		case r <= 0xffff:
			dst = utf8.AppendRune(dst, r)
		default:
			high, low := utf16.EncodeRune(r)
			dst = appendSurrogate(appendSurrogate(dst, high), low)
		}
	}
	return dst
}

// isPlainUTF8 reports whether s is the same in modified UTF-8: it is valid, and
// has no NUL and no character of four bytes. A few searches are far faster than
// a look at each character.
func isPlainUTF8(s string) bool {
	for _, b := range [...]byte{0, 0xf0, 0xf1, 0xf2, 0xf3, 0xf4} {
		if strings.IndexByte(s, b) >= 0 {
			return false
		}
	}
	return utf8.ValidString(s)
}

func appendSurrogate(dst []byte, r rune) []byte {
	return append(dst, 0xed, 0x80|byte(r>>6)&0x3f, 0x80|byte(r)&0x3f)
}

// DecodeModifiedUTF8 decodes modified or standard UTF-8, as peers send both. An
// unpaired surrogate, which a Go string cannot hold, becomes U+FFFD.
func DecodeModifiedUTF8(b []byte) (string, error) {
	if utf8.Valid(b) {
		return string(b), nil
	}
	var s strings.Builder
	s.Grow(len(b))
	for at := 0; at < len(b); {
		r, size := utf8.DecodeRune(b[at:])
		if r == utf8.RuneError && size == 1 {
			r, size = decodeModified(b[at:])
			if size == 0 {
				return "", fmt.Errorf("%w: text is not UTF-8 at byte %d", ErrMalformed, at)
			}
		}
		s.WriteRune(r)
		at += size
	}
	return s.String(), nil
}

// decodeModified reads one of the sequences that only modified UTF-8 has.
func decodeModified(b []byte) (r rune, size int) {
	if len(b) >= 2 && b[0] == 0xc0 && b[1] == 0x80 {
		return 0, 2
	}
	high := surrogate(b)
	if high == 0 {
		return 0, 0
	}
	r = utf16.DecodeRune(high, surrogate(b[3:]))
	if r != utf8.RuneError {
		return r, 6
	}
	return utf8.RuneError, 3
}

func surrogate(b []byte) rune {
	if len(b) < 3 || b[0] != 0xed || b[1]&0xe0 != 0xa0 || b[2]&0xc0 != 0x80 {
		return 0
	}
	return 0xd000 | rune(b[1]&0x3f)<<6 | rune(b[2]&0x3f)
}
