package load

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
)

const memoryCap = 256 << 20

// underCap returns the start of a command line that runs the rest within memoryCap.
func underCap(t testing.TB) []string {
	dir, err := newCgroup(t)
	if err != nil {
		t.Logf("capping with RLIMIT_DATA, since no cgroup can be made: %v", err)
		return []string{"sh", "-c", `ulimit -d "$0" && exec "$@"`, strconv.Itoa(memoryCap >> 10)}
	}
	return []string{"sh", "-c", `echo $$ >"$0" && exec "$@"`, filepath.Join(dir, "cgroup.procs")}
}

// newCgroup makes a child of the test's own version 1 memory cgroup, until the test ends.
func newCgroup(t testing.TB) (string, error) {
	groups, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return "", err
	}
	own := regexp.MustCompile(`(?m)^\d+:memory:(.*)$`).FindSubmatch(groups)
	if own == nil {
		return "", errors.New("there is no memory controller of version 1")
	}
	dir, err := os.MkdirTemp(filepath.Join("/sys/fs/cgroup/memory", string(own[1])), "petrel-load-")
	if err != nil {
		return "", err
	}
	t.Cleanup(func() { assert.NoError(t, os.Remove(dir)) })
	set := func(name string, value int) error {
		return os.WriteFile(filepath.Join(dir, name), fmt.Append(nil, value), 0o600)
	}
	return dir, errors.Join(set("memory.limit_in_bytes", memoryCap), set("memory.swappiness", 0))
}
