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
	// Entries are named by the site and the user.
	source, site string
	groups       sync.Map
	down         atomic.Bool
}

func (r *roll) Source() string { return "roll " + r.source }

func (r *roll) LogIn(login broker.Credentials) (auth.Account, error) {
	account, err := r.Find(login.User)
	if err == nil && login.Password != login.User {
		err = auth.ErrNoSuchLogin
	}
	return account, err
}

func (r *roll) Find(name string) (auth.Account, error) {
	if r.down.Load() {
		return auth.Account{}, fmt.Errorf("%w: directory.internal is down", broker.ErrLoginUnavailable)
	}
	if group, ok := r.groups.Load(name); ok {
		return auth.Account{Name: name, Groups: []string{group.(string)}, Entry: r.site + "/" + name}, nil
	}
	return auth.Account{}, auth.ErrNoSuchLogin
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

func TestAnotherSourceKeepsTheUsersWhoseEntriesItHas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		narrow, wide, foreign := &roll{source: "narrow"}, &roll{source: "wide"}, &roll{source: "foreign", site: "elsewhere"}
		narrow.groups.Store("ann", "old")
		narrow.groups.Store("bob", "old")
		wide.groups.Store("ann", "new")
		foreign.groups.Store("bob", "namesakes")
		realm := newRealm(t, auth.Config{Directories: []auth.Directory{narrow}, Logger: quiet})
		go realm.Watch(t.Context(), func() {})
		ann, bob := identify(t, realm, "ann", "ann"), identify(t, realm, "bob", "bob")

		wide.down.Store(true)
		realm.Replace(newRealm(t, auth.Config{Directories: []auth.Directory{foreign, wide}, Logger: quiet}))
		synctest.Wait()
		require.True(t, renewed(ann).InGroup("old") && renewed(bob).InGroup("old"))

		wide.down.Store(false)
		pass(time.Minute)
		require.True(t, renewed(ann).InGroup("new"))
		require.Nil(t, renewed(bob))
	})
}

// tickets is a directory whose passwords say how long a login lasts.
type tickets struct{}

func (tickets) Source() string { return "tickets" }

func (tickets) LogIn(login broker.Credentials) (auth.Account, error) {
	life, err := time.ParseDuration(login.Password)
	return auth.Account{Name: login.User, Expires: time.Now().Add(life)}, err
}

func TestEachExpiryBringsAReviewThatEndsItsLogin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		realm := newRealm(t, auth.Config{Directories: []auth.Directory{tickets{}}})
		request, err := realm.Authenticate(broker.Credentials{User: "rest", Password: "1s", PerRequest: true})
		require.NoError(t, err)
		connected := []*auth.Identity{identify(t, realm, "late", "2h"), identify(t, realm, "early", "1h"), request.(*auth.Identity)}
		left := make(chan []string, 10)
		go realm.Watch(t.Context(), func() {
			var names []string
			for _, who := range connected {
				if renewed(who) != nil {
					names = append(names, who.Name())
				}
			}
			left <- names
		})
		for _, want := range [][]string{{"late", "rest"}, {"rest"}} {
			pass(time.Hour - time.Second)
			require.Empty(t, left)
			pass(time.Second)
			require.Len(t, left, 1)
			require.Equal(t, want, <-left)
		}
	})
}
