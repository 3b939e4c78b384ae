package auth

import (
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/internal/suggest"
)

// Directory checks logins somewhere else, as packages ldap and token do. Goroutines share it.
type Directory interface {
	// Source says whose users these are. They stay connected through [Realm.Replace] if the
	// new realm has a directory of the same source, or a Searchable that has the same entry.
	Source() string
	// LogIn may wait for a server, but only for some seconds. An error that is a
	// [broker.ErrLoginUnavailable] is logged. The client is told any other.
	LogIn(broker.Credentials) (Account, error)
}

// Account is a user as a Directory knows it.
type Account struct {
	Name   string
	Groups []string
	// Entry, from a Searchable, tells the user from a namesake of another source.
	Entry string
	// Expires, if set, is when the login ends, and with [Realm.Watch] its connection.
	Expires time.Time
}

// Searchable is a Directory that can be asked about a user without its password.
// [Realm.Watch] does that for those who are connected.
type Searchable interface {
	Directory
	// Find returns [ErrNoSuchLogin] if the user has gone.
	Find(name string) (Account, error)
}

// ErrNoSuchLogin is a Directory's answer to an unknown name, a wrong password, or a kind of login that it does not take.
var ErrNoSuchLogin = errWrongLogin

// Module is an entry of a JAAS login.config, from which a Directory is made.
type Module struct {
	// Options have their placeholders filled in, and are decrypted.
	Options map[string]string
	// Trusted holds the authorities of the server's certificate. Nil is the system's.
	Trusted *x509.CertPool
}

// RefuseMisspelt returns an error for each option that is not among the known ones, but is close to one.
func (m Module) RefuseMisspelt(known ...string) error {
	var problems []error
	for _, name := range slices.Sorted(maps.Keys(m.Options)) {
		if hint := suggest.Hint(name, known); hint != "" && !slices.Contains(known, name) {
			problems = append(problems, fmt.Errorf("unknown option %q%s", name, hint))
		}
	}
	return errors.Join(problems...)
}

// askDirectories returns the user from the first directory that accepts the login, or else the most telling refusal.
func (r *Realm) askDirectories(e *edition, credentials broker.Credentials) (*Identity, error) {
	refusal := errWrongLogin
	for _, directory := range e.directories {
		account, err := directory.LogIn(credentials)
		switch {
		case err == nil:
			from := origin{kind: byDirectory, key: directory.Source()}
			if _, ok := directory.(Searchable); ok {
				from.member = r.members.get(memberKey{from.key, account.Name, account.Entry})
				from.lookup = from.member.latest.Load()
			}
			if !credentials.PerRequest { // what such a client keeps open is for its next login to take over
				from.expires = account.Expires
				r.expiries.note(from.expires)
			}
			return e.identity(account.Name, account.Groups, from), nil
		case errors.Is(err, broker.ErrLoginUnavailable):
			r.logOutage(e, directory, err)
			refusal = broker.ErrLoginUnavailable // the cause names servers, and is not for a stranger
		case errors.Is(refusal, errWrongLogin):
			refusal = err
		}
	}
	return nil, refusal
}

func (r *Realm) logOutage(e *edition, directory Directory, err error) {
	r.outages.Do(func() { e.log.Error("a directory cannot be used", "directory", directory.Source(), "error", err) })
}

// member is a user of a Searchable directory, shared by all its connections.
type member struct {
	memberKey
	// latest is nil until the user has been looked up.
	latest atomic.Pointer[lookup]
}

type memberKey struct{ source, name, entry string }

type lookup struct {
	groups []string
	gone   bool
}

// members holds those for whom an Identity is still in use.
type members struct {
	mu    sync.Mutex
	byKey map[memberKey]weak.Pointer[member]
}

func (m *members) get(key memberKey) *member {
	m.mu.Lock()
	defer m.mu.Unlock()
	if known := m.byKey[key].Value(); known != nil {
		return known
	}
	added := &member{memberKey: key}
	m.byKey[key] = weak.Make(added)
	runtime.AddCleanup(added, m.forget, key)
	return added
}

func (m *members) forget(key memberKey) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byKey[key].Value() == nil {
		delete(m.byKey, key)
	}
}

func (m *members) all() (found []*member) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, pointer := range m.byKey {
		if one := pointer.Value(); one != nil {
			found = append(found, one)
		}
	}
	return found
}
