// Package mqtt tries Petrel with real MQTT clients and real crashes.
package mqtt

import (
	"bufio"
	"bytes"
	"net/url"
	"os/exec"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
)

func addressOf(t *testing.T, b *peer.Broker, scheme string) *url.URL {
	t.Helper()
	u, err := url.Parse(b.URL(scheme))
	require.NoError(t, err)
	return u
}

func TestPythonClient(t *testing.T) {
	t.Parallel()
	b := peer.Petrel(t, "mqtt", "ws")
	output, err := peer.Python(t, "paho.mqtt", "testdata/client.py", addressOf(t, b, "mqtt").Host, addressOf(t, b, "ws").Host).CombinedOutput()
	require.NoError(t, err, "%s", output)
}

func TestSessionsAndRetainedMessagesSurviveAKill(t *testing.T) {
	t.Parallel()
	b := peer.Petrel(t, "mqtt")
	address := addressOf(t, b, "mqtt")
	run := func(program string, args ...string) string {
		args = append(args, "-h", address.Hostname(), "-p", address.Port())
		output, err := exec.CommandContext(t.Context(), peer.Program(t, program), args...).CombinedOutput()
		require.NoError(t, err, "%s", output)
		return string(output)
	}
	run("mosquitto_sub", "-i", "device", "-c", "-q", "2", "-t", "jobs/#", "-E")
	b.Restart()
	run("mosquitto_pub", "-q", "1", "-t", "jobs/a", "-m", "first")
	run("mosquitto_pub", "-q", "2", "-t", "jobs/b", "-m", "second", "-V", "mqttv31")
	run("mosquitto_pub", "-q", "1", "-t", "state/on", "-m", "yes", "-r")
	run("mosquitto_pub", "-q", "1", "-t", "state/gone", "-m", "yes", "-r")
	run("mosquitto_pub", "-q", "1", "-t", "state/gone", "-n", "-r")
	b.Restart()

	const format = "%t %q %r %p"
	require.Equal(t, "jobs/a 1 0 first\njobs/b 2 0 second\n", run("mosquitto_sub", "-i", "device", "-c", "-t", "other", "-C", "2", "-W", "60", "-F", format))
	require.Equal(t, "state/on 0 1 yes\n", run("mosquitto_sub", "-t", "state/+", "-C", "1", "-W", "60", "-F", format))
}

func TestQoS2IsExactlyOnceAndInOrderAcrossKills(t *testing.T) {
	t.Parallel()
	kills := 8
	if peer.Long() {
		kills = 100
	}
	b := peer.Petrel(t, "mqtt")
	script := peer.Python(t, "paho.mqtt", "testdata/exactly_once.py", addressOf(t, b, "mqtt").Host, strconv.Itoa(kills))
	var complaints bytes.Buffer
	script.Stderr = &complaints
	requests, err := script.StdoutPipe()
	require.NoError(t, err)
	answers, err := script.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, script.Start())
	for lines := bufio.NewScanner(requests); lines.Scan(); kills-- {
		b.Restart()
		_, err := answers.Write([]byte("\n"))
		require.NoError(t, err)
	}
	require.NoError(t, script.Wait(), "%s", &complaints)
	require.Zero(t, kills)
}
