package peer

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	startTimeout = 3 * time.Minute
	stopTimeout  = time.Minute
	// shownOutput is how much of a server's output a failed test prints.
	shownOutput = 8 << 10
)

// Process is a server that a test can kill and start again with the same
// arguments. Only the test's own goroutine may use it.
type Process struct {
	t         testing.TB
	command   []string
	addresses []string
	logPath   string
	cmd       *exec.Cmd
	exited    chan struct{}
}

// Start runs a command and waits until each TCP address accepts connections.
func Start(t testing.TB, addresses []string, command ...string) *Process {
	t.Helper()
	p := &Process{t: t, command: command, addresses: addresses, logPath: filepath.Join(t.TempDir(), "output.log")}
	t.Cleanup(func() {
		p.Kill()
		if output := p.Output(); t.Failed() && output != "" {
			t.Logf("%s printed:\n%s", filepath.Base(command[0]), output[max(len(output)-shownOutput, 0):])
		}
	})
	p.Start()
	return p
}

// Start runs the command again after Kill or Stop, and waits for its ports.
func (p *Process) Start() {
	p.t.Helper()
	log, err := os.OpenFile(p.logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	require.NoError(p.t, err)
	defer log.Close()
	cmd, exited := exec.Command(p.command[0], p.command[1:]...), make(chan struct{})
	cmd.Stdout, cmd.Stderr = log, log
	require.NoError(p.t, cmd.Start())
	p.cmd, p.exited = cmd, exited
	go func() {
		defer close(exited)
		_ = cmd.Wait() // Stop reads the outcome from ProcessState.
	}()
	deadline := time.After(startTimeout)
	for _, address := range p.addresses {
		for !accepts(address) {
			select {
			case <-exited:
				p.t.Fatalf("%s ended at once: %v", strings.Join(p.command, " "), cmd.ProcessState)
			case <-deadline:
				p.t.Fatalf("%s did not open %s", strings.Join(p.command, " "), address)
			case <-time.After(10 * time.Millisecond):
			}
		}
	}
}

func accepts(address string) bool {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return false
	}
	defer conn.Close()
	// A dial of a free loopback port now and then connects to itself.
	return conn.LocalAddr().String() != conn.RemoteAddr().String()
}

// Kill ends the process as kill -9 does, and waits until it is gone.
func (p *Process) Kill() {
	if p.cmd != nil {
		_ = p.cmd.Process.Kill() // It may have ended already.
		<-p.exited
	}
}

// Stop sends SIGTERM, waits for the process to end and returns its exit code.
func (p *Process) Stop() int {
	p.t.Helper()
	require.NoError(p.t, p.cmd.Process.Signal(syscall.SIGTERM))
	select {
	case <-p.exited:
	case <-time.After(stopTimeout):
		p.t.Fatalf("%s ignored SIGTERM", p.command[0])
	}
	return p.cmd.ProcessState.ExitCode()
}

// Restart is Kill and then Start.
func (p *Process) Restart() {
	p.t.Helper()
	p.Kill()
	p.Start()
}

// PID returns the id of the latest run.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Output returns what all runs have printed.
func (p *Process) Output() string {
	output, err := os.ReadFile(p.logPath)
	require.NoError(p.t, err)
	return string(output)
}

// AwaitOutput waits until the output matches a regular expression. A broker writes
// its log in the background, so a line may come after the event that it tells of.
func (p *Process) AwaitOutput(pattern string) {
	p.t.Helper()
	wanted := regexp.MustCompile(pattern)
	require.Eventually(p.t, func() bool { return wanted.MatchString(p.Output()) }, 2*time.Minute, 10*time.Millisecond, "nothing printed matches %s", pattern)
}
