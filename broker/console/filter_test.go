package console_test

import (
	"net/http"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/console"
)

func TestAnAddressFilterGuardsEveryPath(t *testing.T) {
	start(t, brokerConfig(t), console.Config{Admits: netip.Addr.IsLoopback}).ok("GET broker")
	closed := start(t, brokerConfig(t), console.Config{Admits: netip.Addr.IsPrivate})
	for _, request := range []string{"GET broker", "GET /", "GET /healthz"} {
		require.Equal(t, http.StatusForbidden, closed.do(request).status, request)
	}
}
