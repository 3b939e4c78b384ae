package peer

import (
	"os/exec"
	"testing"
)

// systemPython is the interpreter that sees Debian's python3-* packages.
const systemPython = "/usr/bin/python3"

// Python returns the command for a script that needs a module. It ends with the test.
func Python(t testing.TB, module, script string, args ...string) *exec.Cmd {
	t.Helper()
	if output, err := exec.Command(Program(t, systemPython), "-c", "import "+module).CombinedOutput(); err != nil {
		Missing(t, "Python cannot import %s: %s", module, output)
	}
	return exec.CommandContext(t.Context(), systemPython, append([]string{"-B", "-u", script}, args...)...)
}
