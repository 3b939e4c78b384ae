package release

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
)

// buildRelease returns a directory whose checksums are right, and how many files they cover.
func buildRelease(t *testing.T, platforms ...string) (dist string, files int) {
	elsewhere := t.TempDir()
	run(t, elsewhere, nil, append([]string{filepath.Join(checkout(t), "packaging/build"), "dist"}, platforms...)...)
	dist = filepath.Join(elsewhere, "dist")
	return dist, strings.Count(run(t, dist, nil, "sha256sum", "--check", "--strict", "SHA256SUMS"), ": OK")
}

func TestTheReleaseHasEveryPlatform(t *testing.T) {
	if !peer.Long() {
		t.Skip("it compiles the program six times; set PETREL_LONG=1")
	}
	const tarballs, forLinux, charts = 6, 2 * 3, 1
	_, files := buildRelease(t)
	require.Equal(t, tarballs+forLinux+charts, files)
}

func TestTheReleaseInstallsAndServes(t *testing.T) {
	if os.Geteuid() != 0 {
		peer.Missing(t, "it installs into roots of its own, and changes user there, which needs root")
	}
	dist, files := buildRelease(t, "linux/"+runtime.GOARCH)
	require.Equal(t, 5, files)
	one := func(pattern string) string {
		matches, _ := filepath.Glob(filepath.Join(dist, pattern))
		require.Len(t, matches, 1, pattern)
		return matches[0]
	}
	t.Run("tarball", func(t *testing.T) {
		dir := t.TempDir()
		run(t, dir, nil, "tar", "--strip-components=1", "-xf", one("*.tar.gz"))
		require.Contains(t, run(t, dir, nil, "./petrel", "version"), "linux/"+runtime.GOARCH)
		require.Contains(t, run(t, dir, nil, "./petrel", "__complete", "clu"), "cluster")
		run(t, dir, nil, "bash", "-n", "completions/petrel.bash")
	})
	t.Run("deb", func(t *testing.T) { debInstallsAndServes(t, one("*.deb")) })
	t.Run("rpm", func(t *testing.T) {
		rpm := peer.Program(t, "rpm")
		query := func(flag string) string {
			return run(t, "", nil, rpm, "--dbpath", t.TempDir(), "--query", flag, "--package", one("*.rpm"))
		}
		require.Subset(t, strings.Fields(query("--list")), []string{"/usr/bin/petrel", "/usr/lib/systemd/system/petrel.service"})
		require.Equal(t, []string{"/etc/default/petrel", "/etc/petrel/activemq.xml"}, strings.Fields(query("--configfiles")))
		require.Contains(t, query("--scripts"), "useradd")
		require.Contains(t, run(t, "", nil, rpm, "--dbpath", t.TempDir(), "--checksig", one("*.rpm")), "digests OK")
	})
	t.Run("image", func(t *testing.T) {
		tag := imageServes(t, one("*.oci.tar"))
		require.Contains(t, run(t, "", nil, helm(t), "template", "mq", one("*.tgz")), `image: "`+tag+`"`)
	})
}

func writeFile(t *testing.T, root, name, text string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(root, name), []byte(text), 0o644))
}

func capture(t *testing.T, pattern, text string) string {
	match := regexp.MustCompile("(?m)" + pattern).FindStringSubmatch(text)
	require.NotNil(t, match, "%s in:\n%s", pattern, text)
	return match[1]
}

func newRoot(t *testing.T) string {
	root := filepath.Join(t.TempDir(), "root")
	require.NoError(t, os.Mkdir(root, 0o755))
	return root
}

// inside returns a command that runs in a root, as uid:gid, with only the given variables.
func inside(t *testing.T, root, user string, env []string, command ...string) []string {
	prefix := append(append([]string{"env", "-i"}, env...), peer.Program(t, "chroot"), "--userspec="+user, "--groups=", root)
	return append(prefix, command...)
}

// keepsAMessage sends one, restarts the broker and receives it.
func keepsAMessage(t *testing.T, broker *peer.Process, host string, login ...string) {
	client := func(args ...string) string {
		return run(t, "", append(login, "PETREL_URL=tcp://"+host+":61616"), append([]string{peer.PetrelBinary(t)}, args...)...)
	}
	client("send", "orders", "7 lamps")
	require.Zero(t, broker.Stop())
	broker.Start()
	require.Equal(t, "7 lamps", client("receive", "orders", "--count", "1", "--timeout", "1m", "--raw"))
}

func usualPorts(host string) (addresses []string) {
	for _, port := range []int{61616, 5672, 61613, 1883, 61614, 8161} {
		addresses = append(addresses, fmt.Sprint(host, ":", port))
	}
	return addresses
}

func debInstallsAndServes(t *testing.T, deb string) {
	root, host := newRoot(t), ownLoopback()
	writeFile(t, root, "etc/passwd", "root:x:0:0::/:/bin/sh\n")
	writeFile(t, root, "etc/group", "root:x:0:\n")
	writeFile(t, root, "var/lib/dpkg/status", "Package: passwd\nStatus: install ok installed\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: the machine's\n")
	dpkg := func(args ...string) {
		run(t, "", nil, append([]string{peer.Program(t, "dpkg"), "--root=" + root, "--log=" + filepath.Join(root, "dpkg.log"), "--force-script-chrootless"}, args...)...)
	}
	dpkg("--install", deb)
	edited := strings.ReplaceAll(readFile(t, root, "etc/petrel/activemq.xml"), "127.0.0.1", host)
	writeFile(t, root, "etc/petrel/activemq.xml", edited)
	passwd := exec.Command(filepath.Join(root, "usr/bin/petrel"), "passwd", "--users", filepath.Join(root, "etc/petrel/users.txt"), "till")
	passwd.Stdin = strings.NewReader("sample-tern-52\n")
	require.NoError(t, passwd.Run())
	dpkg("--install", deb)
	require.Equal(t, edited, readFile(t, root, "etc/petrel/activemq.xml"), "an upgrade keeps the configuration")

	// What systemd would run, but for the console's address.
	unit, defaults := readFile(t, root, "usr/lib/systemd/system/petrel.service"), readFile(t, root, "etc/default/petrel")
	user := capture(t, "^"+capture(t, "^User=(.*)", unit)+`:[^:]*:(\d+:\d+):`, readFile(t, root, "etc/passwd"))
	command := strings.Replace(capture(t, "^ExecStart=(.*)", unit), "$PETREL_FLAGS", capture(t, `^PETREL_FLAGS="(.*)"`, defaults), 1)
	users := []string{capture(t, "^#(PETREL_USERS=.*)", defaults)}
	broker := peer.Start(t, usualPorts(host), inside(t, root, user, users, append(strings.Fields(command), "--console", host+":8161")...)...)
	keepsAMessage(t, broker, host, "PETREL_USER=till", "PETREL_PASSWORD=sample-tern-52")
	require.NotContains(t, broker.Output(), "level=WARN")
	require.Zero(t, broker.Stop())

	dpkg("--purge", "petrel")
	require.NoFileExists(t, filepath.Join(root, "usr/bin/petrel"))
	require.DirExists(t, filepath.Join(root, "var/lib/petrel/localhost/journal"), "a removal deletes no messages")
}

type descriptor struct{ Digest string }

// imageServes unpacks an image as the OCI's layout says, and returns its tag.
func imageServes(t *testing.T, archive string) string {
	layout, root, host := t.TempDir(), newRoot(t), ownLoopback()
	run(t, layout, nil, "tar", "-xf", archive)
	blob := func(d descriptor) string {
		name := "blobs/" + strings.Replace(d.Digest, ":", "/", 1)
		require.Equal(t, filepath.Base(name)+"  "+name, run(t, layout, nil, "sha256sum", name))
		return name
	}
	var index struct{ Manifests []descriptor }
	var manifest struct {
		Config descriptor
		Layers []descriptor
	}
	var image struct {
		Config struct {
			User            string
			Entrypoint, Env []string
			ExposedPorts    map[string]struct{}
		}
	}
	var forDocker []struct{ RepoTags, Layers []string }
	require.NoError(t, json.Unmarshal([]byte(readFile(t, layout, "index.json")), &index))
	require.NoError(t, json.Unmarshal([]byte(readFile(t, layout, blob(index.Manifests[0]))), &manifest))
	require.NoError(t, json.Unmarshal([]byte(readFile(t, layout, blob(manifest.Config))), &image))
	require.NoError(t, json.Unmarshal([]byte(readFile(t, layout, "manifest.json")), &forDocker))
	require.Equal(t, []string{blob(manifest.Layers[0])}, forDocker[0].Layers)
	run(t, root, nil, "tar", "--numeric-owner", "-xpf", filepath.Join(layout, forDocker[0].Layers[0]))
	config := image.Config
	require.Regexp(t, `^[1-9]\d*:\d+$`, config.User, "Kubernetes can tell that it is not root")
	for _, address := range usualPorts("") {
		require.Contains(t, config.ExposedPorts, address[1:]+"/tcp")
	}
	entryPoint := func(env ...string) []string {
		return inside(t, root, config.User, append(append(env, "PETREL_HOST="+host), config.Env...), config.Entrypoint...)
	}

	refused := entryPoint()
	output, err := exec.CommandContext(t.Context(), refused[0], refused[1:]...).CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(output), "PETREL_ALLOW_ANONYMOUS")

	broker := peer.Start(t, usualPorts(host), entryPoint("ACTIVEMQ_CONNECTION_USER=app", "ACTIVEMQ_CONNECTION_PASSWORD=a, b: c",
		"ACTIVEMQ_WEB_USER=ops", "ACTIVEMQ_WEB_PASSWORD=sample", "ACTIVEMQ_BROKER_NAME=shop", "TZ=Asia/Kolkata")...)
	keepsAMessage(t, broker, host, "PETREL_USER=app", "PETREL_PASSWORD=a, b: c")
	require.Error(t, exec.Command(peer.PetrelBinary(t), "send", "orders", "x", "--url", "tcp://ops:sample@"+host+":61616").Run())
	require.Equal(t, http.StatusUnauthorized, statusOf(consoleAt(host, "/metrics", url.UserPassword("app", "a, b: c"))))
	_, metrics := get(consoleAt(host, "/metrics", url.UserPassword("ops", "sample")), "")
	require.Contains(t, metrics, `name="shop"`)
	require.Contains(t, broker.Output(), "+05:30")
	require.Zero(t, broker.Stop())

	keepsAMessage(t, peer.Start(t, usualPorts(host), entryPoint("PETREL_ALLOW_ANONYMOUS=true")...), host)
	return forDocker[0].RepoTags[0]
}
