package broker

import (
	"crypto/x509"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/core"
)

// Credentials are what a client logs in with.
type Credentials struct {
	User, Password string
	// Certificates is the verified chain of a TLS client, leaf first.
	Certificates []*x509.Certificate
	// PerRequest says that the client logs in again for each request, as over HTTP.
	// A directory's answer may then serve for a few seconds.
	PerRequest bool
}

// ErrLoginUnavailable is for Config.Authenticate to return when it cannot tell whether a login is right.
var ErrLoginUnavailable = core.ErrLoginUnavailable

// Operation is something that needs permission on a destination.
type Operation string

// The operations. OperationAdmin is creating or removing a destination.
const (
	OperationRead  = Operation(core.Read)
	OperationWrite = Operation(core.Write)
	OperationAdmin = Operation(core.Admin)
	// OperationMonitor is seeing a destination's figures, but none of its messages.
	// It is asked only about a user who may not read the destination.
	OperationMonitor = Operation(core.Monitor)
)

// Identity is a user who has logged in. Goroutines share it, and the broker calls
// it with its lock held, so it must answer quickly.
type Identity interface {
	Name() string
	// May is never asked about a composite. For a wildcard it says whether the
	// user may try at all; each destination that matches is then asked about.
	May(Operation, address.Address) bool
}

// Renewable is an Identity whose user may change while it is connected. See [Broker.ReviewLogins].
type Renewable interface {
	Identity
	// Renew returns the user as it is now, or nil if nothing has changed. An error says
	// that the user is gone. Like May, it must answer quickly.
	Renew() (Identity, error)
}

// coreIdentity is an Identity as the core asks it.
type coreIdentity struct{ Identity }

func (who coreIdentity) May(op core.Operation, a address.Address) bool {
	return who.Identity.May(Operation(op), a)
}

func (who coreIdentity) Renew() (core.Identity, error) {
	user, ok := who.Identity.(Renewable)
	if !ok {
		return nil, nil
	}
	renewed, err := user.Renew()
	return identityForCore(renewed), err
}

func identityForCore(who Identity) core.Identity {
	if who == nil {
		return nil
	}
	return coreIdentity{who}
}

func authenticateForCore(authenticate func(Credentials) (Identity, error)) func(core.Credentials) (core.Identity, error) {
	if authenticate == nil {
		return nil
	}
	return func(credentials core.Credentials) (core.Identity, error) {
		who, err := authenticate(Credentials(credentials))
		return identityForCore(who), err
	}
}
