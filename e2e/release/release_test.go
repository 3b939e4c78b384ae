package release

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
)

const module = "github.com/petrel/petrel"

func run(t *testing.T, dir string, env []string, command ...string) string {
	t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	var complaints strings.Builder
	cmd.Stderr = &complaints
	output, err := cmd.Output()
	require.NoError(t, err, "%v:\n%s", command, &complaints)
	return strings.TrimSpace(string(output))
}

func checkout(t *testing.T) string {
	return run(t, "", nil, "go", "list", "-m", "-f", "{{.Dir}}", module)
}

func TestANewModuleAndGoInstallWorkFromAGitURL(t *testing.T) {
	peer.Program(t, "git")
	root, origin, project, bin := checkout(t), t.TempDir(), t.TempDir(), t.TempDir()
	// A tag that was fetched once is cached for ever, so each commit gets its own.
	version := "v0.0.1-g" + run(t, root, nil, "git", "rev-parse", "--short=12", "HEAD")
	run(t, origin, nil, "git", "init", "--bare", "--initial-branch=main")
	run(t, origin, nil, "git", "fetch", "--depth=1", "--no-tags", "file://"+root, "HEAD:main")
	run(t, origin, nil, "git", "tag", version, "main")
	env := []string{
		"GOPRIVATE=" + module, "GOWORK=off", "GOBIN=" + bin, "GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + origin + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}

	t.Run("the first program", func(t *testing.T) {
		program, err := os.ReadFile(filepath.Join(root, "examples", "quickstart", "main.go"))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(project, "main.go"), program, 0o600))
		run(t, project, env, "go", "mod", "init", "example.com/shop")
		run(t, project, env, "go", "get", module+"@"+version, ".")
		require.Equal(t, "shipping order 7", run(t, project, env, "go", "run", "."))
	})
	t.Run("the command", func(t *testing.T) {
		run(t, t.TempDir(), env, "go", "install", module+"/cmd/petrel@"+version)
		petrel, address := filepath.Join(bin, "petrel"), peer.Address(peer.FreePort(t))
		broker := peer.Start(t, []string{address}, petrel, "serve", "--data", t.TempDir(), "--listen", "tcp://"+address)
		url := []string{"PETREL_URL=tcp://" + address}
		run(t, "", url, petrel, "send", "orders", "7 lamps")
		require.Equal(t, "7 lamps", run(t, "", url, petrel, "receive", "orders", "--count", "1", "--timeout", "1m", "--raw"))
		require.Contains(t, run(t, "", nil, petrel, "version"), version)
		require.Zero(t, broker.Stop())
	})
}

// One method that is looked up by a computed name, as text/template does, makes the
// linker keep every exported method of every type. That adds an eighth to the binary.
func TestTheLinkerDropsUnusedMethods(t *testing.T) {
	link := exec.Command("go", "build", "-ldflags=-dumpdep", "-o", filepath.Join(t.TempDir(), "petrel"), "./cmd/petrel")
	link.Dir, link.Env = checkout(t), append(os.Environ(), "CGO_ENABLED=0")
	graph, err := link.CombinedOutput()
	require.NoError(t, err)
	require.True(t, bytes.Contains(graph, []byte(" -> main.run\n")), "the linker printed no graph")
	for line := range bytes.Lines(graph) {
		if bytes.HasSuffix(line, []byte("<ReflectMethod>\n")) {
			t.Fatalf("a method is looked up by reflection: %s", line)
		}
	}
}

// With either, "go install" refuses the module.
func TestGoModHasNoReplaceOrExclude(t *testing.T) {
	require.NotRegexp(t, `"(Replace|Exclude)": \[`, run(t, checkout(t), nil, "go", "mod", "edit", "-json"))
}

func TestEveryTargetBuildsWithoutCgo(t *testing.T) {
	if !peer.Long() {
		t.Skip("it compiles everything six times; set PETREL_LONG=1")
	}
	for _, system := range []string{"linux", "darwin", "windows"} {
		for _, processor := range []string{"amd64", "arm64"} {
			t.Run(system+"-"+processor, func(t *testing.T) {
				// With the release's flags, most of it is in the cache from building the release.
				run(t, checkout(t), []string{"CGO_ENABLED=0", "GOOS=" + system, "GOARCH=" + processor}, "go", "build", "-trimpath", "./...")
			})
		}
	}
}

func TestTheSystemdUnitIsValid(t *testing.T) {
	analyze := peer.Program(t, "systemd-analyze")
	unit, err := os.ReadFile(filepath.Join(checkout(t), "packaging", "petrel.service"))
	require.NoError(t, err)
	// It insists that the program exists, and any will do.
	path := filepath.Join(t.TempDir(), "petrel.service")
	require.NoError(t, os.WriteFile(path, []byte(strings.ReplaceAll(string(unit), "/usr/local/bin/petrel", analyze)), 0o644))
	complaints, err := exec.Command(analyze, "verify", path).CombinedOutput()
	require.NoError(t, err, "%s", complaints)
	require.NotContains(t, string(complaints), "petrel.service")
	run(t, "", nil, analyze, "security", "--offline=true", "--threshold=20", path)
}
