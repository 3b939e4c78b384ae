package console

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/petrel/petrel/broker"
)

// loginLogInterval is how often a program that logs in with each request is logged.
const loginLogInterval = 10 * time.Minute

func (c *Console) authenticator() func(broker.Credentials) (broker.Identity, error) {
	if c.config.Authenticate != nil {
		return c.config.Authenticate
	}
	return c.broker.Config().Authenticate
}

// authenticate finds a request's user. With a session's token it ignores a Basic
// login, which the browser may remember and would let no one sign out.
func (c *Console) authenticate(r *http.Request) (user, error) {
	credentials := broker.Credentials{PerRequest: true}
	if token := r.Header.Get(sessionHeader); token != "" {
		s, signedIn := c.sessions.find(token, time.Now())
		credentials.User, credentials.Password = s.name, s.password
		who, err := c.identify(r, credentials)
		if errors.Is(err, broker.ErrLogin) || errors.Is(err, broker.ErrDenied) {
			c.sessions.end(token) // or an open page would go on trying an old password
		}
		who.signedIn = signedIn
		return who, err
	}
	credentials.User, credentials.Password, _ = r.BasicAuth()
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		credentials.Password = strings.TrimSpace(token)
	}
	who, err := c.identify(r, credentials)
	if who.identity != nil && c.logins.isDue(who.name(), r.RemoteAddr, time.Now()) {
		c.log.Info("console login", "user", who.name(), "from", r.RemoteAddr)
	}
	return who, err
}

// identify asks the authenticator, to which it also gives the request's certificate.
func (c *Console) identify(r *http.Request, credentials broker.Credentials) (user, error) {
	check := c.authenticator()
	if check == nil {
		return user{}, nil
	}
	if r.TLS != nil && len(r.TLS.VerifiedChains) > 0 {
		credentials.Certificates = r.TLS.VerifiedChains[0]
	}
	anonymous := credentials.User == "" && credentials.Password == ""
	who, err := check(credentials)
	if err != nil && !anonymous {
		c.log.Warn("console login refused", "user", credentials.User, "from", r.RemoteAddr, "error", err)
	}
	switch {
	case errors.Is(err, broker.ErrLoginUnavailable):
		return user{}, refusal{http.StatusServiceUnavailable, broker.ErrLoginUnavailable}
	case err != nil:
		return user{}, broker.ErrLogin
	}
	u := user{identity: who, guest: anonymous}
	switch {
	case len(c.config.AdminGroups)+len(c.config.ViewerGroups) == 0, u.inAny(c.config.AdminGroups):
	case u.inAny(c.config.ViewerGroups):
		u.viewer = true
	default:
		return user{}, fmt.Errorf("%w: user %q is in none of the console's groups", broker.ErrDenied, u.name())
	}
	return u, nil
}

// recentLogins holds when each user was last logged from each host.
type recentLogins struct {
	mu     sync.Mutex
	logged map[[2]string]time.Time
}

func (l *recentLogins) isDue(user, remoteAddress string, now time.Time) bool {
	host, _, _ := net.SplitHostPort(remoteAddress) // the server wrote it
	key := [2]string{user, host}
	l.mu.Lock()
	defer l.mu.Unlock()
	if now.Sub(l.logged[key]) < loginLogInterval {
		return false
	}
	if l.logged == nil {
		l.logged = map[[2]string]time.Time{}
	}
	maps.DeleteFunc(l.logged, func(_ [2]string, at time.Time) bool { return now.Sub(at) >= loginLogInterval })
	l.logged[key] = now
	return true
}
