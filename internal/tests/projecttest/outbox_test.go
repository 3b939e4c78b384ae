package projecttest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheOutboxLinksNoDriverAndIsLinkedOnlyWhenImported(t *testing.T) {
	all := dependencies(t)
	require.Contains(t, all["outbox"], "database/sql")
	for _, dep := range all["outbox"] {
		assert.NotRegexp(t, `pgx|lib/pq|mysql|sqlite|^@broker|opentelemetry|samber`, dep)
	}
	for pkg, deps := range all {
		if !within(pkg, "examples/orderservice", "examples/shop") {
			assert.NotContains(t, deps, "@outbox", "%s links the outbox", pkg)
		}
	}
}
