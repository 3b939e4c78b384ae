package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
)

var seed = flag.Uint64("seed", 1, "chooses the faults")

const electionTimeout = 300 * time.Millisecond

// Messages flow through one queue, and are large so that the log is compacted.
// They stay in the other to the end, so every snapshot has to carry them.
var (
	flowing = jms.Queue("flowing")
	kept    = jms.Queue("kept")
)

func textOf(name string) string {
	if strings.HasPrefix(name, kept.Name()) {
		return name
	}
	return name + strings.Repeat(" "+name, 300)
}

// nameOf gives a message whose text has changed a name that nobody sent.
func nameOf(text string) string {
	name, _, _ := strings.Cut(text, " ")
	if text != textOf(name) {
		return "a garbled " + name
	}
	return name
}

// client calls one node, whatever its role, over one connection after another.
type client struct {
	history *history
	node    *node
}

func (c client) keepCalling(ctx context.Context, mode jms.AckMode, work func(context.Context, *jms.Session, call) error) {
	for ; ctx.Err() == nil; time.Sleep(30 * time.Millisecond) {
		// A failure is in the history, or came before any call.
		_ = withSession(ctx, "tcp://"+c.node.client, mode, func(session *jms.Session) error {
			return work(ctx, session, call{Node: c.node.client, Connection: c.history.now()})
		})
	}
}

func (c client) produceTo(queue jms.Destination) func(context.Context, *jms.Session, call) error {
	return func(ctx context.Context, session *jms.Session, next call) error {
		producer, err := session.NewProducer(ctx, queue)
		for ; err == nil; time.Sleep(3 * time.Millisecond) {
			next.Sent = fmt.Sprint(queue.Name(), c.history.now())
			err = c.history.record(next, func() error {
				_, err := producer.Send(ctx, jms.NewTextMessage(textOf(next.Sent)))
				return err
			})
		}
		return err
	}
}

func (c client) consume(ctx context.Context, session *jms.Session, next call) error {
	consumer, err := session.NewConsumer(ctx, flowing, jms.Prefetch(20))
	for err == nil {
		for next.Received = nil; len(next.Received) < 10; {
			m, err := consumer.Receive(ctx)
			if err != nil {
				return err
			}
			next.Received = append(next.Received, nameOf(m.Body.String()))
		}
		err = c.history.record(next, func() error { return session.Commit(ctx) })
	}
	return err
}

// saboteur causes one fault at a time, and undoes it.
type saboteur struct {
	*cluster
	network *network
	random  *rand.Rand
}

// linger lets a fault last, mostly long enough for an election.
func (s saboteur) linger() {
	time.Sleep(electionTimeout/2 + time.Duration(s.random.Int64N(int64(3*electionTimeout))))
}

func (s saboteur) kill(victim, _, _ *node) {
	victim.Kill()
	s.linger()
	victim.Start()
}

func (s saboteur) killAll(_, _, _ *node) {
	s.Kill()
	s.Start()
}

func (s saboteur) pause(victim, _, _ *node) {
	require.NoError(s.t, syscall.Kill(victim.PID(), syscall.SIGSTOP))
	s.linger()
	require.NoError(s.t, syscall.Kill(victim.PID(), syscall.SIGCONT))
}

func (s saboteur) partition(links ...[2]*node) {
	for _, link := range links {
		s.network.cut(link[0], link[1])
	}
	s.linger()
	s.network.heal()
}

func (s saboteur) isolate(victim, a, b *node) {
	s.partition([2]*node{victim, a}, [2]*node{a, victim}, [2]*node{victim, b}, [2]*node{b, victim})
}

func (s saboteur) cutOneLink(victim, a, _ *node) {
	s.partition([2]*node{victim, a}, [2]*node{a, victim})
}

func (s saboteur) deafen(victim, a, b *node) { s.partition([2]*node{a, victim}, [2]*node{b, victim}) }

// harm damages a node at the worst time. A third node has fallen behind, and
// is alone with the victim for a while, so a vote from the victim would lose messages.
func (s saboteur) harm(victim, other, behind *node, damage func(dir string)) {
	s.awaitHealthy()
	behind.Kill()
	s.linger()
	victim.Kill()
	other.Kill()
	damage(filepath.Join(victim.dir, "replicated"))
	victim.Start()
	behind.Start()
	s.linger()
	other.Start()
	s.awaitHealthy()
}

func (s saboteur) wipe(victim, a, b *node) {
	s.harm(victim, a, b, func(dir string) { require.NoError(s.t, os.RemoveAll(dir)) })
}

// flipBit chooses a kind of file, then one of that kind, then a byte in its used part.
func (s saboteur) flipBit(victim, a, b *node) {
	s.harm(victim, a, b, func(dir string) {
		kind := []string{"raft-*.log", "raft-*.log", "*.sst", "MANIFEST-*", "manifest"}[s.random.IntN(5)]
		choice, bit := s.random.Uint64(), s.random.Uint64()
		var paths []string
		require.NoError(s.t, filepath.WalkDir(filepath.Join(dir, "node"), func(path string, _ fs.DirEntry, err error) error {
			if matches, _ := filepath.Match(kind, filepath.Base(path)); matches {
				paths = append(paths, path)
			}
			return err
		}))
		path := paths[choice%uint64(len(paths))]
		data, err := os.ReadFile(path)
		require.NoError(s.t, err)
		if used := uint64(len(bytes.TrimRight(data, "\x00"))); used > 0 {
			data[bit/8%used] ^= 1 << (bit % 8)
		}
		require.NoError(s.t, os.WriteFile(path, data, 0o600))
	})
}

// cast makes the master the victim two times in three.
func (s saboteur) cast() (victim, a, b *node) {
	nodes := slices.Clone(s.nodes)
	s.random.Shuffle(3, func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	if s.random.IntN(2) == 0 {
		i := slices.Index(nodes, s.master())
		nodes[0], nodes[i] = nodes[i], nodes[0]
	}
	return nodes[0], nodes[1], nodes[2]
}

func startBehindProxies(t *testing.T) saboteur {
	s := saboteur{planCluster(t, 3), newNetwork(t), rand.New(rand.NewPCG(*seed, 0))}
	var proxies []string
	for _, n := range s.nodes {
		proxies = append(proxies, s.network.proxy(t, n.bind))
	}
	for i, n := range s.nodes {
		s.serve(n, "--peers", strings.Join(proxies, ","), "--cluster-hostname", proxies[i], "--election-timeout", electionTimeout.String())
	}
	s.awaitHealthy()
	return s
}

func TestFaultsLoseNothing(t *testing.T) {
	t.Parallel()
	s, h := startBehindProxies(t), &history{}
	count := func(line string) (total int) {
		for _, n := range s.nodes {
			total += strings.Count(n.Output(), line)
		}
		return total
	}
	faults := []func(victim, a, b *node){s.kill, s.killAll, s.pause, s.isolate, s.cutOneLink, s.deafen, s.wipe, s.flipBit}
	rounds := 1
	if peer.Long() {
		rounds = 26
	}
	ctx, cancel := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer cancel()
	for _, n := range s.nodes {
		c := client{h, n}
		for _, queue := range []jms.Destination{flowing, flowing, kept} {
			clients.Go(func() { c.keepCalling(ctx, jms.AutoAcknowledge, c.produceTo(queue)) })
		}
		clients.Go(func() { c.keepCalling(ctx, jms.Transacted, c.consume) })
	}
	for range rounds {
		for _, i := range s.random.Perm(len(faults)) {
			faults[i](s.cast())
			enough := h.confirmedSends() + 20
			s.await("sends to be confirmed again", func() bool { return h.confirmedSends() >= enough })
		}
	}
	// A bit may land where nothing reads it, such as in a spare file.
	flips := rounds
	for ; count("data is damaged") == 0 && flips < rounds+20; flips++ {
		s.flipBit(s.cast())
	}
	s.awaitHealthy()
	cancel()
	clients.Wait()

	// A restart settles the calls that the clients have just abandoned.
	s.killAll(nil, nil, nil)
	var left []string
	for _, queue := range []jms.Destination{flowing, kept, jms.DeadLetterQueue} {
		for _, text := range browse(t, s.failoverURL(), queue) {
			left = append(left, nameOf(text))
		}
	}
	t.Logf("seed %d: %d faults, %d masters' terms, %d snapshots, %d findings of damage, %d confirmed sends, %d messages left", *seed,
		rounds*(len(faults)-1)+flips, count("broker ready"), count("from a snapshot"), count("data is damaged"), h.confirmedSends(), len(left))
	record, err := json.Marshal(map[string]any{"calls": h.calls, "left": left})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(t.ArtifactDir(), "history.json"), record, 0o600))

	require.Empty(t, violations(h.calls, left))
	require.Equal(t, 1, count("founded a cluster"))
	require.Positive(t, count("data is damaged"))
	require.LessOrEqual(t, count("data is damaged"), flips, "a node took a crash for damage")
	require.Zero(t, count("this node has failed"))
}
