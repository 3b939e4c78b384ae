package console

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/store"
)

// Overview is the broker as a whole.
type Overview struct {
	Name       string             `json:"name"`
	Version    string             `json:"version,omitempty"`
	Store      store.Status       `json:"store"`
	Connectors []broker.Connector `json:"connectors"`
	// Stats is nil while the broker is on standby or recovering.
	Stats *broker.Stats `json:"stats,omitempty"`
	// Trouble says why a broker that has a term cannot take messages now.
	Trouble string `json:"trouble,omitempty"`
	// Messages counts those that all destinations hold. With over 10,000 of them, it is as of the last sample.
	Messages int64 `json:"messages"`
	Rates
	// User is who asked, and Guest says that they gave no password.
	User  string `json:"user,omitempty"`
	Guest bool   `json:"guest,omitempty"`
	// SignedIn says that the user has a session, which they can end.
	SignedIn bool      `json:"signedIn,omitempty"`
	Can      Abilities `json:"can,omitzero"`
}

// Abilities are what a user may do with the broker as a whole.
type Abilities struct {
	// SeeAll is seeing every destination's figures and every connection, and ReadAll every destination's messages.
	SeeAll       bool `json:"seeAll"`
	ReadAll      bool `json:"readAll"`
	CreateQueues bool `json:"createQueues"`
	CreateTopics bool `json:"createTopics"`
	Disconnect   bool `json:"disconnect"`
}

// Destination is a queue or a topic.
type Destination struct {
	broker.DestinationStats
	Rates
	// CanRead, CanSend and CanManage say what the user who asked may do with it.
	CanRead   bool `json:"canRead"`
	CanSend   bool `json:"canSend"`
	CanManage bool `json:"canManage"`
}

// Subscription is a durable subscription.
type Subscription struct {
	broker.SubscriptionStats
	// CanRead and CanManage say what the user who asked may do with it.
	CanRead   bool `json:"canRead"`
	CanManage bool `json:"canManage"`
}

// Connection is a client's connection.
type Connection struct {
	broker.ConnectionStats
	// Consumers is their number.
	Consumers int  `json:"consumers"`
	Slow      bool `json:"slow"`
}

// Consumer is a consumer, with the connection that it is on.
type Consumer struct {
	broker.ConsumerStats
	ID            string `json:"id"`
	Connection    string `json:"connection"`
	RemoteAddress string `json:"remoteAddress"`
}

// Job is a scheduled message.
type Job struct {
	ID   string    `json:"id"`
	Next time.Time `json:"next"`
	// Repeat is how many deliveries follow the next; negative is for ever.
	Repeat       int64   `json:"repeat"`
	PeriodMillis int64   `json:"periodMillis,omitempty"`
	Cron         string  `json:"cron,omitempty"`
	Message      Message `json:"message"`
	CanCancel    bool    `json:"canCancel"`
}

func (c *Console) overview(r *request) Overview {
	o := Overview{
		Name: r.brokerName(), Version: c.config.Version,
		Store: c.broker.StoreStatus(), Connectors: c.broker.Connectors(),
		User: r.name(), Guest: r.guest, SignedIn: r.signedIn,
		Can: Abilities{
			SeeAll: r.seesAll(), ReadAll: r.mayEverywhere(read), Disconnect: r.mayEverywhere(admin),
			CreateQueues: r.mayCreate(address.KindQueue), CreateTopics: r.mayCreate(address.KindTopic),
		},
	}
	if r.admin != nil {
		if err := c.broker.Health().Ready; err != nil {
			o.Trouble = err.Error()
		}
		sampled := c.sampler.latest()[address.Address{}]
		o.Stats, o.Rates, o.Messages = new(r.admin.Stats()), sampled.Rates, sampled.Messages
		if !r.seesAll() { // a link's error may name any destination
			o.Stats.Links = nil
		}
		if o.Stats.Destinations <= destinationsPerInterval {
			o.Messages = 0
			for _, d := range r.admin.Destinations() {
				o.Messages += d.Messages
			}
		}
	}
	return o
}

func (c *Console) history(r *request) error {
	a := r.address("destination")
	if !a.IsZero() {
		if err := r.needToSee(a); err != nil {
			return err
		}
	}
	return r.reply(c.sampler.chart(a))
}

func (u user) describe(d broker.DestinationStats, rates Rates) Destination {
	return Destination{d, rates, u.readsMessagesOf(d), u.may(write, d.Address), u.manages(d.Address)}
}

func (c *Console) destination(r *request) error {
	a := r.address("destination")
	if err := r.needToSee(a); err != nil {
		return err
	}
	d, ok := r.admin.Destination(a)
	if !ok {
		return fmt.Errorf("%w: %q", broker.ErrNoDestination, a)
	}
	return r.reply(r.describe(d, c.sampler.latest()[a].Rates))
}

// measures are what destinations can be sorted by, largest first.
var measures = map[string]func(*Destination) float64{
	"name":      func(*Destination) float64 { return 0 },
	"messages":  func(d *Destination) float64 { return float64(d.Messages) },
	"inFlight":  func(d *Destination) float64 { return float64(d.InFlight) },
	"retrying":  func(d *Destination) float64 { return float64(d.Retrying) },
	"bytes":     func(d *Destination) float64 { return float64(d.Bytes) },
	"consumers": func(d *Destination) float64 { return float64(d.Consumers) },
	"enqueued":  func(d *Destination) float64 { return float64(d.Enqueued) },
	"inRate":    func(d *Destination) float64 { return d.In },
	"outRate":   func(d *Destination) float64 { return d.Out },
}

func (c *Console) destinations(r *request) error {
	measure := measures[cmp.Or(r.query.Get("sort"), "name")]
	if measure == nil {
		return badRequest("sort must be one of %s", strings.Join(slices.Sorted(maps.Keys(measures)), ", "))
	}
	kind, pattern := r.query.Get("kind"), r.address("match")
	if kind != "" && kind != "queue" && kind != "topic" {
		return badRequest("kind must be queue or topic, not %q", kind)
	}
	readings := c.sampler.latest()
	var list []*Destination
	for _, d := range r.admin.Destinations() {
		a := d.Address
		if (kind == "" || a.IsQueue() == (kind == "queue")) && (pattern.IsZero() || pattern.Matches(a)) && r.matches(a.Name) && r.sees(a) {
			list = append(list, new(r.describe(d, readings[a].Rates)))
		}
	}
	slices.SortStableFunc(list, func(a, b *Destination) int { return cmp.Compare(measure(b), measure(a)) })
	return replyPage(r, list)
}

// subscriptions lists the durable ones, largest backlog first.
func subscriptions(r *request) error {
	list := slices.DeleteFunc(r.admin.Subscriptions(), func(s broker.SubscriptionStats) bool {
		return !r.sees(s.Destination) || !r.matches(s.ClientID, s.Name, s.Destination.Name)
	})
	slices.SortStableFunc(list, func(a, b broker.SubscriptionStats) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return replyPage(r, convertAll(list, r.describeSubscription))
}

func (u user) describeSubscription(s broker.SubscriptionStats) Subscription {
	return Subscription{s, u.may(read, s.Destination), u.manages(s.Destination)}
}

func subscription(r *request) error {
	s, err := r.findSubscription(r.source())
	if err := cmp.Or(err, r.needToSee(s.Destination)); err != nil {
		return err
	}
	return r.reply(r.describeSubscription(s))
}

// visibleConnections are the user's own, or all for one who sees everything.
func (r *request) visibleConnections() []broker.ConnectionStats {
	if r.seesAll() {
		return r.admin.Connections()
	}
	return slices.DeleteFunc(r.admin.Connections(), func(conn broker.ConnectionStats) bool { return conn.User != r.name() })
}

func connections(r *request) error {
	var list []Connection
	for _, conn := range r.visibleConnections() {
		if r.matches(conn.ID, conn.ClientID, conn.User, conn.RemoteAddress, conn.Protocol) {
			slow := slices.ContainsFunc(conn.Consumers, func(c broker.ConsumerStats) bool { return c.Slow })
			list = append(list, Connection{conn, len(conn.Consumers), slow})
		}
	}
	return replyPage(r, list)
}

// visibleConsumers are those of a destination, or of every destination if it is zero.
func (r *request) visibleConsumers(of address.Address) (list []Consumer) {
	if _, exists := r.admin.Destination(of); exists && isSingle(of) {
		seesAll := r.seesAll()
		for _, c := range r.admin.Consumers(of) {
			if seesAll || c.User == r.name() {
				list = append(list, Consumer{c.ConsumerStats, c.ID.String(), c.Connection, c.RemoteAddress})
			}
		}
		return list
	}
	for _, conn := range r.visibleConnections() {
		for _, c := range conn.Consumers {
			if of.IsZero() || readsFrom(c.Destination, of) {
				list = append(list, Consumer{c, c.ID.String(), conn.ID, conn.RemoteAddress})
			}
		}
	}
	return list
}

// consumers lists those with the most waiting for them first.
func consumers(r *request) error {
	list := r.visibleConsumers(r.address("destination"))
	if r.query.Get("slow") == "true" {
		list = slices.DeleteFunc(list, func(c Consumer) bool { return !c.Slow })
	}
	slices.SortStableFunc(list, func(a, b Consumer) int { return cmp.Compare(b.Waiting, a.Waiting) })
	return replyPage(r, list)
}

func jobs(r *request) error {
	return replyStream(r, r.admin.Jobs(),
		func(j broker.Job) bool {
			return r.may(read, j.Message.Destination) && r.matches(j.ID, j.Message.Destination.Name)
		},
		func(j broker.Job) Job {
			return r.describeJob(j, viewOf(broker.Browsed{Message: j.Message}, previewBytes))
		})
}

func (u user) describeJob(j broker.Job, m Message) Job {
	return Job{j.ID, j.Next, j.Repeat, j.Period.Milliseconds(), j.Cron, m, u.may(write, j.Message.Destination)}
}

func (r *request) findJob(id string) (broker.Job, error) {
	j, found, err := r.admin.Job(id)
	if err != nil || !found {
		return j, cmp.Or(err, refuse(http.StatusNotFound, "the job is not there; it may have been delivered"))
	}
	return j, r.need(j.Message.Destination, read)
}

func viewJob(r *request) error {
	j, err := r.findJob(r.query.Get("id"))
	if err != nil {
		return err
	}
	return r.reply(r.describeJob(j, detailOf(broker.Browsed{Message: j.Message})))
}
