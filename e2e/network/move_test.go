package network

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
)

var orders = jms.Queue("orders")

// recipe is the manual's page, with the test's addresses.
type recipe string

func readRecipe(t *testing.T, old, next *node) recipe {
	page, err := os.ReadFile("../../docs/network.md")
	require.NoError(t, err)
	return recipe(strings.NewReplacer("old:61616", old.port, "new:61616", next.port).Replace(string(page)))
}

func (r recipe) find(t *testing.T, pattern string) string {
	found := regexp.MustCompile(pattern).FindStringSubmatch(string(r))
	require.NotNil(t, found, "the manual has no %s", pattern)
	return found[1]
}

// TestALiveMoveAndBack follows the manual under load, with an ActiveMQ whose file says nothing of networks.
// No broker is killed in the middle of step 2: as the manual says, a crossing message might then be delivered twice.
func TestALiveMoveAndBack(t *testing.T) {
	old, next := newNode(t, activeMQ, "old").start(t, ""), newNode(t, petrel, "new")
	manual := readRecipe(t, old, next)
	join := manual.find(t, "(?s)```xml\n(.*?)```")
	newURL := manual.find(t, "`(failover:[^`]*)`")
	oldURL := strings.Replace(newURL, next.port, old.port, 1)
	unread, returning := jms.Queue("unread"), jms.Queue("returning")
	old.client(t).send(unread, numbers("", 10)...)
	old.client(t).send(returning, numbers("", 10)...)

	f := startFleet(t)
	for _, role := range []string{"consume", "consume", "produce", "stream"} {
		f.clients = append(f.clients, f.start(role, oldURL))
	}
	f.work()
	drain := func(n *node) {
		c := n.client(t)
		eventually(t, n.name+" is drained", func() bool { return c.depth(orders) == 0 })
	}
	kill := func(n *node) {
		n.Restart()
		f.work()
	}
	reconfigure := func(elements string) {
		next.configure(t, elements)
		require.Zero(t, next.Stop())
		next.Start()
	}

	t.Log("the move")
	next.start(t, join)
	c := next.client(t)
	c.listen(returning, nothing)
	eventually(t, "a backlog has crossed", func() bool { return c.depth(returning) == 10 })
	f.moveConsumers(newURL)
	kill(old)
	kill(next)
	f.move(2, newURL)
	f.move(3, newURL)
	drain(old)

	t.Log("leaving")
	reconfigure("")
	command(t, strings.Fields(manual.find(t, "`petrel (migrate [^`]*)`"))...)
	require.Equal(t, numbers("", 10), take(t, next.client(t).listen(unread), 10))
	f.work()

	t.Log("the way back")
	reconfigure(join)
	f.moveConsumers(oldURL)
	kill(next)
	if peer.Long() {
		kill(old)
	}
	backlog := old.client(t).listen(returning)
	f.move(2, oldURL)
	f.move(3, oldURL)
	require.Equal(t, numbers("", 10), take(t, backlog, 10))
	drain(next)
	require.Zero(t, next.Stop())
	f.work()

	f.stop(f.clients[2])
	f.stop(f.clients[3])
	drain(old)
	f.stop(f.clients[0])
	f.stop(f.clients[1])
	f.audit()
}

// fleet is the Java clients of testdata/Clients.java, and all that they have reported.
type fleet struct {
	t       *testing.T
	input   io.Writer
	clients []string
	started int

	mu sync.Mutex
	// byClient and byMessage count events.
	byClient, byMessage map[string]map[string]int
	ended               bool
}

func startFleet(t *testing.T) *fleet {
	cmd := peer.Java(t, "testdata/Clients.java").Command(t, "Clients", orders.Name())
	cmd.Stderr = os.Stderr
	input, err := cmd.StdinPipe()
	require.NoError(t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // it is killed when the test ends
	f := &fleet{t: t, input: input, byClient: map[string]map[string]int{}, byMessage: map[string]map[string]int{}}
	go f.read(output)
	return f
}

func (f *fleet) read(output io.Reader) {
	count := func(counts map[string]map[string]int, key, event string) {
		if counts[key] == nil {
			counts[key] = map[string]int{}
		}
		counts[key][event]++
	}
	for lines := bufio.NewScanner(output); lines.Scan(); {
		words := strings.Fields(lines.Text())
		f.mu.Lock()
		count(f.byClient, words[0], words[1])
		if words[1] != "stopped" {
			count(f.byMessage, words[2], words[1])
			count(f.byMessage, words[2], words[0]) // for a failure's report
		}
		f.mu.Unlock()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ended = true
}

// count returns how many such events a client has reported.
func (f *fleet) count(client string, events ...string) (total int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	require.False(f.t, f.ended, "a Java client has failed")
	for _, event := range events {
		total += f.byClient[client][event]
	}
	return total
}

func (f *fleet) tell(words ...any) {
	_, err := fmt.Fprintln(f.input, words...)
	require.NoError(f.t, err)
}

func (f *fleet) start(role, url string) (name string) {
	f.started++
	name = fmt.Sprint(role, "/", f.started)
	f.tell(role, name, url)
	return name
}

func (f *fleet) stop(name string) {
	f.tell("stop", name)
	eventually(f.t, name+" has stopped", func() bool { return f.count(name, "stopped") > 0 })
}

// move replaces a client as a rolling deployment does: the new one is at work before the old one stops.
func (f *fleet) move(i int, url string) {
	former := f.clients[i]
	role, _, _ := strings.Cut(former, "/")
	f.clients[i] = f.start(role, url)
	if role == "consume" { // the old one may be given every message for as long as it is there
		f.tell("stop", former)
	}
	f.work()
	f.stop(former)
}

// moveConsumers returns once what the former consumers had prefetched has followed them.
func (f *fleet) moveConsumers(url string) {
	f.move(0, url)
	f.move(1, url)
	f.mu.Lock()
	sent := slices.Collect(maps.Keys(f.byMessage))
	f.mu.Unlock()
	eventually(f.t, "all that was sent before the move is delivered", func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		return !slices.ContainsFunc(sent, func(message string) bool { return deliveries(f.byMessage[message]) == 0 })
	})
}

func deliveries(events map[string]int) int { return events["consumed"] + events["doubted"] }

// work waits until every producer has sent, and the consumers have consumed, some more.
func (f *fleet) work() {
	step := 100
	if peer.Long() {
		step = 1000
	}
	progress := func() [3]int {
		consumed := f.count(f.clients[0], "consumed") + f.count(f.clients[1], "consumed")
		return [...]int{consumed, f.count(f.clients[2], "sent", "resent"), f.count(f.clients[3], "sent", "resent")}
	}
	before := progress()
	eventually(f.t, fmt.Sprint(f.clients, " have worked"), func() bool {
		now := progress()
		return min(now[0]-before[0], now[1]-before[1], now[2]-before[2]) >= step
	})
}

func (f *fleet) audit() {
	f.mu.Lock()
	defer f.mu.Unlock()
	var faults []string
	again := 0
	for message, events := range f.byMessage {
		if events["sent"]+events["resent"] != 1 || deliveries(events) == 0 || events["consumed"] > 1+events["resent"] {
			faults = append(faults, fmt.Sprint(message, events))
		}
		if deliveries(events) > 1 {
			again++
		}
	}
	require.Zero(f.t, len(faults), "lost, or repeated for no reason: %v", faults[:min(len(faults), 20)])
	f.t.Logf("%d messages were confirmed and delivered, %d of them again after a client's lost answer", len(f.byMessage), again)
}
