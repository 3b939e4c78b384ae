package peer

import (
	"bytes"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// quickJVM suits a short run, and would be unfair in a benchmark.
var quickJVM = []string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"}

// JavaPrograms are compiled classes, with ActiveMQ's client and Spring JMS on
// their class path.
type JavaPrograms struct{ java, classPath string }

// Java compiles source files, such as "testdata/Producer.java".
func Java(t testing.TB, sources ...string) *JavaPrograms {
	t.Helper()
	jars, err := exec.Command(Env(t, "PETREL_ACTIVEMQ"), "classpath").Output()
	require.NoError(t, err)
	classes := t.TempDir()
	programs := &JavaPrograms{Program(t, "java"), classes + string(os.PathListSeparator) + strings.TrimSpace(string(jars))}
	args := []string{"-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-proc:none", "-encoding", "UTF-8", "-cp", programs.classPath, "-d", classes}
	output, err := exec.Command(Program(t, "javac"), append(args, sources...)...).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return programs
}

// Command returns a command that runs a class, and is killed when the test
// ends. JVM flags may come before the class. The JVM is set up to start fast,
// not to be measured.
func (j *JavaPrograms) Command(t testing.TB, args ...string) *exec.Cmd {
	return exec.CommandContext(t.Context(), j.java, slices.Concat(quickJVM, []string{"-Dfile.encoding=UTF-8", "-cp", j.classPath}, args)...)
}

// Run runs a class to its end and returns its standard output. The test fails
// unless it exits with 0.
func (j *JavaPrograms) Run(t testing.TB, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := j.Command(t, args...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	require.NoError(t, err, "java %v\n%s%s", args, output, &stderr)
	return string(output)
}

// ClassPath returns the compiled classes and the libraries, for a JVM with flags of its own.
func (j *JavaPrograms) ClassPath() string { return j.classPath }
