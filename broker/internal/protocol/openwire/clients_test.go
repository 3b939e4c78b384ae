package openwire_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/internal/transport"
	wire "github.com/petrel/petrel/internal/wire/openwire"
	"github.com/petrel/petrel/internal/wire/primitive"
)

func TestAnExceptionHasTheNameThatItsClientKnows(t *testing.T) {
	b := start(t, broker.Config{})
	dial(t, b, "ID:holder").logIn(&wire.ConnectionInfo{ConnectionID: "ID:holder", ClientID: "taken"})
	for version, want := range map[string]string{"5.18.7": "javax", "6.0.1": "jakarta", "": "javax"} {
		socket, err := transport.Dial(t.Context(), b.Connectors()[0].URI)
		require.NoError(t, err)
		properties, err := primitive.EncodeMap(map[string]any{"ProviderVersion": version})
		require.NoError(t, err)
		plain := wire.Format{Version: wire.Version}
		c := &client{t: t, socket: socket, frames: wire.NewReader(socket), encoder: wire.NewEncoder(plain)}
		c.write(&wire.WireFormatInfo{Version: wire.Version, Properties: properties})
		_, err = c.frames.Negotiate(plain)
		require.NoError(t, err)
		expect[*wire.BrokerInfo](c)
		require.Equal(t, want+".jms.InvalidClientIDException", c.refused(&wire.ConnectionInfo{ConnectionID: "ID:other", ClientID: "taken"}).Class)
		require.NoError(t, socket.Close())
	}
}

func TestAPortMayAllowLinkStealingAndKeepSilentClients(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := start(t, broker.Config{Connectors: []broker.Connector{{URI: "vm://?allowLinkStealing=true&transport.useInactivityMonitor=false"}}})
		first := dial(t, b, "ID:first")
		first.logIn(&wire.ConnectionInfo{ConnectionID: first.id, ClientID: "one"})
		require.Equal(t, 30*time.Second, first.format.MaxInactivity, "the client's own timer stays on")
		for range 20 { // far longer than a silent client is kept by default
			expect[*wire.KeepAliveInfo](first)
		}
		second := dial(t, b, "ID:second")
		second.logIn(&wire.ConnectionInfo{ConnectionID: second.id, ClientID: "one"})
		first.expectHangUp()
	})
}
