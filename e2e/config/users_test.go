package config

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
)

var logins = [][2]string{{"", ""}, {"desk", "wrong"}, {"desk", "sample&gull#7!"}, {"lab", "sample-tern-52"}, {"keeper", "sample-shag-90"}}

// decisions tries each user on each destination, in an order that lets later
// users meet destinations that earlier ones have made.
func (s site) decisions(url string) (all []string) {
	destinations := []jms.Destination{
		jms.Queue("tests.blood"), jms.Queue("tests"), jms.Queue("ward.audit"), jms.Queue("ward.two.audit"), jms.Queue("other"),
		jms.Queue("tests.blood,other"), jms.Queue("tests.>"), jms.Queue("tests.*"), jms.Queue(">"),
		jms.Topic("waiting.room"), jms.Topic("waiting.*"), jms.Topic("tests.blood"),
	}
	for _, login := range logins {
		note := func(what string, err error) {
			if err != nil && !errors.Is(err, jms.ErrLoginRefused) {
				require.ErrorIs(s, err, jms.ErrForbidden, "%s %s", login[0], what)
			}
			all = append(all, fmt.Sprintf("%s %s: %t", login[0], what, err == nil))
		}
		conn, err := s.factory(url, jms.Credentials(login[0], login[1])).Connect(s.context())
		note("logs in", err)
		if err != nil {
			continue
		}
		session, err := conn.NewSession(jms.AutoAcknowledge)
		require.NoError(s, err)
		producer, err := session.NewProducer(s.context(), jms.Destination{})
		require.NoError(s, err)
		for _, d := range destinations {
			if !strings.ContainsAny(d.Name(), "*>") {
				_, err = producer.SendTo(s.context(), d, jms.NewTextMessage("x"))
				note("sends to "+d.String(), err)
			}
			_, err = session.NewConsumer(s.context(), d)
			note("reads "+d.String(), err)
		}
		_, err = conn.NewTemporaryQueue(s.context())
		note("makes a temporary queue", err)
	}
	return all
}

func TestPermissionsAreDecidedAsActiveMQDecides(t *testing.T) {
	s := newSite(t, samples)
	text, err := os.ReadFile(s.path("users.xml"))
	require.NoError(t, err)
	plugins := strings.NewReplacer("${keeper.name}", "keeper", "${keeper.password}", "sample-shag-90").
		Replace(string(regexp.MustCompile(`(?s)<plugins>.*</plugins>`).Find(text)))

	ours := s.decisions("tcp://" + s.serve("users.xml").address("tcp"))
	assert.Subset(t, ours, []string{
		"desk sends to queue://tests.blood: true", "desk reads queue://tests.blood: false",
		"lab sends to queue://tests.blood: false", "lab reads queue://tests.blood: true",
		" reads topic://waiting.room: true", "desk logs in: false",
	})
	assert.Equal(t, s.decisions(peer.ActiveMQWith(t, plugins).URL("tcp")), ours)
}

func TestJavaClientMeetsUsersFromPasswd(t *testing.T) {
	s := newSite(t, samples)
	passwd := exec.Command(peer.PetrelBinary(t), "passwd", "--users", s.path("users.txt"), "java", "--group", "booking")
	passwd.Stdin = strings.NewReader("sample-java-1\n")
	require.NoError(t, passwd.Run())
	url := "tcp://" + s.serve("users.xml", "--users", "users.txt").address("tcp")
	assert.Equal(t, "sent\nconsume: JMSSecurityException\nlogin: JMSSecurityException\n",
		peer.Java(t, "testdata/Login.java").Run(t, "Login", url, "java", "sample-java-1"))
}

func TestConsoleTakesJettysUsers(t *testing.T) {
	if _, err := os.Stat(debianSamples); err != nil {
		peer.Missing(t, "Debian's activemq package: %v", err)
	}
	s := newSite(t, debianSamples)
	address := peer.Address(peer.FreePort(t))
	s.serve("activemq-stomp.xml", "--console", address)
	for password, want := range map[string]int{"admin": http.StatusOK, "wrong": http.StatusUnauthorized} {
		response, err := http.Get("http://admin:" + password + "@" + address + "/metrics")
		require.NoError(t, err)
		response.Body.Close()
		assert.Equal(t, want, response.StatusCode)
	}
}
