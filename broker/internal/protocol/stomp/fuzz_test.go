package stomp_test

import (
	"testing"

	"github.com/petrel/petrel/broker/internal/protocol/protocoltest"
)

// FuzzConnection reaches the parsers of headers, destinations and transformations.
func FuzzConnection(f *testing.F) {
	for _, frames := range []string{
		"SUBSCRIBE\nid:1\ndestination:/queue/a,/temp-topic/b?consumer.exclusive=true\nack:client\nselector:n > 1\ntransformation:jms-map-xml\nreceipt:1\n\n\x00" +
			"SEND\ndestination:a\nn:2\npriority:1\nreply-to:/temp-queue/r\ntransformation:jms-map-json\n\n" + `{"map":{"entry":{"string":"k","int":1}}}` + "\x00NACK\nid:1-1\n\n\x00",
		"BEGIN\ntransaction:t\n\n\x00SEND\ndestination:/topic/t\ntransaction:t\ntransformation:jms-map-xml\n\n<map><entry><string>k</string><null/></entry></map>\x00" +
			"ACK\nid:c:1:1:1\ntransaction:t\n\n\x00COMMIT\ntransaction:t\n\n\x00UNSUBSCRIBE\nid:1\n\n\x00DISCONNECT\n\n\x00",
	} {
		f.Add([]byte("CONNECT\naccept-version:1.2\npetrel.soft-refusals:true\npetrel.connection-id:c\n\n\x00" + frames))
	}
	f.Fuzz(func(t *testing.T, input []byte) { protocoltest.Feed(t, "stomp", input) })
}
