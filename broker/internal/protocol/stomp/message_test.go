package stomp_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	wire "github.com/petrel/petrel/internal/wire/stomp"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
	"github.com/petrel/petrel/testbroker"
)

func TestHeadersArriveUnchanged(t *testing.T) {
	b := start(t)
	c := connect(t, b)
	c.do("SEND", "hi", "destination:/queue/q", "persistent:true", "priority:7", "timestamp:5", "expires:99999999999999",
		"correlation-id:c", "type:t", "reply-to:/topic/r", "JMSXGroupID:g", "JMSXGroupSeq:2", "content-type:text/plain",
		`odd\cname: a\cb\n😀 `, "twice:1", "twice:2", "message-id:forged", "JMSXUserID:root", "redelivered:true")
	b.Restart()

	c = connect(t, b)
	c.do("SUBSCRIBE", "", "id:s", "destination:/queue/q")
	got := map[string]string{}
	for _, header := range c.receive("hi").Headers {
		require.NotContains(t, got, header.Name)
		got[header.Name] = header.Value
	}
	require.True(t, strings.HasPrefix(got["message-id"], "ID:"))
	delete(got, "message-id")
	require.Equal(t, map[string]string{
		"subscription": "s", "destination": "/queue/q", "persistent": "true", "priority": "7", "timestamp": "5",
		"expires": "99999999999999", "correlation-id": "c", "type": "t", "reply-to": "/topic/r", "JMSXGroupID": "g",
		"JMSXGroupSeq": "2", "content-type": "text/plain", "odd:name": " a:b\n😀 ", "twice": "1",
	}, got)
}

func TestALengthMakesABodyBytes(t *testing.T) {
	b := start(t)
	c := connect(t, b)
	c.do("SUBSCRIBE", "", "id:s", "destination:/topic/t")
	for _, sent := range []struct {
		body    string
		headers []string
		want    jms.BodyKind
	}{
		{"é😀", nil, jms.TextBody},
		{"", nil, jms.TextBody},
		{"a\x00b", []string{"content-length:3"}, jms.BytesBody},
		{"a\x00b", []string{"content-length:3", "amq-msg-type:text"}, jms.TextBody},
		{"ab", []string{"amq-msg-type:bytes"}, jms.BytesBody},
		{"caf\xe9", nil, jms.BytesBody},
	} {
		c.send("SEND", sent.body, append(sent.headers, "destination:/queue/q,/topic/t")...)
		c.receive(sent.body)
		m := b.Receive(jms.Queue("q"))
		require.Equal(t, sent.want, m.Body.Kind(), "%q", sent.body)
		text, err := m.Body.Bytes()
		require.NoError(t, err)
		require.Equal(t, sent.body, string(text))
		require.False(t, m.Persistent)
	}
}

func TestAPropertyCannotPoseAsAHeader(t *testing.T) {
	b := start(t)
	m := jms.NewTextMessage("text")
	m.Properties = jms.Properties{"content-length": 1, "subscription": "other", "count": 3, "note": "a\nack:x"}
	b.Send(jms.Queue("q"), m, template.With(jms.Compress(true)))
	c := connect(t, b, "accept-version:1.0")
	c.send("SUBSCRIBE", "", "destination: /queue/q")
	frame := c.receive("text")
	require.Equal(t, "3", frame.Get("count"))
	require.Empty(t, frame.Get("subscription")+frame.Get("ack")+frame.Get("content-length"))
}

func TestMapMessages(t *testing.T) {
	b := start(t)
	entries := map[string]any{"name": "<Ann>", "age": int32(7), "raw": []byte{1}, "none": nil}
	for transformation, want := range map[string]string{
		"":             `{"age":7,"name":"\u003cAnn\u003e","none":null,"raw":"AQ=="}`,
		"jms-map-json": `{"map":{"entry":[{"string":"age","int":7},{"string":["name",`,
		"jms-map-xml":  "<map>\n  <entry>\n    <string>age</string>\n    <int>7</int>",
		"jms-json":     `{"map":{"entry":[`,
		"jms-xml":      "<map>",
	} {
		b.Send(jms.Queue("q"), jms.NewMapMessage(entries))
		c := connect(t, b)
		c.do("SUBSCRIBE", "", "id:s", "destination:q", "transformation:"+transformation)
		body := string(c.expect(wire.Message).Body)
		require.True(t, strings.HasPrefix(body, want), body)
		if strings.HasPrefix(transformation, "jms-map") {
			c.do("SEND", body, "destination:back", "transformation:"+transformation)
			got, err := b.Receive(jms.Queue("back")).Body.Map()
			require.NoError(t, err)
			require.Equal(t, entries, got)
		}
		c.do("DISCONNECT", "")
	}
}

func fill(c *client, bodies ...string) {
	for _, body := range bodies {
		c.do("SEND", body, "destination:/queue/q", "persistent:true")
	}
}

func TestAckModesInEachVersion(t *testing.T) {
	for version, ack := range map[string]func(*wire.Frame) []string{
		"1.0": func(m *wire.Frame) []string { return []string{"message-id:" + m.Get("message-id")} },
		"1.1": func(m *wire.Frame) []string { return []string{"message-id:" + m.Get("message-id"), "subscription:s"} },
		"1.2": func(m *wire.Frame) []string { return []string{"id:" + m.Get("ack")} },
	} {
		for mode, left := range map[string][]string{"auto": nil, "client": {"c"}, "client-individual": {"a", "c"}} {
			t.Run(version+" "+mode, func(t *testing.T) {
				b := start(t)
				c := connect(t, b, "accept-version:"+version)
				fill(c, "a", "b", "c")
				c.do("SUBSCRIBE", "", "id:s", "destination:/queue/q", "ack:"+mode)
				_, second, _ := c.receive("a"), c.receive("b"), c.receive("c")
				if mode != "auto" {
					c.do("ACK", "", ack(second)...)
					c.send("ACK", "", ack(second)...) // A second one is harmless.
				}
				c.do("UNSUBSCRIBE", "", "id:s")

				c.do("SUBSCRIBE", "", "id:s", "destination:/queue/q")
				for _, body := range left {
					frame := c.receive(body)
					require.Equal(t, "true 2", frame.Get("redelivered")+" "+frame.Get("JMSXDeliveryCount"))
				}
				c.expectNothing(b)
			})
		}
	}
}

func TestAutoAckNeitherLosesNorRepeatsAcrossUnsubscribes(t *testing.T) {
	b := start(t)
	c := connect(t, b)
	const count = 500
	for i := range count {
		c.send("SEND", strconv.Itoa(i), "destination:q")
	}
	for next := 0; next < count; {
		c.send("SUBSCRIBE", "", "id:s", "destination:q", "activemq.prefetchSize:7")
		c.receive(strconv.Itoa(next))
		c.send("UNSUBSCRIBE", "", "id:s", "receipt:1")
		next++
		for frame := c.next(); frame.Command == wire.Message; frame = c.next() {
			require.Equal(t, strconv.Itoa(next), string(frame.Body))
			next++
		}
	}
	require.Empty(t, b.Peek(jms.Queue("q")))
}

func TestNackDeadLettersOnlyTheMessageThatItNames(t *testing.T) {
	for _, mode := range []string{"client", "client-individual"} {
		b := start(t)
		c := connect(t, b)
		fill(c, "a", "b")
		c.do("SUBSCRIBE", "", "id:s", "destination:/queue/q", "ack:"+mode)
		c.receive("a")
		c.send("NACK", "", "id:"+c.receive("b").Get("ack"))
		if mode == "client" {
			require.Equal(t, "true", c.receive("a").Get("redelivered"), "a later ACK must not consume it")
		}
		c.expectNothing(b)
		require.Equal(t, []string{"b"}, testbroker.Peek[string](b, jms.DeadLetterQueue))
	}
}

func TestTransactionsCoverSendsAndAcks(t *testing.T) {
	b := start(t)
	c := connect(t, b)
	fill(c, "in")
	c.do("SUBSCRIBE", "", "id:s", "destination:/queue/q", "ack:client-individual")
	ack := c.receive("in").Get("ack")
	for _, end := range []string{"ABORT", "COMMIT"} {
		c.do("BEGIN", "", "transaction:t")
		c.do("ACK", "", "id:"+ack, "transaction:t")
		c.do("SEND", end, "destination:out", "transaction:t")
		require.Len(t, b.Peek(jms.Queue("q")), 1)
		require.Empty(t, b.Peek(jms.Queue("out")))
		c.do(end, "", "transaction:t")
		c.expectNothing(b) // ABORT sends nothing again.
	}
	require.Empty(t, b.Peek(jms.Queue("q")))
	require.Equal(t, []string{"COMMIT"}, testbroker.Peek[string](b, jms.Queue("out")))
}

func TestPrefetchAndSelector(t *testing.T) {
	b := start(t)
	c := connect(t, b)
	for _, n := range []string{"9", "10", "11"} {
		c.do("SEND", n, "destination:q", "n:"+n)
	}
	c.do("SUBSCRIBE", "", "id:s", "destination:/queue/q?consumer.prefetchSize=1", "ack:client", "selector:n > 9")
	first := c.receive("10")
	c.expectNothing(b)
	c.send("ACK", "", "id:"+first.Get("ack"))
	c.receive("11")
}

func TestDurableSubscriptions(t *testing.T) {
	b := start(t)
	subscribe := func() *client {
		c := connect(t, b, "client-id:me")
		c.do("SUBSCRIBE", "", "id:s", "destination:/topic/t", "activemq.subscriptionName:d")
		return c
	}
	subscribe().do("UNSUBSCRIBE", "", "id:s")
	b.Send(jms.Topic("t"), "kept")
	b.Restart()
	c := subscribe()
	c.receive("kept")
	c.do("UNSUBSCRIBE", "", "id:s", "activemq.subscriptionName:d")
	c.do("DISCONNECT", "")
	b.Send(jms.Topic("t"), "missed")
	subscribe().expectNothing(b)
}

func TestTemporaryQueuesArePrivate(t *testing.T) {
	b := start(t)
	asker, other := connect(t, b), connect(t, b)
	asker.do("SUBSCRIBE", "", "id:s", "destination:/temp-queue/r")
	other.do("SUBSCRIBE", "", "id:own", "destination:/temp-queue/r")
	other.do("SUBSCRIBE", "", "id:s", "destination:q")
	asker.do("SEND", "?", "destination:q", "reply-to:/temp-queue/r")
	replyTo := other.receive("?").Get("reply-to")
	require.True(t, strings.HasPrefix(replyTo, "/remote-temp-queue/"), replyTo)
	other.do("SEND", "!", "destination:"+replyTo)
	require.Equal(t, "/temp-queue/r", asker.receive("!").Get("destination"))

	asker.do("DISCONNECT", "")
	other.send("SEND", "late", "destination:"+replyTo)
	other.refused("does not exist")
}

func TestBrowsingEndsWithAMarkAndTakesNothing(t *testing.T) {
	b := start(t)
	c := connect(t, b)
	for _, bodies := range [][]string{nil, {"a", "b"}} {
		fill(c, bodies...)
		c.do("SUBSCRIBE", "", "id:s", "destination:/queue/q", "browser:true", "ack:client")
		for _, body := range bodies {
			c.receive(body)
		}
		end := c.receive("")
		require.Equal(t, "end", end.Get("browser"))
		c.do("ACK", "", "id:"+end.Get("ack"))
		c.do("UNSUBSCRIBE", "", "id:s")
		require.Len(t, b.Peek(jms.Queue("q")), len(bodies))
	}
}

func TestScheduledDelay(t *testing.T) {
	b := start(t)
	c := connect(t, b)
	c.do("SUBSCRIBE", "", "id:s", "destination:q")
	c.do("SEND", "later", "destination:q", "AMQ_SCHEDULED_DELAY:3600000")
	c.expectNothing(b)
	b.Advance(time.Hour + time.Second)
	c.receive("later")
}

func TestJMSDeliveryModeMakesAMessagePersistent(t *testing.T) {
	b := start(t)
	c := connect(t, b)
	for _, mode := range []string{"PERSISTENT", "NON_PERSISTENT", "2"} {
		c.do("SEND", mode, "destination:/queue/q", "JMSDeliveryMode:"+mode)
	}
	b.Restart()
	require.Equal(t, []string{"PERSISTENT", "2"}, testbroker.Peek[string](b, jms.Queue("q")))
}
