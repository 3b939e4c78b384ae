package cluster

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/e2e/crash"
	"github.com/petrel/petrel/e2e/failover"
	"github.com/petrel/petrel/e2e/peer"
)

func TestPassesTheJavaSuite(t *testing.T) {
	t.Parallel()
	suite := peer.Env(t, "PETREL_ACCEPTANCE")
	output, err := exec.CommandContext(t.Context(), suite, planCluster(t, 3).start().URL("tcp")).CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Regexp(t, `(?m)^[1-9]\d* passed, 0 failed$`, string(output))
}

func TestKillingEveryNodeLosesNothing(t *testing.T) {
	t.Parallel()
	kills := 2
	if peer.Long() {
		kills = 50
	}
	crash.KillUnderLoad(t, planCluster(t, 3).start(), kills)
}

func TestGoAndJavaClientsFollowTheMaster(t *testing.T) {
	t.Parallel()
	c := planCluster(t, 3).start()
	count := 6_000
	if peer.Long() {
		count = 50_000
	}
	failover.GoAndJava(t, c.failoverURL(), count, func() {
		old := c.master()
		old.Kill()
		c.master()
		old.Start()
	})
}

func petrel(t *testing.T, args ...string) string {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), peer.PetrelBinary(t), args...).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

func TestNodeIsReplacedFromTheCommandLine(t *testing.T) {
	t.Parallel()
	c := planCluster(t, 3)
	c.token = "what only the nodes know"
	old := c.start().master()
	send(t, c.failoverURL(), "before")
	added := c.plan()
	c.serve(added, c.peers())
	through := []string{"--node", old.bind, "--cluster-token", c.token}
	require.Regexp(t, regexp.QuoteMeta(added.bind)+` +standby +\d+ +true`, petrel(t, append([]string{"cluster", "add", added.bind}, through...)...))
	var status store.Status
	require.NoError(t, json.Unmarshal([]byte(petrel(t, append([]string{"cluster", "remove", old.bind, "--json"}, through...)...)), &status))
	require.Len(t, status.Members, 3)
	require.Zero(t, old.Stop())
	require.NotContains(t, old.Output(), c.token)

	c.master().Kill()
	send(t, c.failoverURL(), "after")
	require.Equal(t, []string{"before", "after"}, browse(t, c.failoverURL(), orders))
}

func TestLastNodeLeftSeedsANewCluster(t *testing.T) {
	t.Parallel()
	c := planCluster(t, 3).start()
	send(t, c.failoverURL(), "saved")
	survivor := c.master()
	c.Kill()
	backup, next := filepath.Join(t.TempDir(), "backup.jsonl"), planCluster(t, 3)
	require.Contains(t, petrel(t, "store", "verify", "--store=replicated", "--data", survivor.dir), "Read 1 message: no damage")
	petrel(t, "export", "--store=replicated", "--data", survivor.dir, backup)
	petrel(t, "import", "--store=replicated", "--data", next.nodes[2].dir, backup)
	next.start().nodes[2].Kill()
	require.Equal(t, []string{"saved"}, browse(t, next.failoverURL(), orders))
}

// freeBlock returns the first of some consecutive free ports.
func freeBlock(t *testing.T) int {
	for {
		_, text, _ := net.SplitHostPort(freeAddress(t, "127.0.0.1"))
		first, _ := strconv.Atoi(text)
		free := true
		for port := first; port < first+portsInBlock && free; port++ {
			listener, err := net.Listen("tcp", peer.Address(port))
			free = err == nil && listener.Close() == nil
		}
		if free {
			return first
		}
	}
}

func TestOneCommandRunsALocalCluster(t *testing.T) {
	t.Parallel()
	cmd := exec.CommandContext(t.Context(), peer.PetrelBinary(t), "cluster", "local", "--data", t.TempDir(), "--port", fmt.Sprint(freeBlock(t)))
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	var seen []string
	lines := bufio.NewScanner(output)
	await := func(pattern string) string {
		for i := 0; ; i++ {
			if i == len(seen) {
				require.True(t, lines.Scan(), "no %q in %q", pattern, seen)
				seen = append(seen, lines.Text())
			}
			if match := regexp.MustCompile(pattern).FindStringSubmatch(seen[i]); match != nil {
				return match[1]
			}
		}
	}
	url := await(`connect to (.*)`)
	send(t, url, "before")
	master, err := strconv.Atoi(await(await(`^(node\d):.*broker ready`) + ` is process (\d+)`))
	require.NoError(t, err)
	require.NoError(t, syscall.Kill(master, syscall.SIGKILL))
	send(t, url, "after")
	require.Equal(t, []string{"before", "after"}, browse(t, url, orders))

	require.NoError(t, cmd.Cancel())
	require.NoError(t, cmd.Wait())
}

func startZooKeeper(t *testing.T) (server *peer.Process, address string) {
	const jar = "/usr/share/java/zookeeper.jar"
	if _, err := os.Stat(jar); err != nil {
		peer.Missing(t, "ZooKeeper is not installed: %v", err)
	}
	address, dir := freeAddress(t, "127.0.0.1"), t.TempDir()
	_, port, _ := net.SplitHostPort(address)
	config := filepath.Join(dir, "zoo.cfg")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil,
		"tickTime=500\ndataDir=%s\nclientPort=%s\nclientPortAddress=127.0.0.1\nadmin.enableServer=false\n", dir, port), 0o600))
	return peer.Start(t, []string{address}, peer.Program(t, "java"), "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC",
		"-Dzookeeper.jmx.log4j.disable=true", "-cp", jar, "org.apache.zookeeper.server.ZooKeeperServerMain", config), address
}

func TestNodesFindEachOtherThroughZooKeeper(t *testing.T) {
	t.Parallel()
	zooKeeper, address := startZooKeeper(t)
	const config = "../../broker/config/testdata/replicated-leveldb.xml"
	c := planCluster(t, 3)
	serve := func(n *node, flags ...string) {
		_, port, _ := net.SplitHostPort(n.client)
		n.Process = peer.Start(t, nil, append([]string{peer.PetrelBinary(t), "serve", "--config", config, "--console", freeAddress(t, "127.0.0.1"),
			"-Dactivemq.data=" + n.dir, "-DZK_ADDRESS=" + address, "-DNODE_PORT=" + port}, flags...)...)
	}
	const password = "--zookeeper-password=open sesame"
	serve(c.nodes[0], password)
	c.nodes[0].AwaitOutput("once all 3 nodes are up, and it sees 1")
	require.False(t, c.nodes[0].serves())
	stranger := planCluster(t, 1).nodes[0]
	serve(stranger)
	stranger.AwaitOutput("not authenticated")
	stranger.Kill()

	serve(c.nodes[1], password)
	serve(c.nodes[2], password)
	send(t, c.failoverURL(), "one")

	// Each start has a new port, and this one a new id too.
	wiped := c.master()
	wiped.Kill()
	require.NoError(t, os.RemoveAll(wiped.dir))
	send(t, c.failoverURL(), "two")
	master := c.master()
	before := len(master.Output())
	wiped.Start()
	c.await("the new node to vote", func() bool {
		return regexp.MustCompile(`(?s)joining.*members="(\S+ (master|standby)(, |")){3}`).MatchString(master.Output()[before:])
	})
	c.Kill()
	c.Start()
	send(t, c.failoverURL(), "three")

	for _, n := range slices.DeleteFunc(slices.Clone(c.nodes), (*node).serves) {
		c.await("a standby to know the master", func() bool { return strings.HasSuffix(n.Output(), "is the master\"\n") })
	}
	zooKeeper.Kill()
	c.master().Kill()
	require.Equal(t, []string{"one", "two", "three"}, browse(t, c.failoverURL(), orders))
	require.NotContains(t, wiped.Output(), "sesame")
}

func TestCommandsGuardTheQuorum(t *testing.T) {
	t.Parallel()
	c := planCluster(t, 3).start()
	kept, removed, failed := c.nodes[0], c.nodes[1], c.nodes[2]
	try := func(answer string, args ...string) (string, error) {
		cmd := exec.CommandContext(t.Context(), peer.PetrelBinary(t), slices.Concat([]string{"cluster"}, args, []string{"--node", kept.bind})...)
		cmd.Stdin = strings.NewReader(answer)
		output, err := cmd.CombinedOutput()
		return string(output), err
	}
	output, err := try("", "remove", removed.bind)
	require.Error(t, err)
	require.Contains(t, output, "the cluster stops if any one more member fails")
	require.Contains(t, petrel(t, "cluster", "status", "--node", kept.bind), removed.bind)

	output, err = try("y\n", "remove", removed.bind)
	require.NoError(t, err, output)
	failed.Kill()
	c.await("a status that fails", func() bool { output, err = try("", "status"); return err != nil })
	require.Contains(t, output, "no quorum")
	require.Contains(t, output, failed.bind, "the members are still listed")
	output, err = try("", "remove", failed.bind)
	require.Error(t, err)
	require.Contains(t, output, "cannot tell whether")
}
