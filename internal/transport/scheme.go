// Package transport turns a URI into a net.Conn or a net.Listener, for the
// client and the broker alike. It knows sockets and TLS, and leaves the bytes
// on them to the protocols.
package transport

import (
	"fmt"
	"strings"

	"github.com/petrel/petrel/internal/suggest"
)

// Protocol is what is spoken on a connection.
type Protocol string

// The protocols. Auto, for a listener, is whichever the client speaks.
const (
	OpenWire Protocol = "openwire"
	STOMP    Protocol = "stomp"
	MQTT     Protocol = "mqtt"
	AMQP     Protocol = "amqp"
	Auto     Protocol = "auto"
)

// Carrier is what moves a connection's bytes.
type Carrier string

// The carriers.
const (
	TCP       Carrier = "tcp"
	VM        Carrier = "vm"
	WebSocket Carrier = "ws"
	HTTP      Carrier = "http"
	UDP       Carrier = "udp"
)

// Scheme is the meaning of a URI's scheme, such as stomp+nio+ssl.
type Scheme struct {
	// Protocol is OpenWire if the scheme names none, except that a bare ws or
	// wss means STOMP.
	Protocol Protocol
	// Named says that the scheme spelled out its protocol.
	Named   bool
	Carrier Carrier
	TLS     bool
}

// schemeParts holds what each word between plus signs says. nio is the same
// wire as tcp: Go's poller already does the job of Java's selectors.
var schemeParts = map[string]Scheme{
	"openwire": {Protocol: OpenWire},
	"stomp":    {Protocol: STOMP},
	"mqtt":     {Protocol: MQTT},
	"mqtts":    {Protocol: MQTT, TLS: true},
	"amqp":     {Protocol: AMQP},
	"amqps":    {Protocol: AMQP, TLS: true},
	"auto":     {Protocol: Auto},
	"tcp":      {Carrier: TCP},
	"nio":      {Carrier: TCP},
	"ssl":      {Carrier: TCP, TLS: true},
	"vm":       {Carrier: VM},
	"ws":       {Carrier: WebSocket},
	"wss":      {Carrier: WebSocket, TLS: true},
	"http":     {Carrier: HTTP},
	"https":    {Carrier: HTTP, TLS: true},
	"udp":      {Carrier: UDP},
}

var usualSchemes = []string{"tcp", "ssl", "nio", "stomp", "mqtt", "amqp", "auto", "ws", "wss", "http", "https", "udp", "vm"}

// ParseScheme reads a lower-case scheme: at most one protocol and one carrier,
// joined by plus signs.
func ParseScheme(text string) (Scheme, error) {
	var s Scheme
	for word := range strings.SplitSeq(text, "+") {
		part, known := schemeParts[word]
		if !known {
			return Scheme{}, fmt.Errorf("unknown scheme %q%s; the schemes are %s, and forms such as stomp+ssl",
				text, suggest.Hint(word, usualSchemes), strings.Join(usualSchemes, ", "))
		}
		if !merge(&s.Protocol, part.Protocol) || !merge(&s.Carrier, part.Carrier) {
			return Scheme{}, fmt.Errorf("scheme %q: %q does not go with what precedes it", text, word)
		}
		s.TLS = s.TLS || part.TLS
	}
	s.Named = s.Protocol != ""
	if s.Carrier == "" {
		s.Carrier = TCP
	}
	if !s.Named {
		s.Protocol = OpenWire
		if s.Carrier == WebSocket {
			s.Protocol = STOMP
		}
	}
	if (s.Carrier == UDP || s.Carrier == HTTP) && s.Protocol != OpenWire {
		return Scheme{}, fmt.Errorf("scheme %q: %s carries only OpenWire", text, s.Carrier)
	}
	if s.TLS && (s.Carrier == UDP || s.Carrier == VM) {
		return Scheme{}, fmt.Errorf("scheme %q: %s has no TLS", text, s.Carrier)
	}
	return s, nil
}

// merge stores a word's value, and reports false if another word disagrees.
func merge[T ~string](have *T, value T) bool {
	if *have == "" {
		*have = value
	}
	return value == "" || *have == value
}

// DefaultPort is the port meant by a URI that gives none.
func (s Scheme) DefaultPort() string {
	plain, secure := "61616", "61617"
	switch {
	case s.Carrier == HTTP:
		plain, secure = "80", "443"
	case s.Carrier == WebSocket:
		plain, secure = "61614", "443"
	case s.Protocol == STOMP:
		plain, secure = "61613", "61612"
	case s.Protocol == MQTT:
		plain, secure = "1883", "8883"
	case s.Protocol == AMQP:
		plain, secure = "5672", "5671"
	}
	if s.TLS {
		return secure
	}
	return plain
}
