package protocol

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/petrel/petrel/internal/transport"
)

func TestDetect(t *testing.T) {
	for first, want := range map[string]transport.Protocol{
		"\x00\x00\x01\x52\x01Active": transport.OpenWire,
		"AMQP\x03\x01\x00\x00":       transport.AMQP,
		"\x10\x0c\x00\x04MQTT":       transport.MQTT,
		"\r\n\nCONNECT\n":            transport.STOMP,
		"STOMP\n":                    transport.STOMP,
		"GET / HTTP/1.1":             speaksHTTP,
		"\x16\x03\x01":               speaksTLS,
		"SSH-2.0":                    speaksUnknown,
		strings.Repeat("\n", 64):     speaksUnknown,
		"CON":                        "",
		"":                           "",
	} {
		assert.Equal(t, want, detect([]byte(first)), "%q", first)
	}
}

// However the first bytes are cut into reads, the answer is the same.
func FuzzDetect(f *testing.F) {
	f.Add([]byte("\nCONNECT\n"))
	f.Fuzz(func(t *testing.T, first []byte) {
		whole := detect(first)
		for n := range min(len(first), 2*detectLimit) {
			if early := detect(first[:n]); early != "" || n >= detectLimit {
				assert.Equal(t, whole, early)
			}
		}
	})
}
