//go:build unix

package console

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
)

const (
	hostileName = `<img src=x onerror=document.title='owned'>"'&amp;#/../%41+é`
	hostileBody = `</pre><script>document.title='owned'</script><svg onload="document.title='owned'">`
	messageRows = "main button.link"
)

type rig struct {
	*browser
	broker *peer.Broker
	site   string
	// login is for the broker's own port.
	login []jms.Option
}

func startBroker(b *browser, flags ...string) rig {
	address := peer.Address(peer.FreePort(b.t))
	r := rig{browser: b, broker: peer.PetrelWith(b.t, append(flags, "--console", address, "--json")), site: "http://" + address}
	require.Eventually(b.t, func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	}, patience, 10*time.Millisecond)
	return r
}

func (r rig) session(options ...jms.Option) *jms.Session {
	factory, err := jms.NewConnectionFactory(r.broker.URL("tcp"), append(options, r.login...)...)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { factory.Close() })
	conn, err := factory.Connect(r.t.Context())
	require.NoError(r.t, err)
	session, err := conn.NewSession(jms.IndividualAcknowledge)
	require.NoError(r.t, err)
	return session
}

func (r rig) send(s *jms.Session, to jms.Destination, body string, options ...jms.ProducerOption) {
	producer, err := s.NewProducer(r.t.Context(), to, options...)
	require.NoError(r.t, err)
	_, err = producer.Send(r.t.Context(), jms.NewTextMessage(body))
	require.NoError(r.t, err)
}

func (r rig) bodies(queue string) []string {
	bodies := []string{}
	conn := r.session().Connection()
	defer conn.Close()
	for m, err := range conn.Browse(r.t.Context(), jms.Queue(queue)) {
		require.NoError(r.t, err)
		text, err := m.Body.Text()
		require.NoError(r.t, err)
		bodies = append(bodies, text)
	}
	return bodies
}

func (r rig) goTo(page string) {
	r.t.Helper()
	r.click("nav a", page)
	r.see("nav a[aria-current]", page)
}

// open shows a queue's page.
func (r rig) open(queue string) {
	r.t.Helper()
	until[bool](r.browser, `queue => Boolean(location.hash = '#/destination?' + new URLSearchParams({destination: 'queue://' + queue}))`, queue)
	r.see("h1", queue)
}

// setProperty fills in the last row of the properties.
func (r rig) setProperty(name, value string) {
	r.t.Helper()
	r.fill(".property:last-child [placeholder=Name]", name)
	r.fill(".property:last-child [placeholder=Value]", value)
}

// api makes a change behind the page's back.
func (r rig) api(action, body string) {
	r.t.Helper()
	response, err := http.Post(r.site+"/api/v1/"+action, "application/json", strings.NewReader(body))
	require.NoError(r.t, err)
	defer response.Body.Close()
	require.Equal(r.t, http.StatusOK, response.StatusCode, body)
}

// fail makes a dead letter for each cause, with the cause as its body.
func (r rig) fail(queue string, causes ...string) {
	session := r.session()
	consumer, err := session.NewConsumer(r.t.Context(), jms.Queue(queue))
	require.NoError(r.t, err)
	for _, cause := range causes {
		r.send(session, jms.Queue(queue), cause)
		m, err := consumer.Receive(r.t.Context())
		require.NoError(r.t, err)
		require.NoError(r.t, m.DeadLetter(errors.New(cause)))
	}
	require.NoError(r.t, session.Connection().Close())
}

// seeAsText is see, and that no part of the text became an element.
func (r rig) seeAsText(css, text string) {
	r.t.Helper()
	r.see(css, text)
	r.count("body :is(script, img:not(.brand img), [onload], [onerror])", 0)
}

func TestConsole(t *testing.T) {
	b := startBrowser(t)
	r := startBroker(b, "--name", "mq-1")
	b.do(chromedp.Navigate(r.site))
	for _, flow := range []struct {
		name string
		run  func(rig)
	}{
		{"queue", queueFlow}, {"dead letters", deadLetterFlow}, {"clients and jobs", clientFlow},
		{"causes that differ by a code", codesFlow}, {"only what was counted", countedFlow}, {"a changed selector", selectorFlow},
		{"a double click", doubleClickFlow}, {"a move to a typo", typoFlow}, {"property types", propertyFlow},
		{"a topic's subscriptions", topicFlow}, {"a job", jobFlow}, {"long names", longNameFlow}, {"a frozen broker", frozenFlow}, {"jolokia.js", jolokiaFlow},
		{"many queues", pagingFlow}, {"overview", overviewFlow}, {"other sites", otherSiteFlow},
		{"stop", stopFlow}, {"users", usersFlow}, {"a directory and a token", directoryFlow},
	} {
		passed := t.Run(flow.name, func(t *testing.T) {
			b.t = t
			flow.run(r)
			b.requireNoComplaints()
		})
		if !passed {
			break
		}
	}
}

func queueFlow(r rig) {
	r.goTo("Queues")
	r.click("button", "New queue")
	r.fill("dialog [name=name]", hostileName)
	r.confirm("Created")
	r.seeAsText("td a", hostileName)
	r.click("td a", hostileName)
	r.seeAsText("h1", hostileName)

	for i, body := range []string{hostileBody, `{"id":9007199254740993}`, "third"} {
		r.click("button", "Send a message")
		r.fill("dialog [name=body]", body)
		r.setProperty("n", fmt.Sprint(i))
		r.click("dialog button", "Add a property")
		r.setProperty("<b>x</b>", hostileBody)
		r.confirm("Sent")
		r.count(messageRows, i+1)
	}
	r.click(messageRows, hostileBody)
	r.seeAsText("dialog pre", hostileBody)
	r.seeAsText("dialog dt", "<b>x</b>")
	r.click("dialog button", "Close")
	r.click(messageRows, "9007199254740993")
	r.see("dialog pre", "{\n  \"id\": 9007199254740993\n}")
	r.click("dialog button", "Delete")
	r.confirm("Deleted 1 message")

	r.enter("[name=selector]", "n = ")
	r.see(".problem", "invalid selector")
	r.enter("[name=selector]", "n = 2")
	r.count(messageRows, 1)
	r.click("td input", "")
	r.click("main button", "Move")
	r.api("create", `{"destination":"archive"}`)
	r.fill("dialog [name=to]", "archive")
	r.confirm("Moved 1 message")
	require.Equal(r.t, []string{"third"}, r.bodies("archive"))
	require.Equal(r.t, []string{hostileBody}, r.bodies(hostileName))

	r.click("button", "Pause")
	r.see("h1 .pill", "paused")
	r.click("button", "Resume")
	r.count("h1 .pill", 0)
	r.click("button", "Purge")
	r.see("dialog", "Delete 1 message")
	r.click("dialog button", "Cancel")
	require.Len(r.t, r.bodies(hostileName), 1)
	r.click("button", "Purge")
	r.confirm("Deleted 1 message")
	require.Empty(r.t, r.bodies(hostileName))
	r.click("button", "Remove")
	r.confirm("Removed")
	r.see("h2", "1 queue")
}

func deadLetterFlow(r rig) {
	r.fail("orders", "order 17: no stock", "order 18: no stock", hostileBody)
	r.goTo("Dead letters")
	r.seeAsText("td", hostileBody)
	r.see("tbody tr:first-child", "order #: no stock")
	r.click("tbody tr:first-child button", "Retry")
	r.confirm("Sent 2 messages back")
	require.Equal(r.t, []string{"order 17: no stock", "order 18: no stock"}, r.bodies("orders"))
	r.count("tbody tr", 1)
	r.click("td button", "Delete")
	r.confirm("Deleted 1 message")
	r.see(".empty", "No dead letters")
}

func clientFlow(r rig) {
	session := r.session(jms.ClientID(hostileName), jms.Reconnect(false))
	_, err := session.NewConsumer(r.t.Context(), jms.Topic("prices"), jms.Durable(hostileBody))
	require.NoError(r.t, err)
	_, err = session.NewConsumer(r.t.Context(), jms.Queue("orders"), jms.Prefetch(1))
	require.NoError(r.t, err)
	r.send(session, jms.Topic("prices"), "tea")
	r.send(session, jms.Queue("later"), hostileBody, jms.Delay(time.Hour))

	r.goTo("Topics")
	r.see("td a", "prices")
	r.goTo("Connections")
	r.seeAsText("td", hostileName+"slow")
	r.click("td button", "Disconnect")
	r.confirm("Closed 1 connection")
	<-session.Connection().Done()

	r.goTo("Storage")
	r.seeAsText("td", hostileBody+"offline")
	r.click("td a", hostileBody)
	r.see(messageRows, "tea")
	r.goTo("Subscriptions")
	r.click("td button", "Delete")
	r.confirm("Deleted")
	r.see(".empty", "No durable subscriptions")

	r.goTo("Scheduled")
	r.seeAsText("td", hostileBody)
	r.click("td button", "Delete")
	r.confirm("Deleted 1 job")
	r.see(".empty", "Nothing is scheduled")
}

func pagingFlow(r rig) {
	const queues = 10_000
	session := r.session()
	producer, err := session.NewProducer(r.t.Context(), jms.Destination{}, jms.Persistent(false))
	require.NoError(r.t, err)
	for i := range queues {
		_, err := producer.SendTo(r.t.Context(), jms.Queue(fmt.Sprintf("shard.%04d", i)), jms.NewTextMessage("x"))
		require.NoError(r.t, err)
	}
	require.NoError(r.t, producer.Flush(r.t.Context()))
	r.goTo("Queues")
	r.click("th button", "Messages")
	r.see("th[aria-sort]", "Messages")
	r.fill("[name=search]", "SHARD.")
	r.see("h2", "10,000 queues")
	r.count("tbody tr", 50)
	r.click(".pager button", "Next")
	r.see("tbody tr:first-child", "shard.0050")
	r.fill("[name=search]", "9999")
	r.count("tbody tr", 1)
}

func overviewFlow(r rig) {
	r.goTo("Overview")
	r.see("h1", "mq-1master")
	r.see(".tile", "10,003")
	r.count(".chart .trace", 3)
	r.atBothWidths("overview")
	background := func() string {
		return until[string](r.browser, `() => getComputedStyle(document.body).backgroundColor`)
	}
	before := background()
	r.click("#theme", "")
	require.NotEqual(r.t, before, background())
}

func otherSiteFlow(r rig) {
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><body><script>
			const post = {method: 'POST', body: '{"queue":"archive","all":true}'};
			const leak = async response => document.body.append('lea' + 'ked', await response.text());
			Promise.allSettled([
				fetch('%[1]s/api/jolokia/search/*:*').then(leak),
				fetch('%[1]s/api/jolokia/', {method: 'POST', body: '{"type":"list"}'}).then(leak),
				fetch('%[1]s/admin/xml/queues.jsp').then(leak),
				fetch('%[1]s/api/v1/delete', {...post, mode: 'no-cors'}),
				fetch('%[1]s/api/v1/delete', {...post, headers: {'Content-Type': 'application/json'}}),
				fetch('%[1]s/api/message/archive?type=queue', {mode: 'no-cors', referrerPolicy: 'no-referrer'}),
				fetch('%[1]s/api/message/archive?type=queue', {...post, mode: 'no-cors'}),
			]).then(() => document.body.append('fini' + 'shed'));
		</script>`, r.site)
	}))
	defer other.Close()
	for _, host := range []string{"127.0.0.1", "other.test"} {
		r.do(chromedp.Navigate(strings.Replace(other.URL, "127.0.0.1", host, 1)))
		r.see("body", "finished")
		require.NotContains(r.t, r.text("body"), "leaked")
	}
	require.Equal(r.t, []string{"third"}, r.bodies("archive"))
	r.do(chromedp.Navigate(strings.Replace(r.site, "127.0.0.1", "rebound.test", 1) + "/api/v1/messages?queue=archive"))
	r.see("body", "does not answer to the name")
}

func stopFlow(r rig) {
	r.do(chromedp.Navigate(r.site))
	r.open("archive")
	r.see(messageRows, "third")
	r.click("td input", "")
	r.click("main button", "Delete")
	r.see("dialog", "Delete 1 message")
	require.Zero(r.t, r.broker.Stop())
	r.click("dialog [type=submit]", "")
	r.see("dialog .problem", "The broker does not answer. The change may or may not have been made.")
	r.click("dialog button", "Cancel")
	r.see("main .problem", "The broker does not answer.")
	r.see("#trouble", "does not answer")
	require.NotContains(r.t, r.text("body"), "fetch")

	r.broker.Start()
	r.see(messageRows, "third")
	r.count("#trouble:not([hidden]), .stale", 0)
	for line := range strings.Lines(r.broker.Output()) {
		require.True(r.t, json.Valid([]byte(line)), line)
	}
	require.Contains(r.t, r.broker.Output(), `"action":"delete"`)
}
