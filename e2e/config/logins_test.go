package config

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/internal/keystore/keystoretest"
	"github.com/petrel/petrel/jms"
	_ "github.com/petrel/petrel/jms/amqp"
	_ "github.com/petrel/petrel/jms/mqtt"
	_ "github.com/petrel/petrel/jms/stomp"
)

const directoryBroker = `<broker persistent="false"><plugins><jaasAuthenticationPlugin/>
<authorizationPlugin><map><authorizationMap><authorizationEntries>
  <authorizationEntry topic=">" read="staff" write="staff" admin="staff"/>
</authorizationEntries></authorizationMap></map></authorizationPlugin></plugins>
<transportConnectors><transportConnector uri="auto://127.0.0.1:0"/><transportConnector uri="ws://127.0.0.1:0"/></transportConnectors></broker>`

func (s site) write(name, text string) {
	require.NoError(s, os.WriteFile(s.path(name+".new"), []byte(text), 0o600))
	require.NoError(s, os.Rename(s.path(name+".new"), s.path(name)))
}

func (b server) signal(signal syscall.Signal) { require.NoError(b.site, syscall.Kill(b.PID(), signal)) }

// publish logs in, and sends one message.
func (b server) publish(scheme, user, password string) error {
	port := "auto"
	if strings.HasSuffix(scheme, "ws") {
		port = "ws"
	}
	factory := b.site.factory(scheme+"://"+b.address(port), jms.Credentials(user, password))
	defer factory.Close()
	conn, err := factory.Connect(b.site.context())
	if err != nil {
		return err
	}
	session, err := conn.NewSession(jms.AutoAcknowledge)
	require.NoError(b.site, err)
	producer, err := session.NewProducer(b.site.context(), jms.Topic("news"))
	if err == nil {
		_, err = producer.Send(b.site.context(), jms.NewBytesMessage([]byte("x")))
	}
	return err
}

// status is that of a request to the console.
func (b server) status(method, path, user, password string) int {
	b.await("msg=console")
	console := regexp.MustCompile(`msg=console url=(\S+)`).FindStringSubmatch(b.Output())[1]
	request, err := http.NewRequestWithContext(b.site.context(), method, console+path, strings.NewReader("x"))
	require.NoError(b.site, err)
	request.SetBasicAuth(user, password)
	response, err := http.DefaultClient.Do(request)
	require.NoError(b.site, err)
	defer response.Body.Close()
	return response.StatusCode
}

func TestLoginsByDirectoryAndToken(t *testing.T) {
	s, key := site{t, t.TempDir()}, keystoretest.New(t, "directory")
	directory, directoryURL, entries := peer.Directory(t, key.CertPEM, key.KeyPEM)
	keysURL, issue := peer.Issuer(t)
	s.write("activemq.xml", directoryBroker)
	logins := peer.LoginConfig(t, directoryURL, keysURL)
	s.write("login.config", logins)
	s.write("users.txt", "local: sample-local, staff")
	b := s.serve("activemq.xml", "--users", "users.txt", "-D", "javax.net.ssl.trustStore="+key.CertPEM)
	token := issue("van", time.Hour)
	url := "tcp://" + b.address("auto")
	brief := issue("courier", 10*time.Second)
	courier := peer.Consumer(t, peer.Session(t, url, jms.AutoAcknowledge, jms.Credentials("any", brief), jms.Reconnect(false)), jms.Topic("late"))

	for login, accepted := range map[[2]string]bool{
		{"ann", "sample-ann"}: true, {"bob", "sample-bob"}: true, {"any", token}: true, {"local", "sample-local"}: true,
		{"ann", "sample-bob"}: false, {"ann", ""}: false, {"a*", "sample-ann"}: false, {"any", issue("van", -time.Minute)}: false,
	} {
		wanted, status := jms.ErrLoginRefused, http.StatusUnauthorized
		if accepted {
			wanted, status = nil, http.StatusOK
		}
		for _, scheme := range []string{"tcp", "stomp", "mqtt", "amqp", "ws", "mqtt+ws", "amqp+ws", "openwire+ws"} {
			assert.ErrorIs(t, b.publish(scheme, login[0], login[1]), wanted, "%s over %s", login[0], scheme)
		}
		assert.Equal(t, status, b.status(http.MethodGet, "/api/v1/broker", login[0], login[1]), login[0])
		assert.Equal(t, status, b.status(http.MethodPost, "/api/message/news", login[0], login[1]), login[0])
	}
	require.ErrorIs(t, b.publish("tcp", "eve (temp)", "sample-eve (temp)"), jms.ErrForbidden)
	b.await("msg=login user=van")
	require.NotContains(t, b.Output(), token)

	subscribe := func(user string) *jms.Consumer {
		return peer.Consumer(t, peer.Session(t, url, jms.AutoAcknowledge, jms.Credentials(user, "sample-"+user), jms.Reconnect(false)), jms.Topic("news"))
	}
	ann, bob := subscribe("ann"), subscribe("bob")
	require.NoError(t, os.Remove(filepath.Join(entries, "o=shop", "ou=people", "cn=bob.ldif")))
	b.signal(syscall.SIGHUP)
	_, err := bob.Receive(s.context())
	require.ErrorIs(t, err, jms.ErrConnectionLost)

	// While the directory is frozen, its users wait and are then refused. Nobody else notices.
	require.NoError(t, syscall.Kill(directory.PID(), syscall.SIGSTOP))
	waiting := make(chan error, 1)
	go func() {
		_, err := s.factory(url, jms.Credentials("ann", "sample-ann")).Connect(s.context())
		waiting <- err
	}()
	b.signal(syscall.SIGHUP)
	require.NoError(t, b.publish("mqtt", "local", "sample-local"))
	require.NoError(t, b.publish("tcp", "any", token))
	peer.Receive(t, ann)
	require.Empty(t, waiting)
	require.ErrorContains(t, <-waiting, "cannot be checked now")
	b.await("a directory cannot be used")

	directory.Restart()
	require.NoError(t, b.publish("tcp", "ann", "sample-ann"))

	// A wider base keeps those whom it still finds.
	s.write("login.config", strings.Replace(logins, `userBase="ou=people"`, `userBase="" userSearchSubtree=true`, 1))
	b.signal(syscall.SIGHUP)
	require.Eventually(t, func() bool { return errors.Is(b.publish("tcp", "mq", "sample-mq"), jms.ErrForbidden) }, time.Minute, 50*time.Millisecond)

	_, err = courier.Receive(s.context())
	require.ErrorIs(t, err, jms.ErrConnectionLost)
	b.await("has expired")
	require.ErrorIs(t, b.publish("tcp", "any", brief), jms.ErrLoginRefused)
	require.NoError(t, b.publish("tcp", "ann", "sample-ann"))
	peer.Receive(t, ann)
	peer.Receive(t, ann)
	require.Len(t, regexp.MustCompile("closing a connection").FindAllString(b.Output(), -1), 2, "bob's and the courier's")
}
