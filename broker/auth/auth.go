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
	"sync/atomic"
	"time"
	"weak"

	"golang.org/x/text/unicode/norm"
	"golang.org/x/time/rate"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/internal/filestamp"
)

// Config describes who may log in, and what each may do.
type Config struct {
	Users []User
	// Files hold more users. Each is read again when it has changed, which affects
	// later logins, and with [Realm.Watch] open connections too.
	Files []File
	// Directories are asked in turn about a login that is not one of those users'.
	Directories []Directory
	// Anonymous is the user of a client that gives no name. Nil refuses such clients.
	Anonymous *User
	// Permissions, if nil, let every user do everything.
	Permissions *Permissions
	// Logger hears of doubtful files, of changed ones that cannot be used, and of directories that are down. Default slog.Default().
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
	// settled is the edition by which open connections are judged.
	settled  atomic.Pointer[edition]
	members  members
	expiries expiries
	// replaced tells Watch to ask the directories again.
	replaced chan struct{}
	outages  rate.Sometimes

	mu     sync.Mutex
	config Config
	rights *rights
	// latest is the edition for new logins.
	latest *edition
	// fromFiles holds the users that each file has given to it.
	fromFiles [][]User
	// stamps are the files' when they were last read, and broken says that they could not be used.
	stamps filestamp.Stamps
	broken bool
}

// New checks the configuration and reads its files.
func New(config Config) (*Realm, error) {
	config.Logger = cmp.Or(config.Logger, slog.Default())
	rights, err := compileRights(config.Permissions)
	if err != nil {
		return nil, err
	}
	r := &Realm{
		config: config, rights: rights, latest: &edition{}, replaced: make(chan struct{}, 1),
		members: members{byKey: map[memberKey]weak.Pointer[member]{}}, outages: rate.Sometimes{Interval: 10 * time.Second},
	}
	for _, file := range config.Files {
		r.stamps = append(r.stamps, filestamp.Of(file.Paths...)...)
	}
	if err := r.load(); err != nil {
		return nil, err
	}
	r.settled.Store(r.latest)
	return r, nil
}

// Authenticate checks a login, and returns an [*Identity]. A certificate that names a
// user comes first, then the passwords of the realm's own users, and then the directories.
func (r *Realm) Authenticate(credentials broker.Credentials) (broker.Identity, error) {
	known := r.current()
	if len(credentials.Certificates) > 0 {
		if who := known.withSubject(subjectOf(credentials.Certificates[0])); who != nil {
			return who, nil
		}
	}
	began, refusal := time.Now(), errWrongLogin
	if user, ok := known.byName[canonical(credentials.User)]; ok {
		refusal = user.password.check(credentials.Password)
		if refusal == nil {
			return user.identity, nil
		}
	}
	who, err := r.askDirectories(known, credentials)
	switch {
	case err == nil:
		return who, nil
	case !errors.Is(err, errWrongLogin):
		refusal = err
	case credentials.User == "" && known.anonymous == nil:
		return nil, errNoLogin
	case credentials.User == "":
		return known.anonymous, nil
	}
	if known.hashed {
		time.Sleep(refusalTime - time.Since(began))
	}
	return nil, refusal
}

// current returns the users as the files now have them. If those cannot be used,
// the users stay as they were, but for those who have been taken out.
func (r *Realm) current() *edition {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.loadIfChanged(r.stamps.Now())
	return r.latest
}

func (r *Realm) loadIfChanged(now filestamp.Stamps) {
	if now.Equal(r.stamps) {
		return
	}
	err := r.load()
	r.stamps, r.broken = now, err != nil
	if err != nil {
		r.config.Logger.Error("a file of users has changed but cannot be used; users who were taken out of it cannot log in, and all else stays as it was", "error", err)
	}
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

// use makes a new edition, unless one of the users cannot work.
func (r *Realm) use(fromFiles [][]User) error {
	next := &edition{
		realm: r, number: r.latest.number + 1, rights: r.rights, directories: r.config.Directories, log: r.config.Logger,
		byName: map[string]passwordUser{}, bySubject: map[string]*Identity{},
	}
	if user := r.config.Anonymous; user != nil {
		next.anonymous = next.identity(cmp.Or(user.Name, "anonymous"), user.Groups, origin{kind: anonymously})
	}
	var problems []error
	for _, user := range slices.Concat(r.config.Users, slices.Concat(fromFiles...)) {
		if err := next.add(user, r.latest); err != nil {
			problems = append(problems, fmt.Errorf("user %q: %w", user.Name, err))
		}
	}
	if problems == nil {
		r.latest, r.fromFiles = next, fromFiles
	}
	return errors.Join(problems...)
}

// edition is one version of the users and their permissions. It does not change once it is in use.
type edition struct {
	realm  *Realm
	number uint64
	rights *rights
	log    *slog.Logger

	byName      map[string]passwordUser
	bySubject   map[string]*Identity
	patterns    []subjectPattern
	hashed      bool
	anonymous   *Identity
	directories []Directory
}

func (e *edition) identity(name string, groups []string, from origin) *Identity {
	groups = slices.Clone(groups)
	for i, group := range groups {
		groups[i] = canonical(group)
	}
	return &Identity{name: name, groups: groups, rights: e.rights.grantedTo(groups), realm: e.realm, edition: e.number, origin: from}
}

// canonical is the form in which the names of users and groups are compared. Some
// editors save an accent as a character of its own, which looks the same.
func canonical(name string) string { return norm.NFC.String(name) }

type passwordUser struct {
	identity *Identity
	password *password
}

type subjectPattern struct {
	*regexp.Regexp
	identity *Identity
}

func (e *edition) add(user User, previous *edition) error {
	switch {
	case user.Name == "":
		return errors.New("the name is empty")
	case user.Password == "" && user.Subject == "":
		return errors.New("the password is empty")
	}
	who := e.identity(user.Name, user.Groups, origin{kind: byPassword})
	if user.Subject != "" {
		if err := e.addSubject(user.Subject, who); err != nil {
			return err
		}
	}
	if user.Password == "" {
		return nil
	}
	key := canonical(user.Name)
	if _, taken := e.byName[key]; taken {
		return errors.New("the name is given twice")
	}
	// An unchanged password keeps what it has learnt, and so needs no new hash.
	checker := previous.byName[key].password
	if checker == nil || checker.stored != user.Password {
		var err error
		checker, err = newPassword(user.Password)
		if err != nil {
			return err
		}
	}
	e.byName[key] = passwordUser{who, checker}
	e.hashed = e.hashed || checker.isSlow()
	return nil
}

func (e *edition) addSubject(subject string, who *Identity) error {
	if last := len(subject) - 1; last > 1 && subject[0] == '/' && subject[last] == '/' {
		pattern, err := regexp.Compile("^(?:" + subject[1:last] + ")$")
		e.patterns = append(e.patterns, subjectPattern{pattern, who})
		return err
	}
	name, err := normalSubject(subject)
	if err != nil {
		return err
	}
	if other := e.bySubject[name]; other != nil {
		return fmt.Errorf("user %q has the same subject", other.name)
	}
	e.bySubject[name] = who
	return nil
}

func (e *edition) withSubject(subject string) *Identity {
	owner := e.bySubject[subject]
	for i := 0; owner == nil && i < len(e.patterns); i++ {
		if e.patterns[i].MatchString(subject) {
			owner = e.patterns[i].identity
		}
	}
	if owner == nil {
		return nil
	}
	return e.identity(owner.name, owner.groups, origin{kind: byCertificate, key: subject})
}
