package protocol

import (
	"bytes"
	"strings"

	"github.com/petrel/petrel/internal/transport"
)

// What a client may turn out to speak, besides the protocols that are served.
const (
	speaksHTTP    transport.Protocol = "http"
	speaksTLS     transport.Protocol = "tls"
	speaksUnknown transport.Protocol = "unknown"
)

// detectLimit is the most bytes that detection looks at.
const detectLimit = 64

// openings are how each protocol starts; ? stands for any byte. An OpenWire
// offer is short, so its size starts with two zeros, and its type is 1.
var openings = []struct {
	pattern  string
	protocol transport.Protocol
}{
	{"\x00\x00??\x01", transport.OpenWire},
	{"AMQP", transport.AMQP},
	{"\x10", transport.MQTT},
	{"CONNE", transport.STOMP},
	{"STOMP", transport.STOMP},
	{"\x16\x03", speaksTLS},
	{"GET ", speaksHTTP},
	{"POST ", speaksHTTP},
	{"HEAD ", speaksHTTP},
	{"PUT ", speaksHTTP},
	{"DELET", speaksHTTP},
	{"OPTIO", speaksHTTP},
}

// detect names the protocol that starts with first, or returns "" if it needs
// more bytes. Five decide, which is all that crypto/tls keeps of a bad record.
func detect(first []byte) transport.Protocol {
	if len(first) >= detectLimit {
		first = first[:detectLimit]
	}
	text := bytes.TrimLeft(first, "\r\n") // STOMP allows blank lines before a frame
	undecided := false
	for _, opening := range openings {
		if !startsLike(text, opening.pattern) {
			continue
		}
		if len(text) >= len(opening.pattern) {
			return opening.protocol
		}
		undecided = len(first) < detectLimit
	}
	if undecided {
		return ""
	}
	return speaksUnknown
}

func startsLike(text []byte, pattern string) bool {
	for i := range min(len(text), len(pattern)) {
		if pattern[i] != '?' && pattern[i] != text[i] {
			return false
		}
	}
	return true
}

func title(p transport.Protocol) string {
	if p == transport.OpenWire {
		return "OpenWire"
	}
	return strings.ToUpper(string(p))
}
