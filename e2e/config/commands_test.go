package config

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
)

// petrel returns a client command, whose words are parted by spaces.
func (s site) petrel(words, url string) *exec.Cmd {
	return exec.CommandContext(s.context(), peer.PetrelBinary(s), append(strings.Fields(words), "--url", url)...)
}

func TestCommandsCreateNoMistypedQueueOnActiveMQ(t *testing.T) {
	s, url := site{t, t.TempDir()}, peer.ActiveMQWith(t, "<plugins><statisticsBrokerPlugin/></plugins>").URL("tcp")
	printed := func(words string) string {
		output, err := s.petrel(words, url).CombinedOutput()
		require.NoError(t, err, "%s: %s", words, output)
		return string(output)
	}
	printed("send orders a b")
	for _, words := range []string{"browse typo", "browse orders,typo", "purge typo --yes", "dlq retry typo --yes"} {
		output, err := s.petrel(words, url).CombinedOutput()
		require.Error(t, err, words)
		require.Contains(t, string(output), `there is no queue "typo"`)
	}
	require.Equal(t, "Retried 0 messages.\n", printed("dlq retry --yes"))
	require.Equal(t, "a\nb\n", printed("browse orders"))
	require.Equal(t, "Deleted 2 messages.\n", printed("purge orders --yes"))
	require.Regexp(t, `orders +0 `, printed("stat orders"))
	require.Error(t, s.petrel("stat typo", url).Run())
	queues := printed("stat")
	require.Contains(t, queues, "orders")
	require.NotRegexp(t, "typo|DLQ", queues)
}

func TestCommandsWarnOfAMistypedQueueWhereAdvisoriesAreOff(t *testing.T) {
	s, address := site{t, t.TempDir()}, peer.Address(peer.FreePort(t))
	url := "tcp://" + address
	s.write("activemq.xml", fmt.Sprintf(withoutAdvisories, url))
	peer.Start(t, []string{address}, peer.ActiveMQCommand(t, s.path("activemq.xml"))...)
	printed := func(words string) string {
		output, err := s.petrel(words, url).CombinedOutput()
		require.NoError(t, err, "%s: %s", words, output)
		return string(output)
	}
	printed("send orders a b")
	for _, words := range []string{"browse typo", "purge typo --yes"} {
		require.Contains(t, printed(words), `queue "typo" is empty or does not exist`)
	}
	require.Equal(t, "Deleted 2 messages.\n", printed("purge orders --yes"))
	require.NotContains(t, printed("stat"), "typo")
}

const withoutAdvisories = `<beans xmlns="http://www.springframework.org/schema/beans" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
  xsi:schemaLocation="http://www.springframework.org/schema/beans http://www.springframework.org/schema/beans/spring-beans.xsd
  http://activemq.apache.org/schema/core http://activemq.apache.org/schema/core/activemq-core.xsd">
  <broker xmlns="http://activemq.apache.org/schema/core" useJmx="false" persistent="false" advisorySupport="false">
    <plugins><statisticsBrokerPlugin/></plugins>
    <transportConnectors><transportConnector uri="%s"/></transportConnectors>
  </broker>
</beans>`

// The URL makes the client wait an hour to close, so a command that leaned on that would not end.
func TestTimeoutHoldsWhenTheBrokerFreezesUnderFailover(t *testing.T) {
	s, b := site{t, t.TempDir()}, peer.Petrel(t)
	url := "failover:(" + b.URL("tcp") + "?wireFormat.maxInactivityDuration=0)?jms.closeTimeout=3600000"
	session := peer.Session(t, b.URL("tcp"), jms.AutoAcknowledge)
	sent, subscribed := peer.Consumer(t, session, jms.Queue("out")), peer.Consumer(t, session, jms.ConsumerAdvisories(jms.Queue("in")))

	var sendErrors, receiveErrors strings.Builder
	send, receive := s.petrel("send out --lines --timeout 5s", url), s.petrel("receive in --timeout 5s", url)
	send.Stderr, receive.Stderr = &sendErrors, &receiveErrors
	lines, err := send.StdinPipe()
	require.NoError(t, err)
	ids, err := send.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, send.Start())
	_, err = lines.Write([]byte("first\n"))
	require.NoError(t, err)
	_, err = ids.Read(make([]byte, 1))
	require.NoError(t, err)
	peer.Receive(t, sent)
	require.NoError(t, receive.Start())
	peer.Receive(t, subscribed)

	require.NoError(t, syscall.Kill(b.PID(), syscall.SIGSTOP))
	defer func() { require.NoError(t, syscall.Kill(b.PID(), syscall.SIGCONT)) }()
	_, err = lines.Write([]byte("second\nthird\n"))
	require.NoError(t, err)
	for _, command := range []*exec.Cmd{send, receive} {
		exit, ok := errors.AsType[*exec.ExitError](command.Wait())
		require.True(t, ok, command)
		require.Equal(t, 1, exit.ExitCode(), "%s%s", &sendErrors, &receiveErrors)
	}
	require.Contains(t, sendErrors.String(), "Confirmed: line 1.\nIn doubt (may or may not have arrived): lines 2-3.\n")
}
