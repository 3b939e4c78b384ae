package crash

import (
	"context"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	wire "github.com/petrel/petrel/internal/wire/openwire"
	"github.com/petrel/petrel/jms"
)

// peakMiB is the highest RSS of the broker's latest run.
func peakMiB(t *testing.T, broker *peer.Broker) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", broker.PID()))
	require.NoError(t, err)
	match := regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)
	require.NotNil(t, match)
	kib, err := strconv.Atoi(string(match[1]))
	require.NoError(t, err)
	return kib >> 10
}

func diskMiB(dir string) int {
	var total int64
	// The broker deletes files during the walk.
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil {
			if info, err := entry.Info(); err == nil {
				total += info.Size()
			}
		}
		return nil
	})
	return int(total >> 20)
}

func openSession(t *testing.T, broker *peer.Broker) *jms.Session {
	session, err := connect(t, broker).NewSession(jms.AutoAcknowledge)
	require.NoError(t, err)
	return session
}

func drain(ctx context.Context, consumer *jms.Consumer, count int) error {
	for i := range count {
		if _, err := consumer.Receive(ctx); err != nil {
			return fmt.Errorf("after %d of %d messages: %w", i, count, err)
		}
	}
	return nil
}

func TestABacklogLivesOnDisk(t *testing.T) {
	const limitMiB = 200
	count := 400_000
	if peer.Long() {
		count = 1_000_000
	}
	broker := startBroker(t)
	filled := runBench(t, broker, "--consumers", "0", "--count", strconv.Itoa(count))
	filling, full := peakMiB(t, broker), diskMiB(broker.Dir)
	assert.Less(t, filling, limitMiB, "peak RSS in MiB while filling")
	assert.Greater(t, full, count>>10, "MiB on disk")

	broker.Restart()
	restarted := peakMiB(t, broker)
	backlog, err := jms.ParseDestination(filled.Destination)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	defer cancel()
	consumer, err := openSession(t, broker).NewConsumer(ctx, backlog)
	require.NoError(t, err)
	require.NoError(t, drain(ctx, consumer, count))
	draining := peakMiB(t, broker)
	assert.Less(t, draining, limitMiB, "peak RSS in MiB while recovering and draining")

	// The journal keeps its current file and those that it has written ahead.
	const keptMiB = 160
	assert.Eventually(t, func() bool { return diskMiB(broker.Dir) < keptMiB }, patience, 100*time.Millisecond, "the disk space did not come back")
	t.Logf("%d messages: peak RSS %d MiB filling, %d after a kill and restart, %d draining; disk %d MiB, then %d",
		count, filling, restarted, draining, full, diskMiB(broker.Dir))
}

func TestAStalledSubscriberCostsLittleMemory(t *testing.T) {
	const published, limitMiB = 512 << 20, 256
	type variant struct {
		size    int
		durable bool
	}
	variants := []variant{{16 << 10, false}}
	if peer.Long() {
		variants = append(variants, variant{1 << 10, false}, variant{1 << 10, true}, variant{4 << 20, false})
	}
	for _, v := range variants {
		t.Run(fmt.Sprintf("size=%d,durable=%t", v.size, v.durable), func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
			defer cancel()
			broker, topic, count := startBroker(t), jms.Topic("feed"), published/v.size
			subscribeAndStall(t, broker, topic.Name(), v.durable)
			live, err := openSession(t, broker).NewConsumer(ctx, topic)
			require.NoError(t, err)
			publisher, err := openSession(t, broker).NewProducer(ctx, topic, jms.Persistent(v.durable))
			require.NoError(t, err)
			before := peakMiB(t, broker)

			received := make(chan error, 1)
			go func() { received <- drain(ctx, live, count) }()
			m := jms.NewBytesMessage(make([]byte, v.size))
			for range count {
				require.NoError(t, publisher.SendAsync(ctx, m, func(_ jms.SendResult, err error) { assert.NoError(t, err) }))
			}
			require.NoError(t, publisher.Flush(ctx))
			require.NoError(t, <-received, "the live subscriber")

			added := peakMiB(t, broker) - before
			t.Logf("peak RSS rose by %d MiB, with %d MiB on disk", added, diskMiB(broker.Dir))
			require.Less(t, added, limitMiB)
		})
	}
}

// subscribeAndStall subscribes as Java does, and never reads its socket again.
func subscribeAndStall(t *testing.T, broker *peer.Broker, topic string, durable bool) {
	socket, err := net.Dial("tcp", strings.TrimPrefix(broker.URL("tcp"), "tcp://"))
	require.NoError(t, err)
	t.Cleanup(func() { socket.Close() })
	format := wire.DefaultFormat()
	format.MaxInactivity = 0
	_, err = socket.Write(format.AppendOffer(nil))
	require.NoError(t, err)
	frames := wire.NewReader(socket)
	format, err = frames.Negotiate(format)
	require.NoError(t, err)

	const id = "ID:stalled"
	subscribe := &wire.ConsumerInfo{
		Header: wire.Header{ResponseRequired: true}, ConsumerID: wire.ConsumerID{ConnectionID: id, SessionID: 1, Value: 1},
		Destination: wire.Destination{Kind: wire.CodeTopic, Name: topic}, PrefetchSize: 32767,
	}
	if durable {
		subscribe.SubscriptionName = "stalled"
	}
	encoder := wire.NewEncoder(format)
	for _, cmd := range []wire.Command{
		&wire.ConnectionInfo{ConnectionID: id, ClientID: "stalled"}, &wire.SessionInfo{SessionID: wire.SessionID{ConnectionID: id, Value: 1}}, subscribe,
	} {
		frame, err := encoder.Append(nil, cmd)
		require.NoError(t, err)
		_, err = socket.Write(frame)
		require.NoError(t, err)
	}
	for _, want := range []wire.Code{wire.CodeBrokerInfo, wire.CodeResponse} {
		cmd, err := frames.Next()
		require.NoError(t, err)
		require.Equal(t, want, cmd.Code(), "%+v", cmd)
	}
}
