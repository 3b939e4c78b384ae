package broker_test

import (
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
)

// curl calls the message API of one broker.
type curl struct {
	t      *testing.T
	broker *broker.Broker
	server *httptest.Server
}

type answer struct {
	status int
	header http.Header
	body   string
}

func newCurl(t *testing.T, config broker.Config) curl {
	b := start(t, config)
	server := httptest.NewServer(b.MessageAPI("https://friend.example"))
	t.Cleanup(server.Close)
	return curl{t, b, server}
}

func (c curl) do(method, path, body string, headers ...string) answer {
	c.t.Helper()
	request, err := http.NewRequest(method, c.server.URL+"/api/message"+path, strings.NewReader(body))
	require.NoError(c.t, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded") // as curl -d does
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := c.server.Client().Do(request)
	require.NoError(c.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(c.t, err)
	return answer{response.StatusCode, response.Header, string(text)}
}

func TestRESTSendsAndReceives(t *testing.T) {
	c := newCurl(t, inMemory())
	sent := c.do("POST", "/shop/orders?type=queue&JMSCorrelationID=c7&JMSTimeToLive=60000", "body=h%C3%A9+there;&colour=red&JMSPriority=7")
	require.Equal(t, http.StatusOK, sent.status, sent.body)
	for m, err := range admin(t, c.broker).Browse(broker.Selection{Queue: address.Queue("shop.orders")}) {
		require.NoError(t, err)
		assert.Equal(t, []any{true, uint8(7), int64(60000)}, []any{m.Persistent, m.Priority, m.Expiration - m.Timestamp})
	}

	const queue = "?destination=queue://shop.orders&readTimeout=0"
	assert.Equal(t, http.StatusNoContent, c.do("GET", queue, "", "selector", "colour = 'blue'").status)
	got := c.do("DELETE", queue, "", "selector", "colour = 'red'")
	assert.Equal(t, "hé there;", got.body)
	for name, want := range map[string]string{
		"id": sent.header.Get("messageID"), "destination": "queue://shop.orders", "colour": "red", "JMSCorrelationID": "c7",
	} {
		assert.Equal(t, want, got.header.Get(name))
	}
	assert.Equal(t, http.StatusNoContent, c.do("GET", queue, "").status)
	assert.Zero(t, depth(t, c.broker, "shop.orders"))
}

func TestRESTBodiesArriveUnchanged(t *testing.T) {
	c := newCurl(t, inMemory())
	for body, contentType := range map[string]string{
		`{"off": "10% & more"}`: "text/plain; charset=utf-8",
		"a\r\n🐦":                "text/plain; charset=utf-8",
		"":                      "text/plain; charset=utf-8",
		"<?xml?><a/>":           "application/xml; charset=utf-8",
		"\xff\x00":              "application/octet-stream",
	} {
		require.Equal(t, http.StatusOK, c.do("POST", "/q?type=queue", body).status)
		got := c.do("GET", "/q?type=queue", "")
		assert.Equal(t, []string{body, contentType}, []string{got.body, got.header.Get("Content-Type")})
	}
}

func TestRESTTopicSubscriptionsOutliveARequest(t *testing.T) {
	for _, name := range []string{"&clientId=me", ""} {
		c := newCurl(t, inMemory())
		if name == "" {
			c.server.Client().Jar, _ = cookiejar.New(nil)
		}
		poll := "/news?readTimeout=0" + name
		assert.Equal(t, http.StatusNoContent, c.do("GET", poll, "").status)
		c.do("POST", "/news", "body=one")
		c.do("POST", "/news", "body=two")
		assert.Equal(t, "one", c.do("GET", poll, "").body)
		assert.Equal(t, "two", c.do("GET", poll, "").body)

		c.do("POST", "/news", "body=three")
		assert.Equal(t, http.StatusOK, c.do("POST", "/news", "action=unsubscribe"+name).status)
		assert.Equal(t, http.StatusNoContent, c.do("GET", poll+"&oneShot=true", "").status)
		assert.Empty(t, admin(t, c.broker).Connections())
	}
}

func TestRESTNamesWhatIsWrongWithARequest(t *testing.T) {
	c := newCurl(t, inMemory())
	for path, want := range map[string]string{
		"":                             "name a destination",
		"/q?type=qeueu":                "type must be queue or topic",
		"/q?JMSPriority=12":            "JMSPriority must be from 0 to 9",
		"/q?JMSDeliveryMode=persistnt": "persistent or non_persistent",
		"/q?a=1&a=2":                   "more than once",
		"/q?a=100%":                    "not URL-encoded",
		"/q?AMQ_SCHEDULED_DELAY=soon":  "AMQ_SCHEDULED_DELAY",
	} {
		got := c.do("POST", path, "x")
		assert.Equal(t, http.StatusBadRequest, got.status, path)
		assert.Contains(t, got.body, want)
	}
	assert.Equal(t, http.StatusBadRequest, c.do("GET", "/q", "", "selector", "a = ").status)
	assert.Equal(t, http.StatusMethodNotAllowed, c.do("HEAD", "/q", "").status)
	require.NoError(t, c.broker.Close())
	assert.Equal(t, http.StatusServiceUnavailable, c.do("POST", "/q", "x").status)
}

func TestRESTAppliesLoginsAndPermissions(t *testing.T) {
	config := inMemory()
	config.Authenticate = clerkOnly
	c := newCurl(t, config)
	login := []string{"Authorization", "Basic Y2xlcms6bGV0bWVpbg=="} // clerk:letmein
	for _, method := range []string{"POST", "GET"} {
		refused := c.do(method, "/q?type=queue", "")
		assert.Equal(t, http.StatusUnauthorized, refused.status)
		assert.Contains(t, refused.header.Get("WWW-Authenticate"), "Basic")
		assert.Equal(t, http.StatusForbidden, c.do(method, "/vault?type=queue", "", login...).status)
		assert.Equal(t, http.StatusOK, c.do(method, "/q?type=queue", "", login...).status)
	}
}

func TestRESTCannotBeDrivenByAnotherSite(t *testing.T) {
	c := newCurl(t, inMemory())
	allowed := c.do("POST", "/q?type=queue", "x", "Origin", "https://friend.example")
	assert.Equal(t, "https://friend.example", allowed.header.Get("Access-Control-Allow-Origin"))
	assert.Equal(t, http.StatusForbidden, c.do("POST", "/q?type=queue", "x", "Origin", "https://other.example").status)
	assert.Equal(t, http.StatusForbidden, c.do("GET", "/q?type=queue", "", "Sec-Fetch-Site", "cross-site").status)
	assert.EqualValues(t, 1, depth(t, c.broker, "q"))
}

func TestRESTPropertiesStayText(t *testing.T) {
	c := newCurl(t, inMemory())
	c.do("POST", "/q?type=queue&Set-Cookie=a%3Db&content-type=text/html&note=a%0D%0Ab:c&two+words=x", "text")
	header := c.do("GET", "/q?type=queue", "").header
	assert.Empty(t, header.Values("Set-Cookie"))
	assert.Equal(t, []string{"text/plain; charset=utf-8"}, header.Values("Content-Type"))
	assert.Equal(t, "a=b", header.Get("property-Set-Cookie"))
	assert.Equal(t, "a%0D%0Ab:c", header.Get("note"))
	assert.Equal(t, "x", header.Get("property-two+words"))
	assert.Contains(t, header.Get("Content-Security-Policy"), "sandbox")
}
