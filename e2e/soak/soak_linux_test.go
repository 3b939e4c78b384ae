package soak

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
)

var duration = flag.Duration("duration", 0, "how long to soak (default a minute, or 30 with PETREL_LONG=1)")

const (
	mib  = 1 << 20
	tick = 50 * time.Millisecond
)

var (
	busy = []flow{
		{name: "openwire", from: "tcp", to: "amqp", interval: tick},
		{name: "amqp", from: "amqp", to: "stomp", interval: tick},
		{name: "stomp", from: "stomp", to: "tcp", interval: tick},
		{name: "mqtt", from: "mqtt", to: "mqtt", topic: true, interval: tick},
		{name: "durable", from: "amqp", to: "tcp", topic: true, interval: tick},
		{name: "transacted", from: "tcp", to: "tcp", transacted: true, relayed: true, interval: 2 * tick},
		{name: "transactedstomp", from: "stomp", to: "amqp", transacted: true, interval: 2 * tick},
		{name: "scheduled", from: "tcp", to: "stomp", options: []jms.SendOption{jms.Delay(2 * time.Second)}, interval: tick},
	}
	// Nobody consumes these until the end. The offline subscriber's messages are strewn through the whole log.
	old     = flow{name: "old", from: "tcp", to: "tcp"}
	offline = flow{name: "offline", from: "tcp", to: "tcp", topic: true, interval: time.Minute}
)

// The broker is killed or stopped again and again in the first third. It then
// runs undisturbed, since a restart would hide a leak.
func TestSoak(t *testing.T) {
	length := time.Minute
	if *duration > 0 {
		length = *duration
	} else if peer.Long() {
		length = 30 * time.Minute
	}
	// The log files are sized so that any length of run laps them many times.
	fileSize := min(int64(length/time.Minute+1)/2+1, 32) * mib / 2
	broker := peer.PetrelWith(t, peer.Configured(t, fmt.Sprintf(
		`<persistenceAdapter><kahaDB journalMaxFileLength="%d"/></persistenceAdapter>`, fileSize)), schemes...)
	c, flows := newClients(t, broker), append(slices.Clone(busy), old, offline)

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for _, f := range flows {
		require.NoError(t, c.once(ended, f.name+"-consumer", f.to, c.consume(f)), "subscribe to %s", f.name)
	}
	require.NoError(t, c.once(ended, "old-producer", old.from, c.produce(old)))
	_, err := peer.Producer(t, peer.Session(t, broker.URL("tcp"), jms.AutoAcknowledge, jms.OnError(func(error) {})), jms.Queue("soak.distant")).
		Send(t.Context(), jms.NewTextMessage("a job that must not pin the log"), jms.Delay(24*time.Hour))
	require.NoError(t, err)

	var producers, consumers sync.WaitGroup
	consuming, stopConsuming := context.WithCancel(t.Context())
	producing, stopProducing := context.WithCancel(consuming)
	defer func() { stopProducing(); stopConsuming(); producers.Wait(); consumers.Wait() }()
	startConsumer := func(f flow) {
		consumers.Go(func() { c.churn(consuming, f.name+"-consumer", f.to, c.consume(f)) })
		if f.relayed {
			consumers.Go(func() { c.churn(consuming, f.name+"-relay", "tcp", relay(f)) })
		}
	}
	for _, f := range busy {
		startConsumer(f)
	}
	for _, f := range append(slices.Clone(busy), offline) {
		producers.Go(func() { c.churn(producing, f.name+"-producer", f.from, c.produce(f)) })
	}
	producers.Go(func() { c.churn(producing, "litter", "tcp", litter) })

	var (
		young   int
		fullest diskSample
	)
	sampleDisk := func() {
		if s := measureDisk(broker, c.book); s.bytes > fullest.bytes {
			fullest = s
		}
	}
	restarts := max(4, int(length/time.Minute))
	for i := range restarts {
		time.Sleep(length / 3 / time.Duration(restarts))
		sampleDisk()
		c.book.restart(func() {
			switch i % 3 {
			case 0:
				young = max(young, broker.Quit())
			case 1:
				broker.Kill()
			case 2:
				assert.Zero(t, broker.Stop(), "the exit code of a clean stop")
			}
			broker.Start()
		})
	}

	const samples = 40
	var heap, descriptors []int64
	for range samples {
		time.Sleep(length * 2 / 3 / samples)
		heap, descriptors = append(heap, broker.Heap()), append(descriptors, broker.Descriptors())
		sampleDisk()
	}
	requireFlat(t, "KiB of memory", heap, 1<<10, 12*mib)
	requireFlat(t, "descriptors", descriptors, 1, 10)
	t.Logf("MiB on disk, at most: %d", fullest.bytes/mib)
	assert.Less(t, fullest.bytes, 14*fileSize+8*mib, "bytes on disk at %s\nmessages waiting: %v\nKiB in each file: %v",
		fullest.at.Format(time.TimeOnly), fullest.waiting, fullest.files)
	c.book.restart(func() {
		aged := broker.Quit()
		t.Logf("goroutines: %d early, %d late", young, aged)
		assert.Less(t, aged, young+25, "goroutines")
		broker.Start()
	})

	stopProducing()
	producers.Wait()
	startConsumer(old)
	startConsumer(offline)
	assert.Eventually(t, func() bool { return len(c.book.outstanding()) == 0 }, patience, 250*time.Millisecond)
	c.book.check(t, flows)
	distant := 0
	for job, err := range peer.Session(t, broker.URL("tcp"), jms.AutoAcknowledge).Connection().ScheduledJobs(t.Context()) {
		require.NoError(t, err)
		if job.Destination == jms.Queue("soak.distant") {
			distant++
		}
	}
	assert.Equal(t, 1, distant, "the job for tomorrow")
	assert.NotContains(t, broker.Output(), "level=ERROR")
}

// A diskSample is what the data directory held at one moment, and what it had reason to hold.
type diskSample struct {
	at      time.Time
	bytes   int64
	files   map[string]int64
	waiting map[string]int
}

func measureDisk(broker *peer.Broker, book *ledger) diskSample {
	s := diskSample{at: time.Now(), bytes: broker.DiskUsage(), files: map[string]int64{}, waiting: map[string]int{}}
	_ = filepath.Walk(broker.Dir, func(_ string, info os.FileInfo, err error) error {
		if err == nil && !info.IsDir() { // the broker removes files meanwhile
			s.files[info.Name()] = info.Size() >> 10
		}
		return nil
	})
	for _, name := range book.outstanding() {
		flow, _, _ := strings.Cut(name, "#")
		s.waiting[flow]++
	}
	return s
}

// requireFlat compares the last quarter of the samples with the second, by when the broker has warmed up.
func requireFlat(t *testing.T, what string, samples []int64, unit, slack int64) {
	median := func(quarter int) int64 {
		n := len(samples) / 4
		return slices.Sorted(slices.Values(samples[quarter*n:][:n]))[n/2]
	}
	t.Logf("%s, by quarter: %d, %d, %d, %d", what, median(0)/unit, median(1)/unit, median(2)/unit, median(3)/unit)
	assert.Less(t, median(3), median(1)+slack, what)
}
