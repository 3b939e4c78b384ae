package core

import (
	"errors"
	"net"
	"strings"
	"sync"
	"time"
)

// A client that logs in for each request is logged once in loginLogPeriod, while
// no more than loggedClients are remembered.
const (
	loginLogPeriod = 10 * time.Minute
	loggedClients  = 4096
)

// ErrLoginUnavailable refuses a login that may be right.
var ErrLoginUnavailable = errors.New("the login cannot be checked now, because the directory or token issuer does not answer")

// Verify checks a login's credentials, logs a refusal, and keeps the user in the login in
// place of the password. It may wait for a directory, so the caller holds no lock that other
// clients need. Conn.Login calls it, and a second call does nothing.
func (c *Core) Verify(login *Login) error {
	if login.verified {
		return nil
	}
	name := strings.Clone(login.User[:min(len(login.User), maxIdentifier)])
	who, err := c.Authenticate(login.Credentials)
	if err != nil {
		if !login.PerRequest || login.User+login.Password != "" { // an HTTP client first tries with neither
			c.log.Warn("login refused", "user", name, "from", login.RemoteAddress, "protocol", login.Protocol, "why", err)
		}
		return err
	}
	login.Credentials, login.who, login.verified = Credentials{User: name, PerRequest: login.PerRequest}, who, true
	if who == nil {
		return nil
	}
	login.User = who.Name() // a token or a certificate names its own user
	if !login.PerRequest || c.logins.recent.IsNew(who.Name(), login.RemoteAddress, c.Now()) {
		c.log.Info("login", "user", who.Name(), "from", login.RemoteAddress, "protocol", login.Protocol)
	}
	return nil
}

// Identity is the user of a verified login; nil on a broker without users.
func (login *Login) Identity() Identity { return login.who }

// RecentLogins remembers which users have lately been logged, and from which hosts.
type RecentLogins struct {
	mu    sync.Mutex
	since time.Time
	seen  map[[2]string]struct{}
}

// IsNew notes a login, and reports whether it is one to log.
func (r *RecentLogins) IsNew(user, remoteAddress string, now time.Time) bool {
	host, _, _ := net.SplitHostPort(remoteAddress) // a vm:// client has no host
	key := [2]string{user, host}
	r.mu.Lock()
	defer r.mu.Unlock()
	if now.Sub(r.since) > loginLogPeriod || len(r.seen) >= loggedClients {
		r.since, r.seen = now, nil
	}
	_, seen := r.seen[key]
	addTo(&r.seen, key)
	return !seen
}
