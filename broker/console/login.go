package console

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/petrel/petrel/broker"
)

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
	if who.identity != nil && c.logins.IsNew(who.name(), r.RemoteAddr, time.Now()) {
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
		c.logRefusal(r, credentials.User, err)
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
		err := fmt.Errorf("%w: user %q is in none of the console's groups", broker.ErrDenied, u.name())
		if !anonymous {
			c.logRefusal(r, u.name(), err)
		}
		return user{}, err
	}
	return u, nil
}

// logRefusal shortens the name, since a stranger may send one of 256 KiB.
func (c *Console) logRefusal(r *http.Request, name string, cause error) {
	c.log.Warn("console login refused", "user", fmt.Sprintf("%.200s", name), "from", r.RemoteAddr, "error", cause)
}
