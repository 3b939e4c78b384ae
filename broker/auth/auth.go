// Package auth gives a broker its users and their permissions. A [Realm]'s
// Authenticate method is the value for [broker.Config.Authenticate].
package auth

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/petrel/petrel/broker"
)

// Config describes who may log in, and what each may do.
type Config struct {
	Users []User
	// Files hold more users. Each is read again when it has changed, which
	// affects later logins.
	Files []File
	// Anonymous is the user of a client that gives no name. Nil refuses such clients.
	Anonymous *User
	// Permissions, if nil, let every user do everything.
	Permissions *Permissions
	// Logger hears of doubtful files, and of changed ones that cannot be used. Default slog.Default().
	Logger *slog.Logger
}

// User logs in with a name and password, or with a client certificate.
type User struct {
	Name string
	// Password is the text itself, a bcrypt hash such as [Hash] makes, or
	// Jetty's "MD5:" digest.
	Password Secret
	// Subject is the distinguished name in the user's certificate, such as
	// "CN=till, O=Shop", or a regular expression for it between slashes.
	Subject string
	Groups  []string
}

// Secret is text that fmt, slog and the encoders do not show.
type Secret string

func (Secret) String() string { return "****" }

// GoString hides the text from the %#v verb.
func (s Secret) GoString() string { return s.String() }

// MarshalText hides the text from JSON and structured logs.
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// A refusal does not say whether the name or the password was at fault.
var (
	errWrongLogin = errors.New("wrong user name or password")
	errNoLogin    = errors.New("no user name or known certificate was given")
)

// refusalTime is the least that a refusal takes where passwords are hashed, so
// that its time does not tell which names exist.
const refusalTime = 250 * time.Millisecond

// Realm checks logins. Goroutines may share it.
type Realm struct {
	config    Config
	rights    *rights
	anonymous *Identity

	mu       sync.Mutex
	accounts *accounts
	// fromFiles holds the users that each file has given to accounts.
	fromFiles [][]User
	versions  fileVersions
}

// New checks the configuration and reads its files.
func New(config Config) (*Realm, error) {
	config.Logger = cmp.Or(config.Logger, slog.Default())
	rights, err := compileRights(config.Permissions)
	if err != nil {
		return nil, err
	}
	r := &Realm{config: config, rights: rights, accounts: &accounts{}, versions: versionsOf(config.Files)}
	if user := config.Anonymous; user != nil {
		r.anonymous = rights.identity(cmp.Or(user.Name, "anonymous"), user.Groups)
	}
	if err := r.load(); err != nil {
		return nil, err
	}
	return r, nil
}

// Authenticate checks a login, and returns an [*Identity]. A certificate that
// names a user comes before a password.
func (r *Realm) Authenticate(credentials broker.Credentials) (broker.Identity, error) {
	known := r.current()
	if len(credentials.Certificates) > 0 {
		if who := known.withSubject(subjectOf(credentials.Certificates[0])); who != nil {
			return who, nil
		}
	}
	if credentials.User == "" {
		if r.anonymous == nil {
			return nil, errNoLogin
		}
		return r.anonymous, nil
	}
	began, err := time.Now(), errWrongLogin
	if account, ok := known.byName[credentials.User]; ok {
		if err = account.password.check(credentials.Password); err == nil {
			return account.identity, nil
		}
	}
	if known.hashed {
		time.Sleep(refusalTime - time.Since(began))
	}
	return nil, err
}

// current returns the accounts as the files now have them. If those cannot be used,
// the accounts stay as they were, but for the users who have been taken out.
func (r *Realm) current() *accounts {
	r.mu.Lock()
	defer r.mu.Unlock()
	if now := versionsOf(r.config.Files); !now.equal(r.versions) {
		r.versions = now
		if err := r.load(); err != nil {
			r.config.Logger.Error("a file of users has changed but cannot be used; users who were taken out of it are refused, and the others stay as they were", "error", err)
		}
	}
	return r.accounts
}

func (r *Realm) load() error {
	read := make([][]User, len(r.config.Files))
	problems := make([]error, len(read))
	for i, file := range r.config.Files {
		read[i], problems[i] = file.Read(r.config.Logger)
	}
	err := errors.Join(problems...)
	if err == nil {
		err = r.use(read)
	}
	if err == nil || r.fromFiles == nil {
		return err
	}
	for i, users := range read {
		named := map[string]bool{}
		for _, user := range users {
			named[user.Name] = true
		}
		if users != nil || problems[i] == nil {
			r.fromFiles[i] = slices.DeleteFunc(slices.Clone(r.fromFiles[i]), func(user User) bool { return !named[user.Name] })
		}
	}
	return errors.Join(err, r.use(r.fromFiles))
}

// use replaces the accounts, unless one of the users cannot work.
func (r *Realm) use(fromFiles [][]User) error {
	users := slices.Concat(r.config.Users, slices.Concat(fromFiles...))
	loaded := &accounts{byName: map[string]account{}, bySubject: map[string]*Identity{}}
	var problems []error
	for _, user := range users {
		if err := loaded.add(user, r.rights.identity(user.Name, user.Groups), r.accounts); err != nil {
			problems = append(problems, fmt.Errorf("user %q: %w", user.Name, err))
		}
	}
	if problems == nil {
		r.accounts, r.fromFiles = loaded, fromFiles
	}
	return errors.Join(problems...)
}

// accounts is one version of the users. It does not change once it is in use.
type accounts struct {
	byName    map[string]account
	bySubject map[string]*Identity
	patterns  []subjectPattern
	hashed    bool
}

type account struct {
	identity *Identity
	password *password
}

type subjectPattern struct {
	*regexp.Regexp
	identity *Identity
}

func (a *accounts) add(user User, who *Identity, previous *accounts) error {
	switch {
	case user.Name == "":
		return errors.New("the name is empty")
	case user.Password == "" && user.Subject == "":
		return errors.New("the password is empty")
	}
	if user.Subject != "" {
		if err := a.addSubject(user.Subject, who); err != nil {
			return err
		}
	}
	if user.Password == "" {
		return nil
	}
	if _, taken := a.byName[user.Name]; taken {
		return errors.New("the name is given twice")
	}
	// An unchanged password keeps what it has learnt, and so needs no new hash.
	checker := previous.byName[user.Name].password
	if checker == nil || checker.stored != user.Password {
		var err error
		if checker, err = newPassword(user.Password); err != nil {
			return err
		}
	}
	a.byName[user.Name] = account{who, checker}
	a.hashed = a.hashed || checker.isSlow()
	return nil
}

func (a *accounts) addSubject(subject string, who *Identity) error {
	if last := len(subject) - 1; last > 1 && subject[0] == '/' && subject[last] == '/' {
		pattern, err := regexp.Compile("^(?:" + subject[1:last] + ")$")
		a.patterns = append(a.patterns, subjectPattern{pattern, who})
		return err
	}
	name, err := normalSubject(subject)
	if err != nil {
		return err
	}
	if other := a.bySubject[name]; other != nil {
		return fmt.Errorf("user %q has the same subject", other.name)
	}
	a.bySubject[name] = who
	return nil
}

func (a *accounts) withSubject(subject string) *Identity {
	if who := a.bySubject[subject]; who != nil {
		return who
	}
	for _, pattern := range a.patterns {
		if pattern.MatchString(subject) {
			return pattern.identity
		}
	}
	return nil
}
