package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store/journal"
	"github.com/petrel/petrel/broker/store/leveldb"
	"github.com/petrel/petrel/broker/store/storetest"
)

// expect runs a command that must end with a code, and returns its standard output and error.
func expect(t *testing.T, wantCode int, stdin string, args ...string) (string, string) {
	t.Helper()
	var out, errOut bytes.Buffer
	code := run(t.Context(), args, streams{strings.NewReader(stdin), &out, &errOut})
	require.Equal(t, wantCode, code, "%s%s", &out, &errOut)
	return out.String(), errOut.String()
}

func dataWithTwoMessages(t *testing.T) string {
	data := t.TempDir()
	s := storetest.Acquire(t, journal.New(journal.Config{Dir: filepath.Join(data, "journal"), MaxFileLength: 4096}))
	storetest.Apply(t, s, storetest.PutQueue(1), storetest.Add(1, []byte("first body"), 1), storetest.Add(2, []byte("second body"), 1))
	_, errOut := expect(t, exitFailure, "", "store", "verify", "--data", data)
	require.Contains(t, errOut, "in use")
	require.NoError(t, s.Close())
	return data
}

func TestExportAndImportMoveBetweenStores(t *testing.T) {
	data := dataWithTwoMessages(t)
	file := filepath.Join(t.TempDir(), "backup.jsonl")
	expect(t, exitOK, "", "export", "--data", data, file)
	_, errOut := expect(t, exitFailure, "", "export", "--data", data, file)
	require.Contains(t, errOut, "exists")

	expect(t, exitOK, "", "import", "--data", data, "--store", "leveldb", file)
	out, _ := expect(t, exitOK, "", "store", "verify", "--data", data, "--store", "leveldb")
	require.Equal(t, "Read 2 messages: no damage.\n", out)
	exported, _ := expect(t, exitOK, "", "export", "--data", data)
	_, errOut = expect(t, exitFailure, exported, "import", "--data", data, "--store", "leveldb")
	require.Contains(t, errOut, "not empty")

	s := storetest.Acquire(t, leveldb.New(leveldb.Config{Dir: filepath.Join(data, "leveldb")}))
	require.Equal(t, []uint64{1, 2}, storetest.Seqs(t, s, 1))
}

func TestStoreVerifyFindsWhatRepairGivesUp(t *testing.T) {
	data := dataWithTwoMessages(t)
	paths, err := filepath.Glob(filepath.Join(data, "journal", "db-*.log"))
	require.NoError(t, err)
	for _, path := range paths {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, bytes.Replace(content, []byte("first"), []byte("worst"), 1), 0o600))
	}
	out, _ := expect(t, exitFailure, "", "store", "verify", "--data", data)
	require.Regexp(t, `db-\d.log at offset \d+`, out)

	expect(t, exitFailure, "n\n", "store", "repair", "--data", data)
	out, _ = expect(t, exitOK, "y\n", "store", "repair", "--data", data)
	require.Contains(t, out, "Lost: message 1 of queue://q1")
	expect(t, exitOK, "", "store", "verify", "--data", data)
}

func TestStoreMistakesAreNamed(t *testing.T) {
	data := filepath.Join(t.TempDir(), "absent")
	for problem, args := range map[string][]string{
		"no journal store":     {"export"},
		`"leveldb"`:            {"export", "--store", "levldb"},
		"--lease":              {"import", "--lease", "5s"},
		"ends with its broker": {"import", "--store", "memory"},
		"only a journal":       {"store", "repair", "--store", "leveldb"},
		"must start with":      {"store", "verify", "--store", "jdbc:oracle:thin:@db"},
		"names no database":    {"store", "verify", "--store", "jdbc:mysql://127.0.0.1"},
	} {
		_, errOut := expect(t, exitUsage, "", append(args, "--data", data)...)
		require.Contains(t, errOut, problem)
	}
	require.NoDirExists(t, data)
}
