package auth_test

import (
	"crypto/tls"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/auth"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/internal/keystore/keystoretest"
	"github.com/petrel/petrel/jms"
)

// These tests look for indirect ways to a destination. Where nothing must
// arrive, a permitted message is sent after the forbidden one and must come first.

func twoUsers(t *testing.T) (s site, in, out client) {
	t.Parallel()
	s = newSite(t, sitePermissions())
	return s, s.connect(insider), s.connect(outsider)
}

func TestWildcardsReachOnlyWhatIsGranted(t *testing.T) {
	s, in, out := twoUsers(t)
	for _, wildcard := range []func(string) jms.Destination{jms.Queue, jms.Topic} {
		assert.ErrorIs(t, out.subscribe(wildcard(">")), jms.ErrForbidden)
		for _, name := range []string{">", "*", "*.>"} {
			assert.ErrorIs(t, out.DeleteDestination(s.ctx, wildcard(name)), jms.ErrForbidden, name)
			assert.Error(t, out.send(wildcard(name), "x"), name)
		}
		some := s.consumer(out, wildcard("*"))
		for _, name := range []string{"secret", "made-later", "open"} {
			require.NoError(t, in.send(wildcard(name), name))
		}
		assert.Equal(t, "open", s.nextText(some))
	}
	assert.Zero(t, s.stats(queueAddress).Dispatched)
}

func TestWildcardGetsNoForbiddenRetainedMessage(t *testing.T) {
	s, in, out := twoUsers(t)
	require.NoError(t, in.sendMessage(secretTopic, &jms.Message{Body: jms.Bytes([]byte("hidden")), Properties: jms.Properties{"ActiveMQ.Retain": true}}))
	assert.Equal(t, "hidden", s.nextText(s.consumer(in, jms.Topic("*"), jms.Retroactive(true))))
	device, err := s.tryConnect("mqtt", outsider)
	require.NoError(t, err)
	late := []*jms.Consumer{s.consumer(out, jms.Topic("*"), jms.Retroactive(true)), s.consumer(device, jms.Topic("*"))}
	require.NoError(t, in.send(jms.Topic("open"), "shown"))
	for _, consumer := range late {
		assert.Equal(t, "shown", s.nextText(consumer))
	}
}

func TestOfflineWildcardSubscriberKeepsNothingForbidden(t *testing.T) {
	s, in, _ := twoUsers(t)
	away := s.connect(outsider, jms.ClientID("away"))
	require.NoError(t, away.subscribe(jms.Topic("*"), jms.Durable("d")))
	require.NoError(t, away.Shutdown(s.ctx))
	require.NoError(t, in.send(secretTopic, "hidden"))
	require.NoError(t, in.send(jms.Topic("open"), "shown"))

	back := s.connect(outsider, jms.ClientID("away"))
	assert.Equal(t, "shown", s.nextText(s.consumer(back, jms.Topic("*"), jms.Durable("d"))))
	require.NoError(t, back.Shutdown(s.ctx))
	for m, err := range s.admin.Browse(broker.Selection{ClientID: "away", Subscription: "d"}) {
		require.NoError(t, err)
		assert.Fail(t, "a message that can never be delivered is kept", m.Destination)
	}
}

func TestCompositeNeedsEveryPart(t *testing.T) {
	s, _, out := twoUsers(t)
	for _, mixed := range []jms.Destination{jms.Composite(jms.Queue("open.a"), secretQueue), jms.Composite(jms.Queue("open.a"), secretTopic)} {
		assert.ErrorIs(t, out.send(mixed, "x"), jms.ErrForbidden)
		assert.ErrorIs(t, out.send(mixed, "x", jms.Delay(time.Millisecond)), jms.ErrForbidden)
		assert.ErrorIs(t, out.subscribe(mixed), jms.ErrForbidden)
		assert.ErrorIs(t, out.DeleteDestination(s.ctx, mixed), jms.ErrForbidden)
	}
	for _, name := range []string{"open.a,secret", "open.a,%20secret", "open.a,topic://secret", "open.a,queue://secret,"} {
		assert.ErrorIs(t, s.rest(outsider, http.MethodPost, "?destination=queue://"+name), jms.ErrForbidden, name)
	}
	assert.Zero(t, s.stats(address.Queue("open.a")).Enqueued+s.stats(queueAddress).Enqueued+s.stats(topicAddress).Enqueued)
}

func TestVirtualTopicQueueNeedsItsTopic(t *testing.T) {
	s, in, out := twoUsers(t)
	own := jms.VirtualTopicQueue("out", "secret")
	assert.ErrorIs(t, out.subscribe(own), jms.ErrForbidden)
	assert.ErrorIs(t, out.send(own, "makes the queue"), jms.ErrForbidden)
	assert.ErrorIs(t, out.send(jms.VirtualTopic("secret"), "x"), jms.ErrForbidden)

	every := s.consumer(out, jms.Queue("Consumer.out.VirtualTopic.>"))
	require.NoError(t, in.send(jms.VirtualTopic("secret"), "hidden"))
	require.NoError(t, in.send(jms.VirtualTopic("open"), "shown"))
	assert.Equal(t, "shown", s.nextText(every))
	assert.Zero(t, s.stats(address.Queue(own.Name())).Enqueued)
}

func TestVirtualTopicQueueMayNotBeAWildcardInDisguise(t *testing.T) {
	s, in, out := twoUsers(t)
	// Whether or not such a queue is made, it must collect nothing.
	_ = out.send(jms.Queue("Consumer.out.VirtualTopic.*"), "x")
	_ = out.subscribe(jms.Queue("Consumer.out.VirtualTopic.open,Consumer.out.VirtualTopic.*"))
	require.NoError(t, in.send(jms.VirtualTopic("secret"), "hidden"))
	for _, d := range s.admin.Destinations() {
		assert.False(t, d.Address.IsQueue() && d.Enqueued > 0, d.Address)
	}
}

func TestAdvisoriesShowNoForbiddenMessage(t *testing.T) {
	s, in, out := twoUsers(t)
	watch := s.consumer(out, jms.Topic("ActiveMQ.Advisory.NoConsumer.>,ActiveMQ.Advisory.MessageDelivered.>,ActiveMQ.Advisory.MessageConsumed.>,ActiveMQ.Advisory.MessageDLQd.>"))
	require.NoError(t, in.send(secretTopic, "hidden", jms.Persistent(false)))
	require.NoError(t, in.send(secretQueue, "hidden"))
	s.next(s.consumer(in, secretQueue))
	require.NoError(t, in.send(jms.Topic("open.a"), "shown", jms.Persistent(false)))
	assert.Contains(t, s.next(watch).Destination.Name(), "open.a")
}

func TestConnectionAdvisoryHasNoPassword(t *testing.T) {
	t.Parallel()
	s := newSite(t, sitePermissions())
	watcher, err := s.tryConnect("stomp", outsider) // which renders the whole advisory as text
	require.NoError(t, err)
	watch := s.consumer(watcher, jms.ConnectionAdvisories())
	s.connect(insider, jms.ClientID("watched"))
	for {
		m := s.next(watch)
		text, err := m.Body.Text()
		require.NoError(t, err)
		require.NotContains(t, text, secretWord)
		if strings.Contains(text, "watched") {
			return
		}
	}
}

func TestStatisticsCoverOnlyPermittedDestinations(t *testing.T) {
	s, in, out := twoUsers(t)
	require.NoError(t, in.send(jms.Composite(secretQueue, jms.Queue("open.a")), "x"))
	stats, err := out.DestinationStatistics(s.ctx, jms.Queue(">"))
	require.NoError(t, err)
	require.Len(t, stats, 1)
	assert.Equal(t, jms.Queue("open.a"), stats[0].Destination)
}

func TestSchedulerShowsAndRemovesOnlyPermittedJobs(t *testing.T) {
	s, in, out := twoUsers(t)
	for _, to := range []jms.Destination{secretQueue, jms.Queue("open.a"), jms.Composite(jms.Queue("open.a"), secretQueue)} {
		require.NoError(t, in.send(to, "x", jms.Delay(time.Hour)))
	}
	jobs := func(c client) (all []jms.Job) {
		for job, err := range c.ScheduledJobs(s.ctx) {
			require.NoError(t, err)
			all = append(all, job)
		}
		return all
	}
	require.Len(t, jobs(out), 1)
	require.NoError(t, out.RemoveJob(s.ctx, jobs(in)[0].ID))
	require.NoError(t, out.RemoveAllJobs(s.ctx))
	assert.Empty(t, jobs(out))
	assert.Len(t, jobs(in), 2)
}

func TestBrokerRepliesOnlyWhereTheAskerMaySend(t *testing.T) {
	s, _, out := twoUsers(t)
	require.NoError(t, out.send(jms.Queue("open.a"), "smuggled", jms.Delay(time.Hour)))
	for _, service := range []jms.Destination{jms.Queue("ActiveMQ.Statistics.Broker"), jms.Topic("ActiveMQ.Scheduler.Management")} {
		for _, replyTo := range []jms.Destination{secretQueue, jms.Composite(jms.Queue("open.b"), secretQueue)} {
			request := &jms.Message{ReplyTo: replyTo, Properties: jms.Properties{"AMQ_SCHEDULER_ACTION": "BROWSE"}}
			assert.ErrorIs(t, out.sendMessage(service, request), jms.ErrForbidden)
		}
	}
	assert.Zero(t, s.stats(queueAddress).Enqueued)
}

func TestDeadLettersKeepToTheirOwnPermissions(t *testing.T) {
	s, in, out := twoUsers(t)
	require.NoError(t, in.send(secretQueue, "hidden"))
	session, err := in.NewSession(jms.IndividualAcknowledge)
	require.NoError(t, err)
	in.session = session
	require.NoError(t, s.next(s.consumer(in, secretQueue)).DeadLetter(errors.New("bad")))
	assert.Equal(t, "hidden", s.nextText(s.consumer(in, jms.Queue("DLQ.secret"))))
	assert.ErrorIs(t, out.subscribe(jms.Queue("DLQ.secret")), jms.ErrForbidden)
	assert.ErrorIs(t, out.subscribe(jms.Queue("DLQ.>")), jms.ErrForbidden)
}

// An OpenWire client can claim that its message is a dead letter from anywhere.
func TestForgedOriginIsNoWayIn(t *testing.T) {
	t.Parallel()
	s := newSite(t, sitePermissions())
	who, err := s.admin.Authenticate(broker.Credentials{User: outsider.name, Password: outsider.password})
	require.NoError(t, err)
	dead := address.Queue("DLQ.open.a")
	for _, origin := range []address.Address{queueAddress, address.Queue("open.a")} {
		require.NoError(t, s.admin.Publish(s.ctx, who, &broker.Message{Destination: dead, OriginalDestination: origin}))
	}
	_, err = s.admin.Retry(broker.Selection{Queue: dead})
	require.NoError(t, err)
	assert.EqualValues(t, 1, s.stats(address.Queue("open.a")).Messages)
	assert.Zero(t, s.stats(queueAddress).Messages)
}

func TestDurableSubscriptionStaysWithItsUser(t *testing.T) {
	for _, topic := range []jms.Destination{secretTopic, jms.Topic("news")} {
		t.Run(topic.Name(), func(t *testing.T) {
			s, in, _ := twoUsers(t)
			owner := s.connect(insider, jms.ClientID("shared"))
			require.NoError(t, owner.subscribe(topic, jms.Durable("d")))
			require.NoError(t, owner.Shutdown(s.ctx))
			require.NoError(t, in.send(topic, "kept"))

			other := s.connect(outsider, jms.ClientID("shared"))
			assert.ErrorIs(t, other.subscribe(topic, jms.Durable("d")), jms.ErrForbidden)
			assert.ErrorIs(t, other.subscribe(jms.Topic("open.a"), jms.Durable("d")), jms.ErrForbidden, "replacing it would empty it")
			assert.ErrorIs(t, other.Unsubscribe(s.ctx, "d"), jms.ErrForbidden)
			require.NoError(t, other.Shutdown(s.ctx))

			assert.Equal(t, "kept", s.nextText(s.consumer(s.connect(insider, jms.ClientID("shared")), topic, jms.Durable("d"))))
		})
	}
}

func TestClientIDCannotBeTakenOverByAnotherUser(t *testing.T) {
	// MQTT has one answer for any client id that it does not accept.
	for scheme, refusal := range map[string]error{
		"tcp": jms.ErrClientIDInUse, "stomp": jms.ErrClientIDInUse, "amqp": jms.ErrClientIDInUse, "mqtt": jms.ErrInvalidOption,
	} {
		t.Run(scheme, func(t *testing.T) {
			s, in, _ := twoUsers(t)
			holder, err := s.tryConnect(scheme, insider, jms.ClientID("shared"))
			require.NoError(t, err)
			consumer := s.consumer(holder, secretTopic)
			_, err = s.tryConnect(scheme, outsider, jms.ClientID("shared"))
			require.ErrorIs(t, err, refusal)
			require.NoError(t, in.send(secretTopic, "still here"))
			assert.Equal(t, "still here", s.nextText(consumer))
		})
	}
}

func TestMQTTSessionStaysWithItsUser(t *testing.T) {
	s, in, _ := twoUsers(t)
	resume := func() (client, *jms.Consumer) {
		c, err := s.tryConnect("mqtt", insider, jms.ClientID("shared"))
		require.NoError(t, err)
		return c, s.consumer(c, secretTopic, jms.Durable("d"))
	}
	owner, _ := resume()
	require.NoError(t, owner.Shutdown(s.ctx))
	require.NoError(t, s.broker.Settle(s.ctx))
	require.NoError(t, in.send(secretTopic, "kept"))

	if other, err := s.tryConnect("mqtt", outsider, jms.ClientID("shared")); err == nil {
		assert.Error(t, other.subscribe(secretTopic, jms.Durable("d")))
		require.NoError(t, other.Shutdown(s.ctx))
	}
	require.NoError(t, s.broker.Settle(s.ctx))
	_, consumer := resume()
	assert.Equal(t, "kept", s.nextText(consumer))
}

func TestTemporaryDestinationIsReadOnlyByItsConnection(t *testing.T) {
	s, in, out := twoUsers(t)
	queue, err := in.NewTemporaryQueue(s.ctx)
	require.NoError(t, err)
	topic, err := in.NewTemporaryTopic(s.ctx)
	require.NoError(t, err)
	for _, temporary := range []jms.Destination{queue, topic} {
		consumer := s.consumer(in, temporary)
		assert.Error(t, out.subscribe(temporary))
		assert.Error(t, out.DeleteDestination(s.ctx, temporary))
		scheme := map[bool]string{true: "temp-queue", false: "temp-topic"}[temporary.IsQueue()]
		// The client library refuses those itself, so the broker is asked through REST.
		for _, name := range []string{temporary.String(), "queue://open.a," + temporary.String()} {
			assert.ErrorContains(t, s.rest(outsider, http.MethodGet, "?readTimeout=1&destination="+name), "belongs to another connection", name)
		}
		assert.ErrorContains(t, s.rest(outsider, http.MethodGet, "?readTimeout=1&destination="+scheme+"://%3E"), "404")
		require.NoError(t, out.send(temporary, "a reply"))
		assert.Equal(t, "a reply", s.nextText(consumer))
	}
}

func TestSenderCannotForgeItsName(t *testing.T) {
	s, in, out := twoUsers(t)
	require.NoError(t, out.sendMessage(jms.Queue("open.a"), &jms.Message{UserID: insider.name}))
	_ = s.rest(outsider, http.MethodPost, "open/a?type=queue&JMSXUserID=insider") // refusing it would do too
	require.NoError(t, in.send(jms.Queue("open.a"), "genuine"))
	assert.Equal(t, "genuine", s.nextText(s.consumer(in, jms.Queue("open.a"), jms.Selector("JMSXUserID = 'insider'"))))
}

func TestClientCertificateLogsIn(t *testing.T) {
	t.Parallel()
	server, till := keystoretest.New(t, "broker"), keystoretest.New(t, "till")
	realm := newRealm(t, auth.Config{Users: []auth.User{{Name: "the-till", Subject: "CN=till"}}})
	b, err := broker.Start(t.Context(), broker.Config{
		Store: memory.New(), Logger: quiet, Authenticate: realm.Authenticate,
		TLS:        broker.TLS{KeyStore: server.CertPEM, KeyFile: server.KeyPEM, TrustStore: till.CertPEM},
		Connectors: []broker.Connector{{Name: "tls", URI: "auto+ssl://127.0.0.1:0?wantClientAuth=true"}},
	})
	require.NoError(t, err)
	defer b.Close()
	certificate, err := tls.LoadX509KeyPair(till.CertPEM, till.KeyPEM)
	require.NoError(t, err)
	for _, scheme := range []string{"ssl", "stomp+ssl", "amqp+ssl", "mqtt+ssl"} {
		connect := func(certificates ...tls.Certificate) error {
			url := scheme + b.URL("tls")[len("auto+ssl"):] + "?trustStore=" + server.CertPEM
			factory, err := jms.NewConnectionFactory(url, jms.Logger(quiet), jms.Reconnect(false), jms.TLS(&tls.Config{Certificates: certificates}))
			require.NoError(t, err)
			defer factory.Close()
			_, err = factory.Connect(t.Context())
			return err
		}
		assert.NoError(t, connect(certificate), scheme)
		assert.ErrorIs(t, connect(), jms.ErrLoginRefused, scheme)
	}
}
