package protocol

import (
	"strconv"
	"strings"

	"github.com/petrel/petrel/broker/internal/message"
)

// maxRemark is as long as the Go client lets a dead letter's cause be.
const maxRemark = 4096

// Remark returns the start of a cause or an error's text, in memory of its own,
// so that keeping it does not keep the frame that it came in.
func Remark(text string) string {
	return strings.Clone(strings.ToValidUTF8(text[:min(len(text), maxRemark)], ""))
}

// ParseMessageID reads "connection:session:producer:sequence". The result shares text's memory.
func ParseMessageID(text string) (id message.ID, ok bool) {
	for _, field := range [...]*int64{&id.Sequence, &id.Producer.Value, &id.Producer.Session} {
		colon := strings.LastIndexByte(text, ':')
		n, err := strconv.ParseInt(text[colon+1:], 10, 64)
		if colon < 1 || err != nil {
			return message.ID{}, false
		}
		*field, text = n, text[:colon]
	}
	id.Producer.Connection = text
	return id, true
}
