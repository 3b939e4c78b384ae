package stomp_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	wire "github.com/petrel/petrel/internal/wire/stomp"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/testbroker"
)

func TestHeadersWithJMSNamesAreTheJMSHeaders(t *testing.T) {
	c := connect(t, start(t))
	c.do("SEND", "x", "destination:q", "JMSCorrelationID:c", "correlation-id:loses", "JMSType:t", "JMSReplyTo:topic://r",
		"JMSPriority:8", "JMSTimestamp:5", "JMSExpiration:99999999999999", "JMSRedelivered:true")
	c.do("SUBSCRIBE", "", "id:s", "destination:q", "selector:JMSCorrelationID = 'c'")
	frame := c.receive("x")
	for name, want := range map[string]string{
		"correlation-id": "c", "type": "t", "reply-to": "/topic/r", "priority": "8", "timestamp": "5", "expires": "99999999999999",
		"redelivered": "", "JMSType": "", "JMSRedelivered": "",
	} {
		require.Equal(t, want, frame.Get(name), name)
	}
}

func TestAReplyToARequesterWhoLeftCostsNoAcknowledgement(t *testing.T) {
	b := start(t)
	asker, worker := connect(t, b), connect(t, b)
	asker.do("SEND", "?", "destination:q", "reply-to:/temp-queue/r")
	asker.do("DISCONNECT", "")
	worker.do("SUBSCRIBE", "", "id:s", "destination:q", "ack:client-individual")
	request := worker.receive("?")
	worker.send("SEND", "!", "destination:"+request.Get("reply-to"))
	worker.refused("does not exist")
	worker.do("ACK", "", "id:"+request.Get("ack"), "content-length:12")
	require.Empty(t, b.Peek(jms.Queue("q")))
}

func TestOneIDServesSeveralSubscriptions(t *testing.T) {
	b := start(t)
	c := connect(t, b, "accept-version:1.1")
	for _, queue := range []string{"a", "b"} {
		c.do("SUBSCRIBE", "", "id:1", "destination:"+queue, "ack:Client")
	}
	for _, queue := range []string{"a", "b"} {
		c.send("SEND", queue, "destination:"+queue)
		c.do("ACK", "", "subscription:1", "message-id:"+c.receive(queue).Get("message-id"))
		require.Empty(t, b.Peek(jms.Queue(queue)))
	}
	c.do("UNSUBSCRIBE", "", "id:1")
	c.do("SEND", "unheard", "destination:b")
	c.send("SEND", "heard", "destination:a")
	c.receive("heard")
}

func TestOldClientsAreServed(t *testing.T) {
	b := start(t)
	c := dial(t, b.InProcessURL())
	c.send("CONNECT", "", "request-id:7")
	require.Equal(t, "7", c.expect(wire.Connected).Get("response-id"))
	c.do("SUBSCRIBE", "", "id:s", "destination:/topic/t", "ack:AUTO", "activemq.subscriptionName:no-client-id")
	c.send("SEND", "x", "destination:/topic/t", "persistent:", "expires:-1")
	c.receive("x")
	c.do("UNSUBSCRIBE", "", "destination:/topic/t", "activemq.subscriptionName:no-client-id")
	c.do("SEND", "y", "destination:/topic/t")
	c.expectNothing(b)
}

func TestABodyThatIsNoMapGoesOnAsText(t *testing.T) {
	b := start(t)
	connect(t, b).do("SEND", "{", "destination:q", "transformation:jms-map-json")
	require.Equal(t, []string{"{"}, testbroker.Peek[string](b, jms.Queue("q")))
	require.Contains(t, b.Receive(jms.Queue("q")).Properties["transformation-error"], "not jms-map-json")

	c := connect(t, b)
	c.send("SEND", strings.Repeat(",", 1<<18+1), "destination:q", "transformation:jms-map-json")
	c.refused("262144")
}

func TestAdvisoriesHaveActiveMQsShapes(t *testing.T) {
	b := start(t)
	inJSON, inXML := connect(t, b), connect(t, b)
	const topic = "destination:/topic/ActiveMQ.Advisory.Consumer.Queue.q"
	inJSON.do("SUBSCRIBE", "", "id:s", topic)
	inXML.do("SUBSCRIBE", "", "id:s", topic, "transformation:jms-xml")
	c := connect(t, b, "petrel.connection-id:c")
	c.do("SUBSCRIBE", "", "id:s", "destination:q", `selector:a <> '"'`)
	c.do("UNSUBSCRIBE", "", "id:s")

	added := inJSON.expect(wire.Message)
	require.Equal(t, "jms-advisory-json", added.Get("transformation"))
	require.Regexp(t, `^\{"ConsumerInfo":\{"commandId":0,"responseRequired":false,"consumerId":\{"connectionId":"c","sessionId":-1,"value":\d+\},`+
		`"destination":\{"@class":"ActiveMQQueue","string":"q","null":""\},"prefetchSize":`, string(added.Body))
	require.True(t, json.Valid(added.Body))
	require.Contains(t, string(inJSON.expect(wire.Message).Body), `{"RemoveInfo":{"commandId":0,"responseRequired":false,"objectId":{"@class":"ConsumerId",`)

	added = inXML.expect(wire.Message)
	require.Equal(t, "jms-advisory-xml", added.Get("transformation"))
	require.Regexp(t, `(?s)^<ConsumerInfo>.*<destination class="ActiveMQQueue">\s+<string>q</string>\s+<null/>\s+</destination>.*a &lt;`, string(added.Body))
}

func TestAResizeChangesThePrefetch(t *testing.T) {
	b := start(t)
	c := connect(t, b)
	fill(c, "a", "b")
	c.do("SUBSCRIBE", "", "id:s", "destination:q", "ack:client", "activemq.prefetchSize:1")
	c.receive("a")
	c.expectNothing(b)
	c.send("SUBSCRIBE", "", "petrel.resize:s", "activemq.prefetchSize:2")
	c.receive("b")
}
