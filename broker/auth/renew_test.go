package auth_test

import (
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/auth"
)

func identify(t *testing.T, realm *auth.Realm, user, password string) *auth.Identity {
	who, err := realm.Authenticate(broker.Credentials{User: user, Password: password})
	require.NoError(t, err)
	return who.(*auth.Identity)
}

// renewed returns the user as a review would leave it, or nil if it has gone.
func renewed(who *auth.Identity) *auth.Identity {
	now, err := who.Renew()
	switch {
	case err != nil:
		return nil
	case now == nil:
		return who
	}
	return now.(*auth.Identity)
}

// pass moves the fake time.
func pass(d time.Duration) {
	<-time.After(d)
	synctest.Wait()
}

func TestOnlyAFileThatIsWholeAndUsableEndsLogins(t *testing.T) {
	path := write(t, "ann: a, old\nbob: b\n")
	synctest.Test(t, func(t *testing.T) {
		realm := newRealm(t, auth.Config{Files: []auth.File{auth.UsersFile(path)}, Logger: quiet})
		var reviews atomic.Int32
		go realm.Watch(t.Context(), func() { reviews.Add(1) })
		ann, bob := identify(t, realm, "ann", "a"), identify(t, realm, "bob", "b")
		save := func(text string) { require.NoError(t, os.WriteFile(path, []byte(text), 0o600)) }

		save("")
		require.Empty(t, login(realm, "ann", "a"))
		pass(600 * time.Millisecond)
		save("not a user\n")
		pass(time.Minute)
		require.Zero(t, reviews.Load())
		require.Same(t, bob, renewed(bob))

		save("ann: changed, new\ncat: c\n")
		cat := identify(t, realm, "cat", "c")
		require.NotNil(t, renewed(cat))
		pass(time.Second)
		require.EqualValues(t, 1, reviews.Load())
		require.Nil(t, renewed(bob))
		require.True(t, renewed(ann).InGroup("new") && !renewed(ann).InGroup("old"))
	})
}

// roll is a directory of users whose password is their name, and who have one group each.
type roll struct {
	groups sync.Map
	down   atomic.Bool
}

func (*roll) Source() string { return "roll" }

func (r *roll) LogIn(login broker.Credentials) (string, []string, error) {
	groups, err := r.Groups(login.User)
	if err == nil && login.Password != login.User {
		err = auth.ErrNoSuchLogin
	}
	return login.User, groups, err
}

func (r *roll) Groups(name string) ([]string, error) {
	if r.down.Load() {
		return nil, fmt.Errorf("%w: directory.internal is down", broker.ErrLoginUnavailable)
	}
	if group, ok := r.groups.Load(name); ok {
		return []string{group.(string)}, nil
	}
	return nil, auth.ErrNoSuchLogin
}

func TestADirectorysUsersAreLookedUpAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		directory := new(roll)
		directory.groups.Store("ann", "old")
		directory.groups.Store("bob", "old")
		config := auth.Config{Directories: []auth.Directory{directory}, Users: []auth.User{{Name: "local", Password: "p"}}, Logger: quiet}
		realm := newRealm(t, config)
		go realm.Watch(t.Context(), func() {})
		ann, bob := identify(t, realm, "ann", "ann"), identify(t, realm, "bob", "bob")
		require.Empty(t, login(realm, "ann", "wrong"))

		directory.down.Store(true)
		directory.groups.Store("ann", "new")
		directory.groups.Delete("bob")
		pass(time.Minute)
		require.Same(t, bob, renewed(bob))
		require.Equal(t, "local", login(realm, "local", "p"))
		_, err := realm.Authenticate(broker.Credentials{User: "ann", Password: "ann"})
		require.Equal(t, broker.ErrLoginUnavailable, err, "and the server is not named")

		directory.down.Store(false)
		realm.Replace(newRealm(t, config))
		synctest.Wait()
		require.Nil(t, renewed(bob))
		require.True(t, renewed(ann).InGroup("new"))
		directory.groups.Store("bob", "back")
		require.True(t, renewed(identify(t, realm, "bob", "bob")).InGroup("back"))

		realm.Replace(newRealm(t, auth.Config{Users: []auth.User{{Name: "ann", Password: "p"}}}))
		require.Nil(t, renewed(ann), "a namesake is somebody else")
	})
}
