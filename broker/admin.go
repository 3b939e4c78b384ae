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
	"github.com/petrel/petrel/broker/internal/protocol"
	"github.com/petrel/petrel/broker/internal/protocol/rest"
)

// ErrNotServing is the error of a broker that is recovering, on standby or stopped.
var ErrNotServing = errors.New("the broker is not serving")

// Admin inspects and changes a broker during one term as master, and fails after
// it. It checks no permission, and returns from a change once that is durable.
// Goroutines may share it.
type Admin interface {
	// Stats costs the same however large the broker is.
	Stats() Stats
	// Destinations, Subscriptions and Connections list them all, but for the advisory topics.
	Destinations() []DestinationStats
	Destination(address.Address) (DestinationStats, bool)
	Subscriptions() []SubscriptionStats
	Subscription(clientID, name string) (SubscriptionStats, bool)
	Connections() []ConnectionStats
	// ReadOldest makes their Oldest exact, by reading the first message of each backlog that has
	// it on disk only and has not read it before. If ctx ends first, the reading goes on.
	ReadOldest(ctx context.Context)
	// Consumers lists those that one destination delivers to, which leaves out its browsers.
	Consumers(address.Address) []AttachedConsumer
	// Changed returns a channel that is closed at the next change to a message,
	// a consumer or a connection. Call it before looking at the state.
	Changed() <-chan struct{}
	// Done is closed when the term has ended.
	Done() <-chan struct{}
	// Now is the time on the broker's clock.
	Now() time.Time

	// Browse lists messages in delivery order, those in flight included.
	Browse(Selection) iter.Seq2[Browsed, error]
	// Count counts what Browse would list. A whole queue or subscription is counted without being read.
	Count(Selection) (Count, error)
	// Publish sends messages as a user, or as the broker if that is nil, and fills
	// in each missing ID and Timestamp. If a body cannot be read as its Kind, it
	// sends none and returns ErrMessage.
	Publish(ctx context.Context, as Identity, messages ...*Message) error
	// Delete, Move and Retry pass over messages in flight, and return how many
	// they took. Retry returns each dead letter to the queue or the durable
	// subscription where it failed, and leaves one that names neither.
	Delete(Selection) (int, error)
	Move(from Selection, to address.Address) (int, error)
	Retry(Selection) (int, error)

	// Jobs lists the scheduled messages.
	Jobs() iter.Seq2[Job, error]
	// Job finds one by its id, and reads no other.
	Job(id string) (job Job, found bool, err error)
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
	// Loss tells what Remove would delete now.
	Loss(Removable) (Loss, error)
	// Remove is RemoveDestination or Unsubscribe, unless check returns an error. No message
	// arrives between the two. Check runs under the broker's lock, and must not call the Admin.
	Remove(what Removable, check func(Loss) error) error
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

// Selection chooses messages in a queue, or in a durable subscription. They must meet all its conditions.
type Selection struct {
	Queue address.Address
	// ClientID and Subscription name a durable subscription instead.
	ClientID, Subscription string
	// Selector is a JMS selector.
	Selector string
	// IDs, if not empty, are the only JMSMessageIDs chosen.
	IDs []string
	// Seqs, if not empty, are the only values of [Browsed.Seq] chosen, and UpTo, if not 0, is the highest.
	Seqs []uint64
	UpTo uint64
	// Match, if set, must agree too. It may run more than once for a message and
	// under the broker's lock, so it must be quick and must not call the Admin.
	Match func(*Message) bool
	// Limit, if positive, is how many are chosen at most.
	Limit int
}

// Browsed is a message that waits, or is with a consumer.
type Browsed struct {
	*Message
	// Deliveries is how often it has been delivered and given back.
	Deliveries int32
	// Seq tells it from another copy with the same id. Within a term, a later arrival in a queue has a higher one.
	Seq uint64
}

// Count is how many messages a selection chose. With UpTo in the selection, none that arrives later is chosen.
type Count struct {
	Messages int64
	UpTo     uint64
}

// Removable is a destination, or else a durable subscription.
type Removable struct {
	Destination            address.Address
	ClientID, Subscription string
}

// Loss is what would be deleted with a [Removable].
type Loss struct {
	// Messages includes those that are still being stored.
	Messages int64
	// UpTo is higher in a later Loss of the same term if that has a message which this one has not.
	UpTo uint64
	// Subscriptions has the topics of each durable subscription.
	Subscriptions []address.Address
}

// AttachedConsumer is a consumer, with the id, the user and the address of its connection.
type AttachedConsumer struct {
	ConsumerStats
	Connection, User, RemoteAddress string
}

// Job is a scheduled message.
type Job struct {
	ID string
	// Next is when it is delivered next.
	Next time.Time
	// Repeat is how many deliveries follow the next; negative is for ever.
	Repeat int64
	// Period or Cron spaces the deliveries.
	Period  time.Duration
	Cron    string
	Message *Message
}

// Faults are what a test makes go wrong. Its functions run under the broker's
// lock, and must not call the Admin.
type Faults struct {
	// BeforeSend sees each message from a client, again at each retry if it is
	// parked. An error refuses the message, but for ErrHold and ErrLoseConfirmation.
	BeforeSend func(*Message) error
	// Published sees each message as it reaches a queue or a topic.
	Published func(*Message)
	// AtStep is asked at each send, delivery, acknowledgement and commit whether to cut its connection.
	AtStep func(Step) Cut
	// StoreFull makes the store look full.
	StoreFull bool
}

// The errors of Admin that a caller may want to tell apart, with errors.Is.
var (
	ErrLogin          = core.ErrLogin
	ErrDenied         = core.ErrDenied
	ErrSelector       = core.ErrSelector
	ErrDestination    = core.ErrDestination
	ErrNoDestination  = core.ErrNoDestination
	ErrNoSubscription = core.ErrNoSubscription
	ErrInUse          = core.ErrInUse
	ErrMessage        = core.ErrMessage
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
	return coreAdmin{t.Core, t.network}, nil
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
		err = t.Core.Settle(ctx)
		if err != nil {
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
