package protocol

import (
	"strings"

	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/internal/wellknown"
	"github.com/petrel/petrel/internal/wire/openwire"
)

// Remark returns the start of a cause or an error's text, in memory of its own,
// so that keeping it does not keep the frame that it came in.
func Remark(text string) string {
	return strings.Clone(wellknown.TrimCause(text))
}

// ParseMessageID reads "connection:session:producer:sequence". The result shares text's memory.
func ParseMessageID(text string) (id message.ID, ok bool) {
	parsed, ok := openwire.ParseMessageID(text)
	id.Producer.Connection, id.Producer.Session = string(parsed.ProducerID.ConnectionID), parsed.ProducerID.SessionID
	id.Producer.Value, id.Sequence = parsed.ProducerID.Value, parsed.ProducerSequenceID
	return id, ok
}
