package auth_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/auth"
)

func TestAGroupsUnknownMemberIsLogged(t *testing.T) {
	users, groups := filepath.Join(t.TempDir(), "users"), filepath.Join(t.TempDir(), "groups")
	require.NoError(t, os.WriteFile(users, []byte("ann=sample-1\n"), 0o600))
	require.NoError(t, os.WriteFile(groups, []byte("admins=Ann\nusers=ann\n"), 0o600))
	var log strings.Builder
	_, err := auth.New(auth.Config{Files: []auth.File{auth.PropertiesFiles(users, groups)}, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	require.NoError(t, err)
	require.Contains(t, log.String(), "group=admins name=Ann")
	require.NotContains(t, log.String(), "group=users")
}

func TestAPasswordThatNoLoginCouldMatchIsNotHashed(t *testing.T) {
	_, err := auth.Hash("p\x00w\x00")
	require.ErrorContains(t, err, "UTF-16")
}
