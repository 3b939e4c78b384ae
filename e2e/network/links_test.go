package network

import (
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
)

const (
	users = `<plugins><simpleAuthenticationPlugin><users>
  <authenticationUser username="` + user + `" password="` + password + `" groups="links"/></users></simpleAuthenticationPlugin></plugins>`
	replay = `<destinationPolicy><policyMap><policyEntries><policyEntry queue="*.replayed"><networkBridgeFilterFactory>
  <conditionalNetworkBridgeFilterFactory replayWhenNoConsumers="true"/></networkBridgeFilterFactory></policyEntry></policyEntries></policyMap></destinationPolicy>`
	keysPassword = "throw-away"
)

// pairing is one kind of link between the test's ActiveMQ and a Petrel of its own, whose name starts those of its destinations.
type pairing struct {
	name                     string
	petrelDials, duplex, tls bool
}

func (p pairing) connector(to *node, securePort string) string {
	url := to.url()
	if p.tls {
		url = "ssl://" + securePort
	}
	return connector(url, fmt.Sprintf(`name="%s" duplex="%t" userName="%s" password="%s"`, p.name, p.duplex, user, password), fmt.Sprintf(`
<excludedDestinations><queue physicalName="*.excluded"/></excludedDestinations>
<staticallyIncludedDestinations><queue physicalName="%s.static"/></staticallyIncludedDestinations>`, p.name))
}

// sslContext gives every broker the same key, and has it trust that.
func sslContext(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "keys.p12")
	output, err := exec.Command(peer.Program(t, "keytool"), "-genkeypair", "-keyalg", "EC", "-keystore", path, "-storepass", keysPassword,
		"-dname", "CN=broker", "-ext", "san=ip:127.0.0.1").CombinedOutput()
	require.NoError(t, err, "%s", output)
	return fmt.Sprintf(`<sslContext><sslContext keyStore="file:%[1]s" keyStorePassword="%[2]s" trustStore="file:%[1]s" trustStorePassword="%[2]s"/></sslContext>`, path, keysPassword)
}

func TestEachKindOfLinkWithActiveMQ(t *testing.T) {
	pairings := []pairing{{"out", true, false, true}, {"outduplex", true, true, false}, {"in", false, false, false}, {"induplex", false, true, true}}
	securePorts := map[*node]string{}
	newSecureNode := func(kind product, name string) *node {
		n := newNode(t, kind, name)
		securePorts[n] = peer.Address(peer.FreePort(t))
		n.morePorts = fmt.Sprintf(`<transportConnector uri="ssl://%s?needClientAuth=true"/>`, securePorts[n])
		n.login = []jms.Option{jms.Credentials(user, password)}
		return n
	}
	old, common := newSecureNode(activeMQ, "old"), replay+users+sslContext(t)
	petrels, dialed := map[pairing]*node{}, ""
	for _, p := range pairings {
		n := newSecureNode(petrel, p.name)
		petrels[p] = n
		if p.petrelDials {
			n.start(t, common+connectors(p.connector(old, securePorts[old])))
		} else {
			dialed += p.connector(n.start(t, common), securePorts[n])
		}
	}
	old.start(t, common+connectors(dialed))

	for _, p := range pairings {
		from, to := old, petrels[p]
		if p.petrelDials {
			from, to = to, from
		}
		static := jms.Queue(p.name + ".static")
		way{p.name + ".", static, from, to, false}.check(t, p.duplex)
		if p.duplex {
			way{p.name + "back.", static, to, from, true}.check(t, true)
		}
	}

	t.Run("the state is shown", func(t *testing.T) {
		n := petrels[pairings[0]]
		n.awaitLink(t, `out to old ssl://.*: up since`, `petrel_link_up{link="out",peer="ssl://[\d.:]+"} 1`)
		petrels[pairings[2]].awaitLink(t, `in from old .*: up since`, `petrel_link_up{link="in",peer="old"} 1`)
		old.Kill()
		n.awaitLink(t, `down since .*connection refused`, `petrel_link_up{.*} 0`)
		n.AwaitOutput(`network link down.*peer=old`)
	})
}

// awaitLink waits until "petrel stat" and the metrics match their patterns.
func (n *node) awaitLink(t *testing.T, stat, metric string) {
	t.Helper()
	eventually(t, "stat shows "+stat, func() bool {
		return regexp.MustCompile(stat).MatchString(command(t, "stat", "--console", n.console, "--user", user, "--password", password))
	})
	eventually(t, "the metrics show "+metric, func() bool { return regexp.MustCompile(metric).MatchString(n.get(t, "/metrics")) })
}

// way is one direction of a link.
type way struct {
	prefix   string
	static   jms.Destination
	from, to *node
	// back is for the direction towards the broker that dials.
	back bool
}

func (w way) check(t *testing.T, duplex bool) {
	checks := map[string]func(*testing.T){
		"queue": w.queue, "topic": w.topic, "durable": w.durable, "virtual": w.virtualTopic, "reply": w.reply, "lists": w.lists, "churn": w.churn,
	}
	if duplex {
		checks["replay"] = w.replay
	}
	for _, name := range slices.Sorted(maps.Keys(checks)) {
		if !t.Run(w.prefix+name, checks[name]) {
			t.FailNow()
		}
	}
}

func (w way) queue(t *testing.T) {
	queue, source := jms.Queue(w.prefix+"orders"), w.from.client(t)
	source.send(queue, numbers("", 20)...)
	sent := &jms.Message{
		Body: jms.Map(map[string]any{"price": 1.5}), Properties: jms.Properties{"region": "eu"},
		CorrelationID: "7", Type: "order", GroupID: "g", ReplyTo: jms.Queue("replies"),
	}
	result := source.sendMessage(queue, sent, jms.Priority(7), jms.TimeToLive(time.Hour), jms.Compress(true))
	source.sendMessage(queue, jms.NewTextMessage("fleeting"), jms.Persistent(false))

	consumer := w.to.client(t).listen(queue)
	var texts []string
	for range 22 {
		m := peer.Receive(t, consumer)
		if m.ID != result.MessageID {
			require.Equal(t, m.Body.String() != "fleeting", m.Persistent)
			texts = append(texts, m.Body.String())
			continue
		}
		require.Equal(t,
			[]any{sent.Body.String(), "eu", "7", "order", "g", sent.ReplyTo, 7, time.Hour},
			[]any{m.Body.String(), m.Properties["region"], m.CorrelationID, m.Type, m.GroupID, m.ReplyTo, m.Priority, m.Expiration.Sub(m.Timestamp)})
	}
	// ActiveMQ does not keep the order between persistent messages and others.
	require.Equal(t, numbers("", 20), slices.DeleteFunc(texts, func(text string) bool { return text == "fleeting" }))
	require.Len(t, texts, 21)
	eventually(t, "the source is empty", func() bool { return source.depth(queue) == 0 })
}

func (w way) topic(t *testing.T) {
	topic, source := jms.Topic(w.prefix+"prices"), w.from.client(t)
	first, second := w.to.client(t).listen(topic), w.to.client(t).listen(topic)
	source.awaitConsumers(topic, 1)
	source.send(topic, numbers("", 10)...)
	require.Equal(t, numbers("", 10), take(t, first, 10))
	require.Equal(t, numbers("", 10), take(t, second, 10))
}

func (w way) durable(t *testing.T) {
	topic, id := jms.Topic(w.prefix+"events"), jms.ClientID(w.prefix+"books")
	subscriber := w.to.client(t, id)
	subscriber.listen(topic, jms.Durable("all"))
	w.from.client(t).awaitConsumers(topic, 1)
	require.NoError(t, subscriber.Connection().Close())

	if w.to.product == petrel {
		w.to.Stop()
		w.from.client(t).send(topic, "kept")
		w.to.Start()
		// A dialled ActiveMQ resumes the link's subscription by itself. If it hears of the subscriber at that
		// very moment, it counts its own subscription as a second subscriber, and never ends it.
		if w.back {
			w.to.awaitLink(t, `up since`, `petrel_link_received_total{.*} 1\n`)
		}
	} else {
		w.from.Stop()
		w.from.Start()
		w.from.client(t).send(topic, "kept")
	}
	subscriber = w.to.client(t, id)
	consumer := subscriber.listen(topic, jms.Durable("all"))
	require.Equal(t, []string{"kept"}, take(t, consumer, 1))

	source := w.from.client(t)
	advisories := source.listen(jms.ConsumerAdvisories(topic))
	take(t, advisories, 1)
	require.NoError(t, errors.Join(consumer.Close(), subscriber.Connection().Unsubscribe(t.Context(), "all")))
	gone, _ := peer.Receive(t, advisories).Advisory()
	require.True(t, gone.Removed, "the link's subscription ends with its last subscriber")
}

func (w way) virtualTopic(t *testing.T) {
	queue, source := jms.VirtualTopicQueue("books", w.prefix+"sales"), w.from.client(t)
	consumer := w.to.client(t).listen(queue)
	source.awaitConsumers(queue, 1)
	source.send(jms.VirtualTopic(w.prefix+"sales"), numbers("", 5)...)
	require.Equal(t, numbers("", 5), take(t, consumer, 5))
}

// reply has the answer cross the link.
func (w way) reply(t *testing.T) {
	asker, server := w.to.client(t), w.from.client(t)
	replyTo, err := asker.Connection().NewTemporaryQueue(t.Context())
	require.NoError(t, err)
	replies := asker.listen(replyTo)
	server.awaitConsumers(replyTo, 1)
	server.send(replyTo, "answer")
	require.Equal(t, []string{"answer"}, take(t, replies, 1))
}

func (w way) lists(t *testing.T) {
	excluded, source, target := jms.Queue(w.prefix+"excluded"), w.from.client(t), w.to.client(t)
	target.listen(excluded, nothing)
	source.send(excluded, "stays")
	source.send(w.static, "goes")
	eventually(t, "the message has crossed with no consumer", func() bool { return target.depth(w.static) == 1 })
	require.Equal(t, []string{"goes"}, take(t, target.listen(w.static), 1))
	require.Equal(t, []int{1, 0}, []int{source.depth(excluded), target.depth(excluded)})
}

// churn causes more advisories than the link's prefetch of them.
func (w way) churn(t *testing.T) {
	target := w.to.client(t)
	for range 600 {
		require.NoError(t, target.listen(jms.Queue("churn.excluded")).Close())
	}
	queue := jms.Queue(w.prefix + "afterwards")
	w.from.client(t).send(queue, "heard")
	require.Equal(t, []string{"heard"}, take(t, target.listen(queue), 1))
}

func (w way) replay(t *testing.T) {
	queue, source, target := jms.Queue(w.prefix+"replayed"), w.from.client(t), w.to.client(t)
	source.send(queue, numbers("", 10)...)
	consumer := target.listen(queue, nothing)
	eventually(t, "all have crossed", func() bool { return source.depth(queue) == 0 && target.depth(queue) == 10 })
	require.NoError(t, consumer.Close())
	require.Equal(t, numbers("", 10), take(t, source.listen(queue), 10))
}
