// Package failover kills a broker under producers that use failover: URLs.
package failover

import (
	"bufio"
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
)

const (
	kills = 5
	// step is how many messages a producer sends between reports.
	step = 1000
)

// producer sends numbers to a queue. Before each step it reports on reached,
// and waits for proceed, so the test knows that every kill lands mid-stream.
type producer struct {
	queue   jms.Destination
	reached chan struct{}
	proceed chan struct{}
	done    chan error
}

type sender func(ctx context.Context, queue jms.Destination, pause func()) error

func startProducer(ctx context.Context, name string, send sender) *producer {
	p := &producer{jms.Queue(name), make(chan struct{}, 1), make(chan struct{}, 1), make(chan error, 1)}
	go func() {
		p.done <- send(ctx, p.queue, func() {
			p.reached <- struct{}{}
			select {
			case <-p.proceed:
			case <-ctx.Done():
			}
		})
	}()
	return p
}

//go:embed testdata/Numbered.java
var javaSource []byte

// GoAndJava has a Go and a Java producer each send count numbers to a failover:
// URL, while restart kills the broker five times. Each queue must then hold
// every number once, in order.
func GoAndJava(t *testing.T, url string, count int, restart func()) {
	source := filepath.Join(t.TempDir(), "Numbered.java")
	require.NoError(t, os.WriteFile(source, javaSource, 0o600))
	java := peer.Java(t, source)
	killUnder(t, url, restart, count, map[string]sender{"go": goSender(t, url, count), "java": javaSender(t, java, url, count)})
}

func killUnder(t *testing.T, url string, restart func(), count int, senders map[string]sender) {
	ctx, cancel := context.WithTimeout(t.Context(), 9*time.Minute)
	defer cancel()
	var producers []*producer
	for name, send := range senders {
		producers = append(producers, startProducer(ctx, name, send))
	}
	// An odd gap puts the kills in synchronous and asynchronous steps by turns.
	steps, killed := count/step, 0
	gap := (steps/kills - 1) | 1
	for s := range steps {
		for _, p := range producers {
			select {
			case <-p.reached:
			case err := <-p.done:
				t.Fatalf("%s stopped at step %d: %v", p.queue, s, err)
			}
		}
		for _, p := range producers {
			p.proceed <- struct{}{}
		}
		if s > 0 && s%gap == 0 && killed < kills {
			killed++
			time.Sleep(time.Duration(killed) * time.Millisecond) // Vary how far into the step it lands.
			restart()
		}
	}
	require.Equal(t, kills, killed)
	for _, p := range producers {
		require.NoError(t, <-p.done, p.queue)
		expectNumbers(ctx, t, url, p.queue, count)
	}
}

func connect(ctx context.Context, t *testing.T, url string) (*jms.Session, error) {
	factory, err := jms.NewConnectionFactory(url, jms.Logger(slog.New(slog.DiscardHandler)))
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { assert.NoError(t, factory.Close()) })
	conn, err := factory.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return conn.NewSession(jms.DupsOKAcknowledge)
}

// goSender does what testdata/Numbered.java does.
func goSender(t *testing.T, url string, count int) sender {
	return func(ctx context.Context, queue jms.Destination, pause func()) error {
		session, err := connect(ctx, t, url)
		if err != nil {
			return err
		}
		producer, err := session.NewProducer(ctx, queue, jms.MaxInFlight(100, 1<<20))
		var refused error
		for n := 0; n < count && err == nil; n++ {
			if n%step == 0 {
				pause()
			}
			m := jms.NewTextMessage(strconv.Itoa(n))
			if n/step%2 == 0 {
				_, err = producer.Send(ctx, m)
			} else {
				err = producer.SendAsync(ctx, m, func(_ jms.SendResult, err error) { refused = errors.Join(refused, err) })
			}
		}
		if err == nil {
			err = producer.Flush(ctx)
		}
		if err != nil {
			return err
		}
		if reconnects := session.Connection().Stats().Reconnects; reconnects < kills {
			return fmt.Errorf("it reconnected only %d times", reconnects)
		}
		return refused
	}
}

func javaSender(t *testing.T, java *peer.JavaPrograms, url string, count int) sender {
	return func(_ context.Context, queue jms.Destination, pause func()) error {
		var stderr bytes.Buffer
		cmd := java.Command(t, "Numbered", url, queue.Name(), strconv.Itoa(count))
		cmd.Stderr = &stderr
		stdin, inErr := cmd.StdinPipe()
		stdout, outErr := cmd.StdoutPipe()
		if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
			return err
		}
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			pause()
			if _, err := stdin.Write([]byte{'\n'}); err != nil {
				break
			}
		}
		if err := cmd.Wait(); err != nil {
			return fmt.Errorf("%w: %s", err, &stderr)
		}
		return nil
	}
}

// expectNumbers reads a queue to the end, which it marks first.
func expectNumbers(ctx context.Context, t *testing.T, url string, queue jms.Destination, count int) {
	session, err := connect(ctx, t, url)
	require.NoError(t, err)
	producer, err := session.NewProducer(ctx, queue)
	require.NoError(t, err)
	_, err = producer.Send(ctx, jms.NewTextMessage(strconv.Itoa(count)))
	require.NoError(t, err)
	consumer, err := session.NewConsumer(ctx, queue)
	require.NoError(t, err)
	for n := range count + 1 {
		m, err := consumer.Receive(ctx)
		require.NoError(t, err)
		require.Equal(t, strconv.Itoa(n), m.Body.String(), queue)
	}
}
