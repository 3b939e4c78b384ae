package peer

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

// The old form of AMQP addresses is denied, as it is by default from 4.3.
const rabbitMQConfig = `listeners.tcp.1 = %s
stomp.listeners.tcp.1 = %s
stomp.default_user = guest
stomp.default_pass = guest
deprecated_features.permit.amqp_address_v1 = false
log.console = true
log.console.level = warning
log.file = false
`

// RabbitMQ starts the RabbitMQ 4 whose conda environment is at PETREL_RABBITMQ, or
// else where .ci/setup puts it, with the connectors "amqp" (1.0) and "stomp". A
// client with no login is the user guest, whose password is guest; the virtual
// host is "/". Erlang's port mapper and distribution are its own, on loopback.
func RabbitMQ(t testing.TB) *Broker {
	t.Helper()
	home := cmp.Or(os.Getenv("PETREL_RABBITMQ"), "/opt/petrel-ci/rabbitmq-4")
	// The script in bin is a wrapper, which would use the installation's own directories.
	server, epmd := Program(t, filepath.Join(home, "lib/rabbitmq/sbin/rabbitmq-server")), Program(t, filepath.Join(home, "bin/epmd"))
	env := Program(t, "env")
	mapperPort := FreePort(t)
	Start(t, []string{Address(mapperPort)}, epmd, "-address", "127.0.0.1", "-port", strconv.Itoa(mapperPort))

	b, _, addresses := newBroker(t, []string{"amqp", "stomp"})
	file := func(name, content string) string {
		path := filepath.Join(b.Dir, name)
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		return path
	}
	const node = "rabbit@localhost"
	b.Process = Start(t, addresses, env,
		"HOME="+b.Dir,
		"PATH="+filepath.Join(home, "bin")+":"+os.Getenv("PATH"),
		"ERL_CRASH_DUMP="+filepath.Join(b.Dir, "erl_crash.dump"),
		"ERL_EPMD_PORT="+strconv.Itoa(mapperPort),
		"ERL_FLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
		"RUNNING_UNDER_SYSTEMD=true", // the script then becomes the server, so that killing it is enough
		"RABBITMQ_NODENAME="+node,
		"RABBITMQ_SCHEDULER_BIND_TYPE=u",
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=+sbwt none +sbwtdcpu none +sbwtdio none", // idle schedulers would spin
		"RABBITMQ_CONF_ENV_FILE="+file("env.conf", ""),
		"RABBITMQ_CONFIG_FILE="+file("rabbitmq.conf", fmt.Sprintf(rabbitMQConfig, addresses[0], addresses[1])),
		"RABBITMQ_ADVANCED_CONFIG_FILE="+file("advanced.config", "[]."),
		"RABBITMQ_ENABLED_PLUGINS_FILE="+file("plugins", "[rabbitmq_stomp]."),
		"RABBITMQ_MNESIA_BASE="+filepath.Join(b.Dir, "data"),
		"RABBITMQ_LOG_BASE="+filepath.Join(b.Dir, "log"),
		// Named here, the node does not probe its distribution port on every interface.
		server, "-sname", node)
	return b
}
