package console_test

import (
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/auth"
	"github.com/petrel/petrel/broker/console"
)

func (s site) signIn(form string) site {
	return s.with("Petrel-Session", fetch[map[string]string](s, "POST sign-in "+form)["session"])
}

func TestSignInAndOut(t *testing.T) {
	s := guarded(t)
	for _, form := range []string{`{"user":"root","password":"wrong"}`, `{"user":"root"}`, `{}`} {
		got := s.with("Petrel-Session", "").do("POST sign-in " + form)
		require.Equal(t, http.StatusUnauthorized, got.status, form)
		require.Empty(t, got.header.Get("WWW-Authenticate"), "the browser would ask as well")
	}
	require.Contains(t, s.do("GET broker").header.Get("WWW-Authenticate"), "Basic")
	require.Equal(t, http.StatusRequestEntityTooLarge, s.do(`POST sign-in {"user":"`+strings.Repeat("x", 64<<10)+`"}`).status)

	clerk := s.signIn(`{"user":"clerk","password":"clerk"}`)
	o := fetch[console.Overview](clerk, "GET broker")
	require.Equal(t, []any{"clerk", true, console.Abilities{CreateQueues: true}}, []any{o.User, o.SignedIn, o.Can})
	require.Equal(t, http.StatusForbidden, clerk.do("GET messages?queue=secret").status)
	clerk.ok("POST sign-out {}")
	require.Equal(t, http.StatusUnauthorized, clerk.do("GET broker").status)
	require.Equal(t, http.StatusUnauthorized, clerk.as("root").do("GET broker").status, "a Basic login that the browser remembers")
}

func TestEachRequestOfASessionAsksTheAuthenticator(t *testing.T) {
	var log strings.Builder
	var verdict atomic.Pointer[error]
	verdict.Store(new(error))
	known := realm(t, nil, "ann")
	settings := brokerConfig(t)
	settings.Logger = slog.New(slog.NewTextHandler(&log, nil))
	settings.Authenticate = func(given broker.Credentials) (broker.Identity, error) {
		if err := *verdict.Load(); err != nil || given.Password != "a-token" {
			return nil, errors.Join(err, errors.New("refused"))
		}
		return known(broker.Credentials{User: "ann", Password: "ann"})
	}
	s := start(t, settings, console.Config{})
	for range 2 {
		require.Equal(t, "ann", fetch[console.Overview](s.with("Authorization", "Bearer a-token"), "GET broker").User)
	}
	ann := s.signIn(`{"password":"a-token"}`)
	for _, step := range []struct {
		verdict error
		status  int
	}{{nil, 200}, {broker.ErrLoginUnavailable, 503}, {nil, 200}, {errors.New("expired"), 401}, {nil, 401}} {
		verdict.Store(&step.verdict)
		require.Equal(t, step.status, ann.do("GET broker").status)
	}
	require.NoError(t, s.broker.Close())
	require.Equal(t, 1, strings.Count(log.String(), `"console login" user=ann`))
	require.Equal(t, 1, strings.Count(log.String(), `"console sign-in" user=ann`))
	require.NotContains(t, log.String(), "a-token")
}

func TestAMonitorSeesFiguresButNoMessage(t *testing.T) {
	settings := brokerConfig(t)
	settings.Authenticate = realm(t, &auth.Permissions{Rules: []auth.Rule{
		grant("root", address.Queue(">,topic://>"), true, true),
		{Match: address.Queue(">,topic://>"), Grant: auth.Grant{Monitor: []string{"watch"}}},
	}}, "root", "watch")
	s := start(t, settings, console.Config{})
	root, watch := s.as("root"), s.as("watch")
	s.publish(text("orders", "hush", nil), deadLetter("orders", "hush", "hush"))
	root.subscribe("prices")
	root.session()
	root.change(`send {"destination":"orders","body":"hush","delayMillis":3600000}`)

	for path, shown := range map[string]string{
		"destinations": "orders", "destination?destination=orders": `"canRead":false`, "history?destination=orders": "[", "subscriptions": "prices",
		"connections": "root", "/metrics": "orders", "/admin/xml/queues.jsp": "orders", "/api/jolokia/read/*:*": "orders", "jobs": "[]", "dead-letters": "[]",
	} {
		answer := watch.ok("GET " + path)
		require.Contains(t, answer, shown, path)
		require.NotContains(t, answer, "hush", path)
	}
	job := fetch[console.Page[console.Job]](root, "GET jobs").Items[0].ID
	for _, line := range []string{
		"GET messages?queue=orders", "GET messages?clientId=desk&subscription=sub", "GET /api/message/orders?type=queue", "GET job?id=" + job,
		`POST count {"queue":"orders","selector":"a=1"}`, `POST delete {"queue":"orders","all":true}`, "POST export {}",
	} {
		require.Equal(t, http.StatusForbidden, watch.do(line).status, line)
	}
	require.Equal(t, console.Abilities{SeeAll: true}, fetch[console.Overview](watch, "GET broker").Can)
}
