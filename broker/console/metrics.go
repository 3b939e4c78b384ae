package console

import (
	"cmp"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/store"
)

// metrics gathers afresh for each scrape, so that it shows only what its user may read.
func (c *Console) metrics(r *request) error {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), scrape{c.overview(r), r})
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}).ServeHTTP(r.w, r.Request)
	return nil
}

type scrape struct {
	overview Overview
	request  *request
}

// Describe says nothing, which lets Collect decide what there is.
func (scrape) Describe(chan<- *prometheus.Desc) {}

func (s scrape) Collect(out chan<- prometheus.Metric) {
	e := emitter{out: out, known: map[string]*prometheus.Desc{}}
	o := s.overview
	e.with("name", o.Name, "version", o.Version, "store", o.Store.Kind).emit("info", "What this broker is.", 1)
	e.emit("serving", "1 while the broker accepts clients.", flag(o.Stats != nil))
	e.emit("master", "1 on the master, 0 on a standby.", flag(o.Store.Role == store.Master))
	for _, m := range o.Store.Members {
		member := e.with("member", cmp.Or(m.ID, m.Address))
		member.emit("member_master", "1 for the member that is master.", flag(m.Role == store.Master))
		member.emit("member_reachable", "1 if the member answers.", flag(m.Reachable))
		member.emit("member_lag_batches", "Batches that the member is behind the master.", float64(m.Lag))
	}
	if o.Stats != nil {
		e.broker(o.Stats)
		e.destinations(s.request)
	}
}

func (e emitter) broker(s *broker.Stats) {
	e.emit("enqueued_total", "Messages accepted.", float64(s.Totals.Enqueued))
	e.emit("dequeued_total", "Messages acknowledged.", float64(s.Totals.Dequeued))
	e.emit("expired_total", "Messages that expired.", float64(s.Totals.Expired))
	e.emit("dead_lettered_total", "Messages moved to a dead-letter queue.", float64(s.Totals.DeadLettered))
	e.emit("dropped_total", "Messages discarded, purged or deleted.", float64(s.Totals.Dropped))
	e.emit("duplicates_total", "Resent messages that the broker already had.", float64(s.Totals.Duplicates))
	e.emit("connections_opened_total", "Connections accepted.", float64(s.Totals.Connections))
	e.emit("connections", "Open connections.", float64(s.Connections))
	e.emit("scheduled_jobs", "Scheduled messages.", float64(s.Scheduled))
	e.emit("prepared_transactions", "XA transactions that await their outcome.", float64(s.Prepared))
	e.emit("parked_sends", "Sends that wait for room.", float64(s.Parked))
	e.emit("disk_bytes", "Size of the store, with space not yet reclaimed.", float64(s.Disk))
	e.emit("disk_full", "1 while the disk has no room for sends.", flag(s.DiskFull))
	for name, usage := range map[string]broker.Usage{"memory": s.Memory, "store": s.Store, "temp": s.Temp, "schedule": s.Schedule} {
		resource := e.with("resource", name)
		resource.emit("usage_bytes", "How much of a limit is taken.", float64(usage.Used))
		resource.emit("limit_bytes", "The limit.", float64(usage.Limit))
	}
}

func (e emitter) destinations(r *request) {
	for _, d := range r.admin.Destinations() {
		// Each temporary name would start new series.
		if d.Address.IsTemporary() || !r.sees(d.Address) {
			continue
		}
		one := e.with("kind", d.Address.Kind.String(), "destination", d.Address.Name)
		one.emit("destination_messages", "Messages not yet acknowledged.", float64(d.Messages))
		one.emit("destination_in_flight", "Messages that are with consumers.", float64(d.InFlight))
		one.emit("destination_bytes", "Size of the messages held.", float64(d.Bytes))
		one.emit("destination_consumers", "Consumers.", float64(d.Consumers))
		one.emit("destination_paused", "1 while deliveries are paused.", flag(d.Paused))
		one.emit("destination_enqueued_total", "Messages accepted.", float64(d.Enqueued))
		one.emit("destination_dequeued_total", "Messages acknowledged.", float64(d.Dequeued))
		one.emit("destination_expired_total", "Messages that expired.", float64(d.Expired))
		one.emit("destination_dead_lettered_total", "Messages moved to a dead-letter queue.", float64(d.DeadLettered))
	}
	for _, s := range r.admin.Subscriptions() {
		if r.sees(s.Destination) {
			one := e.with("client_id", s.ClientID, "subscription", s.Name, "destination", s.Destination.Name)
			one.emit("subscription_messages", "Backlog of a durable subscription.", float64(s.Messages))
			one.emit("subscription_active", "1 while it has a consumer.", flag(s.Active))
		}
	}
	slow := 0
	for _, conn := range r.visibleConnections() {
		for _, consumer := range conn.Consumers {
			if consumer.Slow {
				slow++
			}
		}
	}
	e.emit("slow_consumers", "Consumers that are full while messages wait for them.", float64(slow))
}

// emitter sends metrics that have the same labels.
type emitter struct {
	out            chan<- prometheus.Metric
	known          map[string]*prometheus.Desc
	labels, values []string
}

func (e emitter) with(pairs ...string) emitter {
	for i := 0; i < len(pairs); i += 2 {
		e.labels, e.values = append(e.labels, pairs[i]), append(e.values, strings.ToValidUTF8(pairs[i+1], "\uFFFD"))
	}
	return e
}

func (e emitter) emit(name, help string, value float64) {
	if e.known[name] == nil {
		e.known[name] = prometheus.NewDesc("petrel_"+name, help, e.labels, nil)
	}
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	e.out <- prometheus.MustNewConstMetric(e.known[name], kind, value, e.values...)
}

func flag(on bool) float64 {
	if on {
		return 1
	}
	return 0
}
