package main

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAnExportIsVerifiedWithoutAnImport(t *testing.T) {
	data, file := dataWithTwoMessages(t), filepath.Join(t.TempDir(), "backup.jsonl")
	succeed(t, "", "export", "--data", data, file)
	require.Regexp(t, `whole, and holds 2 messages.*\nMade at \d{4}-.* from the journal store .*journal on .*, up to message 2\.`, succeed(t, "", "export", "--verify", file))

	whole, err := os.ReadFile(file)
	require.NoError(t, err)
	_, errOut := expect(t, exitFailure, string(whole[:len(whole)-60]), "export", "--verify")
	require.Contains(t, errOut, "line")
	expect(t, exitUsage, "", "export", "--verify", "--data", data, file)
}

func TestARunningBrokersExportNamesIt(t *testing.T) {
	_, web := serveWithConsole(t, t.TempDir())
	_, errOut := expect(t, exitOK, "", "export", "--console", web)
	require.Contains(t, errOut, "from broker localhost, with the journal store")
}

func TestAFileGetsItsNameOnlyWhenComplete(t *testing.T) {
	dir := t.TempDir()
	name := filepath.Join(dir, "backup.jsonl")
	writeAndThen := func(next func() error) func(io.Writer) error {
		return func(w io.Writer) error {
			_, err := io.WriteString(w, "export")
			require.NoError(t, err)
			require.NoFileExists(t, name)
			return next()
		}
	}
	require.ErrorIs(t, createWhole(name, writeAndThen(func() error { return io.ErrUnexpectedEOF })), io.ErrUnexpectedEOF)
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, entries)

	require.ErrorIs(t, createWhole(name, writeAndThen(func() error { return os.WriteFile(name, []byte("another's"), 0o600) })), fs.ErrExist)
	kept, err := os.ReadFile(name)
	require.NoError(t, err)
	require.Equal(t, "another's", string(kept))
}
