package load

import (
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/e2e/peer"
)

const (
	memoryLimit = `<systemUsage><systemUsage><memoryUsage><memoryUsage limit="64 mb"/></memoryUsage></systemUsage></systemUsage>`
	policies    = `<destinationPolicy><policyMap><policyEntries>
		<policyEntry queue="prioritized" prioritizedMessages="true"/></policyEntries></policyMap></destinationPolicy>`
	probePause = 20 * time.Millisecond
)

// figures is what one run of a workload measured.
type figures struct {
	// limit is the broker's memory limit, and peak its most resident bytes.
	limit, peak int64
	// reported and live are the broker's own account and its live heap, at the workload's height.
	reported, live int64
	// connections counts those that were open then.
	connections int
	cpu         time.Duration
	operations  int
	// The unrelated client's worst round trips.
	nonPersistent, persistent stall
}

// stall is the longest that a round trip took, and the most CPU that the broker used during one.
type stall struct{ wall, cpu time.Duration }

// run is one broker under one workload.
type run struct {
	testing.TB
	figures
	process        *peer.Process
	stomp, console string
	stopProbes     func()
}

// measure runs a workload on a new broker.
func measure(t testing.TB, work func(r *run, size int) int, size int) figures {
	ports := peer.FreePorts(t, 2)
	r := &run{TB: t, stomp: peer.Address(ports[0]), console: peer.Address(ports[1])}
	command := []string{
		"env", "GODEBUG=gctrace=1", peer.PetrelBinary(t), "serve", "--data", t.TempDir(), "--listen", "stomp://" + r.stomp, "--console", r.console,
	}
	settings := memoryLimit + policies
	if *capped {
		command, settings = append(underCap(t), command...), policies
	}
	r.process = peer.Start(t, []string{r.stomp, r.console}, append(command, peer.Configured(t, settings)...)...)
	r.startProbes()
	defer func() { r.stopProbes() }()
	r.cpu = -cpuTime(t, r.process.PID())
	r.operations = work(r, size)
	r.kill()
	return r.figures
}

// kill ends the broker, and adds up what it used.
func (r *run) kill() {
	r.stopProbes()
	r.cpu += cpuTime(r, r.process.PID())
	r.peak = max(r.peak, r.process.PeakMemory())
	r.process.Kill()
}

func (r *run) restart() {
	r.kill()
	r.process.Start()
	r.startProbes()
}

func cpuTime(t testing.TB, pid int) time.Duration {
	var used unix.Timespec
	// This is the clock that clock_getcpuclockid(3) returns.
	assert.NoError(t, unix.ClockGettime(int32(^pid<<3|2), &used), "the broker has ended")
	return time.Duration(used.Nano())
}

// startProbes starts the unrelated client, which sends to queues of its own and receives from them.
func (r *run) startProbes() {
	var probes sync.WaitGroup
	stop, pid := make(chan struct{}), r.process.PID()
	for mode, worst := range map[string]*stall{"false": &r.nonPersistent, "true": &r.persistent} {
		c, queue := r.connect(), "/queue/probe."+mode
		c.subscribe(queue, oneByOne)
		c.fail = func(args ...any) {
			r.Error(append(args, "(the unrelated client)")...)
			runtime.Goexit()
		}
		probes.Go(func() {
			for {
				began, used := time.Now(), cpuTime(r, pid)
				c.send(queue, 0, small, header("persistent", mode))
				c.take()
				*worst = stall{max(worst.wall, time.Since(began)), max(worst.cpu, cpuTime(r, pid)-used)}
				c.flush()
				select {
				case <-stop:
					return
				case <-time.After(probePause):
				}
			}
		})
	}
	r.stopProbes = sync.OnceFunc(func() {
		close(stop)
		probes.Wait()
	})
}

func (r *run) connect(headers ...string) *client {
	c := connect(r.stomp, r.Fatal, headers...)
	r.Cleanup(func() { c.socket.Close() })
	return c
}

// call gets a path of the console, or posts to it if there is a body.
func (r *run) call(path, body string) []byte {
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(r.Context(), method, "http://"+r.console+path, strings.NewReader(body))
	require.NoError(r, err)
	request.Header.Set("Content-Type", "application/json")
	response, err := (&http.Client{Timeout: patience}).Do(request)
	require.NoError(r, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	require.NoError(r, err)
	require.Equal(r, http.StatusOK, response.StatusCode, "%.200s", answer)
	return answer
}

func api[T any](r *run, path, body string) (answer T) {
	require.NoError(r, json.Unmarshal(r.call("/api/v1/"+path, body), &answer))
	return answer
}

func (r *run) stats() broker.Stats { return api[struct{ Stats broker.Stats }](r, "broker", "").Stats }

type depth struct{ Messages, InFlight, Retrying int }

// awaitDepth waits until a queue has these counts.
func (r *run) awaitDepth(queue string, want depth) {
	r.Helper()
	await(r, "the depth of "+queue, want, func() depth { return api[depth](r, "destination?destination="+queue, "") })
}

// changeAll applies an operator's verb to a whole queue, and returns how many messages it changed.
func (r *run) changeAll(verb, queue string) int {
	return api[struct{ Count int }](r, verb, `{"all": true, "queue": "`+queue+`"}`).Count
}

func await[T comparable](r *run, what string, want T, get func() T) {
	r.Helper()
	poll, deadline := time.Tick(50*time.Millisecond), time.Now().Add(patience)
	for got := get(); got != want; got = get() {
		require.True(r, time.Now().Before(deadline), "%s is %+v, want %+v", what, got, want)
		<-poll
	}
}

// forcedCollection matches the second of the two collections that a quiet broker
// makes, with the heap at its start, the heap at its end, and the live heap.
var forcedCollection = regexp.MustCompile(`\(forced\)(?s:.*?) (\d+)->(\d+)->(\d+) MB, .*\(forced\)`)

// weigh notes the reported use and the live heap. They cannot be read at one moment,
// so it tries again if the use changed meanwhile, as it does at a checkpoint.
func (r *run) weigh() {
	r.Helper()
	used := cpuTime(r, r.process.PID())
	await(r, "a steady heap", true, func() bool {
		before := r.stats().Memory.Used
		live, quiet := r.collect()
		stats := r.stats()
		r.live, r.reported, r.limit, r.connections = live, stats.Memory.Used, stats.Memory.Limit, stats.Connections
		return quiet && max(before-r.reported, r.reported-before) <= max(live/50, mib/8)
	})
	r.cpu -= cpuTime(r, r.process.PID()) - used
}

// collect reads the live heap from the runtime's trace. A broker that has gone quiet collects
// its garbage, so collect gives it some. What is allocated during a collection counts as live.
func (r *run) collect() (live int64, quiet bool) {
	r.Helper()
	c, before := r.connect(), len(r.process.Output())
	for range 100 {
		c.send("/topic/nobody", 0, text(64<<10))
	}
	c.ask("DISCONNECT", "")
	var found []string
	await(r, "a collection", true, func() bool {
		found = forcedCollection.FindStringSubmatch(r.process.Output()[before:])
		return found != nil
	})
	live, err := strconv.ParseInt(found[3], 10, 64)
	require.NoError(r, err)
	return live * mib, found[1] == found[2]
}
