package console

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
)

const (
	read  = broker.OperationRead
	write = broker.OperationWrite
	admin = broker.OperationAdmin
)

// user is who made a request. Admin checks no permission, so all are checked here.
type user struct {
	// identity is nil if there are no users.
	identity broker.Identity
	viewer   bool
}

func (c *Console) authenticate(r *http.Request) (user, error) {
	check := c.config.Authenticate
	if check == nil {
		check = c.broker.Config().Authenticate
	}
	if check == nil {
		return user{}, nil
	}
	var credentials broker.Credentials
	credentials.User, credentials.Password, _ = r.BasicAuth()
	if r.TLS != nil && len(r.TLS.VerifiedChains) > 0 {
		credentials.Certificates = r.TLS.VerifiedChains[0]
	}
	who, err := check(credentials)
	if err != nil {
		if credentials.User != "" {
			c.log.Warn("console login refused", "user", credentials.User, "from", r.RemoteAddr)
		}
		return user{}, broker.ErrLogin
	}
	u := user{identity: who}
	switch {
	case len(c.config.AdminGroups)+len(c.config.ViewerGroups) == 0, u.inAny(c.config.AdminGroups):
	case u.inAny(c.config.ViewerGroups):
		u.viewer = true
	default:
		return user{}, fmt.Errorf("%w: user %q is in none of the console's groups", broker.ErrDenied, u.name())
	}
	return u, nil
}

func (u user) inAny(groups []string) bool {
	member, ok := u.identity.(interface{ InGroup(string) bool })
	return ok && slices.ContainsFunc(groups, member.InGroup)
}

func (u user) name() string {
	if u.identity == nil {
		return ""
	}
	return u.identity.Name()
}

func (u user) may(op broker.Operation, a address.Address) bool {
	switch {
	case u.viewer && op != read:
		return false
	case u.identity == nil:
		return true
	case a.IsTemporary() && op != write: // it belongs to one connection, whoever may make their own
		return u.mayEverywhere(admin) || u.viewer && u.mayEverywhere(read)
	}
	return !slices.ContainsFunc(a.Parts(), func(part address.Address) bool { return !u.identity.May(op, part) })
}

func (u user) mayEverywhere(op broker.Operation) bool {
	return u.may(op, address.Queue(">")) && u.may(op, address.Topic(">"))
}

func (u user) sees(a address.Address) bool { return u.may(read, a) }

func (u user) need(a address.Address, ops ...broker.Operation) error {
	for _, op := range ops {
		if !u.may(op, a) {
			return fmt.Errorf("%w: user %q has no %s permission on %q", broker.ErrDenied, u.name(), op, a)
		}
	}
	return nil
}

func (u user) needEverywhere(ops ...broker.Operation) error {
	if err := u.need(address.Queue(">"), ops...); err != nil {
		return err
	}
	return u.need(address.Topic(">"), ops...)
}

// messageAPI mounts the REST API, which checks the broker's users. If there are
// none, the console's own login stands in front of it, as Jetty's does.
func (c *Console) messageAPI() http.Handler {
	api := c.broker.MessageAPI(c.hosts...)
	if c.broker.Config().Authenticate != nil {
		return api
	}
	return c.loggedIn(func(r *request) error {
		if err := r.needEverywhere(read, write); err != nil {
			return err
		}
		api.ServeHTTP(r.w, r.Request)
		return nil
	})
}

// logIn makes a browser ask for a name where it would be let in without one.
func logIn(r *request) error {
	if name, _, _ := r.BasicAuth(); name == "" && r.identity != nil {
		return broker.ErrLogin
	}
	http.Redirect(r.w, r.Request, "/", http.StatusFound)
	return nil
}
