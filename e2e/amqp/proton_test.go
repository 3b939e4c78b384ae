package amqp_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
)

func proton(t *testing.T, url, name string) {
	t.Helper()
	output, err := peer.Python(t, "proton", "testdata/proton_cases.py", url, name).CombinedOutput()
	require.NoError(t, err, "%s", output)
}

func TestProton(t *testing.T) {
	t.Parallel()
	url := peer.Petrel(t, "amqp").URL("amqp")
	for _, name := range []string{
		"every_type_arrives_unchanged", "large_message_in_small_frames", "more_messages_than_one_grant_of_credit",
		"outcomes", "selector_and_browser", "durable_subscription", "anonymous_relay", "delayed_delivery",
		"heart_beats", "transactions",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proton(t, url, name)
		})
	}
}

func TestProtonCallsAnOpenWireServiceThroughOnePort(t *testing.T) {
	t.Parallel()
	address := strings.TrimPrefix(peer.Petrel(t, "auto").URL("auto"), "auto")
	factory, err := jms.NewConnectionFactory("tcp" + address)
	require.NoError(t, err)
	defer factory.Close()
	service, err := container.New(factory, jms.Queue("upper"), container.Reply(func(_ context.Context, text string) (string, error) {
		return strings.ToUpper(text), nil
	}))
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- service.Run(ctx) }()

	proton(t, "amqp"+address, "request_to_an_openwire_service")
	stop()
	require.NoError(t, <-ended)
}

func TestProtonsMessageSurvivesACrashUnchanged(t *testing.T) {
	t.Parallel()
	b := peer.Petrel(t, "amqp")
	proton(t, b.URL("amqp"), "send_durable")
	b.Restart()
	proton(t, b.URL("amqp"), "receive_durable")
}
