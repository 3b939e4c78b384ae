package console_test

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/console"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/broker/store/snapshot"
	"github.com/petrel/petrel/internal/wire/primitive"
	"github.com/petrel/petrel/jms"
)

// site is a broker with its console, as one user sees it.
type site struct {
	t      testing.TB
	broker *broker.Broker
	admin  broker.Admin
	url    string
	user   string
	header http.Header
}

func brokerConfig(t testing.TB) broker.Config {
	return broker.Config{
		Store: snapshot.NewLive(memory.New()), DataDir: t.TempDir(),
		Connectors: []broker.Connector{{Name: "vm", URI: "vm://"}}, Logger: slog.New(slog.DiscardHandler),
	}
}

func start(t testing.TB, settings broker.Config, config console.Config) site {
	b, err := broker.Start(t.Context(), settings)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	s := serve(t, b, config)
	s.admin, err = b.Admin()
	require.NoError(t, err)
	return s
}

func serve(t testing.TB, b *broker.Broker, config console.Config) site {
	config.Address = "127.0.0.1:0"
	web, err := console.New(b, config)
	require.NoError(t, err)
	listener, err := web.Listen()
	require.NoError(t, err)
	stopped := make(chan error)
	go func() { stopped <- web.Serve(t.Context(), listener) }()
	t.Cleanup(func() { require.NoError(t, <-stopped) })
	return site{t: t, broker: b, url: "http://" + listener.Addr().String()}
}

func open(t testing.TB) site { return start(t, brokerConfig(t), console.Config{}) }

// as logs in with the user's name as the password.
func (s site) as(user string) site {
	s.user = user
	return s
}

func (s site) with(name, value string) site {
	header := http.Header{}
	maps.Copy(header, s.header)
	header[name] = []string{value}
	s.header = header
	return s
}

type answer struct {
	status int
	header http.Header
	body   string
}

// do takes "METHOD PATH" and perhaps " BODY". A path with no slash is in the admin API.
func (s site) do(line string) answer {
	s.t.Helper()
	method, rest, _ := strings.Cut(line, " ")
	path, body, _ := strings.Cut(rest, " ")
	if path[0] != '/' {
		path = "/api/v1/" + path
	}
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.url+path, strings.NewReader(body))
	require.NoError(s.t, err)
	request.Header.Set("Content-Type", "application/json")
	for name, values := range s.header {
		request.Header[name] = values
	}
	request.Host = request.Header.Get("Host")
	if s.user != "" {
		request.SetBasicAuth(s.user, s.user)
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(s.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(s.t, err)
	return answer{response.StatusCode, response.Header, string(text)}
}

func (s site) ok(line string) string {
	s.t.Helper()
	got := s.do(line)
	require.Equal(s.t, http.StatusOK, got.status, "%s: %s", line, got.body)
	return got.body
}

func fetch[T any](s site, line string) (value T) {
	s.t.Helper()
	require.NoError(s.t, json.Unmarshal([]byte(s.ok(line)), &value))
	return value
}

func (s site) change(line string) int {
	s.t.Helper()
	return fetch[console.Changed](s, "POST "+line).Count
}

func (s site) bodies(query string) []string {
	s.t.Helper()
	bodies := []string{}
	for _, m := range fetch[console.Page[console.Message]](s, "GET messages?"+query).Items {
		bodies = append(bodies, m.Body)
	}
	return bodies
}

func text(queue, body string, properties map[string]any) *broker.Message {
	encoded, _ := primitive.EncodeMap(properties)
	return &broker.Message{Destination: address.Queue(queue), Persistent: true, Kind: broker.BodyText, Body: primitive.EncodeText(body), Properties: encoded}
}

func deadLetter(origin, body, cause string) *broker.Message {
	m := text("ActiveMQ.DLQ", body, map[string]any{"dlqDeliveryFailureCause": cause})
	m.OriginalDestination = address.Queue(origin)
	return m
}

func (s site) publish(messages ...*broker.Message) {
	require.NoError(s.t, s.admin.Publish(context.Background(), nil, messages...))
}

func (s site) session(options ...jms.Option) *jms.Session {
	if s.user != "" {
		options = append(options, jms.Credentials(s.user, s.user))
	}
	factory, err := jms.NewConnectionFactory(s.broker.URL("vm"), append(options, jms.Logger(slog.New(slog.DiscardHandler)))...)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { factory.Close() })
	conn, err := factory.Connect(s.t.Context())
	require.NoError(s.t, err)
	session, err := conn.NewSession(jms.IndividualAcknowledge)
	require.NoError(s.t, err)
	return session
}

// subscribe leaves the durable subscription "sub" of client "desk", offline.
func (s site) subscribe(topic string) {
	session := s.session(jms.ClientID("desk"))
	_, err := session.NewConsumer(s.t.Context(), jms.Topic(topic), jms.Durable("sub"))
	require.NoError(s.t, err)
	require.NoError(s.t, session.Connection().Close())
}
