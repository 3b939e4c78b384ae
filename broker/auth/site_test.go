package auth_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/auth"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/jms"
	_ "github.com/petrel/petrel/jms/amqp"
	_ "github.com/petrel/petrel/jms/mqtt"
	_ "github.com/petrel/petrel/jms/stomp"
)

// secretWord is in every password, right or wrong.
const secretWord = "shearwater"

type user struct{ name, password string }

// The insider may do everything. The outsider has what is named "open", with its
// advisories and dead letters, and rights that might be mistaken for more.
var (
	insider  = user{"insider", secretWord + "-1"}
	outsider = user{"outsider", secretWord + "-2"}
	impostor = user{"insider", secretWord + "-3"}
	nobody   = user{}
)

func sitePermissions() *auth.Permissions {
	all := func(group string) auth.Grant {
		return auth.Grant{Read: []string{group}, Write: []string{group}, Admin: []string{group}}
	}
	return &auth.Permissions{Rules: []auth.Rule{
		{Match: address.Queue(">,topic://>"), Grant: all("inside")},
		{Match: address.Queue("open.>,topic://open.>,Consumer.out.>,DLQ.open.>,topic://VirtualTopic.open"), Grant: all("outside")},
		{Match: address.Topic("ActiveMQ.>,queue://ActiveMQ.Statistics.>"), Grant: all("outside")},
		{Match: address.Topic("news"), Grant: auth.Grant{Read: []string{"outside"}}},
	}}
}

// site is a broker with those users, on real ports. Its test fails if a password
// is logged by either side.
type site struct {
	*testing.T
	ctx    context.Context
	broker *broker.Broker
	admin  broker.Admin
	log    *slog.Logger
}

type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *transcript) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func newSite(t *testing.T, permissions *auth.Permissions) site {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	logged := &transcript{}
	s := site{T: t, ctx: ctx, log: slog.New(slog.NewTextHandler(logged, &slog.HandlerOptions{Level: slog.LevelDebug}))}
	realm := newRealm(t, auth.Config{Permissions: permissions, Users: []auth.User{
		{Name: insider.name, Password: auth.Secret(insider.password), Groups: []string{"inside"}},
		{Name: outsider.name, Password: auth.Secret(outsider.password), Groups: []string{"outside"}},
	}})
	config := broker.Config{Store: memory.New(), Logger: s.log, Authenticate: realm.Authenticate, Connectors: []broker.Connector{
		{Name: "socket", URI: "auto://127.0.0.1:0"}, {Name: "ws", URI: "ws://127.0.0.1:0"}, {Name: "http", URI: "http://127.0.0.1:0"},
	}}
	config.StampUser = true
	config.Policies = []policy.Destination{{
		DeadLetter: policy.DeadLetter{Individual: &policy.IndividualDeadLetters{QueuePrefix: "DLQ.", TopicPrefix: "DLQ."}},
		Advise:     policy.Advisories{Consumed: true, Delivered: true, NoConsumers: true},
	}}
	config.Destinations = []address.Address{address.Queue("secret"), address.Topic("secret")}
	var err error
	s.broker, err = broker.Start(ctx, config)
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, s.broker.Close())
		assert.NotContains(t, logged.text.String(), secretWord)
	})
	s.admin, err = s.broker.Admin()
	require.NoError(t, err)
	return s
}

func (s site) factory(scheme string, as user, options ...jms.Option) *jms.ConnectionFactory {
	port := "socket"
	if strings.HasSuffix(scheme, "ws") || scheme == "http" {
		port = scheme[strings.Index(scheme, "+")+1:]
	}
	_, hostPort, _ := strings.Cut(s.broker.URL(port), "://")
	options = append(options, jms.Logger(s.log), jms.Reconnect(false), jms.AlwaysSyncSend(true), jms.Credentials(as.name, as.password))
	factory, err := jms.NewConnectionFactory(scheme+"://"+hostPort, options...)
	require.NoError(s, err)
	s.Cleanup(func() { _ = factory.Close() }) // a refusal may have ended its connections
	return factory
}

// client is a connection with a session.
type client struct {
	*jms.Connection
	ctx     context.Context
	session *jms.Session
}

func (s site) tryConnect(scheme string, as user, options ...jms.Option) (client, error) {
	conn, err := s.factory(scheme, as, options...).Connect(s.ctx)
	if err != nil {
		return client{}, err
	}
	session, err := conn.NewSession(jms.AutoAcknowledge)
	return client{conn, s.ctx, session}, err
}

func (s site) connect(as user, options ...jms.Option) client {
	c, err := s.tryConnect("tcp", as, options...)
	require.NoError(s, err)
	return c
}

func (c client) sendMessage(to jms.Destination, m *jms.Message, options ...jms.SendOption) error {
	producer, err := c.session.NewProducer(c.ctx, jms.Destination{})
	if err == nil {
		_, err = producer.SendTo(c.ctx, to, m, options...)
	}
	return err
}

func (c client) send(to jms.Destination, text string, options ...jms.SendOption) error {
	return c.sendMessage(to, jms.NewBytesMessage([]byte(text)), options...)
}

func (c client) subscribe(from jms.Destination, options ...jms.ConsumerOption) error {
	_, err := c.session.NewConsumer(c.ctx, from, options...)
	return err
}

func (s site) consumer(c client, from jms.Destination, options ...jms.ConsumerOption) *jms.Consumer {
	consumer, err := c.session.NewConsumer(s.ctx, from, options...)
	require.NoError(s, err)
	return consumer
}

func (s site) next(consumer *jms.Consumer) *jms.Message {
	m, err := consumer.Receive(s.ctx)
	require.NoError(s, err)
	return m
}

func (s site) nextText(consumer *jms.Consumer) string {
	body, err := s.next(consumer).Body.Bytes()
	require.NoError(s, err)
	return string(body)
}

func (s site) stats(a address.Address) broker.DestinationStats {
	stats, _ := s.admin.Destination(a)
	return stats
}

// rest turns a refusal's status into the error that the other protocols give.
func (s site) rest(as user, method, path string) error {
	request, err := http.NewRequestWithContext(s.ctx, method, s.broker.URL("http")+"/api/message/"+path, strings.NewReader("text"))
	require.NoError(s, err)
	request.Close = true
	if as != nobody {
		request.SetBasicAuth(as.name, as.password)
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(s, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(s, err)
	switch response.StatusCode {
	case http.StatusOK, http.StatusNoContent:
		return nil
	case http.StatusUnauthorized:
		return fmt.Errorf("%w: %s", jms.ErrLoginRefused, body)
	case http.StatusForbidden:
		return fmt.Errorf("%w: %s", jms.ErrForbidden, body)
	}
	return fmt.Errorf("%s: %s", response.Status, body)
}
