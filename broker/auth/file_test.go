package auth_test

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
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

func TestAStrayLineIsNoAccount(t *testing.T) {
	for _, stray := range []string{
		"carol left", "carol\tleft", "carol", "carol left: in May", "TODO: remove carol", "note: carol left, see the ticket",
		"// carol: left", "//carol: left", ";carol: left", "<<<<<<< HEAD", "=======", "[users]", "ann: left",
	} {
		path := write(t, "ann: sample-1\n"+stray+"\n")
		_, err := auth.New(auth.Config{Files: []auth.File{auth.UsersFile(path)}})
		require.ErrorContains(t, err, path, stray)
		require.NotContains(t, err.Error(), "left", "the line may hold a password")
	}
	_, err := auth.New(auth.Config{Files: []auth.File{auth.UsersFile(write(t, "ann=sample-1\n\ncarol left\n"))}})
	require.ErrorContains(t, err, ":3: ")
}

func TestUsersFilesAreReadAndChangedAsPeopleSaveThem(t *testing.T) {
	for _, text := range []string{
		"\ufeffann: a\r\n\r\nbob: b\r\n", "ann: a\rbob: b\r", "  ann = a  \n\t# note\nbob:b", "ann: a\nbob: b\\",
	} {
		path := write(t, text)
		realm := newRealm(t, auth.Config{Files: []auth.File{auth.UsersFile(path)}})
		require.Equal(t, "bob", login(realm, "bob", "b"), text)
		require.NoError(t, auth.RemoveUser(path, "bob"))
		require.Empty(t, login(realm, "bob", "b"), text)
		require.Equal(t, "ann", login(realm, "ann", "a"), text)
	}
}

func TestARemovalCountsWhateverElseIsWrong(t *testing.T) {
	for _, mistake := range []string{"carol left", "carol", "carol: $2a$broken", `carol: \u12`} {
		path := write(t, "ann: a\nbob: b\n")
		realm := newRealm(t, auth.Config{Files: []auth.File{auth.UsersFile(path)}, Logger: quiet})
		require.NoError(t, os.WriteFile(path, []byte("ann: a\nbob: b\n"+mistake), 0o600))
		require.ErrorContains(t, auth.RemoveUser(path, "bob"), "the change is saved", mistake)
		require.Empty(t, login(realm, "bob", "b"), mistake)
		require.Equal(t, "ann", login(realm, "ann", "a"), mistake)
	}
}

func TestRemovalsAtOnceAllCount(t *testing.T) {
	path := write(t, "u0: p\nu1: p\nu2: p\nu3: p\nu4: p\nu5: p\n")
	var removals sync.WaitGroup
	errs := make([]error, 6)
	for n := range errs {
		removals.Go(func() { errs[n] = auth.RemoveUser(path, fmt.Sprint("u", n)) })
	}
	removals.Wait()
	require.Equal(t, make([]error, 6), errs)
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Empty(t, string(text))
}

func TestAnAccentMatchesHoweverItIsSaved(t *testing.T) {
	spell := [2]*strings.Replacer{strings.NewReplacer(), strings.NewReplacer("ë", "e\u0308")}
	for form := range 8 {
		inUsers, inGroups, inRule := spell[form&1], spell[form>>1&1], spell[form>>2]
		realm := newRealm(t, auth.Config{
			Files: []auth.File{auth.PropertiesFiles(write(t, inUsers.Replace("zoë=a")), write(t, inGroups.Replace("noël=zoë")))},
			Permissions: &auth.Permissions{Rules: []auth.Rule{
				{Match: address.Queue("gifts"), Grant: auth.Grant{Read: []string{inRule.Replace("noël")}}},
			}},
		})
		for _, typed := range spell {
			who, err := realm.Authenticate(broker.Credentials{User: typed.Replace("zoë"), Password: "a"})
			require.NoError(t, err, form)
			require.True(t, who.May(broker.OperationRead, address.Queue("gifts")), form)
			_, err = who.(broker.Renewable).Renew()
			require.NoError(t, err, form)
		}
	}
}

func TestADoubtfulLineIsLoggedWithoutItsPassword(t *testing.T) {
	for text, want := range map[string]string{
		`ann="sample"`:          ":2 .*quotes",
		`ann='sample', admins`:  ":2 .*quotes",
		"ann=sample, ops # new": ":2 .*comment",
		"ann=sample\u00a01, a":  ":2 .*invisible",
		"ann=sample\u0301":      ":2 .*accent",
		"":                      "names nobody",
		`ann=sample#"é", a, b`:  "^$",
	} {
		path := write(t, "# users\n"+text)
		for _, file := range []auth.File{auth.UsersFile(path), auth.PropertiesFiles(path, "")} {
			var log strings.Builder
			newRealm(t, auth.Config{Files: []auth.File{file}, Logger: slog.New(slog.NewTextHandler(&log, nil))})
			require.Regexp(t, want, log.String(), text)
			require.NotContains(t, log.String(), "sample")
		}
	}
}

func TestAMistakeInJavasFilesHasItsLine(t *testing.T) {
	for _, mistake := range []string{"bob=", `bob=C:\users`} {
		_, err := auth.New(auth.Config{Files: []auth.File{auth.PropertiesFiles(write(t, "ann=a\\\n  b\r\n"+mistake), "")}})
		require.ErrorContains(t, err, ":3: ", mistake)
	}
}
