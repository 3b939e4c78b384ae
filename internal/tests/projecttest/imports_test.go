package projecttest

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/petrel/petrel/"

// rooms lists the folders from the top down. A package may import only from its
// own row or a lower one, and belongs to the longest folder that holds it.
var rooms = [][]string{
	{"cmd", "examples", "internal/tests", "broker/internal/protocol/protocoltest"},
	{"testbroker"},
	{"container/wiring", "outbox", "telemetry"},
	{"container"},
	{"template"},
	{"codec", "internal/framework"},
	{"jms"},
	{"jms/openwire", "jms/stomp", "jms/mqtt", "jms/amqp"},
	{"jms/driver", "jms/internal"},
	{"broker/config", "broker/console", "broker/importer"},
	{"broker/auth"},
	{"broker"},
	{"broker/internal/protocol"},
	{"broker/internal"},
	{"broker/store", "broker/policy"},
	{"broker/address"},
	{"internal/transport"},
	{"internal/wire"},
	{"internal", "internal/framework/hook", "internal/tests/liveheap", "clock"},
}

func within(pkg string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return pkg == folder || strings.HasPrefix(pkg, folder+"/") })
}

func rowOf(t *testing.T, pkg string) int {
	row, longest := -1, 0
	for i, folders := range rooms {
		for _, folder := range folders {
			if within(pkg, folder) && len(folder) > longest {
				row, longest = i, len(folder)
			}
		}
	}
	require.GreaterOrEqual(t, row, 0, "%s is in no room", pkg)
	return row
}

// dependencies returns all that each of the module's packages links, without the module's prefix.
func dependencies(t *testing.T) map[string][]string {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, module+"...").Output()
	require.NoError(t, err)
	all := map[string][]string{}
	for line := range strings.Lines(strings.ReplaceAll(string(out), module, "@")) {
		names := strings.Fields(line)
		all[strings.TrimPrefix(names[0], "@")] = names[1:]
	}
	require.Contains(t, all, "jms")
	return all
}

func TestImportsPointDown(t *testing.T) {
	client := []string{"jms", "codec", "template", "container", "outbox", "telemetry"}
	for pkg, deps := range dependencies(t) {
		for _, dep := range deps {
			if dep, ours := strings.CutPrefix(dep, "@"); ours {
				assert.LessOrEqual(t, rowOf(t, pkg), rowOf(t, dep), "%s imports %s", pkg, dep)
				assert.False(t, within(pkg, client...) && within(dep, "broker"), "client package %s links %s", pkg, dep)
			}
		}
	}
}

func TestHeavyPartsAreLinkedOnlyWhenImported(t *testing.T) {
	stores := []string{"pebble", "raft", "pgx", "mysql", "zookeeper"}
	servers := append([]string{"go-ldap", "go-oidc", "go-jose", "oauth2"}, stores...)
	extras := append([]string{"yaml", "samber", "opentelemetry", "prometheus", "protobuf", "paho", "go-amqp"}, servers...)
	all := dependencies(t)
	for pkg, banned := range map[string][]string{"jms": extras, "template": extras, "container": extras, "broker": servers, "testbroker": servers} {
		for _, dep := range all[pkg] {
			assert.False(t, slices.ContainsFunc(banned, func(word string) bool { return strings.Contains(dep, word) }), "%s links %s", pkg, dep)
		}
	}
}
