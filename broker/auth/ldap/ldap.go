// Package ldap checks logins against an LDAP directory, as ActiveMQ's LDAPLoginModule does.
// It finds the user's entry, binds as that with the password, and reads its groups.
package ldap

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	goldap "github.com/go-ldap/ldap/v3"
	"golang.org/x/sync/singleflight"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/auth"
)

const (
	defaultTimeout = 5 * time.Second
	// maxSessions bounds the connections to the directory, and maxLogin the bytes of a name or a password.
	maxSessions = 32
	maxLogin    = 1024
	// A client that logs in for each request is remembered for up to rememberFor.
	rememberFor   = 5 * time.Second
	maxRemembered = 4096
)

// Config says where the directory is, and how its users and groups are found.
type Config struct {
	// URLs are ldap:// or ldaps:// servers with the same content, tried in turn.
	// A DN in a URL's path is appended to the bases.
	URLs []string
	// Trusted holds the authorities of an ldaps server's certificate. Nil is the system's.
	Trusted *x509.CertPool
	// BindDN and BindPassword are the account that searches. With neither, it is anonymous.
	BindDN       string
	BindPassword auth.Secret
	// Timeout is for one login at one server. Default 5 s.
	Timeout time.Duration

	// Users finds one entry. In its filter, {0} is the name.
	Users Search
	// UserGroupAttribute, if set, is an attribute of that entry whose values are groups.
	UserGroupAttribute string
	// Groups finds more groups, if GroupAttribute names the attribute that has their names.
	// In its filter, {0} is the user's DN and {1} the name.
	Groups         Search
	GroupAttribute string
	// ParentFilter, if set, finds the groups that contain the group whose DN is {0}.
	ParentFilter string
}

// Search looks at the children of Base, or with Subtree at all that is below it.
type Search struct {
	Base, Filter string
	Subtree      bool
}

// Directory is an [auth.Searchable]. Goroutines may share it.
type Directory struct {
	config  Config
	servers []server
	// preferred is the server that last answered.
	preferred atomic.Int32
	sessions  chan struct{}

	salt   string
	logins singleflight.Group

	mu sync.Mutex
	// remembered has the accounts of recent logins, by a digest of the name and the password.
	remembered map[string]auth.Account
	forgetAt   time.Time
}

// New checks the configuration. It does not connect.
func New(config Config) (*Directory, error) {
	config.Timeout = cmp.Or(config.Timeout, defaultTimeout)
	d := &Directory{config: config, sessions: make(chan struct{}, maxSessions), salt: rand.Text()}
	problems := []error{config.Users.check("users", "{0}")}
	if config.GroupAttribute != "" {
		problems = append(problems, config.Groups.check("groups", "{0}", "{1}"))
	}
	if config.ParentFilter != "" {
		problems = append(problems, Search{Filter: config.ParentFilter}.check("nested groups", "{0}"))
	}
	if len(config.URLs) == 0 {
		problems = append(problems, errors.New("the directory's URL is missing"))
	}
	if (config.BindDN == "") != (config.BindPassword == "") {
		problems = append(problems, errors.New("the account that searches needs both a name and a password"))
	}
	for _, text := range config.URLs {
		s, err := parseServer(text)
		d.servers, problems = append(d.servers, s), append(problems, err)
	}
	if err := errors.Join(problems...); err != nil {
		return nil, err
	}
	return d, nil
}

// check demands one of the marks, since a filter without any would give every user the same answer.
func (s Search) check(what string, marks ...string) error {
	if _, err := goldap.ParseDN(s.Base); err != nil {
		return fmt.Errorf("the base of %s, %q, is not a distinguished name", what, s.Base)
	}
	if !slices.ContainsFunc(marks, func(mark string) bool { return strings.Contains(s.Filter, mark) }) {
		return fmt.Errorf("the filter for %s, %q, must have %s in it", what, s.Filter, strings.Join(marks, " or "))
	}
	if _, err := goldap.CompileFilter(s.filterFor("a", "b")); err != nil {
		return fmt.Errorf("the filter for %s, %q, is not valid: %w", what, s.Filter, err)
	}
	return nil
}

// filterFor also adds the outer parentheses, which Java lets a filter leave out.
func (s Search) filterFor(first, second string) string {
	filter := strings.TrimSpace(s.Filter)
	if !strings.HasPrefix(filter, "(") {
		filter = "(" + filter + ")"
	}
	return strings.NewReplacer("{0}", goldap.EscapeFilter(first), "{1}", goldap.EscapeFilter(second)).Replace(filter)
}

// Source is the base of the users, so that they stay connected when the servers change.
func (d *Directory) Source() string { return "LDAP " + d.servers[0].under(d.config.Users.Base) }

// LogIn refuses an empty password, which a server may accept as an anonymous bind.
func (d *Directory) LogIn(login broker.Credentials) (auth.Account, error) {
	if login.User == "" || login.Password == "" || max(len(login.User), len(login.Password)) > maxLogin {
		return auth.Account{}, auth.ErrNoSuchLogin
	}
	name := strings.Clone(login.User)
	digest := sha256.Sum256(fmt.Appendf(nil, "%s%q%q", d.salt, name, login.Password))
	key := string(digest[:])
	if account, ok := d.recall(key); ok && login.PerRequest {
		return account, nil
	}
	// A service's many connections come at once, and share one answer.
	shared, err, _ := d.logins.Do(key, func() (any, error) {
		account, err := d.ask(name, login.Password)
		if err == nil && login.PerRequest {
			d.remember(key, account)
		}
		return account, err
	})
	return shared.(auth.Account), err
}

// Find looks a user up without its password.
func (d *Directory) Find(name string) (auth.Account, error) { return d.ask(name, "") }

func (d *Directory) recall(key string) (account auth.Account, ok bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	account, ok = d.remembered[key]
	return account, ok && time.Now().Before(d.forgetAt)
}

func (d *Directory) remember(key string, account auth.Account) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if now := time.Now(); now.After(d.forgetAt) || len(d.remembered) >= maxRemembered {
		d.remembered, d.forgetAt = map[string]auth.Account{}, now.Add(rememberFor)
	}
	d.remembered[key] = account
}

// ask tries each server until one answers. It checks the password unless that is empty.
func (d *Directory) ask(name, password string) (auth.Account, error) {
	select {
	case d.sessions <- struct{}{}:
		defer func() { <-d.sessions }()
	case <-time.After(d.config.Timeout):
		return auth.Account{}, fmt.Errorf("%w: %d earlier logins are still waiting for it", broker.ErrLoginUnavailable, maxSessions)
	}
	var failures []error
	first := int(d.preferred.Load())
	for n := range d.servers {
		i := (first + n) % len(d.servers)
		account, err := d.servers[i].ask(&d.config, name, password)
		if err == nil || errors.Is(err, auth.ErrNoSuchLogin) {
			d.preferred.Store(int32(i))
			return account, err
		}
		failures = append(failures, fmt.Errorf("%s: %w", d.servers[i].address, err))
	}
	return auth.Account{}, fmt.Errorf("%w: %w", broker.ErrLoginUnavailable, errors.Join(failures...))
}
