package console

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
)

const (
	read    = broker.OperationRead
	write   = broker.OperationWrite
	admin   = broker.OperationAdmin
	monitor = broker.OperationMonitor
)

// user is who made a request. Admin checks no permission, so all are checked here.
type user struct {
	// identity is nil if there are no users.
	identity broker.Identity
	viewer   bool
	// A guest gave no password, and one who is signedIn has a session.
	guest, signedIn bool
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
	case u.viewer && op != read && op != monitor:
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

// sees reports whether the user may see a destination's figures. Its messages take read.
func (u user) sees(a address.Address) bool { return u.may(read, a) || u.may(monitor, a) }

func (u user) seesAll() bool { return u.sees(address.Queue(">")) && u.sees(address.Topic(">")) }

func (u user) needToSee(a address.Address) error {
	if u.may(read, a) {
		return nil
	}
	return u.need(a, monitor)
}

func (u user) manages(a address.Address) bool { return u.may(read, a) && u.may(admin, a) }

// mayCreate reports whether there is a name under which the user may create a queue, or a topic.
func (u user) mayCreate(kind address.Kind) bool {
	if who, tells := u.identity.(interface{ MayCreate(address.Kind) bool }); tells && !who.MayCreate(kind) {
		return false
	}
	return !u.viewer
}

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
