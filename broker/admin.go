package broker

import (
	"context"
	"errors"
	"iter"
	"net"
	"net/http"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/internal/protocol"
	"github.com/petrel/petrel/broker/internal/protocol/rest"
)

// ErrNotServing is the error of a broker that is recovering, on standby or stopped.
var ErrNotServing = errors.New("the broker is not serving")

// Admin inspects and changes a broker during one term as master, and fails after
// it. It checks no permission, and returns from a change once that is durable.
// Goroutines may share it.
type Admin interface {
	Stats() Stats
	Destinations() []DestinationStats
	Destination(address.Address) (DestinationStats, bool)
	Subscriptions() []SubscriptionStats
	Connections() []ConnectionStats
	// Changed returns a channel that is closed at the next change to a message,
	// a consumer or a connection. Call it before looking at the state.
	Changed() <-chan struct{}
	// Done is closed when the term has ended.
	Done() <-chan struct{}
	// Now is the time on the broker's clock.
	Now() time.Time

	// Browse lists messages in delivery order, those in flight included.
	Browse(Selection) iter.Seq2[Browsed, error]
	// Publish takes over the messages and sends them as a user, or as the
	// broker if that is nil.
	Publish(ctx context.Context, as Identity, messages ...*Message) error
	// Delete, Move and Retry pass over messages in flight, and return how many
	// they took. Retry sends dead letters back to where they came from.
	Delete(Selection) (int, error)
	Move(from Selection, to address.Address) (int, error)
	Retry(Selection) (int, error)

	// Jobs lists the scheduled messages.
	Jobs() iter.Seq2[Job, error]
	// RemoveJobs cancels the job with an id, or all if it is empty, for which
	// match is true. Match may be nil, and must not call the Admin.
	RemoveJobs(id string, match func(Job) bool) (int, error)

	CreateDestination(address.Address) error
	// RemoveDestination also deletes its messages and closes its consumers.
	RemoveDestination(address.Address) error
	// SetPaused stops or resumes deliveries from a queue.
	SetPaused(queue address.Address, paused bool) error
	// Unsubscribe deletes a durable subscription that has no consumer.
	Unsubscribe(clientID, name string) error
	// Disconnect ends the connection with an id, or all if it is empty, and
	// returns how many.
	Disconnect(id string) int

	// Authenticate checks a login. The Identity is nil on a broker without users.
	Authenticate(Credentials) (Identity, error)
	// SetFaults makes sends fail, wait or be watched, for tests.
	SetFaults(Faults)
	// Settle waits until the broker itself has no work under way. Broker.Settle
	// also waits for its connections.
	Settle(context.Context) error
}

// The types of Admin's arguments and results.
type (
	Stats             = core.Stats
	Totals            = core.Totals
	Usage             = core.Usage
	Counts            = core.Counts
	DestinationStats  = core.DestinationStats
	SubscriptionStats = core.SubscriptionStats
	ConnectionStats   = core.ConnectionStats
	ConsumerStats     = core.ConsumerStats
	Selection         = core.Selection
	Message           = message.Message
	MessageID         = message.ID
	BodyKind          = message.BodyKind
	Browsed           = core.Browsed
	Job               = core.Job
	Faults            = core.Faults
)

// The types of Config.Authenticate.
type (
	Credentials = core.Credentials
	Identity    = core.Identity
	Operation   = core.Operation
)

// The operations that an Identity may be allowed on a destination.
const (
	OperationRead  = core.Read
	OperationWrite = core.Write
	OperationAdmin = core.Admin
)

// The kinds of body.
const (
	BodyNone   = message.BodyNone
	BodyBytes  = message.BodyBytes
	BodyMap    = message.BodyMap
	BodyObject = message.BodyObject
	BodyStream = message.BodyStream
	BodyText   = message.BodyText
)

// The errors of Admin that a caller may want to tell apart, with errors.Is.
var (
	ErrLogin          = core.ErrLogin
	ErrDenied         = core.ErrDenied
	ErrSelector       = core.ErrSelector
	ErrDestination    = core.ErrDestination
	ErrNoDestination  = core.ErrNoDestination
	ErrNoSubscription = core.ErrNoSubscription
	ErrInUse          = core.ErrInUse
	ErrNoSpace        = core.ErrNoSpace
)

// The results of Faults.BeforeSend that do not refuse a message.
var (
	// ErrHold parks a send until SetFaults is called again.
	ErrHold = core.ErrHold
	// ErrLoseConfirmation accepts a send, and drops the connection in place of its receipt.
	ErrLoseConfirmation = core.ErrLoseConfirmation
)

// Admin returns the administration of the current term, or ErrNotServing.
func (b *Broker) Admin() (Admin, error) {
	t, err := b.serving()
	if err != nil {
		return nil, err
	}
	return t.Core, nil
}

// MessageAPI returns ActiveMQ's REST message API, which every http:// port
// serves, for mounting on another server at /api/message and /api/message/. It
// checks logins and origins itself, and answers 503 between terms.
func (b *Broker) MessageAPI(allowedOrigins ...string) http.Handler {
	var mu sync.Mutex
	var current *term
	var api http.Handler
	forTerm := func(t *term) http.Handler {
		mu.Lock()
		defer mu.Unlock()
		if t != current {
			current, api = t, rest.New(t.Core, allowedOrigins, protocol.DefaultMaxFrameSize)
		}
		return api
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t, err := b.serving()
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		forTerm(t).ServeHTTP(w, r)
	})
}

// DropConnections closes every client's socket with no farewell, as a failing
// network would, sparing those of the connectors named. The ports stay open.
func (b *Broker) DropConnections(except ...string) {
	if t, err := b.serving(); err == nil {
		for _, conn := range t.connections() {
			if !slices.Contains(except, conn.Port().Name) {
				conn.Abort(net.ErrClosed)
			}
		}
	}
}

// Settle waits for a moment at which the broker has no work under way, has dealt
// with all that it has read and has nothing to write, and its vm:// clients have
// read all that it sent. It is for tests: under steady traffic it may not return
// before ctx ends.
func (b *Broker) Settle(ctx context.Context) error {
	t, err := b.serving()
	for attempt := 0; err == nil; attempt++ {
		before, idle := t.activity()
		if err = t.Core.Settle(ctx); err != nil {
			break
		}
		if after, stillIdle := t.activity(); idle && stillIdle && before == after {
			break
		}
		if attempt < 100 {
			runtime.Gosched()
		} else {
			time.Sleep(100 * time.Microsecond)
		}
	}
	return err
}

// activity returns a number that changes whenever a connection does anything.
func (t *term) activity() (sum protocol.Activity, idle bool) {
	for _, conn := range t.connections() {
		activity, idle := conn.Idle()
		if !idle {
			return 0, false
		}
		sum += activity
	}
	return sum, true
}
