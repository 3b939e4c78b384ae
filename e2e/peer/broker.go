package peer

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"html"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"
)

// Broker is a running ActiveMQ or petrel process. It keeps its ports and its
// data when it is restarted.
type Broker struct {
	*Process
	// Dir is its data directory.
	Dir string

	schemes, addresses []string
}

// URL returns the address of the connector with this scheme, with no options.
func (b *Broker) URL(scheme string) string {
	b.t.Helper()
	for i, known := range b.schemes {
		if known == scheme {
			return scheme + "://" + b.addresses[i]
		}
	}
	b.t.Fatalf("the broker has no %s connector, only %v", scheme, b.schemes)
	return ""
}

// newBroker gives each connector a port, and returns their URIs and the
// addresses to wait for.
func newBroker(t testing.TB, connectors []string) (b *Broker, uris, tcp []string) {
	if len(connectors) == 0 {
		connectors = []string{"tcp"}
	}
	b = &Broker{Dir: t.TempDir()}
	for i, port := range FreePorts(t, len(connectors)) {
		scheme, _, _ := strings.Cut(connectors[i], "?")
		b.schemes, b.addresses = append(b.schemes, scheme), append(b.addresses, Address(port))
		uris = append(uris, scheme+"://"+Address(port)+connectors[i][len(scheme):])
		if scheme != "udp" {
			tcp = append(tcp, Address(port))
		}
	}
	return b, uris, tcp
}

// ActiveMQ starts the real ActiveMQ, with KahaDB and the scheduler. Each
// connector is a scheme with any options, such as "stomp" or
// "tcp?wireFormat.maxFrameSize=1024"; with none it opens "tcp".
func ActiveMQ(t testing.TB, connectors ...string) *Broker {
	t.Helper()
	return ActiveMQWith(t, "", connectors...)
}

// ActiveMQWith is [ActiveMQ] with more elements, such as <destinationPolicy>,
// <plugins> or <sslContext>, inside its <broker>.
func ActiveMQWith(t testing.TB, elements string, connectors ...string) *Broker {
	t.Helper()
	b, uris, addresses := newBroker(t, connectors)
	var transports strings.Builder
	for _, uri := range uris {
		fmt.Fprintf(&transports, `<transportConnector uri="%s"/>`, html.EscapeString(uri))
	}
	config := filepath.Join(b.Dir, "activemq.xml")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, activeMQConfig, html.EscapeString(b.Dir), elements, &transports), 0o600))
	b.Process = Start(t, addresses, ActiveMQCommand(t, config)...)
	return b
}

// ActiveMQCommand runs the real ActiveMQ with an activemq.xml.
func ActiveMQCommand(t testing.TB, config string) []string {
	t.Helper()
	command := []string{Env(t, "PETREL_ACTIVEMQ"), "run-config", config}
	if _, measured := t.(*testing.B); !measured {
		command = append([]string{"env", "JDK_JAVA_OPTIONS=" + strings.Join(quickJVM, " ")}, command...)
	}
	return command
}

const activeMQConfig = `<beans xmlns="http://www.springframework.org/schema/beans" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
  xsi:schemaLocation="http://www.springframework.org/schema/beans http://www.springframework.org/schema/beans/spring-beans.xsd
  http://activemq.apache.org/schema/core http://activemq.apache.org/schema/core/activemq-core.xsd">
  <broker xmlns="http://activemq.apache.org/schema/core" useJmx="false" brokerName="peer" schedulerSupport="true" dataDirectory="%[1]s">
    <persistenceAdapter><kahaDB directory="%[1]s/kahadb"/></persistenceAdapter>
    %[2]s
    <transportConnectors>%[3]s</transportConnectors>
  </broker>
</beans>
`

// Petrel starts "petrel serve" on a new data directory, with connectors as for [ActiveMQ].
func Petrel(t testing.TB, connectors ...string) *Broker {
	t.Helper()
	return PetrelWith(t, nil, connectors...)
}

// PetrelWith is [Petrel] with more flags.
func PetrelWith(t testing.TB, flags []string, connectors ...string) *Broker {
	t.Helper()
	b, uris, addresses := newBroker(t, connectors)
	command := []string{PetrelBinary(t), "serve", "--data", b.Dir}
	for _, uri := range uris {
		command = append(command, "--listen", uri)
	}
	b.Process = Start(t, addresses, append(command, flags...)...)
	return b
}

// PetrelBinary builds cmd/petrel, unless it is up to date, and returns its path.
func PetrelBinary(t testing.TB) string {
	t.Helper()
	path, err := buildPetrel()
	require.NoError(t, err)
	return path
}

// The binary outlives any one test, so it goes in the user's cache, where the
// other packages of this checkout, and the next run, find it up to date.
var buildPetrel = sync.OnceValues(func() (string, error) {
	root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/petrel/petrel").Output()
	if err != nil {
		return "", fmt.Errorf("find the petrel module: %w", err)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "petrel-e2e", fmt.Sprintf("%.8x", sha256.Sum256(root)))
	path, lock := filepath.Join(dir, "petrel"), flock.New(filepath.Join(dir, "lock"))
	if err := errors.Join(os.MkdirAll(dir, 0o755), lock.Lock()); err != nil {
		return "", err
	}
	defer lock.Close()
	build := exec.Command("go", "build", "-o", path, "./cmd/petrel")
	build.Dir = strings.TrimSpace(string(root))
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build petrel: %w\n%s", err, output)
	}
	return path, nil
})
