package amqp

import (
	"encoding/hex"
	"fmt"
	"math"
	"mime"
	"strconv"
	"strings"
)

// The prefixes that JMS clients give an id that is not a string.
const (
	uuidID   = "ID:AMQP_UUID:"
	ulongID  = "ID:AMQP_ULONG:"
	binaryID = "ID:AMQP_BINARY:"
)

// bareID marks a string id that did not start with "ID:".
const bareID = "ID:AMQP_NO_PREFIX:"

// MessageIDText is IDText for a JMSMessageID, which must start with "ID:".
func MessageIDText(id any) string {
	text := IDText(id)
	if text != "" && !strings.HasPrefix(text, "ID:") {
		return bareID + text
	}
	return text
}

// IDText returns a decoded message id or correlation id as a string.
func IDText(id any) string {
	switch id := id.(type) {
	case nil:
		return ""
	case string:
		return id
	case UUID:
		return uuidID + id.String()
	case uint64:
		return ulongID + strconv.FormatUint(id, 10)
	case []byte:
		return fmt.Sprintf("%s%X", binaryID, id)
	}
	return fmt.Sprint(id)
}

// ParseID reverses IDText and MessageIDText, so that a reply from another protocol correlates
// with the type of id that the request had.
func ParseID(text string) any {
	if bare, ok := strings.CutPrefix(text, bareID); ok {
		return bare
	}
	var id any = text
	if digits, ok := strings.CutPrefix(text, ulongID); ok {
		id, _ = strconv.ParseUint(digits, 10, 64)
	} else if digits, ok := strings.CutPrefix(text, binaryID); ok {
		id, _ = hex.DecodeString(digits)
	} else if digits, ok := strings.CutPrefix(text, uuidID); ok {
		var uuid UUID
		b, _ := hex.DecodeString(strings.ReplaceAll(digits, "-", ""))
		copy(uuid[:], b)
		id = uuid
	}
	if IDText(id) != text {
		return text
	}
	return id
}

// signed widens an unsigned integer to a type that JMS has. A ulong that no
// long can hold becomes its digits.
func signed(unsigned any) any {
	switch n := unsigned.(type) {
	case uint8:
		return int16(n)
	case uint16:
		return int32(n)
	case uint32:
		return int64(n)
	case uint64:
		if n > math.MaxInt64 {
			return strconv.FormatUint(n, 10)
		}
		return int64(n)
	}
	return unsigned
}

// isTextual reports whether a content type stands for text in UTF-8.
func isTextual(contentType string) bool {
	if contentType == "" || contentType == "application/octet-stream" {
		return false
	}
	media, parameters, err := mime.ParseMediaType(contentType)
	if charset := strings.ToLower(parameters["charset"]); err != nil || charset != "" && charset != "utf-8" && charset != "us-ascii" {
		return false
	}
	return strings.HasPrefix(media, "text/") || media == "application/json" || media == "application/xml" ||
		strings.HasSuffix(media, "+json") || strings.HasSuffix(media, "+xml")
}
