package cost

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
	_ "github.com/petrel/petrel/jms/amqp"
	_ "github.com/petrel/petrel/jms/mqtt"
	_ "github.com/petrel/petrel/jms/stomp"
)

const (
	prefetch = 1000
	// burst is how many messages are sent before they are all awaited, so that a
	// slow client does not turn the workload into a backlog on disk.
	burst = 2000
)

// BenchmarkBrokerCPU passes messages from one Go client to another, over a
// topic because MQTT has no queues. Each protocol is compared with OpenWire,
// which runs first.
func BenchmarkBrokerCPU(b *testing.B) {
	for _, mode := range []string{"persistent", "non-persistent"} {
		var openWire float64
		for _, scheme := range []string{"tcp", "stomp", "mqtt", "amqp"} {
			b.Run(mode+"/"+scheme, func(b *testing.B) {
				each := cpuPerMessage(b, scheme, mode == "persistent")
				if scheme == "tcp" {
					openWire = each
				}
				b.ReportMetric(each, "broker-ns/msg")
				if openWire > 0 {
					b.ReportMetric(each/openWire, "x-OpenWire")
				}
			})
		}
	}
}

func cpuPerMessage(b *testing.B, scheme string, persistent bool) float64 {
	broker, topic, ctx := peer.Petrel(b, scheme), jms.Topic("cost"), b.Context()
	factory, err := jms.NewConnectionFactory(broker.URL(scheme))
	require.NoError(b, err)
	defer factory.Close()
	session := func(clientID string) *jms.Session {
		conn, err := factory.Connect(ctx, jms.ClientID(clientID))
		require.NoError(b, err)
		session, err := conn.NewSession(jms.AutoAcknowledge)
		require.NoError(b, err)
		return session
	}
	options := []jms.ConsumerOption{jms.Prefetch(prefetch)}
	if persistent {
		options = append(options, jms.Durable("cost"))
	}
	consumer, err := session("consumer").NewConsumer(ctx, topic, options...)
	require.NoError(b, err)
	producer, err := session("producer").NewProducer(ctx, topic, jms.Persistent(persistent))
	require.NoError(b, err)

	m := jms.NewBytesMessage(make([]byte, bodySize))
	send := func(count int) (err error) {
		for i := 0; i < count && err == nil; i++ {
			if persistent {
				err = producer.SendAsync(ctx, m, func(_ jms.SendResult, err error) { assert.NoError(b, err) })
			} else {
				_, err = producer.Send(ctx, m)
			}
		}
		return err
	}
	before := cpuTime(b, broker.PID())
	b.ResetTimer()
	for left := b.N; left > 0; left -= burst {
		sent := make(chan error, 1)
		go func() { sent <- send(min(left, burst)) }()
		for range min(left, burst) {
			if _, err := consumer.Receive(ctx); err != nil {
				b.Fatal(err)
			}
		}
		require.NoError(b, <-sent)
	}
	require.NoError(b, factory.Shutdown(ctx))
	return float64(cpuTime(b, broker.PID())-before) / float64(b.N)
}

// cpuTime returns a process's user and system time.
func cpuTime(b *testing.B, pid int) (total time.Duration) {
	const tick = 10 * time.Millisecond // USER_HZ is 100
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	require.NoError(b, err)
	_, afterName, _ := strings.Cut(string(stat), ") ")
	for _, field := range strings.Fields(afterName)[11:13] {
		ticks, err := strconv.Atoi(field)
		require.NoError(b, err)
		total += time.Duration(ticks) * tick
	}
	return total
}
