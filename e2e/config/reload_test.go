package config

import (
	"bufio"
	"context"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
)

// changingBroker differs from one round to the next in its policies, virtual destinations and permissions.
func changingBroker(round int) string {
	return fmt.Sprintf(`<broker><destinationPolicy><policyMap><policyEntries>
  <policyEntry queue=">" prioritizedMessages="%[1]t" allConsumersExclusiveByDefault="%[2]t" memoryLimit="%[3]dkb"/>
  <policyEntry topic=">" prioritizedMessages="%[2]t" memoryLimit="%[3]dkb"/>
</policyEntries></policyMap></destinationPolicy>
<destinationInterceptors><virtualDestinationInterceptor><virtualDestinations>
  <virtualTopic name="VirtualTopic.>" selectorAware="%[1]t"/>
  <compositeQueue name="in"><forwardTo><queue physicalName="out.%[4]d"/></forwardTo></compositeQueue>
</virtualDestinations></virtualDestinationInterceptor></destinationInterceptors>
<plugins><authorizationPlugin><map><authorizationMap><authorizationEntries>
  <authorizationEntry queue=">" read="staff,r%[5]d" write="staff" admin="staff"/>
  <authorizationEntry topic=">" read="staff" write="staff,r%[5]d" admin="staff"/>
</authorizationEntries></authorizationMap></map></authorizationPlugin></plugins>
<transportConnectors><transportConnector uri="auto://127.0.0.1:0"/></transportConnectors></broker>`,
		round%2 == 0, round%3 == 0, 16<<(round%5), round%4, round)
}

// flow is numbered messages from one producer to one consumer, neither of which reconnects.
type flow struct {
	producer *jms.Producer
	consumer *jms.Consumer
	received atomic.Int64
}

func (f *flow) run(s site, stop *atomic.Bool) error {
	const burst = 50
	ctx := s.Context()
	for sent := 0; !stop.Load(); sent += burst {
		due := map[string]bool{}
		for i := range burst {
			text := strconv.Itoa(sent + i)
			due[text] = true
			if err := f.producer.SendAsync(ctx, jms.NewBytesMessage([]byte(text)), nil); err != nil {
				return err
			}
		}
		patience := s.context()
		for range burst {
			m, err := f.consumer.Receive(patience)
			if err != nil {
				return fmt.Errorf("%d messages are missing: %w", len(due), err)
			}
			body, _ := m.Body.Bytes()
			if !due[string(body)] {
				return fmt.Errorf("message %q came twice", body)
			}
			delete(due, string(body))
			f.received.Add(1)
		}
	}
	return f.producer.Flush(ctx)
}

func TestAHundredReloadsUnderLoadLoseNothing(t *testing.T) {
	s := site{t, t.TempDir()}
	const users = "app: sample-1, staff\n"
	s.write("activemq.xml", changingBroker(0))
	s.write("users.txt", users)
	b := s.serve("activemq.xml", "--users", "users.txt")
	open := func(scheme string, to, from jms.Destination, options ...jms.ConsumerOption) *flow {
		session := func(role string) *jms.Session {
			return peer.Session(t, scheme+"://"+b.address("auto"), jms.AutoAcknowledge,
				jms.Credentials("app", "sample-1"), jms.Reconnect(false), jms.ClientID(role+to.Name()))
		}
		return &flow{consumer: peer.Consumer(t, session("from-"), from, options...), producer: peer.Producer(t, session("to-"), to)}
	}
	flows := []*flow{
		open("tcp", jms.Queue("in"), jms.Queue("out.*")),
		open("tcp", jms.Topic("prices"), jms.Topic("prices"), jms.Durable("all")),
		open("stomp", jms.Topic("VirtualTopic.sales"), jms.Queue("Consumer.a.VirtualTopic.sales")),
		open("amqp", jms.Queue("orders"), jms.Queue("orders")),
		open("mqtt", jms.Topic("meters"), jms.Topic("meters")),
	}
	var stop atomic.Bool
	var load errgroup.Group
	for _, f := range flows {
		load.Go(func() error {
			defer stop.Store(true)
			return f.run(s, &stop)
		})
	}
	for round := 1; round <= 100 && !stop.Load(); round++ {
		s.write("activemq.xml", changingBroker(round))
		s.write("users.txt", fmt.Sprintf("%stemp%d: sample-2\n", users, round))
		busy := flows[round%len(flows)]
		before := busy.received.Load()
		b.signal(syscall.SIGHUP)
		assert.Eventually(t, func() bool {
			return stop.Load() || busy.received.Load() > before && strings.Count(b.Output(), "configuration reloaded") == round
		}, 2*time.Minute, 5*time.Millisecond)
	}
	stop.Store(true)
	require.NoError(t, load.Wait())
	require.NotRegexp(t, "level=(WARN|ERROR)", b.Output())
	for _, f := range flows {
		require.Nil(t, f.consumer.Poll())
		t.Log(f.received.Load(), "messages")
	}
}

func TestAClosedLogPipeDoesNotEndTheBroker(t *testing.T) {
	s, address := site{t, t.TempDir()}, peer.Address(peer.FreePort(t))
	s.write("users.txt", "app: sample-1")
	serve := exec.CommandContext(s.context(), peer.PetrelBinary(t), "serve", "--data", s.dir, "--listen", "tcp://"+address, "--users", s.path("users.txt"))
	log, err := serve.StdoutPipe()
	require.NoError(t, err)
	serve.Stderr = serve.Stdout
	require.NoError(t, serve.Start())
	for lines := bufio.NewScanner(log); !strings.Contains(lines.Text(), "broker ready"); {
		require.True(t, lines.Scan())
	}
	require.NoError(t, log.Close())
	require.NoError(t, serve.Process.Signal(syscall.SIGHUP))

	session := peer.Session(t, "tcp://"+address, jms.AutoAcknowledge, jms.Credentials("app", "sample-1"), jms.Reconnect(false))
	consumer := peer.Consumer(t, session, jms.Queue("orders"))
	s.write("users.txt", "other: sample-1")
	_, err = consumer.Receive(s.context())
	require.ErrorIs(t, err, jms.ErrConnectionLost, "a removed user's connection closes with no reload")
	require.NoError(t, serve.Process.Signal(syscall.SIGTERM))
	require.NoError(t, serve.Wait())
}

func TestAReloadReachesOpenConnectionsOnEveryProtocol(t *testing.T) {
	s := site{t, t.TempDir()}
	configure := func(readers, users string) {
		s.write("users.txt", "app: sample-1, staff\nreader: sample-1, guests\n"+users)
		s.write("activemq.xml", `<broker persistent="false"><plugins><authorizationPlugin><map><authorizationMap><authorizationEntries>
  <authorizationEntry topic=">" read="`+readers+`" write="staff" admin="*"/>
</authorizationEntries></authorizationMap></map></authorizationPlugin></plugins>
<transportConnectors><transportConnector uri="auto://127.0.0.1:0"/></transportConnectors></broker>`)
	}
	configure("staff,guests", "leaver: sample-1, staff\n")
	b := s.serve("activemq.xml", "--users", "users.txt")
	type client struct{ scheme, user string }
	consumers := map[client]*jms.Consumer{}
	for _, scheme := range []string{"tcp", "stomp", "amqp", "mqtt"} {
		for _, user := range []string{"app", "reader", "leaver"} {
			conn, err := s.factory(scheme+"://"+b.address("auto"), jms.Credentials(user, "sample-1")).Connect(s.context())
			require.NoError(t, err)
			session, err := conn.NewSession(jms.AutoAcknowledge)
			require.NoError(t, err)
			consumers[client{scheme, user}], err = session.NewConsumer(s.context(), jms.Topic("news"))
			require.NoError(t, err)
		}
	}
	configure("staff", "")
	b.signal(syscall.SIGHUP)
	b.await("configuration reloaded")
	require.NoError(t, b.publish("tcp", "app", "sample-1"))
	for who, consumer := range consumers {
		_, err := consumer.Receive(s.context())
		if who.user == "app" {
			assert.NoError(t, err, who)
		} else {
			assert.Error(t, err, who)
			assert.NotErrorIs(t, err, context.DeadlineExceeded, "%v was not told", who)
		}
	}
	for _, protocol := range []string{"openwire", "stomp", "amqp", "mqtt"} {
		assert.Regexp(t, `msg=login user=leaver from=\S+ protocol=`+protocol, b.Output())
	}
}
