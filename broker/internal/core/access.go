package core

import (
	"crypto/x509"
	"fmt"

	"github.com/petrel/petrel/broker/address"
)

// Credentials is what a client presents.
type Credentials struct {
	User, Password string
	// Certificates is the verified chain of a TLS client, leaf first.
	Certificates []*x509.Certificate
	// PerRequest says that the client logs in again for each request, as over HTTP.
	// A directory's answer may then serve for a few seconds.
	PerRequest bool
}

// Operation is something that needs permission on a destination.
type Operation string

// The operations. Admin is creating or removing a destination.
const (
	Read  Operation = "read"
	Write Operation = "write"
	Admin Operation = "admin"
	// Monitor is seeing a destination's figures, but none of its messages.
	Monitor Operation = "monitor"
)

// Identity is a user who has logged in. Goroutines share it, and the Core calls
// it with its lock held, so it answers quickly.
type Identity interface {
	Name() string
	// May is never asked about a composite. For a wildcard it says whether the
	// user may try at all; each destination that matches is then asked about.
	May(Operation, address.Address) bool
}

// Authenticate checks a login. The Identity is nil on a broker without users.
func (c *Core) Authenticate(credentials Credentials) (Identity, error) {
	if c.cfg.Authenticate == nil {
		return nil, nil
	}
	who, err := c.cfg.Authenticate(credentials)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrLogin, err)
	}
	return who, nil
}

// may lets a nil Identity do everything: it is the broker itself, or there are no users.
func may(who Identity, op Operation, a address.Address) bool {
	// Every Java connection listens to these two, and cannot reply without them.
	return who == nil || op == Read && isTempAdvisory(a) || who.May(op, a)
}

func permit(who Identity, op Operation, a address.Address) error {
	if may(who, op, a) {
		return nil
	}
	return fmt.Errorf("%w: user %q has no %s permission on %q", ErrDenied, who.Name(), op, a)
}

func nameOf(who Identity) string {
	if who == nil {
		return ""
	}
	return who.Name()
}
