package console

import (
	"cmp"
	"fmt"
	"maps"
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
	// Messages counts those that all destinations hold. With over 10,000 of them, it is as of the last sample.
	Messages int64 `json:"messages"`
	Rates
	// User is who asked, and Guest says that they gave no name.
	User  string `json:"user,omitempty"`
	Guest bool   `json:"guest,omitempty"`
}

// Destination is a queue or a topic.
type Destination struct {
	broker.DestinationStats
	Rates
	// CanSend and CanManage say what the user who asked may do with it.
	CanSend   bool `json:"canSend"`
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
}

func (c *Console) overview(r *request) Overview {
	name, _, _ := r.BasicAuth()
	o := Overview{
		Name: cmp.Or(c.broker.Config().Name, "localhost"), Version: c.config.Version,
		Store: c.broker.StoreStatus(), Connectors: c.broker.Connectors(),
		User: r.name(), Guest: r.identity != nil && name == "",
	}
	if r.admin != nil {
		sampled := c.sampler.latest()[address.Address{}]
		o.Stats, o.Rates, o.Messages = new(r.admin.Stats()), sampled.Rates, sampled.Messages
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
		if err := r.need(a, read); err != nil {
			return err
		}
	}
	return r.reply(c.sampler.chart(a))
}

func (u user) describe(d broker.DestinationStats, rates Rates) Destination {
	return Destination{d, rates, u.may(write, d.Address), u.may(admin, d.Address)}
}

func (c *Console) destination(r *request) error {
	a := r.address("destination")
	if err := r.need(a, read); err != nil {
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
	return replyPage(r, list)
}

// visibleConnections are the user's own, or all for one who may read everything.
func (r *request) visibleConnections() []broker.ConnectionStats {
	if r.mayEverywhere(read) {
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

// consumers lists those with the most waiting for them first.
func consumers(r *request) error {
	of, onlySlow := r.address("destination"), r.query.Get("slow") == "true"
	var list []Consumer
	for _, conn := range r.visibleConnections() {
		for _, c := range conn.Consumers {
			reads := of.IsZero() || slices.ContainsFunc(c.Destination.Parts(), func(a address.Address) bool { return a.Matches(of) })
			if reads && (c.Slow || !onlySlow) {
				list = append(list, Consumer{c, c.ID.String(), conn.ID, conn.RemoteAddress})
			}
		}
	}
	slices.SortStableFunc(list, func(a, b Consumer) int { return cmp.Compare(b.Waiting, a.Waiting) })
	return replyPage(r, list)
}

func jobs(r *request) error {
	return replyStream(r, r.admin.Jobs(),
		func(j broker.Job) bool {
			return r.sees(j.Message.Destination) && r.matches(j.ID, j.Message.Destination.Name)
		},
		func(j broker.Job) Job {
			return Job{j.ID, j.Next, j.Repeat, j.Period.Milliseconds(), j.Cron, viewOf(broker.Browsed{Message: j.Message}, previewBytes)}
		})
}
