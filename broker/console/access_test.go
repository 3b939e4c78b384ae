package console_test

import (
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/auth"
	"github.com/petrel/petrel/broker/console"
	"github.com/petrel/petrel/jms"
)

func realm(t *testing.T, permissions *auth.Permissions, names ...string) func(broker.Credentials) (broker.Identity, error) {
	config := auth.Config{Permissions: permissions}
	for _, name := range names {
		config.Users = append(config.Users, auth.User{Name: name, Password: auth.Secret(name), Groups: []string{name}})
	}
	r, err := auth.New(config)
	require.NoError(t, err)
	return r.Authenticate
}

func grant(group string, match address.Address, write, admin bool) auth.Rule {
	rule := auth.Rule{Match: match}
	rule.Read = []string{group}
	if write {
		rule.Write = rule.Read
	}
	if admin {
		rule.Admin = rule.Read
	}
	return rule
}

// guarded is a broker on which root may do everything, and clerk everything
// with shop.> and the dead-letter queue, but only read notices.
func guarded(t *testing.T) site {
	settings := brokerConfig(t)
	settings.Authenticate = realm(t, &auth.Permissions{Rules: []auth.Rule{
		grant("root", address.Queue(">,topic://>"), true, true),
		grant("clerk", address.Queue("shop.>,ActiveMQ.DLQ"), true, true),
		grant("clerk", address.Queue("notices"), false, false),
	}}, "root", "clerk")
	s := start(t, settings, console.Config{})
	s.publish(text("secret", "hush", nil), text("shop.orders", "tea", nil), text("notices", "hello", nil))
	s.as("root").subscribe("secret.>")
	s.as("root").change(`send {"destination":"secret","body":"hush","delayMillis":3600000}`)
	return s
}

func TestEachOperationAsAllowedForbiddenAndNobody(t *testing.T) {
	s := guarded(t)
	root := s.as("root")
	fill := strings.NewReplacer(
		"MESSAGE", fetch[console.Page[console.Message]](root, "GET messages?queue=secret").Items[0].ID,
		"JOB", fetch[console.Page[console.Job]](root, "GET jobs").Items[0].ID)
	for _, line := range []string{
		"GET destination?destination=secret",
		"GET history?destination=secret",
		"GET messages?queue=secret",
		"GET messages?clientId=desk&subscription=sub",
		"GET message?queue=secret&id=MESSAGE",
		"GET body?queue=secret&id=MESSAGE",
		"GET subscription?clientId=desk&subscription=sub",
		"GET job?id=JOB",
		"GET body?job=JOB",
		`POST count {"queue":"secret","all":true}`,
		"POST export {}",
		`POST send {"destination":"secret"}`,
		`POST send {"destination":"notices"}`,
		`POST send {"destination":"shop.orders,topic://secret.news"}`,
		"POST /api/message/secret?type=queue {}",
		"GET /api/message/secret?type=queue",
		`POST pause {"destination":"notices"}`,
		`POST resume {"destination":"notices"}`,
		`POST move {"queue":"shop.orders","all":true,"to":"notices"}`,
		`POST move {"queue":"secret","all":true,"to":"shop.orders"}`,
		`POST retry {"queue":"secret","all":true}`,
		`POST delete {"queue":"notices","all":true}`,
		`POST delete {"clientId":"desk","subscription":"sub","all":true}`,
		`POST unsubscribe {"clientId":"desk","subscription":"sub"}`,
		`POST cancel {"id":"JOB"}`,
		`POST disconnect {"id":"any"}`,
		`POST create {"destination":"secret.new"}`,
		`POST remove {"destination":"secret"}`,
	} {
		line = fill.Replace(line)
		before := []any{s.admin.Destinations(), s.admin.Subscriptions(), s.admin.Stats().Scheduled}
		for user, status := range map[string]int{"": http.StatusUnauthorized, "stranger": http.StatusUnauthorized, "clerk": http.StatusForbidden} {
			got := s.as(user).do(line)
			require.Equal(t, status, got.status, "%s as %q: %s", line, user, got.body)
		}
		require.Equal(t, before, []any{s.admin.Destinations(), s.admin.Subscriptions(), s.admin.Stats().Scheduled}, line)
		root.ok(line)
		// A REST receiver acknowledges and leaves only after its answer has gone.
		require.Eventually(t, func() bool {
			return !slices.ContainsFunc(s.admin.Destinations(), func(d broker.DestinationStats) bool { return d.Address.IsQueue() && d.Consumers > 0 })
		}, time.Minute, time.Millisecond)
		require.NoError(t, s.broker.Settle(t.Context()))
	}
}

func TestListsShowOnlyWhatAUserMayRead(t *testing.T) {
	s := guarded(t)
	session := s.as("root").session()
	temporary, err := session.Connection().NewTemporaryQueue(t.Context())
	require.NoError(t, err)
	_, err = session.NewConsumer(t.Context(), temporary)
	require.NoError(t, err)
	hidden := deadLetter("secret", "", "hush")
	hidden.Destination.Name += ".Queue.secret"
	s.publish(hidden)

	for path, private := range map[string]string{
		"destinations": "secret", "destinations?kind=queue": "temp-queue", "subscriptions": "secret", "jobs": "secret",
		"dead-letters": "secret", "connections": "root", "consumers": "temp-queue", "/metrics": "secret",
		"/api/jolokia/list": "secret", "/api/jolokia/search/*:*": "secret", "/api/jolokia/read/*:*": "secret",
		"/admin/xml/queues.jsp": "secret", "/admin/xml/subscribers.jsp": "secret",
	} {
		require.Equal(t, http.StatusUnauthorized, s.do("GET "+path).status, path)
		require.Contains(t, s.as("root").ok("GET "+path), private, path)
		require.NotContains(t, s.as("clerk").ok("GET "+path), private, path)
	}
	require.Equal(t, http.StatusForbidden, s.as("clerk").do("GET messages?queue="+temporary.String()).status)
	require.Equal(t, []string{"tea"}, s.as("clerk").bodies("queue=shop.orders"))
	for _, path := range []string{"broker", "history", "/api/jolokia/version"} {
		require.Equal(t, http.StatusUnauthorized, s.do("GET "+path).status, path)
		s.as("clerk").ok("GET " + path)
	}
	s.ok("GET /")
	s.ok("GET /healthz")
	s.ok("GET /readyz")
}

func TestRetryIsNoWayIntoAForbiddenQueue(t *testing.T) {
	s := guarded(t)
	s.publish(deadLetter("secret", "forged", "x"), deadLetter("shop.orders", "own", "x"))
	require.Equal(t, 1, s.as("clerk").change(`retry {"queue":"ActiveMQ.DLQ","all":true}`))
	require.Equal(t, []string{"forged"}, s.as("root").bodies("queue=ActiveMQ.DLQ"))
}

func TestConsoleUsersAndTheirRoles(t *testing.T) {
	s := start(t, brokerConfig(t), console.Config{
		Authenticate: realm(t, nil, "admin", "user", "other"), AdminGroups: []string{"admin"}, ViewerGroups: []string{"user"},
	})
	s.publish(text("q", "", nil))
	for line, want := range map[string][4]int{
		"GET messages?queue=q":                  {401, 403, 200, 200},
		"GET /api/message/q?type=queue":         {401, 403, 403, 200},
		"POST /api/message/q?type=queue {}":     {401, 403, 403, 200},
		`POST send {"destination":"elsewhere"}`: {401, 403, 403, 200},
		`POST pause {"destination":"other"}`:    {401, 403, 403, 404},
		"POST export {}":                        {401, 403, 403, 200},
	} {
		for i, user := range []string{"", "other", "user", "admin"} {
			require.Equal(t, want[i], s.as(user).do(line).status, "%s as %q", line, user)
		}
	}
}

func TestOtherSitesAreRefused(t *testing.T) {
	s := start(t, brokerConfig(t), console.Config{Hosts: []string{"mq.example.com"}})
	s.publish(text("q", "kept", nil))
	const purge = `POST delete {"queue":"q","all":true}`
	for _, header := range [][2]string{
		{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Origin", "null"}, {"Origin", "http://127.0.0.1:1"},
		{"Referer", "http://other.example/"}, {"Host", "rebound.example"}, {"Host", "localhost.other.example"},
	} {
		for _, line := range []string{purge, "GET messages?queue=q", "GET /api/message/q?type=queue"} {
			require.Equal(t, http.StatusForbidden, s.with(header[0], header[1]).do(line).status, "%s with %v", line, header)
		}
	}
	require.Equal(t, http.StatusUnsupportedMediaType, s.with("Content-Type", "text/plain").do(purge).status)
	for _, header := range [][2]string{{"Host", "MQ.example.com:443"}, {"Host", "localhost"}, {"Host", "[::1]:8161"}, {"Origin", s.url}} {
		require.Equal(t, []string{"kept"}, s.with(header[0], header[1]).bodies("queue=q"))
	}
	policy := s.do("GET /").header.Get("Content-Security-Policy")
	require.Contains(t, policy, "frame-ancestors 'none'")
	require.NotContains(t, policy, "unsafe")
}

func TestOffLoopbackNeedsUsersOrConsent(t *testing.T) {
	check := func(settings broker.Config, config console.Config) error {
		b, err := broker.New(settings)
		require.NoError(t, err)
		_, err = console.New(b, config) // this opens no port
		return err
	}
	plain, anonymous, users := brokerConfig(t), brokerConfig(t), brokerConfig(t)
	anonymous.AllowAnonymous, users.Authenticate = true, realm(t, nil, "root")
	for _, exposed := range []string{"0.0.0.0:8161", ":8161", "[::]:8161", "mq.example.com:8161"} {
		require.ErrorIs(t, check(plain, console.Config{Address: exposed}), broker.ErrAnonymous)
		require.NoError(t, check(plain, console.Config{Address: exposed, Authenticate: users.Authenticate}))
		require.NoError(t, check(anonymous, console.Config{Address: exposed}))
		require.NoError(t, check(users, console.Config{Address: exposed}))
	}
	require.ErrorContains(t, check(plain, console.Config{TLS: &broker.TLS{}}), "needs a key")
}

func TestHTTPS(t *testing.T) {
	donor := httptest.NewTLSServer(nil)
	defer donor.Close()
	s := start(t, brokerConfig(t), console.Config{TLS: &broker.TLS{Config: &tls.Config{Certificates: donor.TLS.Certificates}}})
	response, err := donor.Client().Get(strings.Replace(s.url, "http", "https", 1) + "/readyz")
	require.NoError(t, err)
	defer response.Body.Close()
	require.Equal(t, http.StatusOK, response.StatusCode)
}

func TestAQueueMadeForAnAbsentConsumerShowsNoForbiddenTopic(t *testing.T) {
	settings := brokerConfig(t)
	settings.Authenticate = realm(t, &auth.Permissions{Rules: []auth.Rule{
		grant("root", address.Queue(">,topic://>"), true, true),
		grant("clerk", address.Queue("Consumer.>"), true, true),
	}}, "root", "clerk")
	s := start(t, settings, console.Config{})
	root := s.as("root")
	consumer, err := root.session().NewConsumer(t.Context(), jms.Queue("Consumer.a.VirtualTopic.>"))
	require.NoError(t, err)
	require.NoError(t, consumer.Close())
	require.NoError(t, s.broker.Settle(t.Context()))
	root.change(`send {"destination":"topic://VirtualTopic.secret","body":"hush"}`)

	require.Equal(t, []string{"hush"}, root.bodies("queue=Consumer.a.VirtualTopic.secret"))
	require.Equal(t, http.StatusForbidden, s.as("clerk").do("GET messages?queue=Consumer.a.VirtualTopic.secret").status)
}

func TestADestinationListsItsOwnConsumersThatTheUserMaySee(t *testing.T) {
	settings := brokerConfig(t)
	settings.Authenticate = realm(t, &auth.Permissions{Rules: []auth.Rule{
		grant("root", address.Queue(">,topic://>"), true, true), grant("clerk", address.Queue("a.b,topic://a.b"), true, true),
	}}, "root", "clerk")
	s := start(t, settings, console.Config{})
	for kind, named := range map[string]func(string) jms.Destination{"queue": jms.Queue, "topic": jms.Topic} {
		for _, c := range [][2]string{{"root", "a.b"}, {"root", "a.*"}, {"root", "a.b,a.>"}, {"root", "a.c"}, {"clerk", "a.b"}} {
			_, err := s.as(c[0]).session().NewConsumer(t.Context(), named(c[1]))
			require.NoError(t, err)
		}
		for user, want := range map[string][]string{"root": {"a.b", "a.*", "a.b,a.>", "a.b"}, "clerk": {"a.b"}} {
			var got []string
			for _, c := range fetch[console.Page[console.Consumer]](s.as(user), "GET consumers?destination="+kind+"://a.b").Items {
				got = append(got, c.Destination.Name)
			}
			require.Equal(t, want, got, "the %s, for %s", kind, user)
		}
	}
}
