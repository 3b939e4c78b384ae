package transports

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/internal/keystore/keystoretest"
	"github.com/petrel/petrel/internal/wire/openwire"
	"github.com/petrel/petrel/jms"
)

// memoryKiB reads one of a process's figures, such as VmRSS.
func memoryKiB(t *testing.T, b *peer.Broker, figure string) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", b.PID()))
	if err != nil {
		peer.Missing(t, "this test reads Linux's /proc: %v", err)
	}
	size, err := strconv.Atoi(string(regexp.MustCompile(figure + `:\s+(\d+) kB`).FindSubmatch(status)[1]))
	require.NoError(t, err)
	return size
}

func TestWhatAnIdleSubscriberCosts(t *testing.T) {
	const count, dialers, limitKiB = 10_000, 8, 32
	schemes := []string{"tcp"}
	if peer.Long() {
		schemes = append(schemes, "stomp", "mqtt", "amqp", "ws", "ssl")
	}
	for _, scheme := range schemes {
		t.Run(scheme, func(t *testing.T) {
			id := keystoretest.New(t, "broker")
			b := peer.PetrelWith(t, []string{"--tls-cert", id.CertPEM, "--tls-key", id.KeyPEM}, scheme)
			url := b.URL(scheme)
			if scheme == "ssl" {
				url += "?" + trusting(id.CertPEM)
			}
			before, f := memoryKiB(t, b, "VmRSS"), factory(t, url)
			subscribe := func(n int) error {
				if scheme == "mqtt" { // its Go driver would open a second socket for the consumer
					return subscribeByMQTT(dial(t, b.URL(scheme)), n)
				}
				conn, err := f.Connect(t.Context())
				if err != nil {
					return err
				}
				session, err := conn.NewSession(jms.AutoAcknowledge)
				if err == nil {
					_, err = session.NewConsumer(t.Context(), jms.Topic(fmt.Sprint("device.", n)), jms.Prefetch(10))
				}
				return err
			}
			var dialling sync.WaitGroup
			for first := range dialers {
				dialling.Go(func() {
					for n := first; n < count && !t.Failed(); n += dialers {
						assert.NoError(t, subscribe(n))
					}
				})
			}
			dialling.Wait()
			each := func() float64 { return float64(memoryKiB(t, b, "VmRSS")-before) / count }
			t.Logf("%.1f KiB of RSS for each of %d connections, as the last one subscribes", each(), count)
			// Once it is idle, the broker gives back the garbage that connecting left.
			assert.Eventually(t, func() bool { return each() < limitKiB }, 30*time.Second, 50*time.Millisecond)
			t.Logf("%.1f KiB when first seen under the limit, or at the end of the wait", each())
		})
	}
}

func subscribeByMQTT(conn net.Conn, n int) error {
	const connect, subscribe = "\x10\x11\x00\x04MQTT\x04\x02\x01\x2c\x00\x05", "\x82\x0a\x00\x01\x00\x05"
	if _, err := fmt.Fprintf(conn, "%s%05d%s%05d\x01", connect, n, subscribe, n); err != nil {
		return err
	}
	answer := make([]byte, 9)
	if _, err := io.ReadFull(conn, answer); string(answer) != "\x20\x02\x00\x00\x90\x03\x00\x01\x01" {
		return errors.Join(err, fmt.Errorf("want CONNACK and SUBACK, got %x", answer))
	}
	return nil
}

func dial(t *testing.T, url string) net.Conn {
	conn, err := net.Dial("tcp", address(url))
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

// assertHungUp reads to the end, which must come before the deadline.
func assertHungUp(t *testing.T, conn net.Conn, what string) {
	_, err := io.Copy(io.Discard, conn)
	assert.False(t, errors.Is(err, os.ErrDeadlineExceeded), "the broker kept %s", what)
}

const stompLogin = "CONNECT\naccept-version:1.2\nhost:x\n\n\x00"

func TestABadClientHarmsOnlyItself(t *testing.T) {
	t.Parallel()
	const limits = "?wireFormat.maxFrameSize=1048576&connectAttemptTimeout=3000"
	b := peer.Petrel(t, "tcp"+limits, "stomp"+limits, "mqtt"+limits, "amqp"+limits, "auto"+limits, "ws"+limits, "http"+limits, "nio")
	bystander := factory(t, b.URL("nio")) // on a port where a slow machine has time to log in
	roundTrip(t, bystander, "before")

	garbage := make([]byte, 64<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(garbage)
	offer := string(openwire.DefaultFormat().AppendOffer(nil))
	openings := map[string]string{"tcp": offer, "stomp": stompLogin, "mqtt": "\x10", "amqp": "AMQP\x00\x01\x00\x00", "auto": offer}
	var checks sync.WaitGroup
	for _, scheme := range []string{"tcp", "stomp", "mqtt", "amqp", "auto", "ws", "http"} {
		for what, input := range map[string]string{
			"a silent connection":     "",
			"garbage":                 string(garbage),
			"garbage after its start": openings[scheme] + string(garbage),
		} {
			conn := dial(t, b.URL(scheme))
			checks.Go(func() {
				_, _ = io.WriteString(conn, input)
				assertHungUp(t, conn, what+" on "+scheme)
			})
		}
	}
	for _, endless := range []struct{ scheme, start string }{
		{"tcp", offer + "\x7f\xff\xff\xff"},
		{"stomp", stompLogin + "SEND\ndestination:/queue/q\n\n"},
		{"stomp", stompLogin + "SEND\ndestination:/queue/q\ncontent-length:2000000000\n\n"},
		{"stomp", stompLogin + "SEND\nheader:"},
		{"mqtt", "\x10\xff\xff\xff\x7f"},
		{"amqp", openings["amqp"] + "\x7f\xff\xff\xff\x02\x00\x00\x00"},
		{"ws", "GET / HTTP/1.1\r\nHeader:"},
	} {
		conn := dial(t, b.URL(endless.scheme))
		checks.Go(func() {
			_, err := io.WriteString(conn, endless.start)
			for filler := bytes.Repeat([]byte("x"), 16<<10); err == nil; time.Sleep(time.Millisecond) {
				_, err = conn.Write(filler)
			}
			assert.NotErrorIs(t, err, os.ErrDeadlineExceeded, "the broker went on reading %q", endless.start)
		})
	}
	roundTrip(t, bystander, "meanwhile")
	checks.Wait()
	roundTrip(t, bystander, "after")
	assert.Less(t, memoryKiB(t, b, "VmHWM"), 100<<10)
	assert.NotContains(t, b.Output(), "panic")
}

func TestASubscriberThatStopsReadingHarmsOnlyItself(t *testing.T) {
	t.Parallel()
	b := peer.Petrel(t, "tcp", "stomp")
	stalled := dial(t, b.URL("stomp"))
	_, err := io.WriteString(stalled, stompLogin+"SUBSCRIBE\nid:1\ndestination:/topic/news\nreceipt:r\n\n\x00")
	require.NoError(t, err)
	for heard, piece := "", make([]byte, 1024); !strings.Contains(heard, "RECEIPT"); {
		n, err := stalled.Read(piece)
		require.NoError(t, err)
		heard += string(piece[:n])
	}

	conn, err := factory(t, b.URL("tcp")).Connect(t.Context())
	require.NoError(t, err)
	session, err := conn.NewSession(jms.AutoAcknowledge)
	require.NoError(t, err)
	consumer, err := session.NewConsumer(t.Context(), jms.Topic("news"))
	require.NoError(t, err)
	producer, err := session.NewProducer(t.Context(), jms.Topic("news"))
	require.NoError(t, err)
	const mebibytes = 512
	body := make([]byte, 256<<10)
	for range mebibytes * 4 {
		_, err := producer.Send(t.Context(), jms.NewBytesMessage(body))
		require.NoError(t, err)
		_, err = consumer.Receive(t.Context())
		require.NoError(t, err)
	}
	peak := memoryKiB(t, b, "VmHWM") >> 10
	t.Logf("peak RSS %d MiB after %d MiB that one subscriber did not read", peak, mebibytes)
	assert.Less(t, peak, mebibytes*3/4, "the backlog is not held in memory")
	assert.Zero(t, b.Stop(), "the stalled socket does not hold up a clean stop")
}
