package core

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/policy"
)

func randomSettings(random *rand.Rand) policy.Messaging {
	flip := func() bool { return random.IntN(2) == 0 }
	settings := withPolicy(policy.Destination{
		Prioritized: flip(), IgnoreConsumerPriority: flip(), AllConsumersExclusive: flip(), RebalanceGroups: flip(), StrictGroups: flip(),
		NoPrefetchExtension: flip(), MemoryLimit: 2000 * random.Int64N(2), ExpiryPeriod: time.Duration(random.IntN(3)-1) * time.Hour,
	})
	if flip() {
		settings.VirtualTopics = []policy.VirtualTopic{{Name: "prices", Prefix: "Desk.*."}}
		settings.Destinations = []address.Address{address.Queue("Desk.a.prices")}
	}
	return settings
}

func TestEachMessageIsConsumedOnceHoweverThePoliciesChange(t *testing.T) {
	for seed := range uint64(15) {
		withRig(t, policy.Messaging{}, func(t *testing.T, r *rig) {
			random := rand.New(rand.NewPCG(seed, 2))
			c := r.connect(Login{ClientID: "c"})
			for priority := range 3 {
				c.subscribe(ConsumerOptions{Destination: orders, Prefetch: 2, Priority: priority % 2})
			}
			c.subscribe(ConsumerOptions{Destination: prices, Prefetch: 2, Subscription: "s"})
			c.subscribe(ConsumerOptions{Destination: address.Queue("Desk.b.>"), Selector: "false"})
			var sent, consumed []string
			var held []Event
			consumeOne := func() {
				held = append(held, c.pick(Delivery)...)
				if len(held) > 0 {
					i := random.IntN(len(held))
					c.settle(held[i], Consumed)
					consumed, held = append(consumed, held[i].Message.CorrelationID), slices.Delete(held, i, i+1)
				}
			}
			for step := range 200 {
				switch n := random.IntN(10); {
				case n < 5:
					m := c.message([]address.Address{orders, orders, prices}[random.IntN(3)], strconv.Itoa(step))
					m.Priority, m.GroupID = uint8(random.IntN(10)), []string{"", "a", "b"}[random.IntN(3)]
					c.put(m)
					sent = append(sent, m.CorrelationID)
				case n < 8:
					consumeOne()
				default:
					require.NoError(t, r.Reconfigure(randomSettings(random)))
				}
				r.settle()
				r.checkInvariants()
			}
			for range sent {
				consumeOne()
			}
			require.ElementsMatch(t, sent, consumed, "seed %d", seed)
		})
	}
}

func TestNewRulesHoldForDestinationsThatExist(t *testing.T) {
	desk, audit, failed := address.Queue("Desk.a.prices"), address.Queue("audit"), address.Queue("failed")
	withRig(t, policy.Messaging{Destinations: []address.Address{desk}}, func(t *testing.T, r *rig) {
		c := r.client()
		c.send(orders, "before")
		c.send(prices, "before")
		settings := withPolicy(policy.Destination{DeadLetter: policy.DeadLetter{Shared: failed}})
		settings.VirtualTopics = []policy.VirtualTopic{{Name: "prices", Prefix: "Desk.*."}}
		settings.Forwards = []policy.Forward{{From: orders, To: []policy.Target{{Address: audit}}, KeepCopy: true}}
		require.NoError(t, r.Reconfigure(settings))
		require.Error(t, r.Reconfigure(policy.Messaging{Destinations: []address.Address{address.Queue("a.>")}}))

		c.send(orders, "during")
		c.send(prices, "during")
		c.consume(orders)
		c.settle(c.pick(Delivery)[0], Poisoned)
		require.NoError(t, r.Reconfigure(policy.Messaging{}))
		c.send(orders, "after")
		c.send(prices, "after")
		require.Equal(t, words("before"), r.contents(failed))
		require.Equal(t, words("during"), r.contents(audit))
		require.Equal(t, words("during"), r.contents(desk))
		require.Equal(t, words("during after"), r.contents(orders))
	})
}

// staff is a changing set of users, each of whom may use everything but one destination.
type staff map[string]address.Address

type employee struct {
	staff     staff
	name      string
	forbidden address.Address
}

func (e employee) Name() string                            { return e.name }
func (e employee) May(_ Operation, a address.Address) bool { return a != e.forbidden }
func (e employee) Renew() (Identity, error)                { return e.staff.logIn(Credentials{User: e.name}) }

func (s staff) logIn(login Credentials) (Identity, error) {
	forbidden, ok := s[login.User]
	if !ok {
		return nil, fmt.Errorf("%s has left", login.User)
	}
	return employee{s, login.User, forbidden}, nil
}

func TestAReviewStopsWhatIsNoLongerAllowedAndLosesNothing(t *testing.T) {
	users := staff{"ann": {}, "bob": {}, "cat": {}}
	withConfig(t, Config{Authenticate: users.logIn}, func(t *testing.T, r *rig) {
		connect := func(name string) *client {
			return r.connect(Login{Credentials: Credentials{User: name}, ClientID: name})
		}
		ann, bob, cat := connect("ann"), connect("bob"), connect("cat")
		ann.consume(address.Queue("*"))
		bob.subscribe(ConsumerOptions{Destination: prices, Subscription: "s", Prefetch: 1})
		other := bob.consume(address.Topic("news"))
		cat.send(orders, "1")
		cat.send(prices, "2", "3")
		late := Login{Credentials: Credentials{User: "cat"}}
		require.NoError(t, r.Verify(&late))

		users["ann"], users["bob"] = orders, prices
		delete(users, "cat")
		r.ReviewLogins()
		require.Len(t, cat.pick(Closed), 1)
		require.ErrorIs(t, r.Open(func() {}).Login(late), ErrLogin, "it was verified before the review")
		for _, c := range []*client{ann, bob} {
			closed := c.pick(ConsumerClosed)
			require.Len(t, closed, 1)
			require.True(t, errors.Is(closed[0].Err, ErrDenied) && closed[0].Consumer != other)
			require.Empty(t, c.received(), "what had not left yet stays")
		}
		require.ErrorIs(t, ann.try(ann.message(orders, "4")), ErrDenied)

		ann.consume(address.Queue("*"))
		require.Empty(t, ann.received())
		users["ann"], users["bob"] = address.Address{}, address.Address{}
		r.ReviewLogins()
		require.Equal(t, words("1"), ann.received(), "a wildcard takes in what is newly allowed")
		bob.subscribe(ConsumerOptions{Destination: prices, Subscription: "s", Prefetch: 9})
		require.Equal(t, words("2 3"), bob.received())
		r.checkInvariants()
	})
}
