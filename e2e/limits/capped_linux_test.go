package limits

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
	_ "github.com/petrel/petrel/jms/amqp"
	_ "github.com/petrel/petrel/jms/mqtt"
	_ "github.com/petrel/petrel/jms/stomp"
)

const (
	mib         = 1 << 20
	memoryLimit = 32 * mib
	frameLimit  = 8 * mib
	residentCap = 384 * mib
)

var (
	schemes = []string{"tcp", "amqp", "stomp", "mqtt"}
	orders  = jms.Queue("orders")
	prices  = jms.Topic("prices")
)

// capped starts a broker with a small memory limit, and more elements in its
// systemUsage. When the test ends it must be within its cap, and still serve.
func capped(t *testing.T, usage string) *peer.Broker {
	var connectors []string
	for _, scheme := range schemes {
		connectors = append(connectors, fmt.Sprintf("%s?wireFormat.maxFrameSize=%d", scheme, frameLimit))
	}
	return cappedWith(t, residentCap, usage, connectors...)
}

func cappedWith(t *testing.T, resident int64, usage string, connectors ...string) *peer.Broker {
	return cappedAt(t, memoryLimit, resident, usage, connectors...)
}

func cappedAt(t *testing.T, limit, resident int64, usage string, connectors ...string) *peer.Broker {
	broker := peer.PetrelWith(t, peer.Configured(t, fmt.Sprintf(
		`<systemUsage><systemUsage><memoryUsage><memoryUsage limit="%d"/></memoryUsage>%s</systemUsage></systemUsage>`, limit, usage)), connectors...)
	broker.CapMemory(2 * uint64(resident)) // the kernel counts all that is mapped, thread stacks included
	bystander := connect(t, broker.URL("tcp"), jms.AutoAcknowledge)
	alive := jms.Topic("alive")
	consumer, producer := peer.Consumer(t, bystander, alive), peer.Producer(t, bystander, alive, jms.Persistent(false))
	t.Cleanup(func() {
		t.Logf("peak memory: %d MiB", broker.PeakMemory()/mib)
		require.Less(t, broker.PeakMemory(), resident)
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		_, err := producer.Send(ctx, jms.NewTextMessage("still there"))
		require.NoError(t, err)
		_, err = consumer.Receive(ctx)
		require.NoError(t, err, "a client that kept within the limits was harmed")
	})
	return broker
}

func connect(t *testing.T, url string, mode jms.AckMode) *jms.Session {
	return peer.Session(t, url, mode, jms.Logger(slog.New(slog.DiscardHandler)), jms.CloseTimeout(200*time.Millisecond)) // AMQP waits that long for a parked send
}

func patiently(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func onEach(t *testing.T, schemes []string, test func(t *testing.T, scheme string)) {
	for _, scheme := range schemes {
		t.Run(scheme, func(t *testing.T) { test(t, scheme) })
	}
}

// untilRefused tries at most so many times, and returns how many succeeded and the refusal.
func untilRefused(t *testing.T, most int, try func(i int) error) (int, error) {
	t.Helper()
	for i := range most {
		if err := try(i); err != nil {
			return i, err
		}
	}
	t.Fatalf("all %d were accepted", most)
	return 0, nil
}

func awaitLog(t *testing.T, broker *peer.Broker, words string) {
	t.Helper()
	require.Eventually(t, func() bool { return strings.Contains(broker.Output(), words) }, 2*time.Minute, 20*time.Millisecond, "the broker never logged %q", words)
}

func requireEmpty(t *testing.T, broker *peer.Broker, queue jms.Destination) {
	t.Helper()
	for _, err := range connect(t, broker.URL("tcp"), jms.AutoAcknowledge).Connection().Browse(patiently(t), queue) {
		require.NoError(t, err)
		t.Fatalf("%s holds a message", queue)
	}
}
