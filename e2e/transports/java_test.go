package transports

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
)

const storePassword = "throw-away"

// keytool makes a key store for 127.0.0.1 with Java's own tool.
func keytool(t *testing.T, storeType string) string {
	path := filepath.Join(t.TempDir(), "broker.ks")
	output, err := exec.Command(peer.Program(t, "keytool"), "-genkeypair", "-keyalg", "RSA", "-storetype", storeType,
		"-keystore", path, "-storepass", storePassword, "-keypass", storePassword,
		"-dname", "CN=broker", "-ext", "san=ip:127.0.0.1").CombinedOutput()
	require.NoError(t, err, "%s", output)
	return path
}

// accept runs the Java acceptance suite, or the cases that the filters choose.
func accept(t *testing.T, javaOptions, url string, filters ...string) {
	cmd := exec.CommandContext(t.Context(), peer.Env(t, "PETREL_ACCEPTANCE"), append([]string{url}, filters...)...)
	cmd.Env = append(os.Environ(), "JAVA_TOOL_OPTIONS="+javaOptions)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	assert.Regexp(t, `[1-9]\d* passed, 0 failed`, string(output))
}

func TestJavaSuiteOnAnAutoPort(t *testing.T) {
	t.Parallel()
	accept(t, "", withScheme("tcp", peer.Petrel(t, "auto").URL("auto")))
}

// Each side holds the one key and trusts it, so the client's certificate is checked too.
func TestJavaCoreCasesOverSSL(t *testing.T) {
	t.Parallel()
	keys := keytool(t, "PKCS12")
	b := peer.PetrelWith(t, []string{"--tls-cert", keys, "--tls-password", storePassword}, "ssl?needClientAuth=true&"+trusting(keys))
	accept(t, fmt.Sprintf("-Djavax.net.ssl.trustStore=%[1]s -Djavax.net.ssl.trustStorePassword=%[2]s "+
		"-Djavax.net.ssl.keyStore=%[1]s -Djavax.net.ssl.keyStorePassword=%[2]s", keys, storePassword), b.URL("ssl"), "core")
}

func TestJavaCoreCasesOverNIOAndUDP(t *testing.T) {
	if !peer.Long() {
		t.Skip("set PETREL_LONG=1")
	}
	b := peer.Petrel(t, "nio", "udp", "tcp")
	accept(t, "", b.URL("nio"), "core")
	// Of the other core cases, five reach for the client's TCP socket, and one needs
	// send callbacks, which Java's UDP transport never runs.
	all, err := exec.Command(peer.Env(t, "PETREL_ACCEPTANCE"), "--list").Output()
	require.NoError(t, err)
	unfit := regexp.MustCompile(`^core/(sync-send|encoding-.*|async-send-with-callback)$`)
	accept(t, "", b.URL("udp"), slices.DeleteFunc(strings.Fields(string(all)), func(name string) bool {
		return !strings.HasPrefix(name, "core/") || unfit.MatchString(name)
	})...)
}

func TestJavaRoundTrips(t *testing.T) {
	t.Parallel()
	b := peer.Petrel(t, "nio", "udp", "stomp")
	java := peer.Java(t, "testdata/RoundTrip.java")
	idle := "0"
	if peer.Long() {
		idle = "40" // longer than a silent UDP peer is kept
	}
	output := java.Run(t, "RoundTrip", idle, b.URL("nio"), b.URL("udp"), "failover:("+b.URL("udp")+")", withScheme("tcp", b.URL("stomp")))
	assert.Equal(t, "ok\nok\nok\nthis port speaks STOMP, not OpenWire\n", output)
}
